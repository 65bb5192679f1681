"""Reads robomimic's HDF5 layout, keeping its masks as splits."""

import json
import math
from collections import Counter
from contextlib import suppress
from functools import partial, reduce
from operator import getitem
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from vtwm.episodes import lift
from vtwm.errors import InputError
from vtwm.importers.arrays import MAX_BYTES, add_array, datasets, even_times, holds_demos, unit_of
from vtwm.importers.importing import blaming
from vtwm.importers.mapping import Map, SignalSpec
from vtwm.importers.recording import Recording, Source, listed, on_arrival, reading
from vtwm.importers.video import natural

KEYS = {
    "force": ["finger_force"],
    "action": ["actions"],
    "proprio": ["robot0_eef_pos", "robot0_eef_quat", "robot0_gripper_qpos"],
    "image": ["agentview_image"],
    "peak": ["finger_force_peak"],
    "height": ["object_height"],
    "support": ["object_supported"],
    "contact": ["finger_contact"],
    "reward": ["rewards"],
}
"""For each signal, the keys that make it up, side by side, in a file that needs no map."""

NORMALS = {1: ["0"], 2: ["0", "1"], 3: ["0"], 6: ["0", "3"]}
"""The normal forces in `finger_force`, by its width: each finger's first channel."""
OWN = ("actions", "rewards", "dones", "states")
"""The layout's own arrays beside `obs`, which these names mean even if an observation shares them."""


class Robomimic(Source):
    kind = "robomimic"
    threads = False  # HDF5 serves one at a time

    def __init__(self, path: Path, rate_hz: float | None = None) -> None:
        """`rate_hz` is taken for the rate of a file that states none."""
        self.path, self.files = path, [path]
        with reading(f"{path} is not a whole HDF5 file"):
            self.file = h5py.File(path, "r", locking=False)
            data = self.file["data"]
            self.names = sorted(data, key=natural)
            self.rate_hz = _rate(data) or rate_hz
            robots = _stated(data, "env_kwargs", "robots")
            self.panda_lift = _stated(data, "env_name") == "Lift" and robots in ("Panda", ["Panda"])
        with reading(f"{path}: `mask` must hold lists of episode names"):
            masks = self.file.get("mask", {})
            self.splits = {
                mask: list(names.asstr()[()]) if len(names) else [] for mask, names in masks.items()
            }

    def usual_map(self) -> Map | None:
        """The map for this file, if it has `finger_force` of a usual width."""
        # From several episodes, so that a key which only the first one lacks is an error and not a loss.
        found: dict[str, int] = {}
        for name in (self.names[-1], self.names[len(self.names) // 2], self.names[0]):
            with blaming(self, name):
                recording = self.read(name)
            found |= {key: len(series.channels) for key, series in recording.series.items()}
            found |= dict.fromkeys(recording.cameras, 0)
        if found.get("finger_force") not in NORMALS:
            return None
        keys = {signal: [key for key in keys if key in found] for signal, keys in KEYS.items()}
        signals = {name: SignalSpec(keys=own) for name, own in keys.items() if own}
        force = SignalSpec(keys=keys["force"], sign=[1], normals=NORMALS[found["finger_force"]])
        return self.with_task(Map(signals=signals | {"force": force}))

    def with_task(self, mapping: Map) -> Map:
        """Declare the lift where `env_args` names it and a Panda, and the map takes its keys as they are."""
        specs = {name: mapping.signals[name] for name in lift.WIDTHS if name in mapping.signals}
        if not self.panda_lift or mapping.task or len(specs) < len(lift.WIDTHS):
            return mapping
        with blaming(self, self.names[0]):
            series = self.read(self.names[0]).series
        same = specs["force"].normals == list(map(str, lift.NORMALS)) and all(
            [key.removeprefix("obs/") for key in spec.keys] == KEYS[name]
            and sum(len(series[key].channels) for key in KEYS[name] if key in series) == lift.WIDTHS[name]
            and not (spec.zero or spec.scale or spec.samples or spec.sum or -1 in (spec.sign or ()))
            for name, spec in specs.items()
        )
        return mapping.model_copy(update={"task": "lift"}) if same else mapping

    def read(self, name: str) -> Recording:
        with reading("it cannot be read"):
            demo = self.file["data"][name]
            if not len(demo.get("obs", ())):
                raise InputError(
                    f"it has no observations and so no touch, only {listed(list(demo))}; "
                    "replay it in its simulator and record finger forces under obs/finger_force"
                )
            recording = Recording({}, {}, dict(json.loads(demo.attrs.get("condition", "{}"))))
            after = demo.get("next_obs")
            lengths: dict[str, int] = {}
            arrays = dict(datasets(demo["obs"], "obs/", 3)) | dict(datasets(demo, "/", 1))
            arrays = {path: array for path, array in arrays.items() if array.ndim}
            uses = Counter(path.partition("/")[2] for path in arrays)
            for path, array in arrays.items():
                group, _, key = path.partition("/")
                name = key if uses[key] == 1 or (not group and key in OWN) else path
                recording.paths[path] = name
                rows = partial(_rows, name, key, array, after if group else None, lengths)
                steps = len(array) + bool((group and after is not None) or name == "rewards")
                times = partial(even_times, steps, self.rate_hz)
                add_array(recording, name, array, rows, times, partial(unit_of, array))
        return recording


def is_robomimic(path: Path) -> bool:
    with reading(f"{path} is not a whole HDF5 file"), h5py.File(path, "r", locking=False) as file:
        return holds_demos(file)


def _rows(
    name: str, key: str, array: h5py.Dataset, after: h5py.Group | None, lengths: dict[str, int]
) -> np.ndarray:
    """An array's rows, and for an observation the last of `next_obs`. `lengths` notes the arrays read."""
    lengths[name] = len(array)
    other = next(iter(lengths))
    if not len(array) or len(array) != lengths[other]:
        beside = f", but {other} has {lengths[other]}" if other != name else ""
        raise InputError(f"{name} has {len(array)} rows{beside}")
    if array.nbytes > MAX_BYTES:
        raise InputError(f"{name} is over the limit of {MAX_BYTES >> 30} GiB for an array")
    with reading(f"{name} cannot be read"):
        if after is None:
            return on_arrival(array[()]) if name == "rewards" else array[()]
        if (shape := getattr(next_array := after.get(key), "shape", "absent")) != array.shape:
            raise InputError(f"obs/{key} is {array.shape}, but next_obs/{key} is {shape}")
        later = next_array[-1:] if array.ndim == 4 else next_array[()]
        if not np.isfinite(later).all():
            raise InputError(f"next_obs/{key} is not finite at step {np.argwhere(~np.isfinite(later))[0, 0]}")
        return np.concatenate([array[()], later[-1:]])


def _stated(data: h5py.Group, *keys: str) -> Any:
    """A value in `env_args`, if it is there."""
    with suppress(KeyError, TypeError, ValueError):
        return reduce(getitem, keys, json.loads(data.attrs["env_args"]))
    return None


def _rate(data: h5py.Group) -> float | None:
    with suppress(TypeError, ValueError):
        rate = float(_stated(data, "env_kwargs", "control_freq"))
        return rate if 0 < rate < math.inf else None
    return None
