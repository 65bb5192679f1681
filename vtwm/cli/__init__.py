"""Thin commands. Each module has a `main(argv)` and is imported only when its command runs."""
