"""The study's force CNN, and its loss."""

from itertools import pairwise

import numpy as np
from einops import rearrange
from torch import Tensor, nn

from vtwm.scaling import ChannelStatistics


class PaperCNN(nn.Module):
    """361,091 parameters with three axes. It does not look at the rest frame."""

    def __init__(self, axes: int) -> None:
        super().__init__()
        self.statistics = ChannelStatistics(axes, floor=1e-3)
        blocks = [
            nn.Sequential(nn.Conv2d(inputs, outputs, 3, 2, 1), nn.GroupNorm(8, outputs), nn.SiLU())
            for inputs, outputs in pairwise((3, 24, 48, 96, 128))
        ]
        self.layers = nn.Sequential(
            *blocks, nn.Flatten(), nn.Linear(1536, 128), nn.SiLU(), nn.Linear(128, axes)
        )

    def fit(self, forces: list[np.ndarray], rests: list[np.ndarray]) -> None:
        self.statistics.fit(forces)

    def forward(self, image: Tensor, rest: Tensor) -> Tensor:
        """(B, axes) N from `image` (B, 64, 48, 3) uint8."""
        return self.statistics.restore(self.layers(rearrange(image, "b h w c -> b c h w") / 127.5 - 1))


def paper_loss(network: PaperCNN, image: Tensor, rest: Tensor, force: Tensor) -> Tensor:
    """(B,) the squared error of standardised forces."""
    return ((network(image, rest) - force) / network.statistics.std).square().mean(1)
