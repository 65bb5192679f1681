"""The tables and figures that compare controllers."""

import math
from collections import Counter

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from vtwm.experiments.comparison import POOLED, Estimates, averages, differences
from vtwm.experiments.evaluation import Evaluation
from vtwm.results import Cell, Results, Table
from vtwm.stats.bootstrap import Interval
from vtwm.tasks.lift.metrics import PHASES

HEADINGS = {
    "success": "success, %",
    "lifted": "lift, %",
    "dropped": "drop, %",
    "violated": "violation, %",
    "peak_force": "peak, N",
    "grip_force": "grip, N",
    "grip_excess": "grip ÷ mg/2µ",
    "grip_ratio": "grip ratio",
    "time_to_lift": "time to lift, s",
}


def summarise(evaluation: Evaluation, baseline: str | None = None) -> Results:
    """Metrics, tables and figures. Differences are from `baseline`, by default the first controller.

    Metrics are named `CONTROLLER/DOMAIN/MEASURE`, with `_difference` for a paired difference, and `_low` and
    `_high` for the interval's ends. Rates there are shares, not percentages.
    """
    trial, baseline = evaluation.trial, baseline or next(iter(evaluation.outcomes))
    means, changes = averages(evaluation), differences(evaluation, baseline)
    setting = ", ".join(
        [
            f"{trial.simulator} simulator, {trial.episodes} episodes a domain",
            f"lowering {trial.lowering}, budget {trial.budget:g} N",
            *trial.errors.faults(),
        ]
    )
    results = Results(_metrics(means, "") | _metrics(changes, "_difference"))
    # Pooling one domain would only show it twice.
    groups = [*trial.domains, POOLED] if len(trial.domains) > 1 else list(trial.domains)
    means, changes = (
        {key: row for key, row in each.items() if key[1] in groups} for each in (means, changes)
    )
    rates, forces = ["success", "lifted", "dropped", "violated"], ["peak_force", "grip_force"]
    results.tables["rates"] = _table(f"Outcomes with 95% intervals: {setting}", means, rates)
    results.tables["forces"] = _table("Forces and speed", means, [*forces, "grip_excess", "time_to_lift"])
    results.tables["violations"] = _violations(evaluation)
    if changes:
        title = f"Paired differences from {baseline}"
        results.tables["rate_differences"] = _table(title, changes, rates, sign="+")
        results.tables["force_differences"] = _table(
            f"{title}; grip only where both succeed", changes, [*forces, "grip_ratio"], sign="+"
        )
    if any(estimate["success"].value == 1 for estimate in means.values()):
        results.notes.append(
            "A bootstrap interval shrinks to a point where nothing failed. "
            "With no failure in n episodes, the true rate may still be about 3/n."
        )
    results.figures = {
        "comparison": _comparison(evaluation, means, groups, setting),
        "grip": _grip(evaluation, setting),
    }
    return results


def _metrics(estimates: Estimates, kind: str) -> dict[str, float]:
    return {
        f"{name}/{domain}/{measure}{'' if measure == 'grip_ratio' else kind}{end}": value
        for (name, domain), measures in estimates.items()
        for measure, interval in measures.items()
        for end, value in zip(("", "_low", "_high"), interval, strict=True)
    }


def _scale(measure: str) -> int:
    return 100 if HEADINGS[measure].endswith("%") else 1


def _table(title: str, estimates: Estimates, measures: list[str], sign: str = "") -> Table:
    def cell(measure: str, interval: Interval) -> Cell:
        style = f"{'' if measure == 'grip_ratio' else sign}.{1 if _scale(measure) == 100 else 2}f"
        value, low, high = (format(_scale(measure) * number, style) for number in interval)
        return None if math.isnan(interval.value) else f"{value} [{low}, {high}]"

    rows = [[*key, *(cell(measure, row[measure]) for measure in measures)] for key, row in estimates.items()]
    return Table(title, ["controller", "domain", *(HEADINGS[measure] for measure in measures)], rows)


def _violations(evaluation: Evaluation) -> Table:
    rows: list[list[Cell]] = []
    for name, runs in evaluation.outcomes.items():
        phases = Counter(outcome.violation_phase for run in runs for outcome in run)
        rows.append([name, phases.total(), *(phases[phase] for phase in PHASES)])
    return Table("Episodes by the phase of their first violation", ["controller", "episodes", *PHASES], rows)


def colour(index: int) -> tuple[float, float, float, float]:
    """A controller's colour, the same in every figure and video."""
    return colormaps["tab20"](2 * index % 20 + index // 10 % 2)


def label(name: str, longest: int = 32) -> str:
    """A name as Matplotlib should show it: the end of a long path, and never as mathematics."""
    return (name if len(name) <= longest else "…" + name[1 - longest :]).replace("$", r"\$")


def _figure(evaluation: Evaluation, title: str, size: tuple[float, float]) -> Figure:
    figure = Figure(figsize=size, layout="constrained")
    figure.suptitle(title, wrap=True)
    names = list(evaluation.outcomes)
    marks = [Line2D([], [], marker="o", linestyle="", color=colour(index)) for index in range(len(names))]
    figure.legend(
        marks, [f" {label(name)}" for name in names], loc="outside lower center", ncols=4, frameon=False
    )
    return figure


def _tidy(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)


def _comparison(evaluation: Evaluation, means: Estimates, groups: list[str], setting: str) -> Figure:
    figure = _figure(evaluation, f"Means and 95% intervals\n{setting}", (11, 7))
    names = list(evaluation.outcomes)
    for axes, measure in zip(
        figure.subplots(2, 2).flat, ("success", "dropped", "grip_force", "peak_force"), strict=True
    ):
        for index, name in enumerate(names):
            value, low, high = _scale(measure) * np.array([means[name, group][measure] for group in groups]).T
            x = np.arange(len(groups)) + 0.7 * ((index + 0.5) / len(names) - 0.5)
            axes.vlines(x, low, high, color=colour(index))
            axes.plot(x, value, "o", color=colour(index), clip_on=False)
        if measure == "peak_force":
            axes.axhline(evaluation.trial.budget, color="0.3", linestyle="--", linewidth=1)
        axes.set_xticks(range(len(groups)), groups)
        top = 100 if measure == "success" else max(axes.get_ylim()[1], 1)
        axes.set(ylabel=HEADINGS[measure], xlim=(-0.5, len(groups) - 0.5), ylim=(0, top))
        _tidy(axes)
    return figure


def _grip(evaluation: Evaluation, setting: str) -> Figure:
    figure = _figure(evaluation, f"Grip against need; crosses failed\n{setting}", (8, 6))
    axes = figure.subplots()
    needed = np.array([condition.needed_force for condition in evaluation.conditions])
    for index, name in enumerate(evaluation.outcomes):
        grip, won = evaluation.values(name, "grip_force"), evaluation.values(name, "success") == 1
        x = np.broadcast_to(needed, grip.shape)
        for marker, chosen in (("o", won), ("x", ~won)):
            axes.plot(x[chosen], grip[chosen], marker, color=colour(index), alpha=0.5, markersize=5)
    axes.axline((0, 0), slope=1, color="0.3", linewidth=1)
    axes.axhline(evaluation.trial.budget, color="0.3", linestyle="--", linewidth=1)
    axes.set(xlabel="mg/2µ, N: objects slip under the solid line", ylabel=HEADINGS["grip_force"])
    axes.set(xlim=(0, None), ylim=(0, None))
    _tidy(axes)
    return figure
