"""Imports robomimic's HDF5 layout, keeping its masks as splits."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from vtwm.episodes.schema import Episode
from vtwm.episodes.store import Store, writing
from vtwm.errors import InputError

KEYS = {
    "force": ["finger_force"],
    "proprio": ["robot0_eef_pos", "robot0_eef_quat", "robot0_gripper_qpos"],
    "image": ["agentview_image"],
    "peak": ["finger_force_peak"],
    "height": ["object_height"],
    "support": ["object_supported"],
    "contact": ["finger_contact"],
}
"""For each signal, the keys under `obs/` that make it up, side by side."""

NORMALS = {1: (0,), 2: (0, 1), 3: (0,), 6: (0, 3)}
"""The normal forces in `finger_force`, by its width: each finger's first channel."""


def import_robomimic(source: Path, out: Path) -> Store:
    if not source.is_file():
        raise InputError(f"{source} is not a file")
    try:
        file = h5py.File(source, "r", locking=False)
    except OSError as error:
        raise InputError(f"{source} is not a whole HDF5 file: {error}") from None
    with file:
        data = file.get("data")
        if not isinstance(data, h5py.Group) or not len(data):
            raise InputError(f"{source} has no episodes under `data`, so it is not in robomimic's layout")
        names = sorted(data, key=_natural)
        width = _read(data, names[0], source).force.shape[1]
        if width not in NORMALS:
            raise InputError(
                f"{source}: episode {names[0]}: finger_force has {width} channels, expected 6, 3, 2 or 1"
            )
        recipe = {
            "importer": "robomimic",
            "file": source.name,
            "bytes": source.stat().st_size,
            "modified": source.stat().st_mtime,
        }
        with writing(out, recipe, NORMALS[width], _rate(data)) as writer:
            for name in names:
                if name not in writer:
                    writer.add(_read(data, name, source))
            return writer.finish(
                {
                    mask: list(members.asstr()[()]) if len(members) else []
                    for mask, members in file.get("mask", {}).items()
                }
            )


def _natural(name: str) -> list[int | str]:
    """Orders demo_2 before demo_10."""
    return [int(part) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def _rate(data: h5py.Group) -> float | None:
    with suppress(KeyError, TypeError, ValueError):
        return float(json.loads(data.attrs["env_args"])["env_kwargs"]["control_freq"])
    return None


def _read(data: h5py.Group, name: str, source: Path) -> Episode:
    try:
        return _episode(data[name], name)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{source}: episode {name} cannot be read: {error}") from None


def _episode(demo: h5py.Group, name: str) -> Episode:
    if "obs" not in demo:
        raise InputError(
            f"episode {name} has no observations and so no touch, only {', '.join(demo)}; "
            "replay it in its simulator and record finger forces under obs/finger_force"
        )
    if "finger_force" not in demo["obs"]:
        raise InputError(
            f"episode {name} has no touch: obs/finger_force is not among {', '.join(demo['obs'])}"
        )
    signals: dict[str, Any] = {}
    for signal, keys in KEYS.items():
        if parts := [_observations(demo, key, name) for key in keys if key in demo["obs"]]:
            if len({len(part) for part in parts}) > 1:
                raise InputError(f"episode {name}: {', '.join(keys)} differ in length")
            signals[signal] = np.concatenate(parts, axis=-1)
    # Without next_obs nothing shows what the last action did, so it and its reward are left out.
    end = None if "next_obs" in demo else -1
    if "actions" in demo:
        signals["action"] = _columns(demo["actions"][()])[:end]
    if "rewards" in demo:
        rewards = _columns(demo["rewards"][()])[:end]
        signals["reward"] = np.concatenate([rewards[:1], rewards])
    tags = json.loads(demo.attrs["condition"]) if "condition" in demo.attrs else {}
    return Episode(name, tags=dict(tags), **signals)


def _observations(demo: h5py.Group, key: str, name: str) -> np.ndarray:
    before = _columns(demo["obs"][key][()])
    if "next_obs" not in demo:
        return before
    after = demo["next_obs"].get(key)
    if after is None or after.shape != demo["obs"][key].shape:
        found = "absent" if after is None else after.shape
        raise InputError(
            f"episode {name}: obs/{key} is {demo['obs'][key].shape}, but next_obs/{key} is {found}"
        )
    after = _columns(after[()])
    if not np.isfinite(after).all():
        raise InputError(
            f"episode {name}: next_obs/{key} is not finite at step {np.argwhere(~np.isfinite(after))[0, 0]}"
        )
    return np.concatenate([before, after[-1:]])


def _columns(values: np.ndarray) -> np.ndarray:
    return values[:, None] if values.ndim == 1 else values
