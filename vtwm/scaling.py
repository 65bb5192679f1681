"""Per-channel statistics, which networks keep beside their weights."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import nn

FACTS = ("mean", "std", "step", "low", "high")


class ChannelStatistics(nn.Module):
    """One signal's statistics, (channels,) each, as buffers that are saved with the weights."""

    mean: torch.Tensor
    std: torch.Tensor
    step: torch.Tensor
    """The root mean square of the change between observations."""
    low: torch.Tensor
    high: torch.Tensor

    def __init__(self, channels: int, floor: float) -> None:
        """`floor` is the least `std`, which keeps a constant channel's noise from being magnified."""
        super().__init__()
        self.floor = floor
        for fact in FACTS:
            self.register_buffer(fact, torch.full((channels,), float(fact in ("std", "step", "high"))))

    def fit(self, sequences: Iterable[np.ndarray]) -> None:
        """Measure `sequences`, (T, channels) each, one at a time."""
        rows = [
            (
                np.full(x.shape[1], len(x)),
                x.sum(0),
                (x**2).sum(0),
                (np.diff(x, axis=0) ** 2).sum(0),
                x.min(0),
                x.max(0),
            )
            for x in (sequence.astype(np.float64) for sequence in sequences if len(sequence))
        ]
        count, total, squares, steps, low, high = torch.from_numpy(np.array(rows)).unbind(1)
        n = count.sum(0)
        self.mean.copy_(mean := total.sum(0) / n)
        self.std.copy_((squares.sum(0) / n - mean**2).clamp(min=self.floor**2).sqrt())
        self.step.copy_((steps.sum(0) / n).sqrt().clamp(min=self.floor / 50))
        self.low.copy_(low.amin(0))
        self.high.copy_(high.amax(0))

    def normalise(self, values: torch.Tensor) -> torch.Tensor:
        return (values - self.mean) / self.std

    def restore(self, values: torch.Tensor) -> torch.Tensor:
        return values * self.std + self.mean
