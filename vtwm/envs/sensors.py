"""Errors of the touch sensor, as a wrapper: what a controller senses differs from what is judged."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space

from vtwm.control.base import Arrays
from vtwm.envs.pads import PadReadings
from vtwm.envs.phases import restarted
from vtwm.envs.vector import Step, TaskEnv, space_of
from vtwm.errors import InputError
from vtwm.tasks.base import Task

SENSORS = ("ideal", "realistic")
MAX_ERROR, MAX_DELAY = 1000.0, 150
"""N, and steps."""
OFFSET, DRIFT, NOISE, GAIN = 0.2, 0.01, 0.05, 0.1
"""Of `realistic` sensors, for a budget of 8 N: N, N/s, N, and a share."""


@dataclass(frozen=True)
class TouchErrors:
    """An episode's errors depend on its seed alone, so every controller meets the same ones."""

    noise: float = 0.0
    """N, the standard deviation of white noise on every channel."""
    delay: int = 0
    """Steps by which touch arrives late."""
    drift: float = 0.0
    """N, the standard deviation that each channel's steadily growing offset reaches in an episode."""
    runs: Sequence[np.ndarray] = ()
    """N, measured errors of the normal force, an array for each recorded trajectory and a value a step."""
    realistic: bool = False
    """Adds an offset, a gain, a drift and noise to each channel, and a step of delay to half the episodes."""

    def __post_init__(self) -> None:
        for name, limit in (("noise", MAX_ERROR), ("drift", MAX_ERROR), ("delay", MAX_DELAY)):
            if not (math.isfinite(value := getattr(self, name)) and 0 <= value <= limit):
                raise InputError(f"touch {name} must be from 0 to {limit:g}, not {value}")

    @classmethod
    def named(cls, sensors: str) -> "TouchErrors":
        if sensors not in SENSORS:
            raise InputError(f"sensors must be {' or '.join(SENSORS)}, not {sensors!r}")
        return cls(realistic=sensors == "realistic")

    def faults(self, task: Task) -> list[str]:
        """Each fault that is on, in words."""
        words = {
            "realistic sensors": self.realistic,
            f"touch noise {self.noise:g} N": self.noise,
            f"touch delay {1000 * self.delay / task.rate_hz:g} ms": self.delay,
            f"touch drift {self.drift:g} N": self.drift,
            "replayed sensor errors": len(self.runs),
        }
        return [text for text, amount in words.items() if amount]

    def sensor(self, task: Task, seeds: Sequence[int]) -> Callable[[np.ndarray], np.ndarray]:
        """A function to call once a step with these episodes' true forces (B, C); it gives those sensed."""
        drawn = [self._drawn(task, seed) for seed in seeds]
        offsets, gains, delays = (np.array(values) for values in zip(*drawn, strict=True))
        readings, rows, time = np.zeros(offsets.shape, np.float32), np.arange(len(seeds)), 0

        def sense(force: np.ndarray) -> np.ndarray:
            nonlocal time
            readings[:, time] = gains * force + offsets[:, time]
            time += 1
            return readings[rows, np.maximum(time - 1 - delays, 0)]

        return sense

    def pads(self, task: Task, conditions: Sequence[Any]) -> PadReadings:
        delays = np.array([self._drawn(task, condition.seed)[2] for condition in conditions])
        sizes = OFFSET * task.budget / 8, NOISE * task.budget / 8
        return PadReadings(task, conditions, delays, sizes if self.realistic else None)

    def _drawn(self, task: Task, seed: int) -> tuple[np.ndarray, np.ndarray, int]:
        """One episode's offsets (observations, C) in N, its gains (C,), and its delay in steps."""
        rng, steps, width = np.random.default_rng([seed, 2]), task.steps, task.layout.width("force")
        offsets = self.noise * rng.normal(size=(steps, width))
        offsets += self.drift * np.linspace(0, 1, steps)[:, None] * rng.normal(size=width)
        for channel in (task.normals or (width - 1,)) if len(self.runs) else ():
            # Whole trajectories, end to end, keep the errors' bias and their correlation in time.
            pieces: list[np.ndarray] = []
            while sum(map(len, pieces)) < steps:
                pieces.append(self.runs[int(rng.integers(len(self.runs)))])
            offsets[:, channel] += np.concatenate(pieces)[:steps]
        offsets = np.vstack([offsets, offsets[-1]])
        if not self.realistic:
            return offsets, np.ones(width), self.delay
        rng, seconds = np.random.default_rng([seed, 3]), np.arange(steps + 1)[:, None] / task.rate_hz
        offset, drift, gain = rng.uniform(-1, 1, (3, width))
        errors = OFFSET * offset + DRIFT * drift * seconds + NOISE * rng.normal(size=offsets.shape)
        return offsets + errors * task.budget / 8, 1 + GAIN * gain, self.delay + int(rng.integers(2))


class SensorErrors(VectorWrapper):
    """Gives touch as it is sensed: the force with its errors, and any taxels or gel images that show it."""

    def __init__(self, env: VectorEnv, errors: TouchErrors) -> None:
        super().__init__(env)
        self.errors = errors
        self.base = cast(TaskEnv, env.unwrapped)
        seen: Any = env.single_observation_space
        self.single_observation_space = spaces.Dict({**seen, **space_of(self.base.task.pads.signals)})
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observation, info = self.env.reset(seed=seed, options=options)
        task, conditions = self.base.task, self.base.conditions
        self.sense = self.errors.sensor(task, [each.seed for each in conditions])
        self.pads = self.errors.pads(task, conditions) if task.pads.signals else None
        return self._sensed(observation), info

    def step(self, actions: Any) -> Step:
        if self.base.time == self.base.task.steps:
            return restarted(self)
        observation, *rest = self.env.step(actions)
        return self._sensed(observation), *rest  # type: ignore[return-value]

    def _sensed(self, observation: Arrays) -> Arrays:
        force = self.sense(self.base.signals["force"][:, self.base.time])
        felt = self.pads(self.base.state, force) if self.pads else {}
        return observation | felt | ({"force": force} if "force" in observation else {})
