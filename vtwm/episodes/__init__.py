"""The episode schema, its store and the importers: the one door for data."""
