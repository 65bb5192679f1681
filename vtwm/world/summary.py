"""The table, notes and figures that end a world model's test."""

from typing import Any

import numpy as np
from scipy.stats import binom, rankdata

from vtwm.calibration import Calibration
from vtwm.results import Results, Table
from vtwm.stats import conformal
from vtwm.world import figures
from vtwm.world.objectives import SLIDING

BySplit = dict[str, dict[str, np.ndarray]]
ERRORS = {
    "force": "force_mae",
    "persistence": "force_mae_persistence",
    "ratio": "force_ratio",
    "peak": "peak_mae",
    "peak persistence": "peak_mae_persistence",
    "peak ratio": "peak_ratio",
    "shuffled touch": "force_mae_shuffled_touch",
}
BOUNDS = {
    "margin": "peak_margin",
    "in contact": "peak_margin_contact",
    "frames covered": "peak_coverage_frame",
    "episodes covered": "peak_coverage_trajectory",
    "height margin": "height_margin",
    "height covered": "height_coverage_trajectory",
    "unfamiliar": "unfamiliar",
}


def summarise(
    results: Results, records: BySplit, scores: BySplit, calibration: Calibration, data: Any
) -> None:
    tests, metrics = data.test_splits[1:], results.metrics
    for split in tests:
        found = _bounds(records[split], calibration) | _risks(records[split])
        found["unfamiliar"] = 1 - metrics[f"{split}/novelty_coverage_trajectory"]
        metrics |= {f"{split}/{name}": value for name, value in found.items()}
        episodes = len(np.unique(records[split]["episode"]))
        flagged = round(found["unfamiliar"] * episodes)
        # Twice the nominal rate, as one calibration set's own false alarm rate scatters about it.
        if binom.sf(flagged - 1, episodes, calibration.alpha) < 0.01:
            results.notes.append(
                f"{flagged} of {episodes} episodes of {split} are unlike the calibration data: "
                "do not trust their bounds."
            )
    titles = {
        "errors": (
            f"Forecast errors on {data.store.root.name}: mean absolute error in N, 1 to 5 steps ahead",
            ERRORS,
        ),
        "bounds": (
            f"Bounds at alpha = {calibration.alpha} ({calibration.alpha / 2:g} each for peak and height), "
            f"from {calibration.episodes} episodes: mean margins in N and m",
            BOUNDS,
        ),
    }
    for name, (title, columns) in titles.items():
        rows = [[split, *(metrics.get(f"{split}/{key}") for key in columns.values())] for split in tests]
        results.tables[name] = Table(title, ["split", *columns], rows)
    maxima = {
        split: conformal.trajectory_maxima(scores[split]["peak"], records[split]["episode"])
        for split in tests
    }
    results.figures = {
        "forecast": figures.forecasts(
            {s: records[s] for s in tests}, data.splits, calibration.margin("peak")
        ),
        "error_by_horizon": figures.errors_by_horizon(metrics, tests),
        "coverage": figures.coverage(np.array(calibration.scores["peak"]), maxima),
    }


def _bounds(records: dict[str, np.ndarray], calibration: Calibration) -> dict[str, float]:
    margin = calibration.margin("peak") * records["peak_scale"]
    values = {"peak_margin": float(margin.mean())}
    if records["touching"].any():
        values["peak_margin_contact"] = float(margin[records["touching"]].mean())
    if "height" in calibration.scores:
        values["height_margin"] = calibration.margin("height") * float(records["height_scale"].mean())
    return values


def _risks(records: dict[str, np.ndarray]) -> dict[str, float]:
    """The area under the ROC curve of each risk, where both outcomes occur."""
    areas = {}
    for risk, threshold in {"slip": SLIDING, "dropped": 0.5}.items():
        if risk in records and 0 < (
            count := (true := records[f"true_{risk}"].ravel() > threshold).sum()
        ) < len(true):
            wins = rankdata(records[risk].ravel())[true].sum() - count * (count + 1) / 2
            areas[f"{risk}_auroc"] = float(wins / (count * (len(true) - count)))
    return areas
