"""What both of the lift's simulators report."""

from typing import NamedTuple

import numpy as np


class State(NamedTuple):
    """Of B simulations after an action. Quaternions are x, y, z, w."""

    force: np.ndarray
    """(B, 6) N: normal force, upward shear and shear across, for one finger and then the other."""
    peak: np.ndarray
    """(B, 2) N, each finger's largest normal force over the action's physics steps."""
    proprio: np.ndarray
    """(B, 9): hand position in m, its quaternion, and the finger positions in m."""
    object_pose: np.ndarray
    """(B, 7): centre in m, and quaternion."""
    table_force: np.ndarray
    """(B, 1) N with which the table carries the object."""
