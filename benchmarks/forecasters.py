"""The default world model beside LightGBM, NHITS and zero-shot Chronos-2, on the same windows of a store.

pip install -e '.[peers]'
python benchmarks/forecasters.py data/snap --signal force --out runs/bench/snap
python benchmarks/forecasters.py data/apple --signal force --out runs/bench/apple --nhits-regularise
python benchmarks/forecasters.py data/xela --signal pad1 --signal pad2 --out runs/bench/xela --chronos-every 4

Models learn from the episodes outside the `test*` splits, and are scored on each of those splits. Forecasts
are kept in --out: only those that are missing are made, and the tables show all that are there.
benchmarks/maps has the maps that import the recordings of docs/results.md.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from forecast_scores import STRIDE, Arrays, Recordings, markdown, score
from peers import HORIZON, PEERS, flat, starts

from vtwm.episodes.store import Store
from vtwm.errors import InputError
from vtwm.files import atomic, read_json, write_json

MODELS = (*PEERS, "conformal", "vtwm")


@contextmanager
def timed(seconds: Arrays, name: str) -> Iterator[None]:
    """Adds the wall and processor time, that of child processes included, to `seconds[name]`."""
    began = np.array([time.perf_counter(), sum(os.times()[:4])])
    yield
    seconds[name] = seconds.get(name, 0) + np.array([time.perf_counter(), sum(os.times()[:4])]) - began


def peer_forecasts(
    data: Recordings, peer: Callable, seed: int, train: Sequence[str], test: Sequence[str], stride: int
) -> Arrays:
    """The arrays that `vtwm forecast` writes, without bands, and the times."""
    episodes = [data.episodes[name] for name in test]
    at = [starts(data.lengths[name], stride) for name in test]
    arrays = {"episode": np.repeat(test, [len(own) for own in at]), "start": np.concatenate(at)}
    for signals in data.groups:
        with timed(arrays, "fit.seconds"):
            forecaster = peer([data.episodes[name] for name in train], signals, seed)
        with timed(arrays, "forecast.seconds"):
            changes = forecaster(episodes, at)
        now = np.concatenate([flat(episode, signals)[own] for episode, own in zip(episodes, at, strict=True)])
        for name, x in zip(signals, np.split(now[:, None] + changes, len(signals), axis=2), strict=True):
            arrays[name] = x.reshape(len(x), HORIZON, *data.signals[name].shape).astype(np.float32)
    return arrays


def vtwm_forecasts(data: Recordings, seed: int, command: str, run: Path) -> Arrays:
    def vtwm(*arguments: object) -> None:
        subprocess.run([command, *map(str, arguments)], check=True, stdout=sys.stderr)

    seconds: Arrays = {}
    parts = []
    with timed(seconds, "fit.seconds"):
        vtwm("wm", "fit", "--data.root", data.root, "--run_dir", run, "--seed_everything", seed)
    for split in data.tests:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "forecasts.npz")
            with timed(seconds, "forecast.seconds"):
                vtwm("forecast", run, data.root, "--split", split, "--out", file, "--stride", 1)
            parts.append(dict(np.load(file)))
    bands = [name + end for name in data.signals for end in ("", "_lower", "_upper")]
    wanted = ("episode", "start", "trusted", *bands)
    return seconds | {name: np.concatenate([part[name] for part in parts]) for name in wanted}


def forecasts(data: Recordings, model: str, seed: int, args: argparse.Namespace) -> Arrays:
    """Bands are judged at every start, so the models that have one forecast there."""
    if model == "vtwm":
        return vtwm_forecasts(data, seed, args.vtwm, args.out / f"vtwm-{seed}")
    if model == "conformal":
        rest = [name for name in data.train if name not in data.held_out]
        return peer_forecasts(data, PEERS["lightgbm"], seed, rest, [*data.held_out, *data.test], 1)
    stride = {"lightgbm": 1, "nhits": STRIDE, "chronos": STRIDE * args.chronos_every}[model]
    peer = partial(PEERS[model], regularise=args.nhits_regularise) if model == "nhits" else PEERS[model]
    return peer_forecasts(data, peer, seed, data.train, data.test, stride)


def claim(out: Path, store: Store, signals: Sequence[str]) -> None:
    """Keep one store's forecasts from being scored against another's episodes."""
    episodes = {name: entry.fingerprint for name, entry in store.entries.items()}
    job = {"signals": sorted(signals), "splits": store.splits, "episodes": episodes}
    if not (path := out / "job.json").exists():
        write_json(path, job)
    if differ := [key for key, value in read_json(path).items() if job[key] != value]:
        raise InputError(f"{out} holds forecasts for other {' and '.join(differ)}; choose another --out")


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("store", type=Path, metavar="STORE")
    parser.add_argument("--signal", action="append", required=True, help="to score; may be repeated")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--seeds", type=int, default=3, help="Chronos-2 and `conformal` run once")
    parser.add_argument(
        "--models",
        nargs="*",
        choices=MODELS,
        default=MODELS,
        help="to run; `conformal` is LightGBM with every fourth training episode held out for its margin",
    )
    parser.add_argument("--chronos-every", type=int, default=1, metavar="K", help="only every Kth window")
    parser.add_argument("--nhits-regularise", action="store_true", help="dropout and more weight decay")
    parser.add_argument("--vtwm", default=str(Path(sys.executable).with_name("vtwm")), metavar="COMMAND")
    args = parser.parse_args(argv)
    if min(args.seeds, args.chronos_every) < 1:
        parser.error("--seeds and --chronos-every are at least 1")
    store = Store(args.store)
    data = Recordings(store, args.signal)
    claim(args.out, store, args.signal)
    for model in args.models:
        for seed in range(1 if model in ("chronos", "conformal") else args.seeds):
            if not (path := args.out / f"{model}-{seed}.npz").exists():
                print(f"Running {model}, seed {seed}.", file=sys.stderr)
                arrays = forecasts(data, model, seed, args)
                with atomic(path) as scratch:
                    np.savez(scratch, allow_pickle=False, **arrays)
    files = {model: sorted(args.out.glob(f"{model}-[0-9]*.npz")) for model in MODELS}
    tables = score(data, {model: [dict(np.load(x)) for x in own] for model, own in files.items() if own})
    write_json(args.out / "scores.json", tables)
    print("\n\n".join(markdown(title, rows) for title, rows in tables.items()))


if __name__ == "__main__":
    try:
        main()
    except (InputError, subprocess.CalledProcessError) as error:
        sys.exit(str(error))
