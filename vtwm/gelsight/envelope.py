"""The contact envelope: upper bounds on normal force and on the distance past a friction cone."""

import numpy as np

from vtwm.stats import conformal
from vtwm.stats.bootstrap import Interval, ratio_interval

FRICTIONS = (0.3, 0.8)
FACES = ("fn", *(f"slip_{friction}" for friction in FRICTIONS))
"""Fn, and g_µ = |shear| − µ·Fn at each friction. Force with one axis has only the first."""
LAGS = range(-5, 6)


def faces(force: np.ndarray, box: float = 0.0) -> np.ndarray:
    """(N, faces) N for `force` (N, 1 or 3): each face's largest value within ±`box` N on every axis."""
    normal = force[:, -1:]
    if force.shape[1] == 1:
        return normal + box
    shear = np.linalg.norm(np.abs(force[:, :2]) + box, axis=1, keepdims=True)
    return np.hstack([normal + box, shear - np.array(FRICTIONS) * (normal - box)])


def scores(estimated: np.ndarray, true: np.ndarray) -> dict[str, np.ndarray]:
    """(N,) N each: a frame's largest under-prediction of a face, and its largest error on an axis."""
    return {"envelope": (faces(true) - faces(estimated)).max(1), "box": np.abs(true - estimated).max(1)}


def upper_bounds(
    estimated: np.ndarray, calibration: dict[str, np.ndarray], trajectory: np.ndarray, alpha: float
) -> dict[str, np.ndarray]:
    """(N, faces) N by four methods, from the `scores` of calibration frames and their `trajectory`."""
    envelope, box = (
        conformal.trajectory_maxima(calibration[name], trajectory) for name in ("envelope", "box")
    )
    return {
        "none": faces(estimated),
        "pooled": faces(estimated) + conformal.margin(calibration["envelope"], alpha),
        "trajectory": faces(estimated) + conformal.margin(envelope, alpha),
        "box": faces(estimated, conformal.margin(box, alpha)),
    }


def promise(alpha: float, presses: int) -> str:
    """What bounds calibrated on this many `presses` guarantee."""
    if presses < conformal.episodes_needed(alpha):
        return "Infinite bounds promise nothing, and no frame is accepted."
    return (
        f"With probability at least {100 * (1 - alpha):g}%, the envelope holds at every frame of a new press "
        f"drawn like the {presses} calibration presses; so, taken alone, does the error bound. "
        "Nothing is promised for other objects or sensors."
    )


def within_limits(values: np.ndarray, force_limit: float) -> np.ndarray:
    """(N,) whether faces (N, faces) have Fn within the limit and, with three axes, g_0.8 at most 0."""
    return (values[:, 0] <= force_limit) & (values[:, 2:] <= 0).all(1)


def grouped_mean(values: np.ndarray, trajectory: np.ndarray, among: np.ndarray | None = None) -> Interval:
    """The mean of `values` (N,) over the frames in `among`, with an interval from resampled trajectories."""
    member = np.unique(trajectory, return_inverse=True)[1]
    counted = np.ones(len(values)) if among is None else among
    return ratio_interval(np.bincount(member, values * counted), np.bincount(member, counted))


def assess(
    upper: np.ndarray, estimated: np.ndarray, true: np.ndarray, trajectory: np.ndarray, force_limit: float
) -> dict[str, Interval]:
    """How bounds `upper` (N, faces) did on the frames of `trajectory` (N,)."""
    excess = (faces(true) - upper).max(1)
    accepted = within_limits(upper, force_limit)
    allowance = float((upper - faces(estimated)).max(1).mean())
    return {
        "coverage_frame": grouped_mean(excess <= 0, trajectory),
        "coverage_trajectory": ratio_interval(conformal.trajectory_maxima(excess, trajectory) <= 0),
        "allowance": Interval(allowance, np.nan, np.nan),
        "acceptance": grouped_mean(accepted, trajectory),
        "violations": grouped_mean(~within_limits(faces(true), force_limit), trajectory, among=accepted),
    }


def alignment(
    estimated: np.ndarray, true: np.ndarray, trajectory: np.ndarray, frame: np.ndarray
) -> np.ndarray:
    """(11,) MAE against the label that comes each of `LAGS` frames later; NaN if no press is long enough.

    Rows are in order of trajectory and frame. Every lag uses the same frames: those with all neighbours.
    """
    reach = max(LAGS)
    rows = np.arange(reach, len(frame) - reach)
    first, last = rows - reach, rows + reach
    rows = rows[(trajectory[first] == trajectory[last]) & (frame[last] - frame[first] == 2 * reach)]
    return np.array(
        [np.abs(estimated[rows] - true[rows + lag]).mean() if len(rows) else np.nan for lag in LAGS]
    )
