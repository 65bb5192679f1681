"""A policy in a robot's control loop, as `vtwm.load` returns it."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from vtwm.control.guard import STATUSES, Guarded, Status
from vtwm.control.limits import require_budget
from vtwm.control.policy import Policy
from vtwm.errors import InputError


class Command(NamedTuple):
    action: np.ndarray
    """(A,), with zeros in the columns that the policy does not set."""
    status: Status
    """Unless it is `ok`, the action is zero, or the nearest to that in its range."""


class PhysicalCommand(Command):
    """It also has the guard's `units` as attributes, such as the lift's `vertical` and `closing` in m."""


class Runtime:
    def __init__(self, policy: Policy) -> None:
        self.policy, self.guarded, self.guard = policy, Guarded(policy), policy.guard
        self.signals = {name: policy.interface.layout.signals[name] for name in policy.reads}
        self._inputs = policy.inputs()
        self._budget = policy.interface.budget or 1.0
        self.reset()

    def reset(self, budget: float | None = None) -> None:
        """Begin an episode, with nothing touching. A `budget` in N stays until the next."""
        if budget is not None:
            require_budget(budget)
            self._budget = float(budget)
        self._state, self._time = torch.zeros(1, self.guarded.state_size), math.nan

    @torch.inference_mode()
    def step(self, observation: Mapping[str, Any]) -> Command:
        """The next command. Call it at the policy's rate, with each of its `signals` by name.

        The optional `age` and `time`, in s, let the guard check that they are fresh and the rate is right.
        """
        reading = {name: self._signal(observation, name) for name in self._inputs}
        age, time = (_seconds(observation, name) for name in ("age", "time"))
        with np.errstate(over="ignore"):
            numbers = np.array([[self._budget], [age or 0.0], [self._period(time)]], np.float32)
        actions, status, self._state = self.guarded(self._state, reading, *map(torch.from_numpy, numbers))
        self._report = self.guarded.report(actions, status, self._state)
        command = PhysicalCommand(action := actions.numpy()[0], STATUSES[int(status)])
        for name, (column, factor) in self.guard.units.items():
            setattr(command, name, float(action[column]) * factor)
        return command

    def _period(self, time: float | None) -> float:
        """s since the reading before. In double precision, as `time` may count from 1970."""
        if time is None:
            return self.guard.period
        if not math.isfinite(time):
            return math.nan
        before, self._time = self._time, time
        return self.guard.period if math.isnan(before) else time - before

    def _signal(self, observation: Mapping[str, Any], name: str) -> Tensor:
        """(1, ...)"""
        if not isinstance(observation, Mapping) or name not in observation:
            raise InputError(
                f"an observation is a dict with {', '.join(self.signals)}; this one has no {name}"
            )
        shape, image = self._inputs[name].shape, self._inputs[name].is_image
        try:
            values = np.array(observation[name], dtype=None if image else np.float32, order="C")
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} must be an array of numbers: {error}") from None
        if values.shape != shape or (image and values.dtype != np.uint8):
            wanted = f"{shape}" + " uint8" * image
            raise InputError(f"{name} must be {wanted}, not {values.shape} {values.dtype}")
        return torch.from_numpy(values[None])


def _seconds(observation: Mapping[str, Any], name: str) -> float | None:
    try:
        return None if (value := observation.get(name)) is None else float(value)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a number of seconds, not {value!r}") from None
