"""Wiping: follow a stain over a surface of unknown slope and stiffness, with the force inside a band."""
