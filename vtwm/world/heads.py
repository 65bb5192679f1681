"""The default network's heads: from `size` outputs (M, B, T, size) to a signal's forecast."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vtwm.datamodules.windows import sampled_peak
from vtwm.episodes.schema import Layout
from vtwm.episodes.signals import Signal
from vtwm.scaling import SignalStatistics
from vtwm.world.encoders import LAGS, Differences
from vtwm.world.layers import Linear, squash, stretch

OWN_WEIGHTS = 8
"""Up to this many channels weigh their past each for itself. The taxels of a grid share their weights."""
FILTERS = 4
PACES = (0.0, 0.5, 0.8, 0.93)
"""In an extrapolation, the share of each filter's change that a step leaves still to come."""


class Filters(nn.Module):
    """A few numbers for each channel from its own past changes, by a network that all channels share."""

    def __init__(self, members: int) -> None:
        super().__init__()
        self.hidden, self.last = Linear(members, len(LAGS), 16), Linear(members, 16, FILTERS)

    def forward(self, differences: Tensor, lively: Tensor) -> Tensor:
        """What `Differences` gives → (M, B, FILTERS, C), in units of the usual change."""
        shapes = torch.cat([squash(differences / lively), lively.log() / 2], dim=1).mT
        return lively * self.last(F.silu(self.hidden(shapes.flatten(0, 1)))).unflatten(1, shapes.shape[:2]).mT


class Extrapolation(nn.Module):
    """A forecast that knows neither levels, nor other channels, nor the time, so it holds up on new tasks."""

    def __init__(self, members: int) -> None:
        super().__init__()
        self.differences, self.filters = Differences(), Filters(members)

    def forward(self, past: Tensor, statistics: SignalStatistics, steps: int) -> Tensor:
        """(B, lags, C) → (M, B, steps, C)"""
        ahead = torch.arange(1, steps + 1, device=past.device)
        settling = torch.stack([1 - pace**ahead for pace in PACES], dim=1)
        changes = settling @ self.filters(*self.differences(past, statistics.change)).float()
        return past[:, -1:] + 0.3 * statistics.change * changes


class ForecastHead(nn.Module):
    """Each step's change is free in part, and in part a weighted sum of the channel's own past changes.

    The sum carries oscillations and drifts over to sizes that training never had.
    """

    def __init__(self, signal: Signal, members: int, since_start: bool) -> None:
        super().__init__()
        self.width, self.since_start = signal.width, since_start
        self.terms = len(LAGS) - 1 + since_start + FILTERS
        self.sizes = [self.width, self.terms * (self.width if self.width <= OWN_WEIGHTS else 1)]
        self.size = sum(self.sizes)
        self.differences = Differences()
        self.filters = Filters(members)

    def forward(self, outputs: Tensor, past: Tensor, statistics: SignalStatistics) -> Tensor:
        free, weights = outputs.split(self.sizes, dim=-1)
        differences, lively = self.differences(past, statistics.change)
        terms = [past[:, -len(LAGS) :].diff(dim=1)]
        if self.since_start:
            terms.append(0.3 * (past[:, :1] - past[:, -1:]))
        linear = torch.cat(terms, dim=1).expand(len(outputs), -1, -1, -1)
        basis = torch.cat([linear, 2 * statistics.change * self.filters(differences, lively)], dim=2)
        if self.width <= OWN_WEIGHTS:
            summed = (weights.unflatten(-1, (self.width, -1)) * basis.mT.contiguous()[:, :, None]).sum(-1)
        else:
            summed = weights @ basis
        # Where actions say what comes next, a calm is no sign that it will last.
        step = statistics.change * (lively.sqrt() if self.since_start else 1)
        return past[:, -1:] + (step * stretch(free) + 0.3 * summed).cumsum(2)


class DriftHead(nn.Module):
    """An input's next values, which imagination feeds back."""

    def __init__(self, signal: Signal) -> None:
        super().__init__()
        self.size = signal.width

    def forward(self, outputs: Tensor, past: Tensor, statistics: SignalStatistics) -> Tensor:
        return past[:, -1:] + statistics.step * stretch(outputs).cumsum(2)


class TargetHead(nn.Module):
    """A signal that the network never reads: its level, or an event's logit."""

    def __init__(self, signal: Signal) -> None:
        super().__init__()
        self.size, self.event = signal.width, signal.threshold is not None

    def forward(self, outputs: Tensor, _: None, statistics: SignalStatistics) -> Tensor:
        return outputs if self.event else statistics.mean + statistics.std * outputs


def higher_sample(now: Tensor, force: Tensor, layout: Layout) -> Tensor:
    """(M, B, T, fingers) N: the larger sampled peak at each step's two ends, from `now` (B, 1, C) on."""
    samples = sampled_peak(torch.cat([now.expand_as(force[:, :, :1]), force], dim=2), layout)
    return samples[:, :, 1:].maximum(samples[:, :, :-1])


class PeakHead(nn.Module):
    """How far the force overshoots between two of its forecast samples."""

    def __init__(self, signal: Signal) -> None:
        super().__init__()
        self.size = signal.width

    def forward(self, outputs: Tensor, sampled: Tensor, statistics: SignalStatistics) -> Tensor:
        """`sampled` is `higher_sample` of the forecast force."""
        return sampled.detach() + 0.5 * statistics.unit * stretch(outputs)
