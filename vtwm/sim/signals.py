"""An episode's training targets, worked out from its states in the same way for every simulator."""

import numpy as np

from vtwm.control import task
from vtwm.sim.base import State
from vtwm.sim.conditions import Condition

SUPPORT_FORCE = 0.02
"""N over which the table counts as carrying the object."""


def targets(condition: Condition, states: State) -> dict[str, np.ndarray]:
    """`Episode` signals, from one episode's states with a row for each observation."""
    hand, centre = states.proprio[:, :3], states.object_pose[:, :3]
    height = centre[:, 2] - condition.start[2]
    contact = states.force[:, task.NORMALS] > 0
    slip, dropped = slip_and_drop(height, hand[:, 2], contact.max(axis=1))
    return {
        "height": height[:, None],
        "support": states.table_force > SUPPORT_FORCE,
        "contact": contact,
        "reward": native_reward(hand, centre, contact.min(axis=1))[:, None],
        "slip": slip[:, None],
        "dropped": dropped[:, None],
    }


def native_reward(hand: np.ndarray, centre: np.ndarray, grasped: np.ndarray) -> np.ndarray:
    """robosuite's shaped Lift reward, from positions (T, 3) in m."""
    reaching = 1 - np.tanh(10 * np.linalg.norm(hand - centre, axis=1))
    return np.where(centre[:, 2] > task.TABLE_Z + 0.04, 1.0, (reaching + 0.25 * grasped) / 2.25)


def slip_and_drop(height: np.ndarray, hand_z: np.ndarray, touched: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each step's slip in m, and whether the object is dropped by then. All arrays are (T,).

    Dropped means that, since passing 2 cm, it has left both fingers or sunk 2 cm deeper below the hand.
    """
    depth = hand_z - height
    slip = np.append(0, np.maximum(np.diff(depth), 0) * touched[:-1])
    carried = np.logical_or.accumulate(height > task.ALOFT)
    slid = depth - depth[carried.argmax()] >= task.DROP_SLIDE
    return slip, np.logical_or.accumulate(carried & (slid | ~touched))
