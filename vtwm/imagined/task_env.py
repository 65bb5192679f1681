"""A task with a model in place of its simulator, so that its script, rewards and verdicts all apply."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from vtwm.control.base import Arrays
from vtwm.envs.vector import TaskEnv
from vtwm.imagined.rollouts import Rollouts, masked
from vtwm.tasks.base import Task
from vtwm.tasks.conditions import episode_name


class ImaginedSimulator:
    """Replays the recorded episode of each condition until the controller's first step, and imagines the rest.

    A condition only names its episode: the model is told nothing of it.
    """

    name = "imagined"
    batch_size = 256

    def __init__(self, task: Task, rollouts: Rollouts, seed: int = 0) -> None:
        self.start, self.rollouts, self.rng = task.control.start, rollouts, np.random.default_rng(seed)

    def reset(self, conditions: Sequence[Any]) -> Arrays:
        names = self.rollouts.named(list(map(episode_name, conditions)))
        self.rollouts.reset(names, np.full(len(names), self.start), self.rng)
        self.lead = self.rollouts.recorded(names, np.tile(np.arange(self.start + 1), (len(names), 1)))
        self.time = 0
        return self.rollouts.report(self.lead[:, 0])

    def step(self, actions: np.ndarray) -> Arrays:
        self.time += 1
        if self.time <= self.start:
            return self.rollouts.report(self.lead[:, self.time])
        return self.rollouts.step(actions)

    def close(self) -> None:
        pass


class ImaginedTaskEnv(TaskEnv):
    """It draws the conditions of recorded episodes. `reset` also takes `episodes`, their names."""

    simulator: ImaginedSimulator

    def __init__(
        self, task: Task, num_envs: int, rollouts: Rollouts, names: Sequence[str], budget: float | None
    ) -> None:
        super().__init__(task, num_envs, ImaginedSimulator(task, rollouts), budget=budget)
        self.rollouts, self.names = rollouts, names

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            self.np_random = np.random.default_rng(seed)
        self.simulator.rng, options = self.np_random, dict(options or {})
        if "episodes" in options:
            options["conditions"] = list(map(self.condition, self.rollouts.named(options["episodes"])))
        return super().reset(options=options)

    def condition(self, name: str) -> Any:
        tags = self.rollouts.store.entries[name].tags
        return self.task.condition(tags["domain"], tags["seed"])

    def _drawn(self) -> Any:
        return self.condition(self.names[self.np_random.integers(len(self.names))])

    def _observed(self, state: Arrays) -> tuple[Arrays, np.ndarray, dict[str, Any]]:
        observation, reward, info = super()._observed(state)
        return observation, reward, info | masked(self.rollouts.trust())
