"""Any controller with random offsets on its commands, so that recordings show what actions do."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from vtwm.control.base import Controller, Observation

SPREADS = (0.05, 0.4)
"""The range of an episode's standard deviation."""
HELD = 4
"""Steps for which an offset lasts on average."""


class Noisy:
    """An episode's offsets depend on its seed alone."""

    def __init__(self, controller: Controller, commands: int, steps: int) -> None:
        self.controller, self.shape = controller, (steps, commands)
        self.needs_camera = controller.needs_camera

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("controller"), name)

    def take_seeds(self, seeds: Sequence[int]) -> None:
        self.offsets = np.stack([self._drawn(np.random.default_rng([seed, 4])) for seed in seeds], axis=1)
        if hasattr(self.controller, "take_seeds"):
            self.controller.take_seeds([seed + 1 for seed in seeds])

    def _drawn(self, rng: np.random.Generator) -> np.ndarray:
        """(steps, commands)"""
        offsets = np.exp(rng.uniform(*np.log(SPREADS))) * rng.normal(size=self.shape)
        return offsets[np.cumsum(rng.random(len(offsets)) < 1 / HELD).clip(max=len(offsets) - 1)]

    def reset(self, batch_size: int) -> None:
        self.controller.reset(batch_size)

    def step(self, observation: Observation) -> np.ndarray:
        return np.clip(self.controller.step(observation), -1, 1) + self.offsets[observation.step]


class Still:
    """Commands nothing. With noise, it explores any task without reading a sensor."""

    needs_camera = False

    def __init__(self, commands: int) -> None:
        self.commands = commands

    def reset(self, batch_size: int) -> None:
        pass

    def step(self, observation: Observation) -> np.ndarray:
        return np.zeros((len(observation.action), self.commands))
