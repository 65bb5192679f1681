"""A trained policy in a robot's control loop, as `vtwm.load` returns it."""

import math
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from vtwm.control import task
from vtwm.control.task import IMAGE_SIZE
from vtwm.errors import InputError
from vtwm.policy.base import Policy, Reading, as_action
from vtwm.policy.methods import trained
from vtwm.runs import Run

Status = Literal["ok", "stale", "invalid"]
STATUSES: tuple[Status, ...] = ("ok", "stale", "invalid")
"""In the order of their codes."""
MAX_AGE = 0.15
"""s after which a reading is stale: three control periods."""
LARGEST = 1e4
"""No force in N or position in m is this large. Such a reading is a fault, and could overflow the state."""
SHAPES = {"force": (6,), "proprio": (9,), "image": (IMAGE_SIZE, IMAGE_SIZE, 3)}


class Guarded(nn.Module):
    """One control step of one robot, with the safe hold. `vtwm export` writes exactly this."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy
        self.state_size = 1 + task.ACTION_SIZE + policy.state_size
        """The steps taken, the last action, and the policy's own state."""

    def forward(
        self,
        state: Tensor,
        force: Tensor,
        proprio: Tensor,
        budget: Tensor,
        age: Tensor,
        image: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The action (7,), the status code and the next state. A hold is the zero action."""
        steps, last, memory = state[None].split([1, task.ACTION_SIZE, self.policy.state_size], dim=1)
        after = self.policy.observe(
            memory, Reading(force[None], proprio[None], last, None if image is None else image[None])
        )
        command = self.policy.act(after, steps[0] + task.CONTROL_START, budget[None])
        valid = (torch.cat([force, proprio, budget[None], command[0]]).abs() < LARGEST).all() & (budget > 0)
        ok = valid & (age <= MAX_AGE)
        action = torch.where(ok, as_action(command.clamp(-1, 1)), 0.0)
        state = torch.cat([steps + ok.float(), action, torch.where(ok, after, memory)], dim=1)
        return action[0], (~ok).long() + (~valid).long(), state[0]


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
        self.policy, self.guarded = policy, Guarded(policy)
        self.signals = ["force", "proprio", *["image"] * policy.needs_camera]
        self.reset(task.BUDGET)

    def reset(self, budget: float | None = None) -> None:
        """Begin a grasp, with the fingers open around the object. A `budget` in N stays until the next."""
        if budget is not None:
            task.require_budget(budget)
            self._budget = torch.tensor(float(budget))
        self._state, self._time = torch.zeros(self.guarded.state_size), -math.inf

    @torch.inference_mode()
    def step(self, observation: Mapping[str, Any]) -> Command:
        """The next command; call it at 20 Hz.

        `observation` has `force` (6,) N, `proprio` (9,) and, for a policy that needs it, `image`. It is stale
        if its optional `age` is over 0.15 s, or its optional `time` is no later than the previous one's.
        """
        force, proprio, *image = (self._signal(observation, signal) for signal in self.signals)
        age, time = float(observation.get("age", 0.0)), observation.get("time")
        if time is not None:
            if not self._time < time < math.inf:
                age = math.inf
            if math.isfinite(time):
                self._time = time
        action, status, self._state = self.guarded(
            self._state, force, proprio, self._budget, torch.tensor(age), *image
        )
        return Command(action.numpy(), STATUSES[int(status)])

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
