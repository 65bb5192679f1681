"""The default network's heads: from `size` outputs (M, B, T, size) to a signal and the scale of its error."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vtwm.episodes.signals import Signal
from vtwm.scaling import SignalStatistics
from vtwm.world.encoders import LAGS, Differences
from vtwm.world.layers import Linear, squash, stretch

OWN_WEIGHTS = 8
"""Up to this many channels weigh their past each for itself. The taxels of a grid share their weights."""
FILTERS = 4


def positive(outputs: Tensor) -> Tensor:
    return outputs.clamp(-8, 7).exp()


class ForecastHead(nn.Module):
    """Each step's change is free in part, and in part a weighted sum of the channel's own past changes.

    The sum carries oscillations and drifts over to sizes that training never had.
    """

    def __init__(self, signal: Signal, members: int, since_start: bool) -> None:
        super().__init__()
        self.width, self.since_start = signal.width, since_start
        self.terms = len(LAGS) - 1 + since_start + FILTERS
        self.sizes = [self.width, self.width, self.terms * (self.width if self.width <= OWN_WEIGHTS else 1)]
        self.size = sum(self.sizes)
        self.differences = Differences()
        self.hidden, self.filters = Linear(members, len(LAGS), 16), Linear(members, 16, FILTERS)

    def forward(self, outputs: Tensor, past: Tensor, statistics: SignalStatistics) -> tuple[Tensor, Tensor]:
        free, scale, weights = outputs.split(self.sizes, dim=-1)
        differences, lively = self.differences(past, statistics.change)
        terms = [past[:, -len(LAGS) :].diff(dim=1)]
        if self.since_start:
            terms.append(0.3 * (past[:, :1] - past[:, -1:]))
        shapes = torch.cat([squash(differences / lively), lively.log() / 2], dim=1).mT.flatten(0, 1)
        filtered = self.filters(F.silu(self.hidden(shapes))).unflatten(1, (len(past), self.width)).mT
        linear = torch.cat(terms, dim=1).expand(len(outputs), -1, -1, -1)
        basis = torch.cat([linear, 2 * lively * statistics.change * filtered], dim=2)
        if self.width <= OWN_WEIGHTS:
            summed = (weights.unflatten(-1, (self.terms, self.width)) * basis[:, :, None]).sum(-2)
        else:
            summed = weights @ basis
        step = statistics.change * lively.sqrt()
        forecast = past[:, -1:] + (step * stretch(free) + 0.3 * summed).cumsum(2)
        return forecast, 4 * step * positive(scale)


class DriftHead(nn.Module):
    """An input's next values, which imagination feeds back. They get no band."""

    def __init__(self, signal: Signal) -> None:
        super().__init__()
        self.size = signal.width

    def forward(self, outputs: Tensor, past: Tensor, statistics: SignalStatistics) -> tuple[Tensor, None]:
        return past[:, -1:] + statistics.step * stretch(outputs).cumsum(2), None


class TargetHead(nn.Module):
    """A signal that the network never reads: its level, or an event's logit."""

    def __init__(self, signal: Signal) -> None:
        super().__init__()
        self.event = signal.threshold is not None
        self.size = signal.width * (1 if self.event else 2)

    def forward(self, outputs: Tensor, _: None, statistics: SignalStatistics) -> tuple[Tensor, Tensor | None]:
        if self.event:
            return outputs, None
        level, scale = outputs.chunk(2, dim=-1)
        return statistics.restore(level), statistics.std * (0.02 + 0.1 * positive(scale))


class PeakHead(nn.Module):
    """How far the force overshoots between two of its forecast samples."""

    def __init__(self, signal: Signal) -> None:
        super().__init__()
        self.size = 2 * signal.width

    def forward(
        self, outputs: Tensor, sampled: Tensor, statistics: SignalStatistics
    ) -> tuple[Tensor, Tensor]:
        """`sampled` is (M, B, 1 + T, fingers) N, from the present on."""
        overshoot, scale = outputs.chunk(2, dim=-1)
        peak = sampled[:, :, 1:].maximum(sampled[:, :, :-1]).detach() + 0.5 * statistics.unit * stretch(
            overshoot
        )
        return peak, statistics.unit * positive(scale)
