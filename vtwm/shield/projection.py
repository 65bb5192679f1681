"""The nearest point inside some half-spaces, in operations that ONNX has."""

import torch
from torch import Tensor

SWEEPS = 20
"""One makes a single constraint hold exactly."""
TINY, HARD = 1e-4, 1e3


def nearest(point: Tensor, slopes: Tensor, offsets: Tensor, price: float) -> Tensor:
    """The x in [−1, 1]ᶜ that minimises ½ |x − point|² + price Σ max(0, slopes x + offsets).

    `point` is (B, C), `slopes` (B, N, C) and `offsets` (B, N). With a high price that is the nearest point
    at which every term is zero, and where there is none, the one that oversteps least. This is Hildreth's
    method: coordinate ascent on the dual, here always on the multiplier that would move most.
    """
    size, width = point.shape
    lengths = slopes.norm(dim=2).clamp(min=TINY)
    walls = torch.cat([torch.eye(width), -torch.eye(width)]).expand(size, -1, -1)
    normals, ones = torch.cat([slopes / lengths[..., None], walls], dim=1), torch.ones_like(walls[..., 0])
    beyond = (normals * point[:, None]).sum(2) + torch.cat([offsets / lengths, -ones], dim=1)
    most, overlap = torch.cat([price * lengths, HARD * ones], dim=1), normals @ normals.mT
    multipliers, places = torch.zeros_like(beyond), torch.arange(beyond.shape[1])
    for _ in range(SWEEPS):
        pushed = (overlap * multipliers[:, None]).sum(2)
        change = (multipliers + beyond - pushed).relu().minimum(most) - multipliers
        multipliers = multipliers.addcmul(change, (places == change.abs().argmax(1, keepdim=True)).float())
    return (point - (multipliers[..., None] * normals).sum(1)).clamp(-1, 1)
