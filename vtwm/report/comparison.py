"""Runs compared as means over their seeds."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from vtwm.results import Cell, Results, Table, numeric

HEADLINES = re.compile(
    r"test\w*/(force_ratio|peak_ratio)|test_id/peak_margin|test/\w+_(ratio|margin)"
    r"|executed/(episodes|success|grip_force|lifted|violated)"
    r"|test(_sphere|_flat|_sharp|_batch_6|_held_out)?/force_mae"
)
"""The metrics of a run that a comparison shows."""

Groups = Mapping[str, Sequence[Mapping[str, float]]]
"""For each setting, its seeds' metrics."""


def compare(title: str, groups: Groups, metric: str | None = None, maximise: bool = False) -> Results:
    """Means and standard deviations over seeds, with the settings ranked by `metric`."""
    present = list(dict.fromkeys(name for runs in groups.values() for run in runs for name in run))
    names = [name for name in present if name == metric] + [
        n for n in present if n != metric and HEADLINES.fullmatch(n)
    ]
    # A narrow margin means nothing if it does not hold.
    pairs = [(name, re.sub("_margin(_contact)?$", "_coverage_trajectory", name)) for name in names]
    names = list(dict.fromkeys(name for pair in pairs for name in pair if name in present))
    values = {
        (s, name): [run[name] for run in runs if name in run] for s, runs in groups.items() for name in names
    }
    settings = list(groups)
    if metric in names:
        settings.sort(
            key=lambda s: (
                np.mean(values[s, metric]) * (-1 if maximise else 1) if values[s, metric] else np.inf
            )
        )
    rows: list[list[Cell]] = [
        [s, len(groups[s]), *(_spread(values[s, name]) for name in names)] for s in settings
    ]
    results = Results(tables={"comparison": Table(title, ["setting", "seeds", *names], rows)})
    results.metrics = {f"{s}/{name}": float(np.mean(found)) for (s, name), found in values.items() if found}
    if metric and metric not in names:
        results.notes.append(f"No run has the metric {metric}, so the settings are not ranked.")
    if names:
        figure = Figure(figsize=(8, 1.2 + 0.35 * len(settings)), layout="constrained")
        axis = figure.subplots()
        for row, setting in enumerate(settings):
            axis.plot(values[setting, names[0]], [row] * len(values[setting, names[0]]), "o", alpha=0.7)
        axis.set_yticks(range(len(settings)), settings, parse_math=False)
        axis.set(xlabel=f"{names[0]}, a dot a seed", ylim=(len(settings) - 0.5, -0.5))
        results.figures["comparison"] = figure
    return results


def _spread(values: list[float]) -> Cell:
    if len(set(values)) == 1 and isinstance(values[0], int):
        return values[0]
    if len(values) < 2 or not np.isfinite(values).all():
        return float(np.mean(values)) if values else None
    mean, spread = float(np.mean(values)), float(np.std(values, ddof=1))
    return numeric(f"{mean:.3f} ± {spread:.3f}", mean, std=spread)
