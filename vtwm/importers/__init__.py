"""Importers: recordings, as labs save them, into episode stores."""
