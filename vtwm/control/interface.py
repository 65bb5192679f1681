"""What a policy must know of its robot. It is plain data, so a run keeps it without naming any code."""

from dataclasses import asdict, dataclass
from typing import Any

from vtwm.episodes.schema import Layout


@dataclass(frozen=True)
class Interface:
    layout: Layout
    command: tuple[int, ...]
    """The columns of an action that a controller sets. The others stay zero."""
    start: int = 0
    """The controller's first step."""
    steps: int | None = None
    """How many it has, where episodes have one length."""
    timed: bool = False
    """Whether a policy may read `elapsed`, the share of those steps that it has used."""
    budget: float | None = None
    """N, the force limit unless another is given."""
    free_steps: int = 0
    """The controller's first readings, in which nothing can touch: their mean is the force's offset."""
    low: tuple[float, ...] | float = -1.0
    high: tuple[float, ...] | float = 1.0
    """The range of each command."""

    def controls(self, step: int) -> bool:
        return step >= self.start and (self.steps is None or step < self.start + self.steps)

    def to_json(self) -> dict[str, Any]:
        plain = {name: list(x) if isinstance(x, tuple) else x for name, x in asdict(self).items()}
        return plain | {"layout": self.layout.to_json()}

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> "Interface":
        fields: Any = {name: tuple(x) if isinstance(x, list) else x for name, x in value.items()}
        return cls(**fields | {"layout": Layout.from_json(value["layout"])})
