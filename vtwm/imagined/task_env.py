"""A task with a model in place of its simulator, so that its script, rewards and verdicts all apply."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space

from vtwm.control.base import Arrays
from vtwm.envs.vector import TaskEnv, space_of
from vtwm.imagined.rollouts import Rollouts
from vtwm.tasks.base import Task
from vtwm.tasks.conditions import episode_name


class ImaginedSimulator:
    """Replays each condition's recorded episode until the controller's first step, and imagines the rest.

    A condition only names its episode: the model is told nothing of it.
    """

    name = "imagined"
    batch_size = 256

    def __init__(self, task: Task, rollouts: Rollouts) -> None:
        self.start, self.rollouts, self.rng = task.control.start, rollouts, np.random.default_rng(0)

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
        self.metadata = self.metadata | {"render_modes": []}
        self.recorded = [s for s in task.layout.signals.values() if not s.is_image]  # taxels are imagined too
        self.single_observation_space = space_of(rollouts.network.state.signals)
        self.observation_space = batch_space(self.single_observation_space, num_envs)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        VectorEnv.reset(self, seed=seed)
        self.simulator.rng, options = self.np_random, dict(options or {})
        if "episodes" in options:
            options["conditions"] = list(map(self.condition, self.rollouts.named(options["episodes"])))
        return super().reset(options=options)

    def condition(self, name: str) -> Any:
        tags = self.rollouts.store.entries[name].tags
        return self.task.condition(tags["domain"], tags["seed"])

    def _drawn(self) -> Any:
        return self.condition(self.names[int(self.np_random.integers(len(self.names)))])
