"""Hand-written limits on an insertion: land slowly, stop pressing in time, and yield sideways."""

from typing import NamedTuple

import numpy as np

from vtwm.control.base import Observation
from vtwm.control.limiter import Limiter, length, shortened
from vtwm.tasks.insert import scene


class Settings(NamedTuple):
    """benchmarks/tune_limiters.py found none better. Lengths are in mm, and forces shares of the budget."""

    slow_from: float = 1.0
    """The height above the surface, by the camera, from which the limits on speed hold."""
    landing: float = 0.33
    sideways: float = 0.15
    """The fastest commands there."""
    seat: float = 22.5
    """The depth at which descent stops."""
    press: float = 0.65
    """The force at which it stops."""
    ease: float = 1.0
    """The downward command for each unit of force below that."""
    retreat: float = 0.15
    """The fastest upward command above it."""
    foresight: float = 0.2
    """The force that the last downward command is taken to add, since a late sensor has not shown it."""
    against: float = 0.15
    """The sideways force at which the peg may no longer push against it."""
    comply: float = 0.6
    """The command away from a larger one, for each unit more."""
    slide: float = 0.25
    """And for each unit of axial force."""


class InsertLimiter(Limiter):
    needs_camera = True
    settings = Settings()

    def limited(
        self, command: np.ndarray, force: np.ndarray, before: np.ndarray, observation: Observation
    ) -> np.ndarray:
        import torch  # it takes seconds to import

        from vtwm.tasks.insert.feedback import locate

        s, stride = self.settings, 1000 * scene.SPEED / (self.interface.layout.rate_hz or 1)
        depth = locate(torch.from_numpy(observation.image)).numpy()[:, 2:]
        speed = np.minimum(-command[:, 2:], np.maximum((-s.slow_from - depth) / stride, s.landing))
        spare = s.press - length(force) + s.foresight * observation.action[:, 2:]
        eased = np.where(length(force) > 0.06, np.maximum(s.ease * spare, -s.retreat), 1)
        speed = np.minimum(speed, np.minimum(eased, (s.seat - depth) / stride))

        sideways = np.where(depth > -s.slow_from, shortened(command[:, :2], s.sideways), command[:, :2])
        away = force[:, :2] / length(force[:, :2]).clip(min=0.05)
        least = s.comply * (length(force[:, :2]) - s.against) + s.slide * force[:, 2:].clip(min=0)
        lacking = (least - (sideways * away).sum(axis=1, keepdims=True)).clip(min=0) * (length(force) > 0.06)
        return np.hstack([sideways + lacking * away, -speed])
