"""The two strong baselines. benchmarks/tune_baselines.py chose their default settings."""

from dataclasses import dataclass, fields
from types import SimpleNamespace
from typing import ClassVar

import numpy as np

from vtwm.control.base import Observation
from vtwm.tasks.lift import spec
from vtwm.tasks.lift.scripted import TOUCH, mean_load, mean_normal, move_towards

CLEAR = 0.033
"""m from the middle, beyond which a finger can close fast and still slow down before any object."""
PALM = 0.028
"""m of an object that fit between the fingertips and the palm, with room to spare."""
NOISY = 0.01
"""N of noise over which touch counts as a real sensor's, which may also be late and have a wrong gain."""


@dataclass
class TunedFeedback:
    """Closes until both fingers touch, holds a constant force, and lifts smoothly once it has that force.

    It tares touch over the approach's last readings. Times are in the study's steps of 50 ms.
    """

    budget: float = spec.BUDGET
    force: float = 5.01
    """N"""
    closing: float = 0.25
    """The gripper rate near the object. The impact grows with it, so a lower budget lowers it."""
    gain: float = 0.15
    """Gripper rate for each N of error."""
    damping: float = 0.15
    """Gripper rate against each N by which the force has just changed."""
    ready: float = 0.98
    """The share of the force at which the lift begins."""
    shift: float = -0.004
    """m by which the hand rises while the fingers close."""
    height: float = 0.18
    """m. From any lower, the scripted lowering may begin with a jerk upwards."""
    lift_steps: float = 65.0
    loop: spec.Loop = spec.STUDY
    headroom: float = 0.88
    """The largest share of the budget to aim at; transients need the rest."""

    needs_camera = False
    where_noisy: ClassVar[dict[str, float]] = {"force": 1.11}
    """Factors on the settings, in episodes whose touch is `NOISY`."""

    @property
    def rate_hz(self) -> float:
        return self.loop.rate_hz

    def reset(self, batch_size: int) -> None:
        self.free: list[np.ndarray] = []
        """The readings of the approach."""
        self.last_normal = np.zeros(batch_size)
        self.lifting = np.zeros(batch_size)
        """Steps since each lift began."""

    def step(self, observation: Observation) -> np.ndarray:
        if observation.step <= self.loop.control.start:
            self.free.append(observation.force)
        if observation.step < self.loop.control.start:
            return np.zeros((len(observation.force), 2))
        if observation.step == self.loop.control.start:
            self._begin(observation.proprio[:, spec.HAND_Z])
        tared = observation.signals | {"force": observation.force - self.offset}
        observation = Observation(observation.action, observation.step, **tared)
        return np.stack([self._vertical(observation), self._gripper_rate(observation)], axis=1)

    def _begin(self, hand: np.ndarray) -> None:
        free = np.stack(self.free[-spec.TARE_READINGS :])
        self.offset, noise = free.mean(axis=0), free.std(axis=0).mean(axis=1)
        self.least_touch = np.maximum(TOUCH, 4 * noise)
        settings = {each.name: getattr(self, each.name) for each in fields(self)}
        settings |= {
            name: settings[name] * np.where(noise > NOISY, x, 1) for name, x in self.where_noisy.items()
        }
        self.tuned = SimpleNamespace(**settings)
        """Each setting, as a number or (B,)."""
        self.limit = self.tuned.headroom * self.budget
        self.firm = np.minimum(self.tuned.force, np.full(len(hand), self.limit))
        # The approach ends at the object's middle, so the hand's height tells how tall the object is.
        self.start = hand + self.shift + np.maximum(hand - spec.TABLE_Z - PALM, 0)

    def _vertical(self, observation: Observation) -> np.ndarray:
        # A motor too weak for the target force never reaches it, so the lift also has a deadline.
        steps_left = np.array(spec.CONTROL_END - spec.LIFT_OBSERVATIONS - observation.step * self.loop.tick)
        late = self._rise(steps_left) < 1.35 * spec.LIFT_HEIGHT
        self.lifting += self.loop.tick * ((self.lifting > 0) | late | self._ready(observation))
        return move_towards(self.start + self._rise(self.lifting), observation.proprio[:, spec.HAND_Z])

    def _gripper_rate(self, observation: Observation) -> np.ndarray:
        normal = mean_normal(observation)
        damping = np.asarray(self.tuned.damping, np.float32) * (normal - self.last_normal)
        rate = self.tuned.gain * (self._target(observation) - normal) - damping
        self.last_normal = normal
        touching, closing = (
            self._touching(observation),
            self.tuned.closing * min(1, self.budget / spec.BUDGET),
        )
        rate = np.where(touching, self.loop.softening, self.loop.slowing) * np.clip(
            rate, -0.4, np.where(touching, 0.6, closing)
        )
        far = np.abs(observation.proprio[:, spec.FINGERS]).min(axis=1) > CLEAR
        return np.where(far, 0.8, rate)

    def _touching(self, observation: Observation) -> np.ndarray:
        return observation.force[:, spec.NORMALS].min(axis=1) > self.least_touch

    def _ready(self, observation: Observation) -> np.ndarray:
        return self._touching(observation) & (mean_normal(observation) > self.tuned.ready * self.firm)

    def _rise(self, steps: np.ndarray) -> np.ndarray:
        """m, so many steps into the lift."""
        return self.tuned.height * (1 - np.cos(np.pi * np.clip(steps / self.tuned.lift_steps, 0, 1))) / 2

    def _target(self, observation: Observation) -> np.ndarray:
        """(B,) N"""
        return self.firm


