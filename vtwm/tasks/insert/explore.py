"""A controller for collecting data, which lands on the chamfer many times in an episode."""

from collections.abc import Sequence

import numpy as np
import torch

from vtwm.control.base import Observation
from vtwm.tasks.insert.feedback import locate


class Explore:
    """Pecks at random places near the hole, at random speeds and up to random forces.

    It acts on its senses and its own random numbers alone, so its actions give away no hidden value.
    """

    needs_camera = True

    def __init__(self, steps: int, budget: float) -> None:
        self.steps, self.budget = steps, budget

    def take_seeds(self, seeds: Sequence[int]) -> None:
        plans = [self._plan(np.random.default_rng([seed, 1])) for seed in seeds]
        self.plans = {name: np.stack([plan[name] for plan in plans]) for name in plans[0]}

    def _plan(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """A row for each peck, but for `noise`, which has one for each step."""
        size = (self.steps, 1)
        return {
            "aim": rng.normal(size=(self.steps, 2)) * rng.choice([1.0, 3.0, 6.0], size),  # mm
            # Slow and firm, so that a contact lasts a few steps. A retreat at once would give it away.
            "speed": rng.uniform(0.2, 0.7, size),
            "press": rng.uniform(0.5, 1.2, size) * self.budget,
            "comply": rng.choice([0, 0.15, 0.3], size) / self.budget,
            "rising": rng.integers(2, 8, size),
            "noise": rng.normal(size=(self.steps, 3)) * rng.choice([0.02, 0.06, 0.15]),
        }

    def reset(self, batch_size: int) -> None:
        self.peck = np.zeros(batch_size, int)
        self.rising = np.zeros((batch_size, 1), int)
        """Steps that are left of a retreat."""

    def step(self, observation: Observation) -> np.ndarray:
        now = {name: values[np.arange(len(values)), self.peck] for name, values in self.plans.items()}
        force, hole = observation.force, locate(torch.from_numpy(observation.image)).numpy()
        load = np.linalg.norm(force, axis=1, keepdims=True)
        turning = (self.rising == 0) & (load > now["press"])
        self.rising = np.where(turning, now["rising"], np.maximum(self.rising - 1, 0))
        self.peck += turning[:, 0]
        # Sideways moves in the bore would only ram its wall.
        free = (load < 0.1 * self.budget) & (hole[:, 2:] < 3)
        sideways = np.where(free, 0.12 * (hole[:, :2] + now["aim"]), now["comply"] * force[:, :2])
        vertical = np.where(self.rising > 0, 0.9, -now["speed"])
        return np.hstack([sideways, vertical]) + self.plans["noise"][:, observation.step]
