"""A trained world model as a Gymnasium environment, whose episodes begin in recorded states."""
