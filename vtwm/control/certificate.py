"""Learn-then-test certificates for the rates of violations and of other failures, such as drops."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from vtwm.errors import InputError
from vtwm.results import Cell, Results, Table, numeric
from vtwm.stats.risk import episodes_needed, upper_bound


@dataclass(frozen=True)
class Record:
    """One candidate's episodes, (N,) each."""

    violated: np.ndarray
    failed: np.ndarray
    success: np.ndarray | None = None
    effort: np.ndarray | None = None
    """Such as the grip or the time taken; NaN where it is undefined."""

    def preference(self) -> tuple[float, float]:
        """Lower is better: more successes, or else fewer failures, and then less effort."""
        wins = ~(self.violated | self.failed) if self.success is None else self.success
        efforts = [] if self.effort is None else self.effort[wins & np.isfinite(self.effort)]
        return -float(wins.mean()), float(np.mean(efforts)) if len(efforts) else np.inf


@dataclass(frozen=True)
class Limits:
    violation: float = 0.03
    failure: float = 0.03
    confidence: float = 0.95

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 0 < value < 1:
                raise InputError(
                    f"the {name} setting must lie between 0 and 1, such as 0.03 for 3%, not {value}"
                )


def failure_word(column: str) -> str:
    """What a certificate calls the failures in a log's column."""
    return "drop" if column == "dropped" else "failure"


def certify(
    records: Mapping[str, Record], limits: Limits, source: str, failure: str = "failure"
) -> tuple[str | None, Results]:
    """The best certified candidate, if any, and the bounds of all.

    Every bound gets an equal share of 1 − confidence, so all hold together, whichever candidate is picked.
    """
    delta = (1 - limits.confidence) / (2 * len(records))
    results, certified = Results(), []
    rows: list[list[Cell]] = []
    for name, record in records.items():
        count = len(record.violated)
        row: list[Cell] = [name, count, None if record.success is None else float(record.success.mean())]
        needs = []
        risks = ("violation", record.violated, limits.violation), (failure, record.failed, limits.failure)
        for risk, flags, limit in risks:
            failures = int(flags.sum())
            bound = upper_bound(failures, count, delta)
            row += [failures, numeric(f"{bound:.2%}", bound)]
            results.metrics[f"{name}/{risk}_bound"] = bound
            if bound > limit:
                needs.append(episodes_needed(failures / count, limit, delta))
        rows.append([*row, "not certified" if needs else "certified"])
        results.metrics[f"{name}/certified"] = float(not needs)
        if not needs:
            certified.append(name)
        elif None in needs:
            results.notes.append(
                f"{name} fails about as often as a limit allows, or more: more episodes won't help."
            )
        else:
            needed = max(filter(None, needs))
            results.metrics[f"{name}/more_episodes"] = needed - count
            results.notes.append(
                f"At these rates {name} needs about {needed - count:,} more episodes, {needed:,} in all. "
                "Run them all afresh: topping up until it passes voids the confidence."
            )
    title = (
        f"Bounds that hold together at {limits.confidence * 100:g}% confidence, from {source}; "
        f"the limits are {limits.violation * 100:g}% violations and {limits.failure * 100:g}% {failure}s"
    )
    columns = ["candidate", "episodes", "success", "violations", "violation bound"]
    columns += [f"{failure}s", f"{failure} bound", "verdict"]
    results.tables["certificate"] = Table(title, columns, rows)
    chosen = min(certified, key=lambda name: records[name].preference(), default=None)
    results.notes.append(f"Certified: {chosen}." if chosen else "Not certified.")
    if chosen and (wins := records[chosen].success) is not None and wins.mean() < 0.5:
        results.notes.append(f"It succeeds in only {wins.mean():.0%} of episodes: doing nothing is safe too.")
    return chosen, results
