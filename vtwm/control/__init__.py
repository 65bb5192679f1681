"""Controllers, the modules that learn them, and task metrics."""
