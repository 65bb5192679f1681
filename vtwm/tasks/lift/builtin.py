"""The built-in simulator: a two-finger hand on three springs, stepped by `mujoco.batch`."""

from collections.abc import Iterable, Sequence
from functools import cache
from importlib.resources import files

import numpy as np

from vtwm.parallel import usable_cores
from vtwm.sim.physics import Physics
from vtwm.sim.rotations import matrices
from vtwm.tasks.lift import spec
from vtwm.tasks.lift.conditions import Hand, LiftCondition
from vtwm.tasks.lift.state import State

HOME = (-0.10277, 0.0, 1.01104)
"""m, where robosuite's Panda holds its hand at first."""
FINGER_START, FINGER_TARGET_START, FINGER_TRAVEL = 0.020833, 0.02, 0.04
ARM_MASSES = np.array([6.47, 8.2, 47.6])
"""kg, the Panda's inertia at the hand along its principal axes, 10 cm above the table."""
ARM_PITCH = 0.62
"""rad from the world's axes to those."""
OPENING = np.array([1.0, -1.0])
"""The sign of each finger's position."""


class Builtin:
    """Any number of episodes at once. Each depends on its condition alone, not on the batch or threads."""

    name = "builtin"
    batch_size = 64

    def __init__(self, threads: int | None = None, loop: spec.Loop = spec.STUDY) -> None:
        self.threads, self.loop = threads or usable_cores(), loop

    def reset(self, conditions: Sequence[LiftCondition]) -> State:
        scenes = [scene(condition, self.loop.stiffness) for condition in conditions]
        self.physics = Physics(scenes, conditions, self.loop.rate_hz, self.threads)
        self.qpos, self.ctrl = self.physics.qpos, self.physics.ctrl
        self.qpos[:, 3:5] = OPENING * FINGER_START
        self.ctrl[:, 3:5] = OPENING * FINGER_TARGET_START
        self.axes = np.stack([_arm_axes(condition.hand) for condition in conditions])
        self.quaternions = np.stack([_quaternion(condition.hand) for condition in conditions])
        self.touch_axes = touch_axes(self.quaternions)
        return self._state(self.physics.readings)

    def step(self, actions: np.ndarray) -> State:
        """The wrist is rigid, so the three rotation commands do nothing."""
        self.ctrl[:, :3] = self.qpos[:, :3] + spec.ARM_STEP * (self.axes * actions[:, None, :3]).sum(axis=2)
        opening = OPENING * self.ctrl[:, 3:5] - self.loop.finger_step * actions[:, 6:]
        self.ctrl[:, 3:5] = OPENING * np.clip(opening, 0, FINGER_TRAVEL)
        self.physics.advance()
        return self._state(self.physics.readings)

    def snapshot(self) -> np.ndarray:
        """Everything that the future depends on, the solver's warm start and the finger targets included."""
        return self.physics.batch.state.copy()

    def restore(self, snapshot: np.ndarray) -> None:
        """Return to a snapshot of the same conditions."""
        self.physics.batch.state[:] = snapshot

    def close(self) -> None:
        vars(self).pop("physics", None)

    def _state(self, forces: np.ndarray) -> State:
        """`forces` (B, physics steps, 9) is what the scene's sensors read."""
        size = len(forces)
        fingers = forces[..., :6].reshape(size, -1, 2, 3).transpose(0, 2, 1, 3)
        touch = fingers @ self.touch_axes
        touch[..., 0] = np.abs(touch[..., 0])
        hand = HOME + (self.axes * self.qpos[:, :3, None]).sum(axis=1)
        return State(
            force=touch[:, :, -1].reshape(size, 6),
            peak=touch[..., 0].max(axis=2),
            proprio=np.hstack([hand, self.quaternions, self.qpos[:, 3:5]]),
            object_pose=self.qpos[:, [5, 6, 7, 9, 10, 11, 8]],
            table_force=forces[:, -1, 8:],
        )


def scene(condition: LiftCondition, stiffness: float = spec.STIFFNESS) -> str:
    """One episode's MJCF. `stiffness` in N/m takes the place of the Panda's, and scales other hands'."""
    hand, masses = condition.hand, ARM_MASSES * condition.hand.arm_mass
    cylinder = condition.box == "cylinder"
    return _template().format(
        **vars(hand) | {"finger_gain": hand.finger_gain * (stiffness / spec.STIFFNESS)},
        mass=condition.mass,
        friction=condition.friction,
        cap=condition.cap,
        shape="cylinder" if cylinder else "box",
        size=_text(condition.size[1:] if cylinder else condition.size),
        start=_text(condition.start),
        table_z=spec.TABLE_Z,
        home=_text(HOME),
        hand_axes=_text(matrices(_quaternion(hand)).T[:2].ravel()),
        axes=[_text(axis) for axis in _arm_axes(hand)],
        masses=masses,
        springs=masses * hand.arm_gain,
        dampers=masses * 2 * np.sqrt(hand.arm_gain),
    )


@cache
def _template() -> str:
    return files("vtwm.tasks.lift").joinpath("scene.xml").read_text()


def _text(numbers: Iterable[float]) -> str:
    return " ".join(map(str, numbers))


def _arm_axes(hand: Hand) -> np.ndarray:
    """(3, 3), an axis a row."""
    cos, sin = np.cos(ARM_PITCH * hand.arm_coupling), np.sin(ARM_PITCH * hand.arm_coupling)
    return np.array([[cos, 0, sin], [0, 1, 0], [-sin, 0, cos]])


def _quaternion(hand: Hand) -> np.ndarray:
    """Half a turn about x, which points the fingers down, and then the hand's small angles."""
    quaternion = np.array([1, hand.yaw / 2, np.tan(hand.tilt / 2), -hand.roll / 2])
    return quaternion / np.linalg.norm(quaternion)


def touch_axes(quaternions: np.ndarray) -> np.ndarray:
    """(B, 1, 3, 3), in columns: the direction of closing, up, and across."""
    closing = -matrices(quaternions)[..., 1]
    across = np.cross(closing, [0, 0, 1])
    across /= np.linalg.norm(across, axis=1, keepdims=True)
    return np.stack([closing, np.cross(across, closing), across], axis=2)[:, None]
