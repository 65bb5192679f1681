"""Split conformal calibration with one score a trajectory."""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np


def rank(n: int, alpha: float) -> int:
    """⌈(n + 1)(1 − α)⌉, in exact arithmetic: floats would push some whole numbers up a rank."""
    return math.ceil((n + 1) * (1 - Fraction(str(alpha))))


def episodes_needed(alpha: float) -> int:
    """The fewest calibration scores that give a finite bound at miss rate `alpha`."""
    return math.ceil(1 / Fraction(str(alpha))) - 1


def quantile(scores: np.ndarray, alpha: float) -> float:
    """What a fresh exchangeable score exceeds with probability at most `alpha`; infinite with too few."""
    k = rank(len(scores), alpha)
    return math.inf if k > len(scores) else float(np.sort(scores)[k - 1])


def margin(scores: np.ndarray, alpha: float) -> float:
    """The quantile, but at least 0, so that a bound never lies inside the prediction."""
    return max(quantile(scores, alpha), 0.0)


def p_values(folds: Sequence[np.ndarray], scores: np.ndarray) -> np.ndarray:
    """(B,) against exchangeability with the calibration scores in `folds`. `scores` is (folds, B)."""
    pairs = zip(folds, scores, strict=True)
    at_least = np.sum([len(known) - np.searchsorted(np.sort(known), own) for known, own in pairs], axis=0)
    return (at_least + 1) / (sum(map(len, folds)) + 1)


def trajectory_maxima(scores: np.ndarray, trajectory: np.ndarray) -> np.ndarray:
    """The largest of `scores` (N, ...) for each distinct value of `trajectory` (N,), in sorted order."""
    ids, member = np.unique(trajectory, return_inverse=True)
    maxima = np.full(len(ids), -np.inf)
    np.maximum.at(maxima, member, scores.max(axis=tuple(range(1, scores.ndim))))
    return maxima


def coverage(scores: np.ndarray, trajectory: np.ndarray, bound: float) -> tuple[float, float]:
    """The shares of frames (rows of `scores`), and of whole trajectories, with no score over `bound`."""
    frames = scores.max(axis=tuple(range(1, scores.ndim)))
    return float(np.mean(frames <= bound)), float(np.mean(trajectory_maxima(frames, trajectory) <= bound))


def split_coverage(scores: np.ndarray, alpha: float, splits: int, seed: int = 0) -> float:
    """The mean share of one half of `scores` (N,) within the other half's margin, over random halvings."""
    rng = np.random.default_rng(seed)
    halves = (np.array_split(rng.permutation(scores), [len(scores) // 2]) for _ in range(splits))
    return float(np.mean([np.mean(test <= margin(calibration, alpha)) for calibration, test in halves]))
