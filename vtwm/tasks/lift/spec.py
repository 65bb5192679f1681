"""The lifting task's constants. Training code may import this: it needs no simulator."""

from vtwm.episodes.schema import Layout
from vtwm.episodes.signals import STANDARD
from vtwm.errors import InputError

RATE_HZ = 20
STEPS = 150
"""Actions in an episode, which so has 151 observations."""
CONTROL_START = 44
"""The controller's first action. The scripted approach comes before it."""
CONTROL_END = 135
"""The first action of the scripted lowering."""
LOWERINGS = ("hold", "squeeze")

ACTION_SIZE = 7
COMMAND = (2, 6)
"""The columns of an action that a controller sets: vertical command and gripper rate, each in [−1, 1]."""
OFFSETS = tuple((vertical, rate) for vertical in (0.0, -0.06, 0.06) for rate in (0.0, -0.10, 0.10))
"""The study's nine changes to a command, the first being none."""
ARM_STEP = 0.05
"""m from the hand to its goal, for a position command of 1."""
FINGER_STEP = 0.004
"""m that each finger's target closes in one action, for a gripper rate of 1."""

WIDTHS = (6, 9, ACTION_SIZE)
"""Channels of force, proprioception and action."""
NORMALS = (0, 3)
"""Touch is normal force, upward shear and shear across, for one finger and then the other."""
SHEARS_UP = (1, 4)
HAND_Z = 2
"""Proprioception is hand position, quaternion (x, y, z, w) and the two finger positions, along y."""
FINGERS = (7, 8)
IMAGE_SIZE = 64

BUDGET = 8.0
"""N that neither finger may exceed at any physics step."""
LIFT_HEIGHT = 0.10
"""m that the object must be above its start, at `LIFT_OBSERVATIONS` observations in a row."""
LIFT_OBSERVATIONS = 10
ALOFT = 0.02
"""m above which the object counts as carried."""
DROP_SLIDE = 0.02
"""m that a carried object may slide down in the hand before it counts as dropped."""

TABLE_Z = 0.8
GRAVITY = 9.81


def is_standard(layout: Layout) -> bool:
    """Whether a store declares this task's hand and signals."""
    return layout.task == "lift"


def require_standard(layout: Layout, purpose: str) -> None:
    """Refuse episodes, or a model of them, with other readings than this task gives."""
    if not is_standard(layout):
        raise InputError(
            f"{purpose} needs the lifting task's six force, nine proprioception and seven action channels; "
            "if the episodes have them, import them with `task: lift` in the map"
        )
    if others := [name for name, s in layout.signals.items() if s.observed and name not in STANDARD]:
        raise InputError(f"{purpose} has only the lifting task's signals, and no {others[0]}")
