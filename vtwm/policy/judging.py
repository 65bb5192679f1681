"""Compares policies by episodes that both executed."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from vtwm.control.experience import Experience

MEASURES = ("success", "violated", "lifted", "dropped", "completed", "failed", "grip_force", "time")
"""Those of a task's outcomes that are reported, where it has them."""
STRAIN = 1.1
"""The most that a policy may take, as a multiple of its demonstrator's."""


def scores(episodes: Sequence[Experience]) -> Tensor:
    """(episodes, 3): success, return, and a success's mean strain. NaN where there is none."""
    return torch.tensor([[x.outcome.get("success", np.nan), x.total, _strain(x)] for x in episodes]).double()


def _strain(episode: Experience) -> float:
    applies = np.count_nonzero(episode.strain)
    return float(np.sum(episode.strain) / applies) if applies and episode.outcome["success"] else np.nan


def mean_scores(found: Tensor) -> dict[str, float]:
    means = zip(("success", "return", "strain"), found.nanmean(0).tolist(), strict=True)
    return {name: mean for name, mean in means if not np.isnan(mean)}


def means(episodes: Sequence[Experience]) -> dict[str, float]:
    found = {
        name: np.array([each.outcome.get(name, np.nan) for each in episodes], float) for name in MEASURES
    }
    defined = {name: float(np.nanmean(x)) for name, x in found.items() if not np.isnan(x).all()}
    return defined | {"return": float(np.mean([each.total for each in episodes]))}


def better(new: Tensor, best: Tensor, start: Tensor) -> bool:
    """Than the `best` so far: by successes where they differ by more than chance, and else by return.

    It must also succeed as often as its `start`, with little more strain, and beat it by more than chance.
    """
    if not len(best):
        return True
    new, best, start = (each[: min(len(new), len(best))] for each in (new, best, start))
    gain, chance = _gain(new, best)
    if gain[0 if gain[0].abs() > chance[0] else 1] <= 0:
        return False
    if not len(start):
        return True
    (gain, chance), both = _gain(new, start), (new - start)[:, 2].isfinite()
    return bool(
        gain[0] >= 0 and (gain > chance).any() and new[both, 2].sum() <= STRAIN * start[both, 2].sum()
    )


def _gain(new: Tensor, old: Tensor) -> tuple[Tensor, Tensor]:
    """The mean gain in success and in return, and what chance would exceed one time in twenty."""
    gains = (new - old)[:, :2].nan_to_num()
    return gains.mean(0), stats.t.ppf(0.95, max(len(gains) - 1, 1)) * gains.std(0) / len(gains) ** 0.5


def described(figures: dict[str, float]) -> str:
    shown = (
        "exploring/success",
        "exploring/return",
        "return/imagined",
        "return/executed",
        "valid/success",
        "valid/return",
        "valid/strain",
    )
    parts = [f"{name.replace('/', ' ')} {figures[name]:.3g}" for name in shown if name in figures]
    return ", ".join([f"{figures['episodes']:.0f} episodes", f"{figures['seconds']:.0f} s", *parts])
