"""Reads checkpoints without running code from them."""

import hashlib
import pickle
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import nn

from vtwm.errors import InputError

M = TypeVar("M", bound=nn.Module)


def load_module(cls: type[M], path: Path | str, named: str | None = None) -> M:
    """A checkpoint as a `cls`, ready to evaluate.

    Lightning's `load_from_checkpoint` would import and call a function that the file names.
    A `class_path` among the settings must be the one that the user has `named`.
    """
    checkpoint = read_checkpoint(path)
    for class_path in _class_paths(checkpoint.get("hyper_parameters")):
        if class_path != named:
            raise InputError(
                f"{path} holds a network of the class {class_path}, and a run's files never choose code; "
                "if you trust it, name it again: as `network` in vtwm.load, --network in forecast, "
                "recalibrate and effects, or --model.network.class_path in validate and test"
            )
    try:
        module = cls(**checkpoint["hyper_parameters"])
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} does not hold a {cls.__name__}: {error}") from None
    load_weights(module, checkpoint, path)
    return module.eval().requires_grad_(False)


def _class_paths(settings: Any) -> list[Any]:
    if not isinstance(settings, Mapping):
        return []
    if "class_path" in settings:  # its `init_args` are the class's own business
        return [settings["class_path"]]
    return [class_path for value in settings.values() for class_path in _class_paths(value)]


def read_checkpoint(path: Path | str) -> dict[str, Any]:
    if not Path(path).is_file():
        raise InputError(f"the checkpoint {path} does not exist")
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, pickle.UnpicklingError, EOFError, OSError):
        raise InputError(
            f"the checkpoint {path} is damaged, or holds more than weights and settings"
        ) from None


def load_weights(module: nn.Module, checkpoint: dict[str, Any], path: Path | str) -> None:
    try:
        module.load_state_dict(checkpoint["state_dict"])
    except (KeyError, TypeError, RuntimeError) as error:
        cause = textwrap.shorten(str(error), 240)
        raise InputError(f"the checkpoint {path} is of another model: {cause}") from None


def digest(module: nn.Module) -> str:
    """Identifies a model by its weights."""
    state = hashlib.sha256()
    for _, tensor in sorted(module.state_dict().items()):
        state.update(tensor.detach().cpu().numpy().tobytes())
    return state.hexdigest()[:32]
