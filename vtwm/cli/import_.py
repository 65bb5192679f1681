"""`vtwm import`: recordings to an episode store."""

import argparse
from pathlib import Path

from vtwm.episodes.robomimic import import_robomimic


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="vtwm import", description="Turn recordings into an episode store.")
    parser.add_argument("source", type=Path, metavar="SOURCE", help="a robomimic HDF5 file")
    parser.add_argument("--out", type=Path, required=True, metavar="DATA", help="the store to make")
    args = parser.parse_args(argv)
    store = import_robomimic(args.source, args.out)
    splits = ", ".join(f"{split} {len(names)}" for split, names in store.splits.items())
    print(f"Imported {len(store)} episodes to {store.root}. Splits: {splits or 'none; `fit` draws them'}.")
