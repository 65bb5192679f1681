"""Compares policies by episodes that both executed."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from vtwm.control.experience import Experience

MEASURES = ("success", "violated", "lifted", "dropped", "completed", "failed", "grip_force", "time")
"""Those of a task's outcomes that are reported, where it has them."""


def scores(episodes: Sequence[Experience]) -> Tensor:
    """(episodes, 2): success, which is NaN without a task, and return."""
    return torch.tensor([[each.outcome.get("success", np.nan), each.total] for each in episodes]).double()


def mean_scores(found: Tensor) -> dict[str, float]:
    return {name: x for name, x in zip(("success", "return"), found.mean(0).tolist(), strict=True) if x == x}


def means(episodes: Sequence[Experience]) -> dict[str, float]:
    found = {
        name: np.array([each.outcome.get(name, np.nan) for each in episodes], float) for name in MEASURES
    }
    defined = {name: float(np.nanmean(x)) for name, x in found.items() if not np.isnan(x).all()}
    return defined | {"return": float(np.mean([each.total for each in episodes]))}


def better(new: Tensor, best: Tensor, start: Tensor) -> bool:
    """By successes, then by return. To replace its `start`, a policy must beat it by more than chance."""
    if not len(best):
        return True
    successes, earned = (new - best[: len(new)]).nan_to_num().sum(0).tolist()
    if (successes, earned) <= (0, 0):
        return False
    if not len(start):
        return True
    gains = (new - start).nan_to_num()
    chance = stats.t.ppf(0.95, max(len(gains) - 1, 1)) * gains.std(0) / len(gains) ** 0.5
    return bool((gains.mean(0) > chance).any())


def described(figures: dict[str, float]) -> str:
    shown = (
        "exploring/success",
        "exploring/return",
        "return/imagined",
        "return/executed",
        "valid/success",
        "valid/return",
    )
    parts = [f"{name.replace('/', ' ')} {figures[name]:.3g}" for name in shown if name in figures]
    return ", ".join([f"{figures['episodes']:.0f} episodes", f"{figures['seconds']:.0f} s", *parts])
