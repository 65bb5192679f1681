"""A user's own network, named by `class_path`."""

import pkgutil
import sys
from pathlib import Path
from typing import Any

from vtwm.episodes.schema import Layout
from vtwm.errors import InputError
from vtwm.world.network import Dynamics


def users_network(spec: dict[str, Any], layout: Layout) -> Dynamics:
    """From `{class_path: module.Class, init_args: {...}}`. The module may be in the working directory."""
    if not isinstance(path := spec.get("class_path"), str) or spec.keys() - {"class_path", "init_args"}:
        raise InputError("model.network takes a class_path, such as my_module.MyNetwork, and its init_args")
    sys.path.append(here := str(Path.cwd()))
    try:
        cls = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"model.network.class_path {path} cannot be imported: {error}") from None
    finally:
        sys.path.remove(here)
    if not (isinstance(cls, type) and issubclass(cls, Dynamics)):
        raise InputError(f"model.network.class_path {path} must be a subclass of vtwm.world.network.Dynamics")
    try:
        return cls(layout, **spec.get("init_args") or {})
    except TypeError as error:
        raise InputError(f"model.network.init_args do not fit {path}: {error}") from None