@dataclass
class Reflex(TunedFeedback):
    """Grips in proportion to the sensed load, by the friction that it felt, and harder after a slip.

    It first slides its pads down the object, which the table holds still: shear over normal force is then
    the friction. It lifts off with the constant force, and eases the grip just above the table.
    No sensor reports slip. It shows as a sudden fall in load, as the object begins to sink.
    """

    force: float = 5.4
    damping: float = 0.2
    shift: float = 0.003
    lift_steps: float = 44.0
    slide: float = 0.09
    """The downward command while it feels the friction."""
    slide_force: float = 2.5
    """N"""
    slide_steps: int = 5
    hover: float = 0.012
    """m by which it lifts off."""
    pause: float = 14.0
    """Steps from lift-off to the lift itself."""
    margin: float = 1.02
    """The grip is this multiple of load over friction, plus `extra`."""
    extra: float = 0.04
    """N"""
    easing: float = 0.25
    """The largest share by which the target falls in a step."""
    sensitivity: float = 0.08
    """The share by which the load must fall under its running mean to count as a slip."""
    reserve: float = 1.2
    """Each step of slip divides the friction that it believes in by this."""

    where_noisy: ClassVar[dict[str, float]] = {
        "force": 1.05,
        "gain": 0.8,
        "damping": 0.5,
        "headroom": 0.9,
        "margin": 1.13,
        "extra": 5,
        "easing": 0.4,
        "sensitivity": 2.5,
    }

    def reset(self, batch_size: int) -> None:
        super().reset(batch_size)
        self.grip = np.zeros(batch_size)
        self.held = np.zeros(batch_size)
        """Steps since both fingers took hold."""
        self.friction = np.full(batch_size, 0.1)
        self.weight = np.zeros(batch_size)
        """N on each finger: the running mean of the load."""

    def _vertical(self, observation: Observation) -> np.ndarray:
        normal = mean_normal(observation)
        self.held += self.loop.tick * (
            (self.held > 0) | (self._touching(observation) & (normal > self._light() / 2))
        )
        # The pads need two steps to start sliding, and they bounce: a small normal force tells little.
        felt = (self.held > 2) & (self.held <= self.tuned.slide_steps + 1) & (self.lifting == 0)
        ratio = -mean_load(observation) / np.maximum(normal, self._light() / 2, dtype=np.float32)
        self.friction = np.where(felt, np.maximum(self.friction, ratio), self.friction)
        self.start = np.where(felt, observation.proprio[:, spec.HAND_Z], self.start)
        lift = super()._vertical(observation)
        return np.where((self.held > 0) & self._feeling(), -self.tuned.slide, lift)

    def _ready(self, observation: Observation) -> np.ndarray:
        return ~self._feeling() & super()._ready(observation)

    def _rise(self, steps: np.ndarray) -> np.ndarray:
        return self.tuned.hover * np.minimum(steps / 3, 1) + super()._rise(steps - self.tuned.pause)

    def _target(self, observation: Observation) -> np.ndarray:
        load, aloft, tick = mean_load(observation), self.lifting > 4, self.loop.tick
        # Far from the friction limit, a fall in load is the hand slowing down, or noise.
        near_limit = load > 0.7 * self.friction * mean_normal(observation)
        slipping = aloft & near_limit & (load < (1 - self.tuned.sensitivity) * self.weight)
        self.friction /= np.where(slipping, self.tuned.reserve, 1) ** tick
        self.weight += np.where(slipping, self.loop.share(0.1), self.loop.share(0.5)) * (load - self.weight)
        wanted = self.tuned.margin * np.maximum(self.weight, load) / self.friction + self.tuned.extra
        least = np.where(aloft, (1 - self.tuned.easing) ** tick * self.grip, self.firm)
        self.grip = np.clip(wanted, least, self.limit)
        return np.where(self._feeling(), self._light(), self.grip)

    def _feeling(self) -> np.ndarray:
        return (self.held <= self.tuned.slide_steps) & (self.lifting == 0)

    def _light(self) -> np.ndarray:
        return np.minimum(self.tuned.slide_force, self.firm)
