"""An evaluation's averages and paired differences, with bootstrap intervals.

The unit of resampling is an environment: a method's runs are averaged within it. Pooled figures resample
within each domain.
"""

import numpy as np

from vtwm.experiments.evaluation import Evaluation
from vtwm.stats.bootstrap import Interval, ratio_interval

POOLED = "pooled"

Estimates = dict[tuple[str, str], dict[str, Interval]]
"""By controller and domain, then by measure."""


def averages(evaluation: Evaluation) -> Estimates:
    """Each measure's mean over the episodes in which it is defined."""
    measures = evaluation.trial.task.measures
    needed = evaluation.facts(measures.need) if measures.need else None
    estimates: Estimates = {}
    for name in evaluation.outcomes:
        columns = [*evaluation.columns(bool), *evaluation.columns(float)]
        values = {column: evaluation.values(name, column) for column in columns}
        if needed is not None:
            values[measures.excess] = values[measures.effort] / needed
        sums = {
            key: (np.nan_to_num(x).mean(axis=0), np.isfinite(x).mean(axis=0)) for key, x in values.items()
        }
        estimates |= _intervals(evaluation, name, sums)
    return estimates


def differences(evaluation: Evaluation, baseline: str) -> Estimates:
    """Each other controller minus `baseline`, and the ratio of its effort, such as grip, to the baseline's.

    Effort is compared only where both succeed, as a controller that drops the heavy objects would look
    gentle. With several runs, every pair of a run of each counts alike.
    """
    measures = evaluation.trial.task.measures

    def mean(name: str, measure: str) -> np.ndarray:
        return evaluation.values(name, measure).mean(axis=0)

    def winning_effort(name: str) -> np.ndarray:
        won, effort = evaluation.values(name, "success"), evaluation.values(name, measures.effort)
        return np.where(won, effort, 0).mean(axis=0)

    estimates: Estimates = {}
    every = np.ones(len(evaluation.conditions))
    for name in [name for name in evaluation.outcomes if name != baseline]:
        sums = {
            measure: (mean(name, measure) - mean(baseline, measure), every)
            for measure in (*evaluation.columns(bool), "peak_force")
        }
        if measures.effort in evaluation.columns(float):
            ours = winning_effort(name) * mean(baseline, "success")
            theirs = winning_effort(baseline) * mean(name, "success")
            sums[measures.effort] = ours - theirs, mean(name, "success") * mean(baseline, "success")
            sums[measures.ratio] = ours, theirs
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
