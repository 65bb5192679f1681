"""A trained policy in a robot's control loop, as `vtwm.load` returns it."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from vtwm.control import task
from vtwm.control.base import Observation
from vtwm.control.task import IMAGE_SIZE
from vtwm.errors import InputError
from vtwm.policy.base import Policy, PolicyController, Reading
from vtwm.policy.guard import PERIOD, STATUSES, Guarded, Status
from vtwm.policy.methods import trained
from vtwm.runs import Run

SHAPES = {"force": (6,), "proprio": (9,), "image": (IMAGE_SIZE, IMAGE_SIZE, 3)}


class OneRobot(Guarded):
    """`Guarded` with no batch axis. `vtwm export` writes exactly this."""

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:  # type: ignore[override]
        action, status, state = super().forward(*(each[None] for each in inputs))
        return action[0], status[0], state[0]


class GuardedController(PolicyController):
    """A policy as it is deployed, for a batch of episodes: it is reset when the fingers are in place."""

    def reset(self, batch_size: int) -> None:
        self.guarded = Guarded(self.policy)
        self.state = torch.zeros(batch_size, self.guarded.state_size)

    @torch.inference_mode()
    def step(self, observation: Observation) -> np.ndarray:
        size = len(self.state)
        if not task.CONTROL_START <= observation.step < task.CONTROL_END:
            return np.zeros((size, 2), np.float32)
        force, proprio, _, image = Reading.of(observation)
        budget, age, period = (torch.full((size,), float(value)) for value in (self.budget, 0, PERIOD))
        action, _, self.state = self.guarded(self.state, force, proprio, budget, age, period, image)
        return action[:, task.COMMAND].numpy()


class Command(NamedTuple):
    action: np.ndarray
    """(7,): the vertical command in column 2, the gripper rate in column 6, and zeros."""
    status: Status
    """Unless it is `ok`, the action is zero, which keeps the grip and the hand where they are."""

    @property
    def vertical(self) -> float:
        """m from the hand to its goal, upwards."""
        return float(self.action[task.COMMAND[0]]) * task.ARM_STEP

    @property
    def closing(self) -> float:
        """m by which each finger's target closes."""
        return float(self.action[task.COMMAND[1]]) * task.FINGER_STEP


class Runtime:
    def __init__(self, policy: Policy) -> None:
        self.policy, self.guarded = policy, OneRobot(policy)
        self.signals = ["force", "proprio", *["image"] * policy.needs_camera]
        self.reset(task.BUDGET)

    def reset(self, budget: float | None = None) -> None:
        """Begin a grasp, with the fingers open around the object. A `budget` in N stays until the next."""
        if budget is not None:
            task.require_budget(budget)
            self._budget = torch.tensor(float(budget))
        self._state, self._time = torch.zeros(self.guarded.state_size), math.nan

    @torch.inference_mode()
    def step(self, observation: Mapping[str, Any]) -> Command:
        """The next command; call it at 20 Hz.

        `observation` has `force` (6,) N, `proprio` (9,) and, for a policy that needs it, `image`. The
        optional `age` and `time`, in s, let the guard check that it is fresh and that the rate is right.
        """
        force, proprio, *image = (self._signal(observation, signal) for signal in self.signals)
        age, period = torch.tensor(
            [float(observation.get("age", 0.0)), self._period(observation.get("time"))]
        )
        action, status, self._state = self.guarded(
            self._state, force, proprio, self._budget, age, period, *image
        )
        return Command(action.numpy(), STATUSES[int(status)])

    def _period(self, time: float | None) -> float:
        """s since the reading before. In double precision, as `time` may count from 1970."""
        if time is None:
            return PERIOD
        if not math.isfinite(time):
            return math.nan
        before, self._time = self._time, float(time)
        return PERIOD if math.isnan(before) else self._time - before

    def _signal(self, observation: Mapping[str, Any], signal: str) -> Tensor:
        if not isinstance(observation, Mapping) or signal not in observation:
            raise InputError(
                f"an observation is a dict with {', '.join(self.signals)}; this one has no {signal}"
            )
        values = np.array(observation[signal], dtype=None if signal == "image" else np.float32)
        if values.shape != SHAPES[signal] or (signal == "image" and values.dtype != np.uint8):
            wanted = f"{SHAPES[signal]}" + " uint8" * (signal == "image")
            raise InputError(f"{signal} must be {wanted}, not {values.shape} {values.dtype}")
        return torch.from_numpy(values)


def load(run: Run) -> Runtime:
    return Runtime(trained(run).policy)
