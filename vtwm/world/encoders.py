"""The default network's encoders: one for each kind of signal, from its history to (B, size) features."""

from collections.abc import Sequence

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from vtwm.episodes.signals import Signal
from vtwm.scaling import SignalStatistics
from vtwm.world.layers import Linear, noisy, normed, squash

LAGS = (28, 20, 15, 11, 8, 6, 5, 4, 3, 2, 1, 0)
"""The past steps that are read: dense for the present motion, sparse for what led to it."""
RECENT = 6
WIDE, WIDE_NOISE = 16, 0.6
"""With more channels than this, as in a taxel grid, features get noise in training, against memorising."""
OCTAVES = (2.0, 6.0, 18.0)
CLOCKS = (3, 8, 20, 50, 150, 400)
SIGHT = 16
"""Numbers from a camera. More would let the model tell training episodes apart and memorise them."""
ESTIMATE_OCTAVES, ESTIMATE_GAIN = (1.5, 4.0), 6.0
"""Without the gain, a camera's few estimates are drowned by the hundreds of other features."""


class Differences(nn.Module):
    """The changes between a history's lags, and how lively they have lately been."""

    gaps: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("gaps", torch.tensor(LAGS).diff().neg().sqrt()[:, None], persistent=False)

    def forward(self, past: Tensor, change: Tensor) -> tuple[Tensor, Tensor]:
        """(B, lags − 1, C) and (B, 1, C), in units of the usual `change` (C,) of a step."""
        differences = past[:, -len(LAGS) :].diff(dim=1) / (self.gaps * change)
        return differences, differences[:, -RECENT:].abs().mean(1, keepdim=True) + 0.1


def waves(level: Tensor, octaves: Sequence[float]) -> Tensor:
    """(..., C) → (..., 2 × octaves × C). They resolve the millimetres that tell one place from another."""
    phases = torch.cat([level * octave for octave in octaves], dim=-1)
    return torch.cat([phases.sin(), phases.cos()], dim=-1)


class SeriesEncoder(nn.Module):
    """Of a vector or a grid: its level, and its changes both as they are and against their recent size."""

    absolute: Tensor

    def __init__(self, signal: Signal, relative: Sequence[int], since_start: bool) -> None:
        """Only changes count in the `relative` channels. With `since_start`, a history begins at step 0."""
        super().__init__()
        self.since_start, self.forecast = since_start, signal.role == "forecast"
        levels = [channel for channel in range(signal.width) if channel not in relative]
        self.register_buffer("absolute", torch.tensor(levels, dtype=torch.long), persistent=False)
        self.differences = Differences()
        views = 1 + since_start + (1 if self.forecast else 2 * len(OCTAVES))
        self.size = len(levels) * views + signal.width * (len(LAGS) + RECENT)

    def forward(self, past: Tensor, statistics: SignalStatistics) -> Tensor:
        """`past` is (B, lags, C)."""
        differences, lively = self.differences(past, statistics.change)
        level = statistics.normalise(past[:, -1])[:, self.absolute].clamp(-8, 8)
        parts = [
            level,
            0.7 * squash(2 * differences).flatten(1),
            0.6 * (differences[:, -RECENT:] / lively).flatten(1),
            0.7 * lively[:, 0].log(),
        ]
        if self.forecast:  # zero is where contact begins
            size = past[:, -1].abs() + statistics.std / 25
            parts.append((past[:, -1] / size)[:, self.absolute])
        else:
            parts.append(waves(level, OCTAVES))
        if self.since_start:
            parts.append(squash(3 * (past[:, -1] - past[:, 0]) / statistics.std)[:, self.absolute])
        features = torch.cat(parts, dim=1)
        return noisy(features, WIDE_NOISE) if self.training and past.shape[2] > WIDE else features


def action_features(actions: Tensor, statistics: SignalStatistics) -> Tensor:
    """(..., A) → (..., 2 A): coarse and fine."""
    scaled = actions / statistics.std
    return torch.cat([scaled.clamp(-20, 20), squash(17 * scaled) / 2], dim=-1)


def clock_features(step: Tensor) -> Tensor:
    """(B, 1) steps since the episode began → (B, clocks), each fading at its own pace."""
    return 2 * torch.cat([(-step / steps).exp() for steps in CLOCKS], dim=1)


class ImageEncoder(nn.Module):
    """The newest frame, through convolutions of each member's own."""

    def __init__(self, members: int, size: tuple[int, int], width: int, estimated: int = 0) -> None:
        """It also estimates that many channels of targets, which the network then reads like a sensor's."""
        super().__init__()
        self.members, self.estimated = members, estimated
        self.layers = nn.Sequential(
            nn.Conv2d(3, 16 * members, 4, stride=4),
            nn.ReLU(inplace=True),
            nn.Conv2d(16 * members, 16 * members, 3, stride=2, padding=1, groups=members),
            nn.ReLU(inplace=True),
            nn.Conv2d(16 * members, 16 * members, 3, stride=2, padding=1, groups=members),
            nn.ReLU(inplace=True),
        )
        cells = self.layers(torch.zeros(1, 3, *size)).numel() // members
        self.summary, self.spread = Linear(members, cells, SIGHT), Linear(members, SIGHT, width, gain=0.2)
        if estimated:
            self.estimate = Linear(members, SIGHT, estimated, gain=0.1)
            self.read = Linear(members, estimated * (1 + 2 * len(ESTIMATE_OCTAVES)), width)

    def forward(self, frame: Tensor) -> tuple[Tensor, Tensor | None]:
        """(B, H, W, 3) uint8 → (M, B, width) to add to the first layer, and any estimates (M, B, C)."""
        maps = self.layers(rearrange(frame.float().div_(64).sub_(2), "b h w c -> b c h w"))
        cells = rearrange(maps, "b (m c) h w -> m b (h w c)", m=self.members)
        summary = self.summary(normed(cells))
        sight = self.spread(F.silu(summary))
        if not self.estimated:
            return sight, None
        estimate = self.estimate(summary).float()
        level = estimate.detach()  # or the forecast's loss would bend it into a label of the episode
        features = torch.cat([level, waves(level, ESTIMATE_OCTAVES)], dim=2)
        return sight + ESTIMATE_GAIN * self.read(features), estimate
