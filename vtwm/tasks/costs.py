"""Costs that the tasks' rewards share."""

import numpy as np

FAILURE = 10.0
"""Steps of the best reward that a failure costs, so that haste is not worth the risk."""


def onsets(failing: np.ndarray) -> np.ndarray:
    """(B, T): the cost of each failure's first step, from flags (B, T)."""
    return FAILURE * (np.diff(failing, prepend=False) & failing)


def pressing(peak: np.ndarray) -> np.ndarray:
    """(B, T), from the peak as a share of the budget. Nearing the budget costs before it fails."""
    return 2 * (np.clip((peak - 0.75) / 0.25, 0, 1) ** 2 + np.clip(peak - 1, 0, 1)) + onsets(peak > 1)
