"""Figures of force estimated from GelSight images."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure


def _rows(count: int) -> Figure:
    figure = Figure(figsize=(8, 0.8 + 2 * count), layout="constrained")
    figure.subplots(count)
    return figure


def presses(
    records: dict[str, dict[str, np.ndarray]], names: dict[str, list[str]], margin: float, note: str
) -> Figure:
    """For each split, the press of median error: true and estimated normal force, and the upper bound."""
    figure = _rows(len(records))
    for axis, (split, record) in zip(figure.axes, records.items(), strict=True):
        true, force = record["true_force"][:, -1], record["force"][:, -1]
        ids, member, counts = np.unique(record["episode"], return_inverse=True, return_counts=True)
        median = np.argsort(np.bincount(member, np.abs(force - true)) / counts)[len(ids) // 2]
        frame, true, force = (values[member == median] for values in (record["start"], true, force))
        axis.plot(frame, true, color="black", label="truth")
        axis.plot(frame, force, label="estimate")
        if np.isfinite(margin):
            axis.fill_between(frame, force, force + margin, alpha=0.25, lw=0, label="up to the bound")
        axis.set_title(
            f"{split}: {names[split][ids[median]]}{note}", loc="left", fontsize=10, parse_math=False
        )
        axis.set(xlabel="frame", ylabel="normal force, N")
    figure.axes[0].legend(fontsize=8)
    return figure


def scatter(records: dict[str, dict[str, np.ndarray]], note: str) -> Figure:
    figure = Figure(figsize=(4.8, 4.6), layout="constrained")
    axis = figure.subplots()
    for split, record in records.items():
        axis.plot(record["true_force"][:, -1], record["force"][:, -1], ".", ms=2, alpha=0.5, label=split)
    axis.axline((0, 0), slope=1, color="black", ls=":")
    axis.set(xlabel="true, N", ylabel="estimated, N", title=f"Normal force{note}")
    axis.legend(fontsize=8, markerscale=4)
    return figure


def trace(force: np.ndarray, axes: Sequence[str], margin: float, title: str) -> Figure:
    """Estimates `force` (T, axes) N by frame, within ±`margin` N."""
    figure = _rows(len(axes))
    for axis, name, values in zip(figure.axes, axes, force.T, strict=True):
        axis.plot(values, marker="." if len(values) < 50 else None)
        if np.isfinite(margin):
            axis.fill_between(np.arange(len(values)), values - margin, values + margin, alpha=0.25, lw=0)
        axis.set_ylabel(f"{name}, N")
    figure.axes[0].set_title(title, loc="left", fontsize=10, parse_math=False)
    figure.axes[-1].set_xlabel("frame")
    return figure
