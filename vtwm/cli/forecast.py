"""`vtwm forecast`: a world model's forecasts and bounds for a split, as plain arrays."""

import argparse
from pathlib import Path

import numpy as np

from vtwm.cli.episode_options import add_network_option
from vtwm.datamodules.splits import SplitConfig, select
from vtwm.episodes.schema import role_of
from vtwm.episodes.store import Store
from vtwm.errors import InputError
from vtwm.files import atomic
from vtwm.folders import require_unused
from vtwm.runs import Run
from vtwm.world.forecast import array_name
from vtwm.world.summary import summarise


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="vtwm forecast", description="Write forecasts and bounds, and score them."
    )
    parser.add_argument("run", type=Path, metavar="RUN", help="a world model's run folder")
    parser.add_argument("data", type=Path, metavar="DATA", help="an episode store")
    parser.add_argument("--split", required=True, metavar="NAME", help="one of the store's splits, or `all`")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.npz")
    parser.add_argument("--overwrite", action="store_true", help="replace FILE.npz if it exists")
    parser.add_argument("--stride", type=int, metavar="N", help="steps between windows (default: 5)")
    add_network_option(parser)
    args = parser.parse_args(argv)
    if args.out.is_dir():
        raise InputError(f"--out names a file, and {args.out} is a folder")
    if not args.overwrite:
        require_unused(args.out)
    store = Store(args.data)
    run = Run.open(args.run, "wm")
    names = select(store, args.split, SplitConfig(**run.settings()["data"]["split"] or {}))
    forecaster = run.load(args.network)
    model, calibration = forecaster.model, forecaster.calibration
    model.check_layout(store.layout, store.root)
    store.identify_by(model.layout)
    learned = run.fingerprints()
    if role_of(args.split) != "calibration":  # coverage on the calibration's own episodes says nothing
        learned |= run.fingerprints("calibration")
    unseen = [name for name in names if store.entries[name].fingerprint not in learned]
    if len(unseen) < len(names) and role_of(args.split) not in (None, "train", "valid"):
        if not unseen:
            raise InputError(f"{run.root} was trained or calibrated on every episode of {args.split}")
        print(
            f"Left out {len(names) - len(unseen)} episodes of {args.split} that {run.root} has learned from."
        )
        names = unseen
    arrays, metrics = forecaster.scored(store, names, args.stride)
    with atomic(args.out) as scratch, scratch.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)
    episodes = len(set(arrays["episode"]))
    print(f"Wrote {len(arrays['start'])} windows of {episodes} episodes to {args.out}.\n")
    if len(unseen) < len(names):
        scored = set(unseen) & set(arrays["episode"])
        print(f"{episodes - len(scored)} of them shaped the model, so they are not scored.")
        if not scored:
            return
        episodes, metrics = len(scored), forecaster.scored(store, unseen, args.stride)[1]
    metrics = {f"{args.split}/{name}": value for name, value in metrics.items()}
    print(summarise(metrics, {args.split: episodes}, model, calibration, store.root.name))
    unbounded = [name for name in map(array_name, model.bounded) if np.isinf(arrays[f"{name}_upper"]).any()]
    if unbounded and not calibration.shortfall():
        print(
            f"The bounds on {', '.join(unbounded)} are infinite: the calibration has no scores for them, or "
            "none with these cameras. `vtwm recalibrate` makes new ones."
        )
