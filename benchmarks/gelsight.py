"""The default force estimator against the study's CNN: error on new shapes, time to learn, and coverage.

python benchmarks/gelsight.py data/gelsight-synthetic --out runs/bench/synthetic   # the store's test splits
python benchmarks/gelsight.py data/wedge --folds 4 --out runs/bench/wedge          # whole objects held out

Runs that are already in --out are kept, so an interrupted benchmark continues.
"""

import argparse
import contextlib
import csv
import io
import json
import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np
from lightning import Callback
from PIL import Image

import vtwm
from vtwm.cli.main import main as command
from vtwm.episodes.store import Store
from vtwm.files import read_json
from vtwm.gelsight import envelope
from vtwm.results import Table
from vtwm.runs import Run
from vtwm.stats import conformal

PRESETS = {"paper": "paper/gelsight", "default": "gelsight"}
SEEDS = (17, 29, 43)
ALPHA, RESPLITS = 0.1, 2000
Runs = list[list[Run]]
"""By seed, then by fold."""


class CpuClock(Callback):
    """Logs processor seconds since the fit began, which other jobs on the machine do not inflate."""

    def setup(self, trainer, pl_module, stage):
        self.start = time.process_time()

    def on_validation_epoch_end(self, trainer, pl_module):
        if trainer.state.fn == "fit":
            pl_module.log("train/cpu_seconds", time.process_time() - self.start)


def fit(store: Store, preset: str, seed: int, held: list[str], root: Path) -> Run:
    if not Run(root).finished:
        options = {
            "config": PRESETS[preset],
            "data.split.calibration": 0.15,
            "data.root": store.root,
            "data.split.hold_out": json.dumps({"object": held} if held else {}),
            "run_dir": root,
            "seed_everything": seed,
            "trainer.enable_progress_bar": "false",
            "trainer.callbacks": "__main__.CpuClock",
            "wandb.mode": "disabled",
        }
        with contextlib.redirect_stdout(io.StringIO()):
            if status := command(["gelsight", "fit", *(f"--{k}={v}" for k, v in options.items())]):
                raise SystemExit(status)
    return Run.open(root)


def spread(values) -> str:
    return f"{np.mean(values):.3f} ± {np.std(values, ddof=1):.3f}"


def mae(runs: Runs, split: str, metric: str = "force_mae") -> list[float]:
    """For each seed, the mean over the frames of all folds."""
    seeds = [[read_json(run.metrics) for run in folds] for folds in runs]
    return [
        np.average([m[f"{split}/{metric}"] for m in folds], weights=[m[f"{split}/frames"] for m in folds])
        for folds in seeds
    ]


def accuracy(paper: Runs, default: Runs) -> Table:
    splits = [split for split in read_json(default[0][0].splits) if split.startswith("test")]
    cases = {split: (split, slice(None)) for split in splits}
    if len(paper[0]) > 1:
        cases |= {f"fold {k}": ("test_held_out", slice(k, k + 1)) for k in range(len(paper[0]))}
    rows = []
    for name, (split, part) in cases.items():
        theirs, ours = (mae([folds[part] for folds in runs], split) for runs in (paper, default))
        constant = np.mean(mae([folds[part] for folds in default], split, "force_mae_constant"))
        ratios = np.mean(ours) / np.mean(theirs), np.mean(ours) / constant
        rows.append([name, constant, spread(theirs), spread(ours), *ratios])
    columns = ["split", "constant", "paper", "default", "÷ paper", "÷ constant"]
    return Table("MAE, N: mean ± standard deviation over seeds", columns, rows)


