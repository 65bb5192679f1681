"""The default world model on the built-in simulator: coverage, long forecasts, and time to learn.

python benchmarks/world_model.py runs/study/quick/v2/wm-default/* --paper runs/study/quick/v2/wm-paper/*

Each run is judged on fresh episodes that are collected as its own were. Times come from the runs' curves, so
train the two presets on one machine under the same load, as `vtwm study` does.
"""

import argparse
import csv
import tempfile
from pathlib import Path

import numpy as np

from vtwm.episodes.store import Store
from vtwm.experiments.collection import Recipe, collect
from vtwm.results import Table
from vtwm.runs import Run
from vtwm.world.forecaster import Forecaster
from vtwm.world.recalibration import recalibrate

STEPS = (1, 5, 10, 20, 40)
GOAL = 0.7
"""Of persistence's validation error."""


def long_ratios(forecaster: Forecaster, store: Store) -> np.ndarray:
    """Force error ÷ persistence's at each of `STEPS`, on 50 scripted episodes, whose actions leak nothing."""
    names = [name for name, entry in store.entries.items() if entry.tags["controller"] == "script"][:50]
    errors, far = np.zeros((2, max(STEPS))), max(STEPS)
    for episode in map(store.read, names):
        for start in range(40, len(episode) - far, 10):
            true = episode.force[start + 1 : start + 1 + far]
            forecast = forecaster.after(episode, start, episode.action[start : start + far])
            errors += [np.abs(guess - true).mean(1) for guess in (forecast.force, episode.force[start])]
    return (errors[0] / errors[1])[np.array(STEPS) - 1]


def curve(run: Run) -> np.ndarray:
    """(epochs, 2) seconds of training, and the worse of the two validation ratios."""
    with (run.root / "curves" / "version_0" / "metrics.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["train/seconds"]]
    ratios = np.array([[row["valid/force_ratio"], row["valid/peak_ratio"]] for row in rows], dtype=float)
    return np.column_stack([[float(row["train/seconds"]) for row in rows], ratios.max(1)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", type=Run.open, nargs="+", help="of the default")
    parser.add_argument(
        "--paper", type=Run.open, nargs="+", required=True, help="as many of the paper preset"
    )
    parser.add_argument("--episodes", type=int, default=600)
    args = parser.parse_args()
    covered, long, quick = [], [], []
    with tempfile.TemporaryDirectory() as folder:
        lowering = Store(args.runs[0].settings()["data"]["root"]).source["lowering"]
        store = collect(Path(folder), Recipe(args.episodes, seed=1000, domain="id", lowering=lowering))
        for run, paper in zip(args.runs, args.paper, strict=True):
            found = recalibrate(forecaster := run.load(), store, list(store.entries))[1]
            covered.append([run.root.name, found["coverage_before"], found["coverage_after"]])
            long.append([run.root.name, *long_ratios(forecaster, store)])
            ours, whole = curve(run), curve(paper)[-1, 0]
            reached = min(ours[ours[:, 1] <= GOAL, 0], default=np.nan)
            quick.append([run.root.name, reached, whole, reached / whole])
    title = f"Of {len(store)} fresh episodes, those wholly under the peak bound"
    print(Table(title, ["run", "its own calibration", "200 random splits"], covered), end="\n\n")
    print(Table("Force error ÷ persistence's, by steps ahead", ["run", *map(str, STEPS)], long), end="\n\n")
    columns = ["run", f"to {GOAL} of persistence", "the paper preset in all", "ratio"]
    print(Table("Seconds of training", columns, quick))


if __name__ == "__main__":
    main()
