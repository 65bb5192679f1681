"""What testing a force model reports: errors, the four envelopes and the alignment check."""

import math
from typing import Any

import numpy as np

from vtwm.calibration import Calibration
from vtwm.episodes.presses import AXES
from vtwm.gelsight import envelope, figures
from vtwm.results import Cell, Results, Table, numeric, show
from vtwm.stats.bootstrap import Interval

Records = dict[str, np.ndarray]
"""A row a frame: `force`, `true_force` and `constant` (N, axes) N, `episode`, and its number `start`."""


def summarise(
    results: Results, records: dict[str, Records], calibration: Calibration, data: Any, force_limit: float
) -> None:
    tests = {split: record for split, record in records.items() if split != "calibration"}
    source = " (synthetic data)" if data.store.source.get("synthetic") else ""
    _errors(results, tests, source)
    _envelopes(results, records["calibration"], tests, calibration.alpha, force_limit, source)
    results.notes.append(envelope.promise(calibration.alpha, calibration.episodes))
    _alignment(results, records, source)
    results.figures["presses"] = figures.presses(tests, data.splits, calibration.margin("envelope"), source)
    results.figures["estimates"] = figures.scatter(tests, source)


def _keep(results: Results, name: str, interval: Interval) -> str:
    """Add `interval` to the metrics, and give its text for a table."""
    results.metrics |= {name: interval.value, f"{name}_low": interval.low, f"{name}_high": interval.high}
    ends = "" if math.isnan(interval.low) else f" [{interval.low:.3f}, {interval.high:.3f}]"
    return numeric(show(interval.value) + ends, interval.value, low=interval.low, high=interval.high)


def _errors(results: Results, tests: dict[str, Records], source: str) -> None:
    rows: list[list[Cell]] = []
    for split, record in tests.items():
        error = np.abs(record["force"] - record["true_force"])
        axes = AXES[error.shape[1]]
        facts = {f"{axis}_mae": float(mae) for axis, mae in zip(axes, error.mean(0), strict=True)}
        facts["force_mae_constant"] = float(np.abs(record["constant"] - record["true_force"]).mean())
        facts |= {"presses": len(np.unique(record["episode"])), "frames": len(error)}
        results.metrics |= {f"{split}/{name}": value for name, value in facts.items()}
        mean = _keep(results, f"{split}/force_mae", envelope.grouped_mean(error.mean(1), record["episode"]))
        rows.append([split, mean, *facts.values()])
    columns = ["split", "all axes [95%]", *axes, "training mean", "presses", "frames"]
    results.tables["errors"] = Table(f"Force MAE, N{source}", columns, rows)


def _envelopes(
    results: Results, held: Records, tests: dict[str, Records], alpha: float, force_limit: float, source: str
) -> None:
    scores = envelope.scores(held["force"], held["true_force"])
    rows = []
    for split, record in tests.items():
        for method, upper in envelope.upper_bounds(record["force"], scores, held["episode"], alpha).items():
            found = envelope.assess(
                upper, record["force"], record["true_force"], record["episode"], force_limit
            )
            rows.append(
                [split, method, *(_keep(results, f"{split}/{method}/{k}", v) for k, v in found.items())]
            )
    results.tables["envelope"] = Table(
        f"Envelopes at alpha = {alpha}, accepting up to {force_limit:g} N, with 95% intervals{source}",
        [
            "split",
            "calibration",
            "frames covered",
            "presses covered",
            "allowance, N",
            "accepted",
            "violations",
        ],
        rows,
    )


def _alignment(results: Results, records: dict[str, Records], source: str) -> None:
    rows = []
    for split, record in records.items():
        errors = envelope.alignment(record["force"], record["true_force"], record["episode"], record["start"])
        if np.isnan(errors).any():
            continue
        rows.append([split, *errors.tolist()])
        results.metrics[f"{split}/best_lag"] = lag = envelope.LAGS[errors.argmin()]
        if split == "calibration" and errors.min() < 0.9 * errors[envelope.LAGS.index(0)]:
            results.notes.append(
                f"Estimates match the labels best at a lag of {lag:+d} frames: check the clocks, "
                "and import with --offset."
            )
    if rows:
        title = f"Alignment: MAE, N, against the label this many frames later{source}"
        results.tables["alignment"] = Table(title, ["split", *(f"{lag:+d}" for lag in envelope.LAGS)], rows)
