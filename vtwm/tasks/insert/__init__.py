"""A peg into a hole: the camera finds the hole roughly, and touch finds it exactly."""
