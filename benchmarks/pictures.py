"""Draws the README's pictures.

python benchmarks/pictures.py tasks
python benchmarks/pictures.py forecast RUN STORE

STORE is the apple picks (benchmarks/maps/apple_picks.yaml), and RUN a fit with --trainer.max_epochs 6.
"""

import argparse
import io
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

import vtwm
from vtwm.envs.runner import opened, traces
from vtwm.episodes.store import Store
from vtwm.experiments import named
from vtwm.tasks.registry import load_task

DOCS = Path(__file__).parent.parent / "docs"
BLUE, GREY, RED = "#1f6fb4", "#8a8f98", "#be2424"
MOMENTS = {"lift": 0.8, "insert": 0.2, "wipe": 0.22}
"""The share of an episode at which each scene is drawn."""


def tasks() -> Figure:
    """Each task's first `combined` evaluation episode, under its script and its best controller."""
    figure = Figure(figsize=(11, 5), layout="constrained")
    scenes, plots = figure.subplots(2, len(MOMENTS), height_ratios=(1.5, 1))
    for scene, plot, (name, moment) in zip(scenes, plots, MOMENTS.items(), strict=True):
        task = load_task(name)
        conditions = task.conditions("combined", 1, "evaluation")
        for controller, colour in (("script", GREY), (task.best, BLUE)):
            with opened(task) as simulator:
                (trace,) = traces(task, named.controller(task, controller), conditions, simulator)
            peak = trace.signals["peak"].max(axis=1)
            plot.plot(np.arange(len(peak)) / task.rate_hz, peak, color=colour, label=controller)
        state = {key: values[[round(moment * task.steps)]] for key, values in trace.states.items()}
        scene.imshow(task.view(conditions, 800, 600)(state)[0])
        scene.set_title(name, weight="bold")
        scene.set_axis_off()
        ends = [end for limit in task.limits(task.budget) for end in (limit.low, limit.high)]
        plot.hlines(list(filter(np.isfinite, ends)), 0, task.seconds, RED, "--", label="limit", lw=1)
        plot.set(xlabel="time, s", xlim=(0, task.seconds), ylim=(0, 1.25 * plot.get_ylim()[1]))
        plot.legend(loc="upper left", ncols=3, frameon=False, fontsize=9, columnspacing=1, handlelength=1.4)
        plot.spines[["top", "right"]].set_visible(False)
    plots[0].set_ylabel("peak force, N")
    return figure


def forecast(run: str, data: str) -> Figure:
    """The test episode whose error is the median one, five steps ahead from every step."""
    store = Store(data)
    names = store.splits["test"]
    arrays, ahead = vtwm.load(run).forecast_episodes(store, names, stride=1), 5

    def error(name: str) -> float:
        return np.abs(arrays["force"][arrays["episode"] == name, -1] - store.read(name).force[ahead:]).mean()

    name = sorted(names, key=error)[len(names) // 2]
    truth, own = store.read(name).force, arrays["episode"] == name
    time = np.arange(len(truth)) / store.layout.rate_hz
    figure = Figure(figsize=(11, 2.9), layout="constrained")
    for channel, plot in enumerate(figure.subplots(1, 3, sharey=True)):
        middle, low, high = (arrays["force" + end][own, -1, channel] for end in ("", "_lower", "_upper"))
        plot.plot(time, truth[:, channel], color="black", label="measured")
        plot.plot(time[ahead:], middle, color=BLUE, label=f"forecast {time[ahead]:g} s before")
        plot.fill_between(
            time[ahead:], low, high, color=BLUE, alpha=0.2, lw=0, label="90% band for a whole pick"
        )
        plot.set(title=f"wrist force, {'xyz'[channel]}", xlabel="time, s", xlim=(0, time[-1]))
        plot.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("N")
    figure.legend(*plot.get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("picture", choices=("tasks", "forecast"))
    parser.add_argument("inputs", nargs="*", metavar="RUN STORE")
    args = parser.parse_args()
    figure = tasks() if args.picture == "tasks" else forecast(*args.inputs)
    figure.savefig(buffer := io.BytesIO(), dpi=130)
    Image.open(buffer).convert("RGB").quantize(256).save(DOCS / f"{args.picture}.png", optimize=True)


if __name__ == "__main__":
    main()
