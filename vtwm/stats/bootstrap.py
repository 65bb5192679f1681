"""Bootstrap intervals that resample whole environments or trajectories."""

from typing import NamedTuple

import numpy as np


class Interval(NamedTuple):
    value: float
    low: float
    high: float


def ratio_interval(
    totals: np.ndarray,
    counts: np.ndarray | None = None,
    strata: np.ndarray | None = None,
    resamples: int = 2000,
    level: float = 0.95,
    seed: int = 0,
) -> Interval:
    """Σ totals ÷ Σ counts over N independent units, with its percentile interval; NaN with no counts.

    Without `counts` this is the mean. Units are resampled within `strata` (N,). For a paired
    comparison, pass each unit's difference.
    """
    totals = np.asarray(totals, dtype=float)
    counts = np.ones(len(totals)) if counts is None else np.asarray(counts, dtype=float)
    strata = np.zeros(len(totals)) if strata is None else np.asarray(strata)
    if counts.sum() == 0:
        return Interval(np.nan, np.nan, np.nan)
    rng = np.random.default_rng(seed)
    pairs = np.stack([totals, counts], axis=1)
    sums = np.zeros((resamples, 2))
    for stratum in np.unique(strata):
        members = pairs[strata == stratum]
        block = max(2**18 // len(members), 1)  # resamples at a time, which bounds the memory
        for first in range(0, resamples, block):
            drawn = rng.integers(len(members), size=(min(block, resamples - first), len(members)))
            sums[first : first + block] += members.T.take(drawn, axis=1).sum(axis=2).T
    defined = sums[sums[:, 1] > 0]
    low, high = np.quantile(defined[:, 0] / defined[:, 1], [(1 - level) / 2, (1 + level) / 2])
    return Interval(float(totals.sum() / counts.sum()), float(low), float(high))
