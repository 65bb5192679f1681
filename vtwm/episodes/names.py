"""Comparing the names that people type."""

import re
import unicodedata
from functools import lru_cache


@lru_cache(4096)
def key(name: str) -> str:
    """A column name without the differences of case and spacing that mean nothing."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def label(value: str) -> str:
    """Likewise for a value that names something, which may also end in a full stop."""
    return key(value).rstrip(".")
