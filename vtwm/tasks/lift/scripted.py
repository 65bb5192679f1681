"""The study's script, which also approaches and lowers for every other controller, and its force feedback."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from vtwm.control.base import Observation
from vtwm.tasks.lift import spec

FEEDBACK_SHARE = 5 / 8
"""The study's feedback holds 5 N under its budget of 8 N."""
TOUCH = 0.05
"""N over which a controller takes a finger to be touching."""


@dataclass(frozen=True)
class Script:
    """One episode's script. It says nothing of mass or friction."""

    seed: int
    grasp_point: tuple[float, float, float]
    """m, where the approach takes the hand."""
    grip_rate: float
    probe: float
    """m of the slow first lift."""
    lift: float
    """m"""
    variant: int
    loop: spec.Loop = spec.STUDY

    @property
    def times(self) -> np.ndarray:
        """(steps,) of each action, in the study's steps."""
        return np.arange(self.loop.steps) * spec.RATE_HZ / self.loop.rate_hz

    def held(self, table: np.ndarray) -> np.ndarray:
        """(150, ...) → (steps, ...): the row of the study's step that each action falls in."""
        return table[self.times.astype(int)]

    @cached_property
    def targets(self) -> np.ndarray:
        """(steps, 3) m, where the hand should be at each action."""
        t = self.times
        height = np.select(
            [t < 22, t < 62, t < 78, t < 112, t < spec.CONTROL_END],
            [
                0.065,
                0.0,
                self.probe * (1 - np.cos(np.pi * (t - 62) / 16)) / 2,
                self.probe + self.lift * (t - 78) / 34,
                self.lift,
            ],
            self.lift * (1 - (t - spec.CONTROL_END) / 15),
        )
        return np.add(self.grasp_point, height[:, None] * [0, 0, 1])

    @cached_property
    def rates(self) -> np.ndarray:
        """(steps,) gripper rates. The last are those of the squeezing lowering."""
        rates = np.repeat([0, 1, 0.25, 0.15, 0.1], [44, 18, 50, 23, 15]) * self.grip_rate
        rates[: spec.CONTROL_START] = -1
        if self.variant == 1:
            rates[68:72], rates[112:135] = -0.18, 0.02
        elif self.variant == 2:
            rates[78:112], rates[112:135] = 0.03, 0.02
        elif self.variant == 3:
            rates[92:97] = -0.2
        return self.held(rates)


def move_towards(target: np.ndarray, hand: np.ndarray) -> np.ndarray:
    """The script's position command, from positions in m."""
    return np.clip(12 * (target - hand), -0.6, 0.6)


def mean_normal(observation: Observation) -> np.ndarray:
    """(B,) N"""
    return observation.force[:, spec.NORMALS].mean(axis=1)


def mean_load(observation: Observation) -> np.ndarray:
    """(B,) N of upward shear on a finger: half the weight, for an object that is held still."""
    return observation.force[:, spec.SHEARS_UP].mean(axis=1)


class ScriptController:
    """Follows each episode's script blindly. The runner gives scripts to its subclasses and nothing else."""

    needs_camera = False

    def __init__(self, loop: spec.Loop = spec.STUDY) -> None:
        self.loop, self.rate_hz = loop, loop.rate_hz

    def follow(self, scripts: Sequence[Script]) -> None:
        """Take the scripts of the episodes that the next `reset` begins."""
        self.scripts = scripts = [replace(script, loop=self.loop) for script in scripts]
        self.targets = np.stack([script.targets for script in scripts])
        self.rates = np.stack([script.rates for script in scripts])

    def reset(self, batch_size: int) -> None:
        pass

    def step(self, observation: Observation) -> np.ndarray:
        target = self.targets[:, observation.step, spec.HAND_Z]
        vertical = move_towards(target, observation.proprio[:, spec.HAND_Z])
        return np.stack([vertical, self.gripper_rate(observation)], axis=1)

    def gripper_rate(self, observation: Observation) -> np.ndarray:
        return self.rates[:, observation.step]


class Feedback(ScriptController):
    """The study's force feedback: the script's height, and a proportional loop on the mean normal force."""

    def __init__(self, budget: float = spec.BUDGET, loop: spec.Loop = spec.STUDY) -> None:
        super().__init__(loop)
        self.target = FEEDBACK_SHARE * budget

    def gripper_rate(self, observation: Observation) -> np.ndarray:
        return np.clip(0.12 * self.loop.softening * (self.target - mean_normal(observation)), -0.25, 0.35)
