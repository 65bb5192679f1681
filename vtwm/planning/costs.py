"""What a plan can cost: the negative of its learned value or of a task's reward, or a user's function."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vtwm.datamodules.samples import Signals
from vtwm.errors import InputError
from vtwm.planning.protocols import Rollout
from vtwm.tasks.base import Task

STRICT = 300.0
"""A `penalty` that hardly any gain in cost is worth."""


@dataclass
class LearnedCost:
    noise: float = 1.0
    """A planner that trusted the critics' every preference would follow their errors."""
    penalty: float = 10.0
    """The critics know of the limits already."""

    def __call__(self, rollout: Rollout, step: Tensor, budget: Tensor) -> Tensor:
        assert rollout.value is not None
        return -rollout.value


@dataclass
class TaskCost:
    """A task's reward may look at any earlier row, so each forecast continues its whole episode."""

    task: Task
    noise: float = 0.0
    penalty: float = STRICT

    def __call__(self, rollout: Rollout, step: Tensor, budget: Tensor) -> Tensor:
        assert rollout.past is not None
        ahead, signals = rollout.signals | {"action": rollout.actions}, self.task.layout.signals
        (_, plans, horizon), kept = rollout.actions.shape[:3], rollout.past.action.shape[1]
        costs = []
        for robot, now in enumerate(step.clamp(max=self.task.steps).long().tolist()):
            rows, episodes = torch.arange(kept - 1 - now, kept).clamp(min=0), {}
            for name in signals.keys() & rollout.past.keys():
                parts = [rollout.past[name][robot, rows], ahead[name][robot]]
                if (threshold := signals[name].threshold) is not None:  # an event has only its probability
                    parts = [2 * threshold * (each > 0.5) for each in parts]
                values = torch.cat([parts[0].expand(plans, -1, -1), parts[1]], dim=1)
                episodes[name] = values.unflatten(2, signals[name].shape).numpy()
            with np.errstate(all="ignore"):  # readings that are not finite are the guard's to report
                reward = self.task.reward(episodes, np.full((plans, 1), float(budget[robot])))
            costs.append(-reward[:, -horizon:].sum(axis=1))
        return torch.from_numpy(np.stack(costs))


@dataclass
class UsersCost:
    function: Callable[[Signals, Tensor], Any]
    """From the signals (N, T, channels) and actions (N, T, A) of N plans to their costs, (N,) or (N, T)."""
    noise: float = 0.0
    penalty: float = STRICT

    def __call__(self, rollout: Rollout, step: Tensor, budget: Tensor) -> Tensor:
        # Copies, as the function may change them in place.
        signals = rollout.signals.map(lambda values: values.flatten(0, 1).clone())
        actions = rollout.actions.flatten(0, 1).clone()
        given, shape = self.function(signals, actions), tuple(actions.shape[:2])
        if (found := getattr(given, "shape", None)) not in (shape[:1], shape):
            raise InputError(
                f"cost must return a number for each plan, {shape[:1]}, or for each of their steps, {shape}; "
                f"it returned {type(given).__name__ if found is None else tuple(found)}"
            )
        return torch.as_tensor(given).reshape(*rollout.actions.shape[:2], -1).double().sum(2)
