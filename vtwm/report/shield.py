"""One shielded episode: proposed against executed commands, under each limited signal and its bound."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from vtwm.control.base import Arrays
from vtwm.envs.runner import Trace
from vtwm.report.video import HEIGHT, WIDTH, encode
from vtwm.shield.shield import Shield

PLOTS = 1180
"""Pixels of a video's width. The scene has the rest."""


def episode_figure(shield: Shield, trace: Trace, history: Arrays, title: str) -> Figure:
    """`history` is this episode's part of `Shielded.history`."""
    task, sides, columns = trace.task, shield.sides.each, shield.interface.command
    time = np.arange(task.steps + 1) / task.rate_hz
    steps = np.array(task.control)
    figure = Figure(figsize=(8, 8 * HEIGHT / PLOTS), layout="constrained")
    figure.suptitle(title, size=10, parse_math=False, wrap=True)
    axes = figure.subplots(
        len(sides) + len(columns), sharex=True, height_ratios=[2] * len(sides) + [1] * len(columns)
    )
    for index, (axis, side) in enumerate(zip(axes, sides, strict=False)):
        values = trace.signals[side.signal].reshape(len(time), -1)
        level, signal = values.max(1) if side.upper else values.min(1), task.layout.signals[side.signal]
        axis.hlines(side.limit, time[side.first], time[-1], "tab:red", "--", label="limit")
        axis.plot(time, level, color="0.1", label="true")
        # A bound is about the row that its action leads to.
        axis.plot(time[steps + 1], history["bound"][:, index], color="tab:blue", label="bound")
        axis.set_ylim(axis.get_ylim())
        axis.plot(
            time[steps + 1],
            history["unshielded"][:, index],
            ":",
            color="tab:orange",
            label="bound if not shielded",
        )
        axis.set_ylabel(", ".join(filter(None, [side.signal, signal.unit])))
    names = task.layout.signals["action"].channels
    for index, (axis, column) in enumerate(zip(axes[len(sides) :], columns, strict=True)):
        for key, label, colour in (
            ("proposal", "proposed", "tab:orange"),
            ("command", "executed", "tab:green"),
        ):
            axis.plot(time[steps], history[key][:, index], color=colour, label=label, drawstyle="steps-post")
        axis.set_ylabel(f"action {names[column] if names else column}")
    for axis in axes:
        shaded = {"transform": axis.get_xaxis_transform(), "color": "0.9", "zorder": 0, "linewidth": 0}
        axis.fill_between(time[steps], 0, history["reason"] > 0, step="post", label="stepped in", **shaded)
        axis.set_xlim(0, time[-1])
    axes[-1].set_xlabel("time, s")
    entries = {
        text: line for axis in axes for line, text in zip(*axis.get_legend_handles_labels(), strict=True)
    }
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=4, frameon=False)
    return figure


def write_video(path: Path, figure: Figure, trace: Trace) -> None:
    """The scene in real time, beside an `episode_figure` that is uncovered as it goes."""
    encode(path, _frames(figure, trace), trace.task.rate_hz)


def _frames(figure: Figure, trace: Trace) -> Iterator[np.ndarray]:
    task, canvas = trace.task, FigureCanvasAgg(figure)
    figure.set_dpi(PLOTS / figure.get_figwidth())
    canvas.draw()
    drawn, frame = (
        np.asarray(canvas.buffer_rgba())[:HEIGHT, :PLOTS, :3],
        np.full((HEIGHT, WIDTH, 3), 255, np.uint8),
    )
    size = WIDTH - PLOTS
    view, top = task.view([trace.condition], size, size), (HEIGHT - size) // 2
    for step in range(task.steps + 1):
        frame[top : top + size, :size] = view({name: x[step : step + 1] for name, x in trace.states.items()})[
            0
        ]
        (plots := frame[: len(drawn), size : size + drawn.shape[1]])[:] = drawn
        for box in (axis.bbox for axis in figure.axes):
            now = round(box.x0 + box.width * step / task.steps)
            plots[len(drawn) - int(box.y1) + 1 : len(drawn) - int(box.y0) - 2, now + 2 : int(box.x1) - 1] = (
                255
            )
        yield frame
    yield from [frame] * round(task.rate_hz)
