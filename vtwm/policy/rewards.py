"""The study's step reward, for imagined and recorded outcomes alike."""

from torch import Tensor

from vtwm.control import task

DISCOUNT = 0.95


def height_reward(height: Tensor) -> Tensor:
    """From a height in m."""
    return (height / task.LIFT_HEIGHT).clamp(0, 1)


def penalty(peak: Tensor, command: Tensor, budget: float) -> Tensor:
    """(B,) from `peak` (B, fingers) N and `command` (B, 2)."""
    return ((peak - budget).relu() / budget).square().mean(1) + 0.005 * command.square().mean(1)
