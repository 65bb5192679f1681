"""Imports a class that the user names. Never pass it a name that came from a store or a run."""

import pkgutil
import sys
from pathlib import Path
from typing import Any

from vtwm.errors import InputError


def named_class(path: str, what: str, base: type = object) -> Any:
    """`path` is `module:Class` or `module.Class`. The module may be in the working directory."""
    sys.path.append(here := str(Path.cwd()))
    try:
        cls = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"{what} {path} cannot be imported: {error}") from None
    finally:
        sys.path.remove(here)
    if not (isinstance(cls, type) and issubclass(cls, base)):
        wanted = "a class" if base is object else f"a subclass of {base.__module__}.{base.__name__}"
        raise InputError(f"{what} {path} must be {wanted}")
    return cls
