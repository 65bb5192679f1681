"""The nearest point below some planes, in operations that ONNX has.

Planes are (B, ..., 1 + C): an offset, and slopes over points (B, C).
"""

import torch
from torch import Tensor

SWEEPS = 16
"""One makes a single constraint hold exactly."""
PRICE = 5.0
"""Of overstepping, against half the squared distance. It keeps a flat plane from causing a wild move."""
BACK = torch.tensor([0, 0.02, 0.06, 0.15, 0.3, 0.5, 0.75, 1])[:, None]
"""Shares of the way from a projection to the retreat."""


def heights(planes: Tensor, point: Tensor) -> Tensor:
    """(B, ...)"""
    point = torch.cat([torch.ones_like(point[:, :1]), point], dim=1)
    return (planes.flatten(1, -2) * point[:, None]).sum(2).reshape(planes.shape[:-1])


def projected(point: Tensor, slopes: Tensor, offsets: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """The nearest point from `low` to `high` with no plane over zero, for N `slopes` and `offsets`.

    This is Hildreth's method: coordinate ascent on the dual, here always on the multiplier that would move
    most. Where there is no such point, its answer means nothing.
    """
    size, width = point.shape
    lengths = slopes.norm(dim=2).clamp(min=1e-4)
    walls = torch.cat([torch.eye(width), -torch.eye(width)]).expand(size, -1, -1)
    normals = torch.cat([slopes / lengths[..., None], walls], dim=1)
    beyond = (normals * point[:, None]).sum(2) + torch.cat([offsets / lengths, -high, low], dim=1)
    overlap, multipliers, places = (
        normals @ normals.mT,
        torch.zeros_like(beyond),
        torch.arange(beyond.shape[1]),
    )
    for _ in range(SWEEPS):
        change = (beyond - (overlap * multipliers[:, None]).sum(2)).maximum(-multipliers)
        multipliers = multipliers + change * (places == change.abs().argmax(1, keepdim=True))
    return (point - (multipliers[..., None] * normals).sum(1)).clamp(low, high)


def nearest(point: Tensor, planes: Tensor, retreat: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """The projection below `planes` (B, N, 1 + C), or else the nearest point no worse than `retreat`."""
    offsets, slopes = planes[..., 0], planes[..., 1:]
    both = torch.cat([offsets, offsets - heights(planes, retreat).relu()])
    ends = projected(point.repeat(2, 1), slopes.repeat(2, 1, 1), both, low.repeat(2, 1), high.repeat(2, 1))
    ends = ends.unflatten(0, (2, -1)).transpose(0, 1)
    tried = (ends[:, :, None] + BACK * (retreat[:, None] - ends)[:, :, None]).flatten(1, 2)
    over = (tried @ slopes.mT + offsets[:, None]).relu().sum(2)
    best = (0.5 * (tried - point[:, None]).square().sum(2) + PRICE * over).argmin(1)
    return tried.gather(1, best[:, None, None].expand(-1, 1, point.shape[1]))[:, 0]
