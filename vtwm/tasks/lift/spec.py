"""The lifting task's constants. Training code may import this: it needs no simulator."""

import math
from dataclasses import dataclass

from vtwm.episodes.schema import Layout
from vtwm.episodes.signals import STANDARD
from vtwm.errors import InputError

RATE_HZ = 20
"""The study's. Counts of steps here are at this rate; `Loop` has them at others."""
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
STIFFNESS = 1000.0
"""N/m of a finger's servo, as a Panda's."""
STIFFNESSES, LEAST_RATE_HZ = (500.0, 20_000.0), 5.0
"""A softer finger cannot close in time, and a slower loop cannot steer the arm."""

WIDTHS = (6, 9, ACTION_SIZE)
"""Channels of force, proprioception and action."""
NORMALS = (0, 3)
"""Touch is normal force, upward shear and shear across, for one finger and then the other."""
SHEARS_UP = (1, 4)
HAND_Z = 2
"""Proprioception is hand position, quaternion (x, y, z, w) and the two finger positions, along y."""
FINGERS = (7, 8)
IMAGE_SIZE = 64
TARE_READINGS = 20
"""Of free fingers, whose mean is taken for the offset of touch."""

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


@dataclass(frozen=True)
class Loop:
    """The control loop: its rate, and the stiffness in N/m of the fingers' servos.

    At any rate, phases begin at the same times, a position command of 1 sets a goal 5 cm from the hand,
    and a gripper rate of 1 closes each finger's target by 80 mm a second.
    """

    rate_hz: float = RATE_HZ
    stiffness: float = STIFFNESS

    def __post_init__(self) -> None:
        if not self.rate_hz >= LEAST_RATE_HZ:
            raise InputError(f"the lift needs a rate of at least {LEAST_RATE_HZ:g} Hz, not {self.rate_hz:g}")
        if not STIFFNESSES[0] <= self.stiffness <= STIFFNESSES[1]:
            least, most = STIFFNESSES
            raise InputError(f"the stiffness must be from {least:g} to {most:g} N/m, not {self.stiffness:g}")

    @property
    def tick(self) -> float:
        """The length of a step, in the study's steps of 50 ms."""
        return RATE_HZ / self.rate_hz

    @property
    def steps(self) -> int:
        return round(STEPS / RATE_HZ * self.rate_hz)

    def at(self, step: float) -> int:
        """The first step that is no earlier than one of the study's."""
        return math.ceil(step * self.rate_hz / RATE_HZ)

    def share(self, share: float) -> float:
        """By which a running mean moves in a step, if it moves by `share` in one of the study's."""
        return round(1 - (1 - share) ** self.tick, 12)

    @property
    def control(self) -> range:
        return range(self.at(CONTROL_START), self.at(CONTROL_END))

    @property
    def finger_step(self) -> float:
        """m that each finger's target closes in one action, for a gripper rate of 1."""
        return FINGER_STEP * self.tick

    @property
    def softening(self) -> float:
        """The factor on a gripper rate for it to change the force no faster than the study's hand does."""
        return STIFFNESS / self.stiffness / max(self.tick, 1)

    @property
    def slowing(self) -> float:
        """The factor on a closing speed that keeps its impact. Part of an impact is the finger's own."""
        return min(1.0, 1 / (0.7 + 0.3 * self.tick * self.stiffness / STIFFNESS))


STUDY = Loop()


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
