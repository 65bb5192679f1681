"""The default force network: patches of the gel each add their part of the load."""

import numpy as np
import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional

from vtwm.episodes.presses import HEIGHT, WIDTH
from vtwm.scaling import ChannelStatistics

SIZE = (HEIGHT // 2, WIDTH // 2)
CELL = 4
"""Pixels of `SIZE` over which the light counts as even."""
CONTRAST = 4.0
"""Brings a contact's relative change of brightness to about 1."""
DARK = 20.0
"""Added to the light, 0 to 255, so that noise in unlit corners is not magnified."""
KNOTS = (-torch.inf, 0.0, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 0.9, 1.0, 1.5)
"""Where the response curve bends, as shares of the largest training force."""


def smooth(coarse: Tensor) -> Tensor:
    """`coarse` (B, 3, h, w) spread bilinearly over a frame."""
    return functional.interpolate(coarse, SIZE, mode="bilinear")


def _halved(frame: Tensor) -> Tensor:
    """(B, 3, 32, 24). Summed as integers, which is several times faster than pooling floats."""
    rows = frame[:, ::2].short() + frame[:, 1::2]
    return rearrange(rows[:, :, ::2] + rows[:, :, 1::2], "b h w c -> b c h w") / 4


def compare(image: Tensor, rest: Tensor) -> tuple[Tensor, Tensor]:
    """From frames (B, 64, 48, 3) uint8: the relative change (B, 3, 32, 24), and the gel's look (B, 144).

    The strength of each light cancels in both.
    """
    image, rest = _halved(image), _halved(rest)
    light = functional.avg_pool2d(rest, CELL) + DARK
    return (image - rest) * smooth(CONTRAST / light), (light / light.mean((2, 3), keepdim=True)).flatten(1)


class Response(nn.Module):
    """A rising curve through zero, from the summed normal load to force: it flattens noise and saturation."""

    knots: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("knots", torch.tensor(KNOTS), persistent=False)
        self.log_slopes = nn.Parameter(torch.zeros(len(KNOTS) - 1))

    def forward(self, load: Tensor) -> Tensor:
        """(B, 1) for `load` (B, 1). Past the last knot the slope is 1, so that an overload always shows."""
        low, high = self.knots[:-1], self.knots[1:]
        spans = load.clamp(low, high) - low.clamp(min=0)
        return load + spans @ torch.expm1(2 * self.log_slopes)[:, None]


class AdditiveNetwork(nn.Module):
    """No layer has a bias or sees the whole frame, so an untouched gel reads zero and contacts add up."""

    usual: Tensor
    """(144,) the training gels' mean look."""

    def __init__(self, axes: int) -> None:
        super().__init__()
        self.statistics = ChannelStatistics(axes, floor=1e-3)
        self.register_buffer("usual", torch.ones(3 * 8 * 6))
        self.patches = nn.Sequential(
            nn.Conv2d(3, 24, 4, 2, 1, bias=False),
            nn.ReLU(),
            nn.Conv2d(24, 32, 3, 2, 1, bias=False),
            nn.ReLU(),
            nn.Conv2d(32, 32, 3, 1, 1, bias=False),
            nn.ReLU(),
            nn.Flatten(),
            nn.Dropout(0.1),
        )
        self.total = nn.Linear(32 * 8 * 6, axes, bias=False)
        self.direct = nn.Linear(3 * 16 * 12, axes, bias=False)
        self.gel = nn.Linear(len(self.usual), 1, bias=False)
        self.response = Response()
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight)
            elif isinstance(layer, nn.Linear):
                nn.init.zeros_(layer.weight)

    def fit(self, forces: list[np.ndarray], rests: list[np.ndarray]) -> None:
        """Measure the training presses: `forces` (T, axes) N and `rests` (64, 48, 3) uint8 each."""
        self.statistics.fit(forces)
        frames = (torch.from_numpy(rest)[None] for rest in rests)
        self.usual.copy_(torch.cat([compare(frame, frame)[1] for frame in frames]).mean(0))

    @property
    def scale(self) -> Tensor:
        """N"""
        return self.statistics.std.mean()

    def load(self, change: Tensor) -> Tensor:
        """(B, axes) N that a gel of the usual stiffness would carry."""
        # Steep slopes saturate, so that a sharp edge cannot outweigh the rest of a contact.
        slopes = 2 * change.tanh()
        linear = self.direct(functional.avg_pool2d(slopes, 2).flatten(1))
        return (self.total(self.patches(slopes)) / 10 + linear / 3) * self.scale

    def stiffness(self, look: Tensor) -> Tensor:
        """(B, 1) relative to the usual gel's, within a factor of 1.65 however strange the gel looks."""
        return (self.gel(0.4 * (look - self.usual)).tanh() / 2).exp()

    def respond(self, load: Tensor) -> Tensor:
        """(B, axes) N, with the normal axis through the response curve."""
        largest = self.statistics.high[-1].maximum(self.scale)
        return torch.cat([load[:, :-1], self.response(load[:, -1:] / largest) * largest], dim=1)

    def forward(self, image: Tensor, rest: Tensor) -> Tensor:
        """(B, axes) N from `image` and the gel at `rest`, (B, 64, 48, 3) uint8 each."""
        change, look = compare(image, rest)
        return self.respond(self.load(change) * self.stiffness(look))
