"""A trained policy in a robot's control loop, as `vtwm.load` returns it."""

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
from vtwm.tasks.lift import spec


class OneRobot(Guarded):
    """`Guarded` with no batch axis, and the policy's signals in order. `vtwm export` writes exactly this."""

    def forward(self, state: Tensor, *inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:  # type: ignore[override]
        *signals, budget, age, period = (each[None] for each in inputs)
        reading = dict(zip(self.policy.reads, signals, strict=True))
        action, status, state = super().forward(state[None], reading, budget, age, period)
        return action[0], status[0], state[0]


class Command(NamedTuple):
    action: np.ndarray
    """(7,): the vertical command in column 2, the gripper rate in column 6, and zeros."""
    status: Status
    """Unless it is `ok`, the action is zero, which keeps the grip and the hand where they are."""

    @property
    def vertical(self) -> float:
        """m from the hand to its goal, upwards."""
        return float(self.action[spec.COMMAND[0]]) * spec.ARM_STEP

    @property
    def closing(self) -> float:
        """m by which each finger's target closes."""
        return float(self.action[spec.COMMAND[1]]) * spec.FINGER_STEP


class Runtime:
    def __init__(self, policy: Policy) -> None:
        self.policy, self.guarded = policy, OneRobot(policy)
        self.signals = {name: policy.interface.layout.signals[name] for name in policy.reads}
        self.reset(policy.interface.budget or 1.0)

    def reset(self, budget: float | None = None) -> None:
        """Begin a grasp, with the fingers open around the object. A `budget` in N stays until the next."""
        if budget is not None:
            require_budget(budget)
            self._budget = torch.tensor(float(budget))
        self._state, self._time = torch.zeros(self.guarded.state_size), math.nan

    @torch.inference_mode()
    def step(self, observation: Mapping[str, Any]) -> Command:
        """The next command; call it at 20 Hz.

        `observation` has `force` (6,) N, `proprio` (9,) and, for a policy that needs it, `image`. The
        optional `age` and `time`, in s, let the guard check that it is fresh and that the rate is right.
        """
        signals = [self._signal(observation, signal) for signal in self.signals]
        age, period = torch.tensor(
            [float(observation.get("age", 0.0)), self._period(observation.get("time"))]
        )
        action, status, self._state = self.guarded(self._state, *signals, self._budget, age, period)
        return Command(action.numpy(), STATUSES[int(status)])

    def _period(self, time: float | None) -> float:
        """s since the reading before. In double precision, as `time` may count from 1970."""
        if time is None:
            return self.policy.guard.period
        if not math.isfinite(time):
            return math.nan
        before, self._time = self._time, float(time)
        return self.policy.guard.period if math.isnan(before) else self._time - before

    def _signal(self, observation: Mapping[str, Any], signal: str) -> Tensor:
        if not isinstance(observation, Mapping) or signal not in observation:
            raise InputError(
                f"an observation is a dict with {', '.join(self.signals)}; this one has no {signal}"
            )
        shape, image = self.signals[signal].shape, self.signals[signal].is_image
        values = np.array(observation[signal], dtype=None if image else np.float32)
        if values.shape != shape or (image and values.dtype != np.uint8):
            wanted = f"{shape}" + " uint8" * image
            raise InputError(f"{signal} must be {wanted}, not {values.shape} {values.dtype}")
        return torch.from_numpy(values)
