"""Bounds on named signals, which an episode must keep."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from vtwm.errors import InputError

MAX_BUDGET = 1000.0
"""N"""
OTHER_LIMIT = "other_limit"
"""An outcome's flag for breaking a limit other than the budget, where the task has one."""


@dataclass(frozen=True)
class Limit:
    """Every channel of `signal` stays from `low` to `high`, in its unit, from observation `first` on."""

    signal: str
    low: float = -math.inf
    high: float = math.inf
    first: int = 0

    def broken(self, signals: Mapping[str, np.ndarray]) -> np.ndarray:
        """(B, T), from signals (B, T, channels)."""
        values = signals[self.signal]
        outside = ((values < self.low) | (values > self.high)).any(axis=2)
        return outside & (np.arange(values.shape[1]) >= self.first)


def require_budget(budget: float) -> None:
    if not 0 < budget <= MAX_BUDGET:
        raise InputError(f"the force budget must be over 0 and at most {MAX_BUDGET:g} N, not {budget}")
