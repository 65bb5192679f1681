"""`vtwm import`: recordings to an episode store."""

import argparse
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from vtwm.cli.progress import progress_bar
from vtwm.episodes.pieces import PIECE_OF, recordings
from vtwm.episodes.store import Store
from vtwm.errors import InputError
from vtwm.files import write_bytes
from vtwm.importers.draft import describe
from vtwm.importers.formats import open_source
from vtwm.importers.health import left_out
from vtwm.importers.importing import import_source
from vtwm.importers.logs import FORMATS
from vtwm.importers.mapping import Map, read_map
from vtwm.importers.recording import Source, fits_any, listed
from vtwm.importers.robomimic import Robomimic


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="vtwm import",
        description="Turn recordings into an episode store. Run it again to continue an interrupted import.",
    )
    add = parser.add_argument
    add("source", type=Path, metavar="SOURCE", help=FORMATS)
    add("--out", type=Path, required=True, metavar="DATA", help="the store to make")
    add("--map", type=Path, metavar="MAP.yaml", help="which keys make each signal (default: write a draft)")
    args = parser.parse_args(argv)
    mapping = read_map(args.map) if args.map else None
    if mapping and not mapping.signals.keys() - {"action"}:
        raise InputError(f"{args.map}: `force` must name the keys that hold the force, or `signals` others")
    source = open_source(args.source, mapping or Map())
    if isinstance(source, Robomimic):
        mapping = source.with_task(mapping) if mapping else source.usual_map()
    if mapping is None:
        _draft(source, args.out)
    with progress_bar("importing") as progress:
        store = import_source(source, mapping, args.out, progress)
    splits = ", ".join(f"{split} {len(names)}" for split, names in store.splits.items())
    print(f"Imported {len(store)} episodes to {store.root}. Splits: {splits or 'none; `fit` draws them'}.")
    for note in [*notes(source, mapping, store), *left_out(store)]:
        print(f"- {note}")
    print(f"Check them with: vtwm inspect {shlex.quote(str(store.root))}")


def notes(source: Source, mapping: Map, store: Store) -> Iterator[str]:
    if source.unused:
        yield f"left out: files that fit no pattern: {listed(source.unused, 4)}"
    if mapping.exclude:
        excluded = [*(name for name in source.names if fits_any(name, mapping.exclude)), *source.excluded]
        yield f"left out by `exclude`: {listed(excluded, 4) or 'no whole recording'}"
    if any(PIECE_OF in entry.tags for entry in store.entries.values()):
        count = len(set(recordings(store, store.entries)))
        yield f"they are pieces of {count} recordings, each of which stays in one split and counts once"


def _draft(source: Source, out: Path) -> NoReturn:
    found, draft = describe(source)
    print(found, flush=True)
    path = Path(f"{out}.map.yaml")
    if path.exists():
        state = f"{path} exists and was left as it is"
    else:
        write_bytes(path, draft.encode())
        state = f"a draft is in {path}"
    raise InputError(f"{source.path} needs a map; {state}. Check it, and add: --map {shlex.quote(str(path))}")
