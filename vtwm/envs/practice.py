"""Where a learner's episodes come from, and the episodes of a task."""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any, Protocol

import numpy as np

from vtwm.control.base import Arrays, Controller
from vtwm.control.experience import Experience
from vtwm.control.interface import Interface
from vtwm.envs.runner import traces
from vtwm.envs.sensors import TouchErrors
from vtwm.tasks.base import Task
from vtwm.tasks.conditions import episode_seeds

Maker = Callable[[Any], Controller]
"""Makes a controller for a budget in N: one for all episodes, or an array with one for each."""
BUDGETS = 0.65, 1.4
"""The range of a training episode's budget, as a share of the task's."""


class Practice(Protocol):
    interface: Interface
    name: str

    def execute(self, make: Maker, stream: str, numbers: range, varied: bool = False) -> list[Experience]:
        """The episodes of a stream with these `numbers`. `varied` ones have other budgets too."""


def experience_of(task: Task, true: Arrays, sensed: Arrays, budget: float) -> Experience:
    """The controller's part of a whole episode. What the closing steps cost goes to its last reward."""
    whole = {name: x[None] for name, x in true.items()}, np.full((1, 1), budget)
    rows = slice(task.control.start, task.control.stop + 1)
    reward, cost = np.vstack([task.reward(*whole), task.cost(*whole)])
    closing = np.minimum(reward[rows.stop :], 0).sum()
    reward[rows.stop - 1] += closing
    cost[rows.stop - 1] -= closing
    signals = {name: x[rows] for name, x in (true | sensed).items()}
    return Experience(signals, reward[rows], cost[rows], budget, strain=task.strain(whole[0])[0, rows])


class TaskPractice:
    def __init__(self, task: Task, sensors: str, seed: int) -> None:
        self.task, self.errors, self.seed = task, TouchErrors.named(sensors), seed
        self.budget = task.budget
        self.interface, self.name = (
            task.interface,
            f"{task.name} on the built-in simulator, with {sensors} sensors",
        )

    def execute(self, make: Maker, stream: str, numbers: range, varied: bool = False) -> list[Experience]:
        task, found = self.task, []
        domains = task.training_domains if stream != "test" else task.test_domains
        with closing(task.simulator()) as simulator:
            for first in range(0, len(numbers), simulator.batch_size):
                chosen = [
                    self._condition(domains, stream, n) for n in numbers[first : first + simulator.batch_size]
                ]
                budgets = np.array([self._budget(each.seed) if varied else self.budget for each in chosen])
                controller = make(budgets if varied else self.budget)
                executed = traces(
                    task, controller, chosen, simulator, self.errors, task.needs_camera and stream == "train"
                )
                for trace, budget in zip(executed, budgets.tolist(), strict=True):
                    found.append(
                        experience_of(task, trace.signals, trace.sensed if stream == "train" else {}, budget)
                    )
                    found[-1].outcome = trace.outcome(budget)
        return found

    def _condition(self, domains: Sequence[str], stream: str, number: int) -> Any:
        domain = domains[number % len(domains)]
        return self.task.condition(
            domain, episode_seeds(self.task.place(domain), number + 1, stream, self.seed)[-1]
        )

    def _budget(self, seed: int) -> float:
        """The task's own in three episodes of four."""
        rng = np.random.default_rng([seed, 4])
        return self.budget * (np.exp(rng.uniform(*np.log(BUDGETS))) if rng.random() < 1 / 4 else 1)
