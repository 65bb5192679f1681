"""The windows that models are given. B samples, H past steps, T future steps; SI units throughout."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

from torch import Tensor

HORIZON = 5
"""The steps ahead that are scored and bounded."""


@dataclass(frozen=True)
class WindowShape:
    """How much of an episode a network needs around each start."""

    lags: tuple[int, ...]
    """How many steps before the start each observation of the history is, oldest first."""
    frames: int
    """Camera frames in the history; 0 for none."""
    horizon: int = HORIZON
    future_frames: bool = False
    other: bool = False
    """Whether windows carry another episode's signals."""


class Tensors:
    """A dataclass of tensors that share their first axes."""

    def __getitem__(self, index: Any) -> Self:
        this: Any = self
        values = {field.name: getattr(self, field.name) for field in fields(this)}
        return replace(this, **{name: value[index] for name, value in values.items() if value is not None})


@dataclass
class History(Tensors):
    """All that a model may read of the past, at its `WindowShape.lags`. An absent signal has no channels."""

    force: Tensor
    """(B, H, C) N"""
    proprio: Tensor
    """(B, H, P)"""
    action: Tensor
    """(B, H, A) the action that led to each observation."""
    image: Tensor | None = None
    """(B, frames, 64, 64, 3) uint8"""


@dataclass
class Outcome(Tensors):
    """The recorded present and future, (B, 1 + T, ...) each: targets, never inputs."""

    recorded: Tensor
    """(B, 1 + T) false past the end of the episode."""
    force: Tensor
    proprio: Tensor
    peak: Tensor
    height: Tensor | None = None
    support: Tensor | None = None
    contact: Tensor | None = None
    reward: Tensor | None = None
    slip: Tensor | None = None
    dropped: Tensor | None = None
    image: Tensor | None = None


@dataclass
class Window(Tensors):
    history: History
    actions: Tensor
    """(B, T, A)"""
    outcome: Outcome
    episode: Tensor
    """(B,) the episode's place in its split."""
    start: Tensor
    weight: Tensor
    other: History | None = None
    """Another episode at the same step, without its camera, for the shuffled baselines."""
    other_actions: Tensor | None = None
