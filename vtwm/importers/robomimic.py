"""Reads robomimic's HDF5 layout, keeping its masks as splits."""

import json
import math
from contextlib import suppress
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from vtwm.errors import InputError
from vtwm.importers.importing import blaming
from vtwm.importers.mapping import Map, Signal
from vtwm.importers.recording import Recording, Series, listed, numbered, on_arrival, reading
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
MAX_BYTES = 2**32


class Robomimic:
    kind = "robomimic"

    def __init__(self, path: Path, rate_hz: float | None = None) -> None:
        """`rate_hz` is taken for the rate of a file that states none."""
        self.path, self.files = path, [path]
        if not path.is_file():
            raise InputError(f"{path} is not a file")
        with reading(f"{path} is not a whole HDF5 file"):
            self.file = h5py.File(path, "r", locking=False)
            data = self.file.get("data")
            if not isinstance(data, h5py.Group) or not len(data):
                raise InputError(f"{path} has no episodes under `data`, so it is not in robomimic's layout")
            self.names = sorted(data, key=natural)
            self.rate_hz = _rate(data) or rate_hz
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
        signals = {signal: Signal(keys, size=None) for signal, keys in keys.items() if keys}
        force = Signal(KEYS["force"], sign=[1], normals=NORMALS[found["finger_force"]])
        return Map(signals | {"force": force})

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
            for group in (demo["obs"], demo):
                for key, array in group.items():
                    if isinstance(array, h5py.Dataset) and array.ndim and array.dtype.kind in "biuf":
                        self._add(recording, key, array, None if group is demo else after, lengths)
        return recording

    def _add(
        self,
        recording: Recording,
        key: str,
        array: h5py.Dataset,
        after: h5py.Group | None,
        lengths: dict[str, int],
    ) -> None:
        rows = partial(_rows, key, array, after, lengths)
        steps = len(array) + (after is not None or key == "rewards")
        times = partial(_times, steps, self.rate_hz or 1.0)
        if array.ndim == 4:
            recording.cameras[key] = lambda: ((i / (self.rate_hz or 1.0), x) for i, x in enumerate(rows()))
        elif 0 < (width := math.prod(array.shape[1:])) <= 2**16:
            series = Series(numbered(width), times, lambda picked: rows().reshape(-1, width)[:, picked])
            recording.series.setdefault(key, series)


def _times(steps: int, rate_hz: float) -> np.ndarray:
    if steps * 8 > MAX_BYTES:
        raise InputError(f"it has {steps} rows, over the limit of {MAX_BYTES // 8}")
    return np.arange(steps) / rate_hz


def _rows(key: str, array: h5py.Dataset, after: h5py.Group | None, lengths: dict[str, int]) -> np.ndarray:
    """An array's rows, and for an observation the last of `next_obs`. `lengths` notes the arrays read."""
    lengths[key] = len(array)
    other = next(iter(lengths))
    if not len(array) or len(array) != lengths[other]:
        beside = f", but {other} has {lengths[other]}" if other != key else ""
        raise InputError(f"{key} has {len(array)} rows{beside}")
    if array.nbytes > MAX_BYTES:
        raise InputError(f"{key} is over the limit of {MAX_BYTES >> 30} GiB for an array")
    with reading(f"{key} cannot be read"):
        if after is None:
            return on_arrival(array[()]) if key == "rewards" else array[()]
        if (shape := getattr(next_array := after.get(key), "shape", "absent")) != array.shape:
            raise InputError(f"obs/{key} is {array.shape}, but next_obs/{key} is {shape}")
        later = next_array[-1:] if array.ndim == 4 else next_array[()]
        if not np.isfinite(later).all():
            raise InputError(f"next_obs/{key} is not finite at step {np.argwhere(~np.isfinite(later))[0, 0]}")
        return np.concatenate([array[()], later[-1:]])


def _rate(data: h5py.Group) -> float | None:
    with suppress(KeyError, TypeError, ValueError):
        rate = float(json.loads(data.attrs["env_args"])["env_kwargs"]["control_freq"])
        return rate if 0 < rate < math.inf else None
    return None
