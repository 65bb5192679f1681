"""What the study's policies share: a state of the latest readings."""

import numpy as np
import torch
from torch import Tensor

from vtwm.control.base import Observation
from vtwm.control.guard import Reading
from vtwm.control.policy import Policy, reading_of
from vtwm.datamodules.samples import Signals, WindowShape
from vtwm.tasks.lift import spec
from vtwm.tasks.lift.spec import IMAGE_SIZE, WIDTHS
from vtwm.tasks.lift.task import Lift


class HistoryPolicy(Policy):
    """Its state is the latest readings. The first reading stands in for those before it, as in training."""

    def __init__(self, window: WindowShape) -> None:
        super().__init__(Lift().guard(), ["image"] * (window.frames > 0))
        self.lags, self.frames = window.lags, window.frames
        self.sizes = [1, (max(self.lags) + 1) * sum(WIDTHS), self.frames * IMAGE_SIZE**2 * 3]
        self.state_size = sum(self.sizes)

    def observe(self, state: Tensor, reading: Reading) -> Tensor:
        started, signals, frames = state[:, : sum(self.sizes)].split(self.sizes, dim=1)
        newest = torch.cat([reading["force"], reading["proprio"], reading["action"]], dim=1)
        parts = [torch.ones_like(started), _pushed(signals, newest, started)]
        if self.frames:
            parts.append(_pushed(frames, reading["image"].flatten(1).float(), started))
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
    columns = [torch.zeros_like(command[..., 0])] * spec.ACTION_SIZE
    columns[spec.COMMAND[0]], columns[spec.COMMAND[1]] = command.unbind(-1)
    return torch.stack(columns, dim=-1)


class PolicyController:
    """A bare policy as the `Controller` of a batch of episodes. One that is deployed has its guard."""

    def __init__(self, policy: Policy, budget: float = spec.BUDGET) -> None:
        self.policy, self.budget, self.needs_camera = policy, budget, policy.needs_camera

    def reset(self, batch_size: int) -> None:
        self.state = torch.zeros(batch_size, self.policy.state_size)

    @torch.inference_mode()
    def step(self, observation: Observation) -> np.ndarray:
        reading = reading_of(observation, self.policy) | {"action": torch.from_numpy(observation.action)}
        self.state = self.policy.observe(self.state, reading)
        size = len(self.state)
        if not spec.CONTROL_START <= observation.step < spec.CONTROL_END:
            return np.zeros((size, 2), np.float32)
        step, budget = (torch.full((size,), float(value)) for value in (observation.step, self.budget))
        return self.policy.act(self.state, step, budget).numpy()
