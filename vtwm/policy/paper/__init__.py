"""The study's policies, which learn to lift from recordings."""
