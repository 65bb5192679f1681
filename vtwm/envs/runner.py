"""The one episode runner: any controller on any task, for collection, evaluation and learning alike."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from vtwm.control.base import Arrays, Controller, Observation
from vtwm.envs.phases import Scripted
from vtwm.envs.sensors import SensorErrors, TouchErrors
from vtwm.envs.vector import TaskEnv
from vtwm.episodes.schema import Episode
from vtwm.errors import InputError
from vtwm.sim.base import Simulator, require_workers
from vtwm.tasks.base import Task
from vtwm.tasks.conditions import episode_name


@dataclass(frozen=True)
class Trace:
    """All that happened in one episode. Each array has a row for each observation."""

    task: Task
    condition: Any
    signals: Arrays
    """The true ones, without images. `action` has the one that led to each row."""
    sensed: Arrays
    """The observations, with the sensors' errors."""
    states: Arrays
    """The simulator's reports, from which any view can be drawn."""

    def outcome(self, budget: float | None = None) -> dict[str, Any]:
        return self.task.outcome(self.signals, budget or self.task.budget)

    def episode(self, **tags: Any) -> Episode:
        """As a robot would have recorded it, with the true targets."""
        arrays = self.signals | self.sensed | {"action": self.signals["action"][1:]}
        return Episode(episode_name(self.condition), arrays=arrays, tags=self.condition.tags() | tags)


def opened(task: Task, simulator: str = "builtin", workers: int | None = None) -> closing[Simulator]:
    """One of the task's simulators, for a `with` block."""
    require_workers(workers)
    return closing(task.simulator(simulator, workers))


def run(
    task: Task, controller: Controller, conditions: Sequence[Any], simulator: str = "builtin", **options: Any
) -> list[Episode]:
    """One episode for each condition. `options` are those of `traces`."""
    with opened(task, simulator) as running:
        executed = traces(task, controller, conditions, running, **options)
        return [
            each.episode(controller=type(controller).__name__, simulator=simulator, **task.settings())
            for each in executed
        ]


def traces(
    task: Task,
    controller: Controller,
    conditions: Sequence[Any],
    simulator: Simulator,
    errors: TouchErrors | None = None,
    camera: bool = False,
) -> Iterator[Trace]:
    """Run a batch at a time. `camera` keeps the cameras' images."""
    if (rate := getattr(controller, "rate_hz", None)) not in (None, task.rate_hz):
        raise InputError(f"the controller acts at {rate:g} Hz, but the task runs at {task.rate_hz:g} Hz")
    for first in range(0, len(conditions), simulator.batch_size):
        batch = conditions[first : first + simulator.batch_size]
        base = TaskEnv(task, len(batch), simulator, camera or controller.needs_camera, judged=False)
        env = Scripted(SensorErrors(base, errors or TouchErrors()))
        seen, _ = env.reset(options={"conditions": batch})
        cameras = [name for name in seen if task.layout.signals[name].kind == "camera"]
        hidden, dropped = ([] if wanted else cameras for wanted in (controller.needs_camera, camera))
        task.brief(controller, batch)
        controller.reset(len(batch))
        observations, states = [_without(seen, dropped)], [base.state]
        for step in range(task.steps):
            shown = {name: values.copy() for name, values in _without(seen, hidden).items()}
            command = controller.step(Observation(base.signals["action"][:, step].copy(), step, **shown))
            seen, *_ = env.step(command)
            observations.append(_without(seen, dropped))
            states.append(base.state)
        parts = base.signals, _stacked(observations), _stacked(states)
        for index, condition in enumerate(batch):
            yield Trace(task, condition, *({name: x[index] for name, x in part.items()} for part in parts))


def _without(arrays: Arrays, names: Sequence[str]) -> Arrays:
    return {name: values for name, values in arrays.items() if name not in names}


def _stacked(steps: Sequence[Arrays]) -> Arrays:
    return {name: np.stack([step[name] for step in steps], axis=1) for name in steps[0]}
