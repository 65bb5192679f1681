"""A policy is a pure function of its state, so one definition serves execution, imagination and export."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from vtwm.control import task
from vtwm.control.base import Observation
from vtwm.control.task import IMAGE_SIZE, WIDTHS
from vtwm.datamodules.samples import Signals, WindowShape

TOUCH = 0.3
"""N over which a finger touches."""


class Reading(NamedTuple):
    """An `Observation`'s signals as tensors."""

    force: Tensor
    """(B, 6) N"""
    proprio: Tensor
    """(B, 9)"""
    action: Tensor
    """(B, 7), the one that led here."""
    image: Tensor | None = None
    """(B, 64, 64, 3) uint8"""

    @classmethod
    def of(cls, observation: Observation) -> "Reading":
        signals = (observation.force, observation.proprio, observation.action, observation.image)
        return cls(*(torch.from_numpy(values) for values in signals if values is not None))


class Policy(nn.Module):
    state_size: int
    """A state is (B, state_size) float32, and zero before the first reading."""
    needs_camera = False

    def observe(self, state: Tensor, reading: Reading) -> Tensor:
        """The state after a reading."""
        raise NotImplementedError

    def act(self, state: Tensor, step: Tensor, budget: Tensor) -> Tensor:
        """(B, 2): vertical command and gripper rate, under `budget` (B,) N.

        `step` (B,) counts from the task's `CONTROL_START`, once the fingers begin to close.
        """
        raise NotImplementedError


class HistoryPolicy(Policy):
    """Its state is the latest readings. The first reading stands in for those before it, as in training."""

    def __init__(self, window: WindowShape) -> None:
        super().__init__()
        self.lags, self.frames = window.lags, window.frames
        self.needs_camera = self.frames > 0
        self.sizes = [1, (max(self.lags) + 1) * sum(WIDTHS), self.frames * IMAGE_SIZE**2 * 3]
        self.state_size = sum(self.sizes)

    def observe(self, state: Tensor, reading: Reading) -> Tensor:
        started, signals, frames = state[:, : sum(self.sizes)].split(self.sizes, dim=1)
        parts = [torch.ones_like(started), _pushed(signals, torch.cat(reading[:3], dim=1), started)]
        if self.frames:
            assert reading.image is not None
            parts.append(_pushed(frames, reading.image.flatten(1).float(), started))
        return torch.cat(parts, dim=1)

    def history(self, state: Tensor) -> Signals:
        _, signals, frames = state[:, : sum(self.sizes)].split(self.sizes, dim=1)
        rows = signals.unflatten(1, (-1, sum(WIDTHS)))[:, [max(self.lags) - lag for lag in self.lags]]
        image = frames.unflatten(1, (-1, IMAGE_SIZE, IMAGE_SIZE, 3)).to(torch.uint8) if self.frames else None
        force, proprio, action = rows.split(WIDTHS, dim=2)
        history = Signals(force=force, proprio=proprio, action=action, step=0 * force[:, :1, :1])
        return history if image is None else history | {"image": image}


def _pushed(queue: Tensor, newest: Tensor, started: Tensor) -> Tensor:
    older = queue.unflatten(1, (-1, newest.shape[1]))[:, 1:]
    older = torch.where(started[:, None] > 0, older, newest[:, None])
    return torch.cat([older.flatten(1), newest], dim=1)


def as_action(command: Tensor) -> Tensor:
    """(..., 2) → (..., 7), with the columns that controllers do not set at zero."""
    columns = [torch.zeros_like(command[..., 0])] * task.ACTION_SIZE
    columns[task.COMMAND[0]], columns[task.COMMAND[1]] = command.unbind(-1)
    return torch.stack(columns, dim=-1)


class PolicyController:
    """A bare policy as the `Controller` of a batch of episodes. One that is deployed has its guard."""

    def __init__(self, policy: Policy, budget: float = task.BUDGET) -> None:
        self.policy, self.budget, self.needs_camera = policy, budget, policy.needs_camera

    def reset(self, batch_size: int) -> None:
        self.state = torch.zeros(batch_size, self.policy.state_size)

    @torch.inference_mode()
    def step(self, observation: Observation) -> np.ndarray:
        self.state = self.policy.observe(self.state, Reading.of(observation))
        size = len(self.state)
        if not task.CONTROL_START <= observation.step < task.CONTROL_END:
            return np.zeros((size, 2), np.float32)
        step, budget = (torch.full((size,), float(value)) for value in (observation.step, self.budget))
        return self.command(step, budget).numpy()

    def command(self, step: Tensor, budget: Tensor) -> Tensor:
        return self.policy.act(self.state, step, budget)
