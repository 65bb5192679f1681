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
from vtwm.results import Cell, Results, Table, numeric
from vtwm.stats.bootstrap import Interval


def summarise(evaluation: Evaluation, baseline: str | None = None) -> Results:
    """Metrics, tables and figures. Differences are from `baseline`, by default the first controller.

    Metrics are named `CONTROLLER/DOMAIN/MEASURE`, with `_difference` for a paired difference, and `_low` and
    `_high` for the interval's ends. Rates there are shares, not percentages.
    """
    trial, baseline = evaluation.trial, baseline or next(iter(evaluation.outcomes))
    means, changes = averages(evaluation), differences(evaluation, baseline)
    measures = trial.task.measures
    setting = f"{trial.simulator} simulator, {trial.episodes} episodes a domain, {trial.setting()}"
    results = Results(_metrics(means, "") | _metrics(changes, "_difference", measures.ratio))
    results.task = trial.task.name
    # Pooling one domain would only show it twice.
    groups = [*trial.domains, POOLED] if len(trial.domains) > 1 else list(trial.domains)
    means, changes = (
        {key: row for key, row in each.items() if key[1] in groups} for each in (means, changes)
    )
    rates = sorted(evaluation.columns(bool), key=lambda column: column != "success")
    results.tables["rates"] = _table(evaluation, f"Outcomes with 95% intervals: {setting}", means, rates)
    others = [column for column in next(iter(means.values())) if column not in rates]
    results.tables["forces"] = _table(evaluation, "Forces and speed", means, others)
    if measures.phases:
        results.tables["violations"] = _violations(evaluation)
    if changes:
        title, effort = f"Paired differences from {baseline}", measures.heading(measures.effort).split(",")[0]
        results.tables["rate_differences"] = _table(evaluation, title, changes, rates, sign="+")
        others = [column for column in next(iter(changes.values())) if column not in rates]
        title += f"; {effort} only where both succeed"
        results.tables["force_differences"] = _table(evaluation, title, changes, others, sign="+")
    if any(estimate["success"].value == 1 for estimate in means.values()):
        results.notes.append(
            "A bootstrap interval shrinks to a point where nothing failed. "
            "With no failure in n episodes, the true rate may still be about 3/n."
        )
    results.figures["comparison"] = _comparison(evaluation, means, groups, setting)
    if measures.need:
        results.figures[measures.effort.split("_")[0]] = _against_need(evaluation, measures.need, setting)
    return results


def _metrics(estimates: Estimates, kind: str, ratio: str = "") -> dict[str, float]:
    return {
        f"{name}/{domain}/{measure}{'' if measure == ratio else kind}{end}": value
        for (name, domain), measures in estimates.items()
        for measure, interval in measures.items()
        for end, value in zip(("", "_low", "_high"), interval, strict=True)
    }


def _shown(evaluation: Evaluation, column: str) -> tuple[str, int]:
    """A column's heading, and the factor to that heading's unit."""
    heading = evaluation.trial.task.measures.heading(column)
    return (f"{heading}, %", 100) if column in evaluation.columns(bool) else (heading, 1)


def _table(
    evaluation: Evaluation, title: str, estimates: Estimates, columns: list[str], sign: str = ""
) -> Table:
    def cell(column: str, interval: Interval) -> Cell:
        scale = _shown(evaluation, column)[1]
        small = not any(abs(row[column].value) >= 0.1 for row in estimates.values())
        digits = 1 if scale == 100 else 4 if small else 2
        style = f"{'' if column == evaluation.trial.task.measures.ratio else sign}.{digits}f"
        value, low, high = (scale * number for number in interval)
        text = f"{value:{style}} [{low:{style}}, {high:{style}}]"
        return None if math.isnan(value) else numeric(text, value, low=low, high=high)

    rows = [[*key, *(cell(column, row[column]) for column in columns)] for key, row in estimates.items()]
    return Table(title, ["controller", "domain", *(_shown(evaluation, each)[0] for each in columns)], rows)


def _violations(evaluation: Evaluation) -> Table:
    rows: list[list[Cell]] = []
    phases = evaluation.trial.task.measures.phases
    for name, runs in evaluation.outcomes.items():
        counts = Counter(outcome["violation_phase"] for run in runs for outcome in run)
        rows.append([name, counts.total(), *(counts[phase] for phase in phases)])
    return Table("Episodes by the phase of their first violation", ["controller", "episodes", *phases], rows)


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
    names, measures = list(evaluation.outcomes), evaluation.trial.task.measures
    failure = (
        measures.failed if any(row.get(measures.failed, (0,))[0] for row in means.values()) else "violated"
    )
    shown = [
        each
        for each in ("success", failure, measures.effort, "peak_force")
        if each in means[names[0], groups[0]]
    ]
    for axes, measure in zip(figure.subplots(2, 2).flat, shown, strict=False):
        heading, scale = _shown(evaluation, measure)
        for index, name in enumerate(names):
            value, low, high = scale * np.array([means[name, group][measure] for group in groups]).T
            x = np.arange(len(groups)) + 0.7 * ((index + 0.5) / len(names) - 0.5)
            axes.vlines(x, low, high, color=colour(index))
            axes.plot(x, value, "o", color=colour(index), clip_on=False)
        if measure == "peak_force":
            axes.axhline(evaluation.trial.budget, color="0.3", linestyle="--", linewidth=1)
        axes.set_xticks(range(len(groups)), groups)
        top = 100 if measure == "success" else max(axes.get_ylim()[1], 1)
        axes.set(ylabel=heading, xlim=(-0.5, len(groups) - 0.5), ylim=(0, top))
        _tidy(axes)
    return figure


def _against_need(evaluation: Evaluation, need: str, setting: str) -> Figure:
    measures = evaluation.trial.task.measures
    effort = measures.heading(measures.effort)
    figure = _figure(
        evaluation, f"{effort.split(',')[0].capitalize()} against need; crosses failed\n{setting}", (8, 6)
    )
    axes, needed = figure.subplots(), evaluation.facts(need)
    for index, name in enumerate(evaluation.outcomes):
        used, won = evaluation.values(name, measures.effort), evaluation.values(name, "success") == 1
        x = np.broadcast_to(needed, used.shape)
        for marker, chosen in (("o", won), ("x", ~won)):
            axes.plot(x[chosen], used[chosen], marker, color=colour(index), alpha=0.5, markersize=5)
    axes.axline((0, 0), slope=1, color="0.3", linewidth=1)
    axes.axhline(evaluation.trial.budget, color="0.3", linestyle="--", linewidth=1)
    axes.set(xlabel=f"{measures.heading(need)}: under the solid line is too little", ylabel=effort)
    axes.set(xlim=(0, None), ylim=(0, None))
    _tidy(axes)
    return figure
