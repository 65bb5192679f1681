"""`vtwm forecast`: a world model's forecasts and bounds for a split, as plain arrays."""

import argparse
from pathlib import Path

import numpy as np

from vtwm.datamodules.splits import SplitConfig, select
from vtwm.episodes.store import Store
from vtwm.errors import InputError
from vtwm.files import atomic
from vtwm.folders import require_unused
from vtwm.runs import Run


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="vtwm forecast", description="Write forecasts and force bounds.")
    parser.add_argument("run", type=Path, metavar="RUN", help="a world model's run folder")
    parser.add_argument("data", type=Path, metavar="DATA", help="an episode store")
    parser.add_argument("--split", required=True, metavar="NAME", help="one of the store's splits, or `all`")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.npz")
    parser.add_argument("--overwrite", action="store_true", help="replace FILE.npz if it exists")
    args = parser.parse_args(argv)
    if args.out.is_dir():
        raise InputError(f"--out names a file, and {args.out} is a folder")
    if not args.overwrite:
        require_unused(args.out)
    store = Store(args.data)
    run = Run.open(args.run, "wm")
    names = select(store, args.split, SplitConfig(**run.settings()["data"]["split"] or {}))
    forecaster = run.load()
    arrays = forecaster.forecast_episodes(store, names)
    with atomic(args.out) as scratch, scratch.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)
    episodes = len(set(arrays["episode"]))
    print(f"Wrote {len(arrays['start'])} windows of {episodes} episodes to {args.out}.")
    if shortfall := forecaster.calibration.shortfall():
        print(shortfall)
    elif np.isinf(arrays["peak_upper"]).any():
        print("The bounds are infinite: these episodes have a camera, and the calibration's had none.")
    if unfamiliar := len(set(arrays["episode"][~arrays["trusted"]])):
        print(
            f"{unfamiliar} of {episodes} episodes have windows unlike the calibration data, "
            f"marked in `trusted`; chance alone marks {forecaster.calibration.alpha / 2:.0%}."
        )
