"""What a learner is given of an episode."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vtwm.control.base import Arrays


@dataclass
class Experience:
    """A controller's own steps: a row for each observation, the one after its last action included."""

    signals: Arrays
    """(T, ...) as sensed, and any targets. `action` has the one that led to each row."""
    reward: np.ndarray
    """(T,) for that action."""
    cost: np.ndarray
    """(T,): the penalties that it includes."""
    budget: float = 1.0
    """N"""
    terminated: bool = False
    """Whether nothing could have followed."""
    outcome: dict[str, Any] = field(default_factory=dict)
    """The task's verdict, if there is one."""
    strain: np.ndarray | float = 0.0
    """(T,) as `Task.strain` gives it."""

    @property
    def total(self) -> float:
        return float(self.reward[1:].sum())
