"""Per-channel statistics, which networks keep beside their weights."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import nn

from vtwm.episodes.signals import Signal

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


class SignalStatistics(ChannelStatistics):
    """With floors from the signal itself, so that it may have any unit."""

    change: torch.Tensor
    """The mean absolute change between observations."""
    unit: torch.Tensor
    """A fair error: the change over three steps, or a tenth of the spread of a signal that is not read."""

    def __init__(self, signal: Signal) -> None:
        super().__init__(signal.width, floor=0.0)
        self.one_unit, self.read = bool(signal.unit), signal.observed or signal.name == "peak"
        self.register_buffer("change", torch.ones(signal.width))
        self.register_buffer("unit", torch.ones(signal.width))

    def fit(self, sequences: Sequence[np.ndarray]) -> None:  # type: ignore[override]
        super().fit(sequences)
        for fact, lag in ((self.change, 1), (self.unit, 3)):
            total = sum(np.abs(x[lag:] - x[:-lag]).sum(0, dtype=np.float64) for x in sequences)
            fact.copy_(torch.as_tensor(total / max(sum(len(x[lag:]) for x in sequences), 1)))
        if not self.read:
            self.unit.copy_(self.std / 10)
        varies = self.high > self.low
        for fact in (self.std, self.step, self.change, self.unit):
            usual = fact[varies].mean().nan_to_num(1.0).clamp(min=1e-12)
            # Channels of one unit meet halfway, which keeps a quiet one's noise from being magnified.
            own = (fact * usual).sqrt() if self.one_unit else fact
            fact.copy_(torch.where(varies & (own > 0), own, usual))
            if fact is self.unit and self.one_unit:
                fact.fill_(float(usual))
