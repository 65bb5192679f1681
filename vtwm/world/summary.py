"""The tables and notes on a world model's forecasts: a row for each split and signal."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from scipy.stats import binom

from vtwm.calibration import Calibration
from vtwm.episodes.signals import Signal
from vtwm.results import Cell, Results, Table

if TYPE_CHECKING:
    from vtwm.world.module import WorldModel

ERRORS = {
    "error": "mae",
    "persistence": "mae_persistence",
    "ratio": "ratio",
    "shuffled touch": "mae_shuffled_touch",
}
BOUNDS = {
    "margin": "margin",
    "in contact": "margin_contact",
    "windows covered": "coverage_frame",
    "episodes covered": "coverage_trajectory",
    "missed while trusted": "missed_while_trusted",
}


def summarise(
    metrics: Mapping[str, float],
    episodes: Mapping[str, int],
    model: "WorldModel",
    calibration: Calibration,
    source: str,
) -> Results:
    """`episodes` counts those of each split."""
    results, horizon = Results(dict(metrics), task=model.layout.task), model.horizon
    signals = [model.network.layout.signals[name] for name in model.bounded]
    scored = [(split, s) for split in episodes for s in signals if f"{split}/{s.name}_mae" in metrics]

    def table(
        title: str, listed: list[tuple[str, Signal]], columns: dict[str, str], **more: list[Cell]
    ) -> Table:
        cells = {
            column: [metrics.get(f"{split}/{signal.name}_{key}") for split, signal in listed]
            for column, key in columns.items()
        }
        given = {
            column: values for column, values in cells.items() if any(x == x for x in values if x is not None)
        }
        names = zip(*([split, signal.name, signal.unit or "-"] for split, signal in listed), strict=True)
        rows = zip(*names, *more.values(), *given.values(), strict=True)
        return Table(title, ["split", "signal", "unit", *more, *given], [list(row) for row in rows])

    results.tables["errors"] = table(
        f"Forecast errors on {source}: mean absolute, 1 to {horizon} steps ahead", scored, ERRORS
    )
    bounded = [(split, signal) for split, signal in scored if signal.name in calibration.shares]
    results.tables["bounds"] = table(
        f"Bounds from {calibration.episodes} episodes, with their mean distance from the forecast",
        bounded,
        BOUNDS,
        nominal=[1 - calibration.miss_rate(signal.name) for _, signal in bounded],
    )
    results.notes.append(promise(calibration, horizon, calibration.miss_rate(model.alarm_names[0])))
    for split, count in episodes.items():
        flagged = round(metrics.get(f"{split}/unfamiliar", 0) * count)
        # Over the nominal rate, as one calibration set's own false alarm rate scatters about it.
        unlike = (
            binom.sf(flagged - 1, count, min(1.5 * calibration.miss_rate(model.alarm_names[0]), 1)) < 0.01
        )
        results.notes.append(
            f"{flagged} of {count} episodes of {split} have windows that are not trusted"
            + (". They are unlike the calibration data: do not rely on their bounds." if unlike else ".")
        )
    if shortfall := calibration.shortfall():
        results.notes.append(shortfall)
    return results


def promise(calibration: Calibration, horizon: int, false_alarms: float) -> str:
    starts = "every step" if calibration.stride == 1 else f"steps 0, {calibration.stride}, …"
    text = (
        "On a new episode like the calibration's, a signal's bound holds with the nominal probability for "
        f"all its channels, up to {horizon} steps ahead, and from {starts} at once."
    )
    if calibration.folds:
        text += " These are cross-fitted (CV+), whose worst case in theory is about twice the miss rate."
    return f"{text} Chance alone leaves up to {100 * false_alarms:.3g}% of such episodes untrusted."
