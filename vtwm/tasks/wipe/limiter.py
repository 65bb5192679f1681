"""Hand-written limits on a wipe: steer the force back from the band's edges, and slow down near them."""

from typing import NamedTuple

import numpy as np

from vtwm.control.base import Observation
from vtwm.control.limiter import Limiter, length, shortened


class Settings(NamedTuple):
    """benchmarks/tune_limiters.py found none better. Forces are shares of the budget."""

    middle: float = 0.63
    width: float = 0.04
    """Within this distance of the middle, the force needs no help."""
    gain: float = 1.2
    """The vertical command for each unit of force beyond that."""
    lead: float = 0.5
    """The steps by which the force's change is extrapolated."""
    foresight: float = 0.15
    """The force that the last downward command is taken to add, since a late sensor has not shown it."""
    approach: float = 0.45
    """The downward command until the tool touches."""
    speed: float = 0.8
    """The fastest sideways command."""
    stop: float = 0.35
    """The distance from the middle at which it has fallen to zero."""
    quickening: float = 0.15
    """The most by which it may grow in a step."""


class WipeLimiter(Limiter):
    settings = Settings()

    def limited(
        self, command: np.ndarray, force: np.ndarray, before: np.ndarray, observation: Observation
    ) -> np.ndarray:
        s, load, last = self.settings, length(force), observation.action
        off = load + s.lead * (load - length(before)) - s.middle
        expected = off - s.foresight * last[:, 2:]
        rise = command[:, 2:].clip(s.gain * (expected - s.width), s.gain * (expected + s.width))
        fastest = np.minimum(
            s.speed * (1 - (off / s.stop) ** 2).clip(min=0), length(last[:, :2]) + s.quickening
        )
        return np.hstack(
            [shortened(command[:, :2], fastest), rise.clip(min=np.where(load > 0.06, -1, -s.approach))]
        )
