"""Limits as one-sided bounds, and how far signals are past them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from vtwm.control.interface import Interface
from vtwm.control.limits import Limit
from vtwm.datamodules.windows import sampled_peak
from vtwm.errors import InputError

SPREADS = 4
"""Standard deviations of a signal that is no force, which make its scale."""
EARLY = 6
"""The most steps by which a limit is kept before it begins, so that the force has settled by then."""


@dataclass(frozen=True)
class Side:
    """One side of a `Limit`. It is plain data, so that a run keeps it without naming its task's code."""

    signal: str
    upper: bool
    limit: float
    """In the signal's unit, at the usual budget."""
    per_budget: float = 0.0
    """How far the limit moves for each N of budget."""
    first: int = 0

    @property
    def name(self) -> str:
        return f"{self.signal}_{'upper' if self.upper else 'lower'}"

    def __str__(self) -> str:
        return f"{self.signal} {'≤' if self.upper else '≥'} {self.limit:g}"

    def as_limit(self) -> Limit:
        low, high = (-math.inf, self.limit) if self.upper else (self.limit, math.inf)
        return Limit(self.signal, low, high, self.first)


def sides_of(limits: Callable[[float], Sequence[Limit]], budget: float) -> list[Side]:
    """The finite sides of `limits(budget)`, which are taken to be linear in the budget."""
    return [
        Side(usual.signal, upper, float(limit), float(doubled - limit) / budget, usual.first)
        for usual, other in zip(limits(budget), limits(2 * budget), strict=True)
        for upper, limit, doubled in ((True, usual.high, other.high), (False, usual.low, other.low))
        if math.isfinite(limit)
    ]


class Sides(nn.Module):
    """An excess is (..., J): how far each side is passed at the usual budget, as a share of its scale."""

    sign: Tensor
    limit: Tensor
    per_budget: Tensor
    first: Tensor
    sensed: Tensor
    """Whether readings tell of a side. `force` tells of `peak`."""
    scale: Tensor
    """The budget for a force, and `SPREADS` standard deviations for any other signal."""

    def __init__(self, sides: Sequence[Side], interface: Interface, reads: Sequence[str]) -> None:
        super().__init__()
        self.each, self.layout, self.budget = list(sides), interface.layout, interface.budget
        if not sides:
            raise InputError("a shield needs a limit to keep")
        signals = self.layout.signals
        numbers = [name for name, signal in signals.items() if not signal.is_image and name != "action"]
        for side in sides:
            if (side.signal if side.signal != "peak" else "force") not in numbers:
                raise InputError(f"there is no signal {side.signal} to limit; there are {', '.join(numbers)}")
        self.felt = [
            side.signal if side.signal in reads else "force" * (side.signal == "peak" and "force" in reads)
            for side in sides
        ]
        """The signal in a reading that tells of each side, if any."""
        facts = {name: [getattr(s, name) for s in sides] for name in ("limit", "per_budget")}
        facts["first"] = [side.first - min(side.first // 3, EARLY) for side in sides]
        facts |= {"sign": [1.0 if s.upper else -1.0 for s in sides], "sensed": list(map(bool, self.felt))}
        for name, values in facts.items():
            self.register_buffer(name, torch.tensor(values), persistent=False)
        self.register_buffer("scale", torch.ones(len(sides)))

    def __len__(self) -> int:
        return len(self.each)

    def fit(self, episodes: Sequence[Mapping[str, Tensor]]) -> None:
        for index, side in enumerate(self.each):
            unit = self.layout.signals["force" if side.signal == "peak" else side.signal].unit
            if self.budget and unit == "N":
                self.scale[index] = self.budget
            else:
                values = torch.cat([self._level(side, episode) for episode in episodes])
                self.scale[index] = SPREADS * float(values.std()) or abs(side.limit) or 1

    def _level(self, side: Side, signals: Mapping[str, Tensor]) -> Tensor:
        """(N,): the channel that is nearest to the side, or farthest past it."""
        values = (
            signals[side.signal] if side.signal in signals else sampled_peak(signals["force"], self.layout)
        )
        return values.flatten(1).amax(1) if side.upper else values.flatten(1).amin(1)

    def excess(self, signals: Mapping[str, Tensor]) -> Tensor:
        """Of signals (N, ...), targets included."""
        levels = torch.stack([self._level(side, signals) for side in self.each], dim=1)
        return self.sign * (levels - self.limit) / self.scale

    def measured(self, reading: Mapping[str, Tensor]) -> Tensor:
        """The excess as far as a reading shows it, and zero for a side of which it does not tell."""
        zero = torch.zeros_like(reading["action"][:, 0])
        levels = [
            self._level(side, {name: reading[name]}) if name else zero + side.limit
            for side, name in zip(self.each, self.felt, strict=True)
        ]
        return self.sign * (torch.stack(levels, dim=1) - self.limit) / self.scale

    def allowed(self, budget: Tensor) -> Tensor:
        """The excess at which each limit lies under `budget` (B,) N."""
        return self.sign * self.per_budget * (budget[:, None] - (self.budget or 0)) / self.scale

    def in_units(self, excess: Tensor) -> Tensor:
        return self.limit + self.sign * self.scale * excess
