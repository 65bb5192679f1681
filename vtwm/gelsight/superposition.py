"""The default network's loss. A gel is nearly linear, so a sum of two presses is a press of a new shape."""

import torch
from torch import Tensor
from torch.nn import functional

from vtwm.gelsight.additive import CONTRAST, AdditiveNetwork, compare, smooth

SUPERPOSED = 0.7
"""The share of frames that get another frame's contact added."""
UNEVEN, COLOUR, DRIFT = 0.15, 0.07, 0.015
"""Standard deviations: of contrast from place to place, of each light's contrast, and of its strength."""
SHIFT = 1
"""Pixels"""


def absolute_loss(network: AdditiveNetwork, image: Tensor, rest: Tensor, force: Tensor) -> Tensor:
    """(B,) on the presses as they are."""
    return (network(image, rest) - force).abs().mean(1) / network.scale


def superposition_loss(network: AdditiveNetwork, image: Tensor, rest: Tensor, force: Tensor) -> Tensor:
    """(B,) the absolute error of the load, and on unmixed frames that of the response curve too."""
    change, look = compare(image, rest)
    stiffness = network.stiffness(look)
    mixed, own, other = torch.rand(3, len(force), device=force.device)
    mixed = mixed < SUPERPOSED
    own, other = 1 - 0.7 * own * mixed, (1.5 * other - 0.5) * mixed

    def superpose(values: Tensor) -> Tensor:
        shape = (-1,) + (1,) * (values.ndim - 1)
        return (values * own.view(shape)).addcmul(values.roll(1, 0), other.view(shape))

    load = network.load(_disturbed(superpose(change)))
    error = (load - superpose(force / stiffness)).abs() * stiffness
    curve_error = (network.respond((load * stiffness).detach()) - force).abs() * ~mixed[:, None]
    return (error + curve_error).mean(1) / network.scale


def _disturbed(change: Tensor) -> Tensor:
    """`change` (B, 3, 32, 24) under other lights, drifted since the rest frame, and moved a little."""

    def noise(size: float, rows: int = 1, columns: int = 1) -> Tensor:
        return size * change.new_empty(len(change), rows, columns, 3).normal_().permute(0, 3, 1, 2)

    lit = torch.addcmul(noise(DRIFT * CONTRAST), change, smooth(1 + noise(UNEVEN, 4, 3) + noise(COLOUR)))
    right, down = torch.randint(-SHIFT, SHIFT + 1, (2,)).tolist()
    return functional.pad(lit, (right, -right, down, -down))
