"""Conformal bounds and bootstrap intervals, as pure functions."""
