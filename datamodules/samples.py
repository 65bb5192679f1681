"""The windows that models are given: B samples, H past steps and T future steps, in the store's units."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

from torch import Tensor

from vtwm.episodes.signals import STANDARD

HORIZON = 5
"""The steps ahead that are scored and bounded, unless a model says otherwise."""
FIRST = 2**40
"""The lag that always reaches an episode's first observation."""


@dataclass(frozen=True)
class WindowShape:
    """How much of an episode a network needs around each start."""

    lags: tuple[int, ...]
    """How many steps before the start each observation of the history is, oldest first."""
    frames: int = 0
    """Images of each camera in the history, at the last of the lags."""
    horizon: int = HORIZON
    future_frames: bool = False
    other: bool = False
    """Whether windows carry another episode's signals."""
    sizes: dict[str, tuple[int, int]] = field(default_factory=lambda: {"image": (64, 64)})
    """The images that it reads, each with the height and width that it takes."""


class Signals(dict[str, Tensor]):
    """Tensors by name that share their first axes. Any index but a name picks from all of them.

    `signals.force` is `signals["force"]`, or None where a standard signal is absent.
    """

    def __getitem__(self, index: Any) -> Any:
        return super().__getitem__(index) if isinstance(index, str) else self.map(lambda x: x[index])

    def __getattr__(self, name: str) -> Any:
        if name not in self and name not in STANDARD:
            raise AttributeError(f"there is no signal {name}")
        return self.get(name)

    def __or__(self, other: Any) -> "Signals":  # type: ignore[override]
        return Signals({**self, **other})

    def map(self, function: Callable[[Tensor], Tensor]) -> "Signals":
        return Signals({name: function(values) for name, values in self.items()})

    def without(self, *names: str) -> "Signals":
        return Signals({name: values for name, values in self.items() if name not in names})


class Tensors:
    """A dataclass of tensors, or of `Signals`, that share their first axes."""

    def __getitem__(self, index: Any) -> Self:
        this: Any = self
        values = {field.name: getattr(self, field.name) for field in fields(this)}
        return replace(this, **{name: value[index] for name, value in values.items() if value is not None})


@dataclass
class Window(Tensors):
    history: Signals
    """All that a model may read. (B, H, channels) for each observed signal at the `WindowShape.lags`, with
    a grid flattened; (B, frames, height, width, 3) uint8 for an image. `action` has the one that led to each
    observation, and `step` (B, 1, 1) counts the actions so far."""
    actions: Tensor
    """(B, T, A). Where the episodes have no actions, A is 0."""
    outcome: Signals
    """(B, 1 + T, channels): the recorded present and future. Targets, never inputs."""
    recorded: Tensor
    """(B, 1 + T), false past the end of the episode."""
    episode: Tensor
    """(B,) the episode's place in its split."""
    start: Tensor
    """(B,) the observation at which the history ends."""
    weight: Tensor
    """(B,) in the loss, to undo how often the window is drawn."""
    other: Signals | None = None
    """Another episode's history at the same step, without cameras, for the shuffled baselines."""
    other_actions: Tensor | None = None
