"""What every controller sees and does, whether it is scripted or learned."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np


@dataclass(frozen=True)
class Observation:
    """One moment of B episodes that run in step. Arrays are float32, as in a store."""

    force: np.ndarray
    """(B, 6) N: normal force, upward shear and shear across, for one finger and then the other."""
    proprio: np.ndarray
    """(B, 9): hand position in m, its quaternion (x, y, z, w), and the finger positions in m."""
    image: np.ndarray | None
    """(B, 64, 64, 3) uint8 where the controller `needs_camera`, else None."""
    action: np.ndarray
    """(B, 7): the executed action that led here; zeros at step 0."""
    step: int
    """The number of actions so far."""


class Controller(Protocol):
    """A stateful controller of B episodes at once.

    It is shown observations 0 to 149 in order, so that it can keep a history. Its commands are
    executed at steps 44 to 134, clipped to [−1, 1], and ignored at the others.
    """

    needs_camera: bool

    def reset(self, batch_size: int) -> None:
        """Forget everything: `batch_size` new episodes begin."""

    def step(self, observation: Observation) -> np.ndarray:
        """(B, 2): vertical command and gripper rate."""