def curve(run: Run) -> np.ndarray:
    """(epochs, 2) processor seconds and validation MAE."""
    with (run.root / "curves" / "version_0" / "metrics.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["train/cpu_seconds"]]
    return np.array([[row["train/cpu_seconds"], row["valid/force_mae"]] for row in rows], dtype=float)


def speed(paper: Runs, default: Runs) -> Table:
    rows = []
    for seed, *pair in zip(SEEDS, paper, default, strict=True):
        for fold, runs in enumerate(zip(*pair, strict=True)):
            theirs, ours = map(curve, runs)
            seconds, best = theirs[theirs[:, 1].argmin()]
            reached = min(ours[ours[:, 1] <= best, 0], default=np.nan)
            rows.append(
                [seed, fold, best, seconds, reached, reached / seconds, ours[:, 1].min(), ours[-1, 0]]
            )
    columns = [
        "seed",
        "fold",
        "paper's best",
        "after, s",
        "default, s",
        "ratio",
        "default's best",
        "in all, s",
    ]
    return Table("Processor time to the paper preset's best validation MAE", columns, rows)


def coverage(store: Store, default: Runs) -> Table:
    """Divides held-out presses at random into 29 that calibrate, for which 90% is exact, and the rest."""
    rows = []
    for seed, folds in zip(SEEDS, default, strict=True):
        scores = []
        for run in folds:
            estimator, splits = vtwm.load(run.root), read_json(run.splits)
            names = splits.get("test_held_out") or splits["calibration"] | splits["test_sphere"]
            for press in map(store.read, names):
                force = estimator.estimate(press.image[1:], press.image[0])
                scores.append(envelope.scores(force, press.force[1:])["envelope"])
        maxima, rng, found = np.array([s.max() for s in scores]), np.random.default_rng(seed), []
        for _ in range(RESPLITS):
            held, test = np.split(rng.permutation(len(scores)), [29])
            pooled = np.concatenate([scores[i] for i in held])
            margins = [conformal.margin(s, ALPHA) for s in (maxima[held], pooled)]
            found.append([value for m in margins for value in ((maxima[test] <= m).mean(), m)])
        error = np.std(found, axis=0)[0] / np.sqrt(RESPLITS)
        rows.append([seed, len(scores), f"{error:.4f}", *np.mean(found, axis=0)])
    columns = [
        "seed",
        "presses",
        "standard error",
        "by trajectory",
        "margin, N",
        "frames pooled",
        "margin, N",
    ]
    return Table(f"Share of whole presses covered at alpha = {ALPHA}, over {RESPLITS} splits", columns, rows)


def latency(run: Run, frame: Path) -> Table:
    estimator, image = vtwm.load(run.root), Image.open(frame).convert("RGB")
    forms = {"raw RGB": np.array(image)}
    for kind, options in {"JPEG": {"quality": 95}, "PNG": {}}.items():
        image.save(file := io.BytesIO(), kind, **options)
        forms[kind] = file.getvalue()
    estimator.tare(image)
    rows = []
    for name, form in forms.items():
        seconds = timeit.repeat(partial(estimator, form), timer=time.process_time, repeat=1000, number=1)
        rows.append([name, *1000 * np.quantile(seconds, [0.5, 0.99])])
    title = f"Processor time from one {image.width}×{image.height} frame to newtons, ms"
    return Table(title, ["frame", "median", "99th percentile"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Store)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--folds", type=int, default=0, help="hold out every Nth of the sorted objects")
    parser.add_argument("--frame", type=Path, help="a camera's image, on which to time one estimate")
    args = parser.parse_args()
    objects = sorted({entry.tags["object"] for entry in args.data.entries.values()})
    folds = [objects[k :: args.folds] for k in range(args.folds)] or [[]]

    def runs(preset: str) -> Runs:
        return [
            [
                fit(args.data, preset, seed, held, args.out / f"{preset}-{seed}-{k}")
                for k, held in enumerate(folds)
            ]
            for seed in SEEDS
        ]

    paper, default = map(runs, PRESETS)
    print(f"Data: {args.data.root}" + " (synthetic)" * bool(args.data.source.get("synthetic")))
    print(accuracy(paper, default), speed(paper, default), coverage(args.data, default), sep="\n\n")
    if args.frame:
        print("", latency(default[0][0], args.frame), sep="\n")


if __name__ == "__main__":
    main()
