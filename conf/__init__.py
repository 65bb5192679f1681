"""YAML presets, which `--config NAME` finds by name."""
