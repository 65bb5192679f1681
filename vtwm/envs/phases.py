"""Wrappers for the steps that a task's script takes, such as the lift's approach and lowering."""

from typing import Any, cast

import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space

from vtwm.control.base import Arrays
from vtwm.envs.vector import Step, TaskEnv, checked


class Scripted(VectorWrapper):
    """Takes commands in place of whole actions, and ignores them outside the task's `control` steps."""

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        self.base = cast(TaskEnv, env.unwrapped)
        self.single_action_space = spaces.Box(-1, 1, (len(self.base.task.command),), np.float32)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        first = self.env.reset(seed=seed, options=options)
        self.script = self.base.task.script(self.base.conditions)
        return first

    def step(self, actions: Any) -> Step:
        task, time = self.base.task, self.base.time
        if time == task.steps:
            return restarted(self)
        if time not in task.control:
            return self.env.step(self.script(time, self.base.state))
        whole = np.zeros((self.num_envs, task.layout.width("action")), np.float32)
        whole[:, task.command] = checked(actions, self.action_space.shape, time)
        return self.env.step(whole)


class ControlledSteps(VectorWrapper):
    """Hides a `Scripted` environment's other steps. What the closing ones cost goes to the last reward.

    Where the task is `timed`, observations have `elapsed`, the share of the steps that is used.
    """

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        self.base = cast(TaskEnv, env.unwrapped)
        if self.base.task.timed:
            seen: Any = env.single_observation_space
            self.single_observation_space = spaces.Dict({**seen, "elapsed": spaces.Box(0, 1, (1,))})
            self.observation_space = batch_space(self.single_observation_space, self.num_envs)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observation, info = self.env.reset(seed=seed, options=options)
        while self.base.time < self.base.task.control.start:
            observation, *_, info = self.env.step(None)
        return self._timed(observation), info

    def step(self, actions: Any) -> Step:
        task = self.base.task
        if self.base.time == task.steps:
            return restarted(self)
        observation, reward, ended, truncated, info = self.env.step(actions)
        observation = self._timed(observation)
        while task.control.stop <= self.base.time < task.steps:
            _, later, ended, truncated, info = self.env.step(None)
            reward = reward + np.minimum(later, 0)
        return observation, reward, ended, truncated, info

    def _timed(self, observation: Arrays) -> Arrays:
        control = self.base.task.control
        elapsed = np.full((self.num_envs, 1), (self.base.time - control.start) / len(control), np.float32)
        return observation | {"elapsed": elapsed} if self.base.task.timed else observation


def restarted(env: VectorEnv) -> Step:
    """The step after an episode's last, which begins the next."""
    observation, info = env.reset()
    never = np.zeros(env.num_envs, bool)
    return observation, np.zeros(env.num_envs), never, never, info
