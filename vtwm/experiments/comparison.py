"""An evaluation's averages and paired differences, with bootstrap intervals.

The unit of resampling is an environment: a method's runs are averaged within it. Pooled figures resample
within each domain.
"""

import numpy as np

from vtwm.experiments.evaluation import Evaluation
from vtwm.stats.bootstrap import Interval, ratio_interval

POOLED = "pooled"
MEASURES = (
    "success",
    "lifted",
    "dropped",
    "violated",
    "peak_force",
    "grip_force",
    "grip_excess",
    "time_to_lift",
)
"""`Outcome` fields, and `grip_excess`, which is the grip force over mg/2µ."""

Estimates = dict[tuple[str, str], dict[str, Interval]]
"""By controller and domain, then by measure."""


def averages(evaluation: Evaluation) -> Estimates:
    """Each measure's mean over the episodes in which it is defined."""
    needed = np.array([condition.needed_force for condition in evaluation.conditions])
    estimates: Estimates = {}
    for name in evaluation.outcomes:
        sums = {}
        for measure in MEASURES:
            excess = measure == "grip_excess"
            values = (
                evaluation.values(name, "grip_force") / needed if excess else evaluation.values(name, measure)
            )
            sums[measure] = np.nan_to_num(values).mean(axis=0), np.isfinite(values).mean(axis=0)
        estimates |= _intervals(evaluation, name, sums)
    return estimates


def differences(evaluation: Evaluation, baseline: str) -> Estimates:
    """Each other controller minus `baseline`, and `grip_ratio`, its grip over the baseline's.

    Grip is compared only where both succeed, as a controller that drops the heavy objects would look gentle.
    With several runs, every pair of a run of each counts alike.
    """

    def mean(name: str, measure: str) -> np.ndarray:
        return evaluation.values(name, measure).mean(axis=0)

    def winning_grip(name: str) -> np.ndarray:
        won, grip = evaluation.values(name, "success"), evaluation.values(name, "grip_force")
        return np.where(won, grip, 0).mean(axis=0)

    estimates: Estimates = {}
    every = np.ones(len(evaluation.conditions))
    for name in [name for name in evaluation.outcomes if name != baseline]:
        sums = {
            measure: (mean(name, measure) - mean(baseline, measure), every)
            for measure in ("success", "lifted", "dropped", "violated", "peak_force")
        }
        ours, theirs = (
            winning_grip(name) * mean(baseline, "success"),
            winning_grip(baseline) * mean(name, "success"),
        )
        sums["grip_force"] = ours - theirs, mean(name, "success") * mean(baseline, "success")
        sums["grip_ratio"] = ours, theirs
        estimates |= _intervals(evaluation, name, sums)
    return estimates


def _intervals(
    evaluation: Evaluation, name: str, sums: dict[str, tuple[np.ndarray, np.ndarray]]
) -> Estimates:
    """`sums` has each measure's numerator and denominator in each environment."""
    domains = np.array([condition.domain for condition in evaluation.conditions])
    groups = {domain: domains == domain for domain in evaluation.trial.domains}
    groups[POOLED] = np.ones(len(domains), bool)
    return {
        (name, group): {
            measure: ratio_interval(totals[members], counts[members], domains[members])
            for measure, (totals, counts) in sums.items()
        }
        for group, members in groups.items()
    }
