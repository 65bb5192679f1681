"""The `Simulator` of a task that describes itself by an MJCF scene."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from vtwm.control.base import Arrays
from vtwm.sim.physics import Physics

if TYPE_CHECKING:
    from vtwm.tasks.base import Task


class SceneSimulator:
    name = "builtin"
    batch_size = 64

    def __init__(self, task: "Task", threads: int) -> None:
        self.task, self.threads = task, threads

    def reset(self, conditions: Sequence[Any]) -> Arrays:
        scenes = [self.task.scene(condition) for condition in conditions]
        self.physics = Physics(scenes, conditions, self.task.rate_hz, self.threads)
        self.task.start(self.physics)
        return self._report()

    def step(self, actions: np.ndarray) -> Arrays:
        self.task.act(self.physics, actions)
        self.physics.advance()
        return self._report()

    def _report(self) -> Arrays:
        return {"qpos": self.physics.qpos.copy()} | self.task.sense(self.physics)

    def close(self) -> None:
        vars(self).pop("physics", None)
