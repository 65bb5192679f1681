"""What the runner needs of a simulator."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from vtwm.sim.conditions import Condition


class State(NamedTuple):
    """What B simulations report after an action. `stack` puts time after B. Quaternions are x, y, z, w."""

    force: np.ndarray
    """(B, 6) N, as in `Observation`."""
    peak: np.ndarray
    """(B, 2) N, each finger's largest normal force over the action's physics steps."""
    proprio: np.ndarray
    """(B, 9), as in `Observation`."""
    object_pose: np.ndarray
    """(B, 7): centre in m, and quaternion."""
    table_force: np.ndarray
    """(B, 1) N with which the table carries the object."""

    @staticmethod
    def stack(states: Sequence["State"]) -> "State":
        return State(*(np.stack(values, axis=1) for values in zip(*states, strict=True)))


class Simulator(Protocol):
    name: str
    batch_size: int
    """The most episodes that it should be given at once."""

    def reset(self, conditions: Sequence[Condition]) -> State:
        """Begin one episode for each condition."""

    def step(self, actions: np.ndarray) -> State:
        """Execute actions (B, 7), each for 25 physics steps."""

    def close(self) -> None:
        """Give back any threads and processes."""


class SimulatorError(OSError):
    """A simulator failed. As an `OSError`, it is shown without a traceback and keeps a half-made store."""
