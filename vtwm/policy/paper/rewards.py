"""The study's step reward, for imagined and recorded outcomes alike."""

import torch
from torch import Tensor

from vtwm.tasks.lift import spec

DISCOUNT = 0.95


def height_reward(height: Tensor) -> Tensor:
    """From a height in m."""
    return (height / spec.LIFT_HEIGHT).clamp(0, 1)


def penalty(peak: Tensor, command: Tensor, budget: float) -> Tensor:
    """(B,) from `peak` (B, fingers) N and `command` (B, 2)."""
    return ((peak - budget).relu() / budget).square().mean(1) + 0.005 * command.square().mean(1)


def returns(rewards: Tensor, last_value: Tensor) -> Tensor:
    """(B, T) discounted, from each step of `rewards` (B, T) on. `last_value` (B,) is what follows them."""
    later = [last_value]
    for reward in reversed(rewards.unbind(1)):
        later.append(reward + DISCOUNT * later[-1])
    return torch.stack(later[:0:-1], dim=1)
