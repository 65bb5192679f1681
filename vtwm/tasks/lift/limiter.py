"""A hand-written limit on the gripper's rate, by the force that is left."""

from typing import NamedTuple

import numpy as np

from vtwm.control.base import Observation
from vtwm.control.limiter import Limiter
from vtwm.tasks.lift import spec


class Settings(NamedTuple):
    """From benchmarks/tune_limiters.py. Forces are shares of the budget."""

    most: float = 0.861
    """The normal force at which closing stops."""
    gain: float = 0.929
    """The rate for each unit of force below that."""
    foresight: float = 0.216
    """The force that the last rate is taken to add, since a late sensor has not shown it."""
    closing: float = 0.262
    opening: float = 0.22
    """The fastest rates."""
    vertical: float = 0.639
    """The largest vertical command."""


class LiftLimiter(Limiter):
    settings = Settings()

    def limited(
        self, command: np.ndarray, force: np.ndarray, before: np.ndarray, observation: Observation
    ) -> np.ndarray:
        s, last = self.settings, observation.action[:, spec.COMMAND[1]]
        spare = s.most - force[:, spec.NORMALS].max(axis=1) - s.foresight * last
        rate = np.minimum(command[:, 1], np.clip(s.gain * spare, -s.opening, s.closing))
        return np.stack([command[:, 0].clip(-s.vertical, s.vertical), rate], axis=1)
