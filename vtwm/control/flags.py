"""Small pieces that guards are written with. A flag is (B, 1) bool, and is kept in a state as 0 or 1.

A guard's constants are tensors, as an operation on a Python number takes more than twice as long.
"""

import torch
from torch import Tensor

ZERO, ONE = torch.tensor(0.0), torch.tensor(1.0)


def constant(value: float) -> Tensor:
    return torch.tensor(float(value))


def every(flags: Tensor) -> Tensor:
    """(B, channels) → (B, 1)"""
    return flags.all(1, keepdim=True)


def some(flags: Tensor) -> Tensor:
    """(B, channels) → (B, 1)"""
    return flags.any(1, keepdim=True)


def counted(count: Tensor, flags: Tensor) -> Tensor:
    """The readings in a row at which `flags` have been set."""
    return torch.where(flags, count + ONE, ZERO)
