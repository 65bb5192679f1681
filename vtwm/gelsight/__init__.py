"""Force estimation from GelSight images."""
