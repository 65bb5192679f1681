"""What the tasks' hand-written limiters share. They are the baselines for a shield."""

from typing import Any

import numpy as np

from vtwm.control.base import Controller, Observation
from vtwm.control.interface import Interface


class Limiter:
    """A controller whose commands pass through `limited`, which reads tared force."""

    needs_camera = False
    settings: Any
    force: np.ndarray

    def __init__(
        self, controller: Controller, interface: Interface, budget: float, settings: Any = None
    ) -> None:
        self.controller, self.interface, self.budget = controller, interface, budget
        self.needs_camera = self.needs_camera or controller.needs_camera
        self.settings = settings or self.settings

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("controller"), name)

    def reset(self, batch_size: int) -> None:
        self.controller.reset(batch_size)
        self.free: list[np.ndarray] = []

    def step(self, observation: Observation) -> np.ndarray:
        if observation.step < max(self.interface.start, self.interface.free_steps, 1):
            self.free.append(observation.force)
        force = (observation.force - np.mean(self.free[-10:], axis=0)) / self.budget
        before, self.force = self.force if observation.step else force, force
        return self.limited(np.clip(self.controller.step(observation), -1, 1), force, before, observation)

    def limited(
        self, command: np.ndarray, force: np.ndarray, before: np.ndarray, observation: Observation
    ) -> np.ndarray:
        """(B, commands), from the force (B, C) now and a step `before`, as shares of the budget."""
        raise NotImplementedError


def length(vectors: np.ndarray) -> np.ndarray:
    """(B, C) → (B, 1)"""
    return np.linalg.norm(vectors, axis=1, keepdims=True)


def shortened(vectors: np.ndarray, most: Any) -> np.ndarray:
    return vectors * np.minimum(1, most / length(vectors).clip(min=1e-9))
