"""A learner's episodes in any Gymnasium environment with continuous actions."""

from contextlib import closing
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from vtwm.control.base import Arrays, Controller, Observation
from vtwm.control.experience import Experience
from vtwm.control.interface import Interface
from vtwm.envs.practice import Maker
from vtwm.episodes.schema import Layout
from vtwm.episodes.signals import STANDARD, Signal
from vtwm.errors import InputError
from vtwm.tasks.conditions import episode_seeds

LONGEST = 1000
"""Steps in an episode of an environment that sets no limit."""


class GymPractice:
    def __init__(self, name: str, seed: int) -> None:
        self.name, self.seed = name, seed
        with closing(self._made(1)) as env:
            seen, acted = env.single_observation_space, env.single_action_space
        if not isinstance(acted, spaces.Box) or not acted.is_bounded() or len(acted.shape) != 1:
            raise InputError(f"{name} must take a bounded vector of continuous actions, not {acted}")
        self.plain = not isinstance(seen, spaces.Dict)
        parts = seen.spaces if isinstance(seen, spaces.Dict) else {"observation": seen}
        signals = [
            Signal("action", acted.shape, role="action"),
            *(self._signal(*part) for part in parts.items()),
        ]
        self.kind, limit = acted.dtype, gymnasium.spec(name.rpartition(":")[2]).max_episode_steps
        self.interface = Interface(
            Layout.of({signal.name: signal.shape for signal in signals}, declared=signals),
            tuple(range(acted.shape[0])),
            steps=limit or LONGEST,
            low=tuple(acted.low.tolist()),
            high=tuple(acted.high.tolist()),
        )

    def _made(self, count: int) -> gymnasium.vector.VectorEnv:
        try:
            return gymnasium.make_vec(self.name, count, "sync")
        except (gymnasium.error.Error, ImportError) as error:
            raise InputError(f"the environment {self.name} cannot be made: {error}") from None

    def _signal(self, name: str, space: spaces.Space) -> Signal:
        if not isinstance(space, spaces.Box) or not space.shape or name == "action":
            raise InputError(f"{self.name} must observe arrays, none named action, but its {name} is {space}")
        if space.dtype == np.uint8 and space.shape[2:] == (3,):
            return Signal(name, space.shape, kind="camera")
        return Signal(
            name, space.shape, role="forecast" if name == "force" or name not in STANDARD else "input"
        )

    def _named(self, observation: Any) -> Arrays:
        signals = self.interface.layout.signals
        named = {"observation": observation} if self.plain else observation
        return {
            name: np.array(x, np.uint8 if signals[name].is_image else np.float32) for name, x in named.items()
        }

    def execute(self, make: Maker, stream: str, numbers: range, varied: bool = False) -> list[Experience]:
        batches = (numbers[first : first + 64] for first in range(0, len(numbers), 64))
        return [each for batch in batches for each in self._batch(make(None), stream, batch)]

    def _batch(self, controller: Controller, stream: str, numbers: range) -> list[Experience]:
        interface, size = self.interface, len(numbers)
        action = np.zeros((size, len(interface.command)), np.float32)
        lengths, ended = np.zeros(size, int), np.zeros(size, bool)
        with closing(self._made(size)) as env:
            seeds: Any = list(episode_seeds(0, numbers.stop, stream, self.seed)[numbers.start :])
            seen = self._named(env.reset(seed=seeds)[0])
            rows, rewards = [seen | {"action": action}], [np.zeros(size)]
            controller.reset(size)
            while not lengths.all():
                command = controller.step(Observation(action, len(rows) - 1, **seen))
                action = np.clip(command, interface.low, interface.high).astype(np.float32)
                observation, reward, terminated, truncated, _ = env.step(action.astype(self.kind))
                rows.append((seen := self._named(observation)) | {"action": action})
                rewards.append(reward)
                now = (lengths == 0) & (terminated | truncated | (len(rows) > (interface.steps or LONGEST)))
                lengths[now], ended[now] = len(rows), terminated[now]
        stacked = {name: np.stack([row[name] for row in rows], axis=1) for name in rows[0]}
        earned = np.stack(rewards, axis=1).astype(np.float32)
        if not all(np.isfinite(values).all() for values in (earned, *stacked.values())):
            raise InputError(f"{self.name} gave an observation or a reward that is not finite")
        return [
            Experience(
                {name: x[i, :n] for name, x in stacked.items()},
                earned[i, :n],
                np.zeros(n),
                terminated=bool(ended[i]),
            )
            for i, n in enumerate(lengths)
        ]
