"""Comparisons of controllers and of runs, their figures and videos, and the HTML page."""
