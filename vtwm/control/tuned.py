"""The two strong baselines. benchmarks/tune_baselines.py chose their default settings."""

from dataclasses import dataclass

import numpy as np

from vtwm.control import task
from vtwm.control.base import Observation
from vtwm.control.scripted import TOUCH, mean_load, mean_normal, move_towards

HEADROOM = 0.88
"""The largest share of the budget to aim at; transients need the rest."""


@dataclass
class TunedFeedback:
    """Closes until both fingers touch, holds a constant force, and lifts smoothly once it has that force."""

    budget: float = task.BUDGET
    force: float = 5.2
    """N"""
    closing: float = 0.3
    """The gripper rate before contact. The impact grows with it, so a lower budget lowers it."""
    gain: float = 0.15
    """Gripper rate for each N of error."""
    shift: float = 0.0
    """m by which the hand rises while the fingers close."""
    height: float = 0.14
    """m"""
    lift_steps: float = 40.0

    needs_camera = False

    def reset(self, batch_size: int) -> None:
        self.firm = min(self.force, HEADROOM * self.budget)
        self.lifting = np.zeros(batch_size)
        """Steps since each lift began."""

    def step(self, observation: Observation) -> np.ndarray:
        hand, normal = observation.proprio[:, task.HAND_Z], mean_normal(observation)
        if observation.step <= task.CONTROL_START:
            self.start = hand
            if observation.step < task.CONTROL_START:
                return np.zeros((len(hand), 2))
        touching = observation.force[:, task.NORMALS].min(axis=1) > TOUCH
        # A motor too weak for the target force never reaches it, so the lift also has a deadline.
        late = observation.step >= task.CONTROL_END - task.LIFT_OBSERVATIONS - self.lift_steps
        self.lifting += (self.lifting > 0) | late | (touching & (normal > 0.95 * self.firm))
        progress = (1 - np.cos(np.pi * np.minimum(self.lifting / self.lift_steps, 1))) / 2
        vertical = move_towards(self.start + self.shift + self.height * progress, hand)

        closing = self.closing * min(1, self.budget / task.BUDGET)
        rate = np.clip(
            self.gain * (self.target(observation) - normal), -0.4, np.where(touching, 0.6, closing)
        )
        return np.stack([vertical, rate], axis=1)

    def target(self, observation: Observation) -> np.ndarray:
        """(B,) N"""
        return np.full(len(observation.force), self.firm)


@dataclass
class Reflex(TunedFeedback):
    """Lifts off with the constant force, then eases to a multiple of the load, which each slip raises.

    No sensor reports slip. It shows as a sudden fall in load, as the object begins to sink.
    """

    ratio: float = 2.5
    """Normal force over upward shear."""
    floor: float = 0.6
    """N"""
    ease_after: float = 6.0
    """Steps of lifting before the grip may ease."""
    easing: float = 0.1
    """The largest share by which the target falls in a step."""
    sensitivity: float = 0.05
    """The share by which the load must fall under its running mean to count as a slip."""
    reserve: float = 1.3
    """After a slip, the ratio becomes this multiple of the one at which it happened."""
    catch: float = 1.8
    """While slipping, the target is this multiple of the present force, which stops the fall."""

    def reset(self, batch_size: int) -> None:
        super().reset(batch_size)
        self.grip = np.full(batch_size, self.firm)
        self.ratios = np.full(batch_size, self.ratio)
        self.weight = np.zeros(batch_size)
        """N on each finger: the running mean of the load."""

    def target(self, observation: Observation) -> np.ndarray:
        load, normal = np.maximum(mean_load(observation), 1e-3), mean_normal(observation)
        easing = self.lifting > self.ease_after
        # A load under a quarter of the grip is too far from the friction limit of any object to be slipping.
        slipping = easing & (load < (1 - self.sensitivity) * self.weight) & (load > normal / 4)
        self.ratios = np.where(slipping, np.maximum(self.ratios, self.reserve * normal / load), self.ratios)
        self.weight += np.where(slipping, 0.1, 0.5) * (load - self.weight)
        wanted = np.maximum(self.ratios * np.maximum(self.weight, load), (1 - self.easing) * self.grip)
        wanted = np.minimum(np.maximum(wanted, self.floor), self.firm)
        catching = np.minimum(self.catch * normal, HEADROOM * self.budget)
        self.grip = np.where(easing, np.maximum(wanted, slipping * catching), self.firm)
        return self.grip
