"""What a task's taxels or gels read in a batch of episodes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from vtwm.control.base import Arrays
from vtwm.tasks.base import Task
from vtwm.touch.pads import TAXELS, Contacts, Patches
from vtwm.touch.taxels import taxels


class PadReadings:
    """Pads read the force as it is sensed, so its errors are theirs, in newtons and in time."""

    def __init__(
        self, task: Task, conditions: Sequence[Any], delays: np.ndarray, errors: tuple[float, float] | None
    ) -> None:
        """`delays` (B,) are in steps. `errors`, the force's largest offset and its noise in N, are shared out
        among taxels, and give a gel the lights and the noise of a real camera."""
        self.task, self.delays, self.contacts = task, delays, task.contacts(conditions)
        self.names = [signal.name for signal in task.pads.signals]
        self.history = Contacts().packed((len(conditions), task.steps + 1, len(self.names)))
        """A free pad keeps these defaults, so that its errors do not give away where the object is."""
        self.time = 0
        rngs = [
            np.random.default_rng([condition.seed, 5, pad]) if errors else None
            for condition in conditions
            for pad in range(len(self.names))
        ]
        if task.touch == "gel":
            from vtwm.touch.gel import GelCameras  # SciPy is slow to import

            self.cameras = GelCameras(rngs)
        else:
            self.uneven = np.stack([_uneven(rng, task.steps + 1, errors) for rng in rngs], axis=1)

    def __call__(self, state: Arrays, force: np.ndarray) -> Arrays:
        """Call it once a step, with the simulator's report and the sensed `force` (B, C)."""
        pads, size, time = self.task.pads, len(force), self.time
        self.time += 1
        if (touching := pads.loads(state["force"])[..., 0] > 0).any():
            self.history[:, time][touching] = self.contacts(state).packed(touching.shape)[touching]
        loads = pads.loads(force)
        patches = Patches.of(loads, self.history[range(size), np.maximum(time - self.delays, 0)], pads.budget)
        if pads.touch == "gel":
            readings = self.cameras(patches, time / self.task.steps)
        else:
            readings = taxels(loads.reshape(-1, 3), patches) + self.uneven[time]
        return {name: readings[pad :: len(self.names)].copy() for pad, name in enumerate(self.names)}


def _uneven(rng: np.random.Generator | None, rows: int, errors: tuple[float, float] | None) -> np.ndarray:
    """(rows, 4, 4, 3) N: each taxel's own offset and noise, less their mean, which the force has already."""
    if not (rng and errors):
        return np.zeros((rows, 1, 1, 1), np.float32)
    own = errors[0] * rng.uniform(-1, 1, TAXELS) + errors[1] * rng.normal(size=(rows, *TAXELS))
    return ((own - own.mean(axis=(1, 2), keepdims=True)) / np.sqrt(TAXELS[0] * TAXELS[1])).astype(np.float32)
