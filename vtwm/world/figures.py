"""Figures of a world model's forecasts and bounds."""

import numpy as np
from matplotlib.figure import Figure

from vtwm.datamodules.samples import HORIZON
from vtwm.stats import conformal


def forecasts(
    records: dict[str, dict[str, np.ndarray]], names: dict[str, list[str]], margin: float
) -> Figure:
    """For each split, the episode of median error among those with contact: truth, forecast and bound."""
    figure = Figure(figsize=(9, 0.6 + 2.1 * len(records)), layout="constrained")
    axes = figure.subplots(len(records), squeeze=False)[:, 0]
    for axis, (split, record) in zip(axes, records.items(), strict=True):
        error = np.abs(record["peak"] - record["true_peak"]).mean((1, 2))
        touched = np.unique(record["episode"][record["touching"] | ~record["touching"].any()])
        episode = touched[np.argsort(np.bincount(record["episode"], error)[touched])[len(touched) // 2]]
        rows = record["episode"] == episode
        steps, first = np.unique(record["start"][rows, None] + np.arange(1, HORIZON + 1), return_index=True)
        true, peak, scale = (
            record[key][rows, :, 0].ravel()[first] for key in ("true_peak", "peak", "peak_scale")
        )
        if np.isfinite(margin):
            axis.fill_between(steps, peak, peak + margin * scale, alpha=0.25, lw=0, label="up to the bound")
        axis.plot(steps, true, color="black", lw=1.2, label="truth")
        axis.plot(steps, peak, lw=1.2, label=f"forecast, made every {HORIZON} steps")
        axis.set_title(f"{split}: {names[split][episode]}", loc="left", fontsize=10, parse_math=False)
        axis.set_ylabel("peak force, N")
    axes[0].legend(loc="upper left", fontsize=8)
    axes[-1].set_xlabel("step (first finger shown)")
    return figure


def errors_by_horizon(metrics: dict[str, float], splits: list[str]) -> Figure:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    steps = range(1, HORIZON + 1)
    for axis, quantity in zip(figure.subplots(1, 2), ("force", "peak"), strict=True):
        for i, split in enumerate(splits):
            for suffix, style, label in (("", "o-", split), ("_persistence", ":", None)):
                errors = [metrics[f"{split}/{quantity}_mae{suffix}_h{k}"] for k in steps]
                axis.plot(steps, errors, style, color=f"C{i}", label=label)
        axis.set(xlabel="steps ahead", ylabel=f"{quantity} MAE, N", xticks=steps, ylim=(0, None))
    figure.axes[0].legend(fontsize=8)
    figure.suptitle("The model (solid) and persistence (dotted)", fontsize=10)
    return figure


def coverage(calibration: np.ndarray, tests: dict[str, np.ndarray]) -> Figure:
    """Achieved against nominal coverage of whole episodes, from each episode's largest score."""
    figure = Figure(figsize=(4.8, 4.4), layout="constrained")
    axis = figure.subplots()
    alphas = np.arange(1, 51) / 100
    margins = np.array([conformal.margin(calibration, alpha) for alpha in alphas])
    for split, scores in tests.items():
        axis.plot(1 - alphas, (scores <= margins[:, None]).mean(1), label=split)
    axis.plot([0.5, 1], [0.5, 1], color="black", ls=":", label="nominal")
    axis.set(xlabel="nominal coverage", ylabel="episodes wholly under the peak bound", ylim=(0, 1.02))
    axis.legend(fontsize=8)
    return figure
