"""Conformal bounds, bootstrap intervals and risk bounds, as pure functions."""
