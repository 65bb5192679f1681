"""Either of the lift's simulators, with the targets that follow from its states."""

from collections.abc import Callable, Sequence

import numpy as np

from vtwm.control.base import Arrays
from vtwm.errors import InputError
from vtwm.tasks.lift import spec
from vtwm.tasks.lift.builtin import Builtin
from vtwm.tasks.lift.conditions import LiftCondition
from vtwm.tasks.lift.panda import Robosuite

SIMULATORS: dict[str, Callable[[int | None, spec.Loop], Builtin | Robosuite]] = {
    "builtin": Builtin,
    "robosuite": Robosuite,
}
SUPPORT_FORCE = 0.02
"""N over which the table counts as carrying the object."""


class LiftSimulator:
    def __init__(
        self, name: str = "builtin", workers: int | None = None, loop: spec.Loop = spec.STUDY
    ) -> None:
        if name not in SIMULATORS:
            raise InputError(f"there is no simulator {name!r}; choose from {', '.join(SIMULATORS)}")
        self.hand = SIMULATORS[name](workers, loop)
        self.name, self.batch_size = name, self.hand.batch_size

    def reset(self, conditions: Sequence[LiftCondition]) -> Arrays:
        self.floor = np.array([condition.start[2] for condition in conditions])
        self.slips = Slips(len(conditions))
        return self._report(self.hand.reset(conditions)._asdict())

    def step(self, actions: np.ndarray) -> Arrays:
        return self._report(self.hand.step(actions)._asdict())

    def close(self) -> None:
        self.hand.close()

    def _report(self, state: Arrays) -> Arrays:
        hand, centre = state["proprio"][:, :3], state["object_pose"][:, :3]
        height, contact = centre[:, 2] - self.floor, state["force"][:, spec.NORMALS] > 0
        slip, dropped = self.slips.after(height, hand[:, 2], contact.max(axis=1))
        return state | {
            "height": height[:, None],
            "support": state["table_force"] > SUPPORT_FORCE,
            "contact": contact,
            "reward": native_reward(hand, centre, contact.min(axis=1))[:, None],
            "slip": slip[:, None],
            "dropped": dropped[:, None],
        }


def native_reward(hand: np.ndarray, centre: np.ndarray, grasped: np.ndarray) -> np.ndarray:
    """robosuite's shaped Lift reward, from positions (B, 3) in m."""
    reaching = 1 - np.tanh(10 * np.linalg.norm(hand - centre, axis=1))
    return np.where(centre[:, 2] > spec.TABLE_Z + 0.04, 1.0, (reaching + 0.25 * grasped) / 2.25)


class Slips:
    """Follows how B objects slide in the hand."""

    def __init__(self, size: int) -> None:
        self.depth, self.first_depth = np.zeros((2, size))
        """m below the hand: at the last step, and when the object passed 2 cm."""
        self.touched, self.carried, self.dropped = np.zeros((3, size), bool)

    def after(self, height: np.ndarray, hand_z: np.ndarray, touched: np.ndarray) -> tuple[np.ndarray, ...]:
        """A step's slip in m, and whether the object is dropped by now. All arrays are (B,).

        Dropped means that, since passing 2 cm, it has left both fingers or sunk 2 cm deeper below the hand.
        """
        depth = hand_z - height
        slip = np.maximum(depth - self.depth, 0) * self.touched
        self.first_depth = np.where(self.carried, self.first_depth, depth)
        self.depth, self.touched, self.carried = depth, touched, self.carried | (height > spec.ALOFT)
        self.dropped = self.dropped | (
            self.carried & ((depth - self.first_depth >= spec.DROP_SLIDE) | ~touched)
        )
        return slip, self.dropped
