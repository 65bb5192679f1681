"""What a planner needs of dynamics and of a cost, for B robots with K plans of T steps each."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from torch import Tensor

from vtwm.control.guard import Guard, Reading
from vtwm.datamodules.samples import Signals


class Rollout(NamedTuple):
    offsets: Tensor
    """(B, K, T, commands): the plans, cut to the range of the commands."""
    actions: Tensor
    """(B, K, T, A)"""
    signals: Signals
    """(B, K, T, channels) after each action, in their units. An event has its probability."""
    value: Tensor | None = None
    """(B, K), where the model has learned a reward and critics."""
    past: Signals | None = None
    """(B, rows, channels) up to the present, where the model keeps the episode so far."""


Imagine = Callable[[Tensor], Rollout]
"""From plans (B, K, T, commands): offsets from what a prior would command, in units of the usual command."""


class Model(Protocol):
    """Dynamics, with a prior for the plans."""

    guard: Guard
    reads: tuple[str, ...]
    state_size: int
    units: dict[str, Tensor]
    """(channels,) for each signal that a limit can bound: the size of a fair error."""

    def observe(self, state: Tensor, reading: Reading) -> Tensor:
        """As a `Policy`'s."""

    def imagine(self, state: Tensor, step: Tensor, budget: Tensor) -> Imagine:
        """What all of a step's plans share is worked out here, once."""


class Cost(Protocol):
    noise: float
    """Plans whose costs differ by much less than this count as equal."""
    penalty: float
    """The energy of coming one fair error too near a limit. An average plan's cost has 20 at most."""

    def __call__(self, rollout: Rollout, step: Tensor, budget: Tensor) -> Tensor:
        """(B, K), from `step` (B,) on and under `budget` (B,) N."""
