"""The episode schema and its store."""
