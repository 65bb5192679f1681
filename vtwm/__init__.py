"""Visuotactile world models, force bounds and controllers for lifting."""
