"""A shield: the nearest action to a proposed one after which every limit can still be kept."""
