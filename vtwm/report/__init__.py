"""Figures, tables and videos."""
