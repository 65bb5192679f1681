"""Figures of a world model's forecasts and bounds."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from vtwm.episodes.signals import Signal
from vtwm.stats import conformal

MAX_SIGNALS = 4


class Example(NamedTuple):
    """One episode's windows, which follow one another."""

    title: str
    start: np.ndarray
    """(N,) the observation at which each window begins."""
    truth: dict[str, np.ndarray]
    """(N, T, channels) for each signal."""
    forecast: dict[str, np.ndarray]
    """Likewise, and under `NAME_lower` and `NAME_upper`."""
    trusted: np.ndarray


def _plain(axis: Any) -> None:
    """Users' names are text, not formulas."""
    legend = axis.get_legend()
    for text in (axis.yaxis.label, *(legend.get_texts() if legend else ())):
        text.set_parse_math(False)


def forecasts(examples: list[Example], signals: list[Signal]) -> Figure:
    """For each split and signal, the channel that varies most: truth, forecast and band."""
    signals = signals[:MAX_SIGNALS]
    figure = Figure(figsize=(3 + 4 * len(signals), 0.6 + 2.1 * len(examples)), layout="constrained")
    for axes, example in zip(
        figure.subplots(len(examples), len(signals), squeeze=False), examples, strict=True
    ):
        for axis, signal in zip(axes, signals, strict=True):
            true = example.truth[signal.name]
            channel, horizon = int(true.std((0, 1)).argmax()), true.shape[1]
            steps = (example.start[:, None] + np.arange(1, horizon + 1)).ravel()
            value = example.forecast[signal.name]
            ends = (example.forecast.get(signal.name + end, value) for end in ("_lower", "_upper"))
            lower, upper = (values[..., channel].ravel() for values in ends)
            if np.isfinite(upper).all():
                axis.fill_between(steps, lower, upper, alpha=0.25, lw=0, label="bound")
            axis.plot(steps, true[..., channel].ravel(), color="black", lw=1.2, label="truth")
            axis.plot(
                steps, value[..., channel].ravel(), lw=1.2, label=f"forecast, made every {horizon} steps"
            )
            if not example.trusted.all():
                untrusted = np.repeat(~example.trusted, horizon)
                shade = {"transform": axis.get_xaxis_transform(), "color": "grey", "alpha": 0.15, "lw": 0}
                axis.fill_between(steps, 0, 1, untrusted, label="not trusted", **shade)
            name = signal.channels[channel] if signal.channels else f"{signal.name} {channel}"
            axis.set(ylabel=name + f", {signal.unit}" * bool(signal.unit), xlabel="step")
            _plain(axis)
        axes[0].set_title(example.title, loc="left", fontsize=10, parse_math=False)
    figure.axes[0].legend(loc="upper left", fontsize=8)
    return figure


def pictures(name: str, frames: np.ndarray, forecast: np.ndarray) -> Figure:
    """The present and true `frames` (1 + T, H, W, 3), above their `forecast` (T, H, W, 3)."""
    shown = np.unique(np.linspace(1, len(forecast), 5).round().astype(int))
    figure = Figure(figsize=(2 + 2 * len(shown), 3.8), layout="constrained")
    truth, guess = figure.subplots(2, 1 + len(shown))
    for column, ahead in enumerate([0, *shown]):
        truth[column].imshow(frames[ahead])
        truth[column].set_title(f"truth, {ahead} ahead" if ahead else "now", fontsize=9)
        if ahead:
            guess[column].imshow(forecast[ahead - 1])
            guess[column].set_title(f"forecast, {ahead} ahead", fontsize=9)
    for axis in figure.axes:
        axis.set_axis_off()
    figure.suptitle(f"{name}, where it changes most in one test episode", fontsize=10)
    return figure


def errors_by_horizon(
    metrics: Mapping[str, float], splits: list[str], signals: list[Signal], horizon: int
) -> Figure:
    signals, steps = signals[:MAX_SIGNALS], range(1, horizon + 1)
    figure = Figure(figsize=(1 + 4 * len(signals), 3.6), layout="constrained")
    for axis, signal in zip(figure.subplots(1, len(signals), squeeze=False)[0], signals, strict=True):
        for i, split in enumerate(splits):
            for suffix, style, label in (("", "o-", split), ("_persistence", ":", None)):
                errors = [metrics.get(f"{split}/{signal.name}_mae{suffix}_h{k}", np.nan) for k in steps]
                axis.plot(steps, errors, style, color=f"C{i}", label=label)
        axis.set(xlabel="steps ahead", ylabel=f"{signal.name} MAE, {signal.unit}", ylim=(0, None))
        axis.locator_params(axis="x", integer=True)
        _plain(axis)
    figure.axes[0].legend(fontsize=8)
    _plain(figure.axes[0])
    figure.suptitle("The model (solid) and persistence (dotted)", fontsize=10)
    return figure


def coverage(name: str, calibration: np.ndarray, tests: dict[str, np.ndarray]) -> Figure:
    """Achieved against nominal coverage of whole episodes, from each episode's largest score."""
    figure = Figure(figsize=(4.8, 4.4), layout="constrained")
    axis = figure.subplots()
    alphas = np.arange(1, 51) / 100
    margins = np.array([conformal.margin(calibration, alpha) for alpha in alphas])
    for split, scores in tests.items():
        axis.plot(1 - alphas, (scores <= margins[:, None]).mean(1), label=split)
    axis.plot([0.5, 1], [0.5, 1], color="black", ls=":", label="nominal")
    axis.set(xlabel="nominal coverage", ylabel=f"episodes wholly within {name}'s bound", ylim=(0, 1.02))
    axis.legend(fontsize=8)
    _plain(axis)
    return figure
