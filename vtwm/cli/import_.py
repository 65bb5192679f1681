"""`vtwm import`: recordings to an episode store."""

import argparse
import shlex
from pathlib import Path
from typing import NoReturn

from vtwm.cli.progress import progress_bar
from vtwm.errors import InputError
from vtwm.files import write_bytes
from vtwm.importers import lerobot, logs
from vtwm.importers.draft import describe
from vtwm.importers.health import left_out
from vtwm.importers.importing import import_source
from vtwm.importers.mapping import Map, read_map
from vtwm.importers.recording import Source, listed
from vtwm.importers.robomimic import Robomimic
from vtwm.importers.tables import TABLE_SUFFIXES


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="vtwm import",
        description="Turn recordings into an episode store. Run it again to continue an interrupted import.",
    )
    add = parser.add_argument
    add(
        "source",
        type=Path,
        metavar="SOURCE",
        help="a robomimic file, a LeRobot folder or a folder of CSV logs",
    )
    add("--out", type=Path, required=True, metavar="DATA", help="the store to make")
    add("--map", type=Path, metavar="MAP.yaml", help="which keys make each signal (default: write a draft)")
    args = parser.parse_args(argv)
    mapping = read_map(args.map) if args.map else None
    source = open_source(args.source, mapping or Map())
    if isinstance(source, Robomimic):
        mapping = source.with_task(mapping) if mapping else source.usual_map()
    if mapping is None:
        _draft(source, args.out)
    with progress_bar("importing") as progress:
        store = import_source(source, mapping, args.out, progress)
    splits = ", ".join(f"{split} {len(names)}" for split, names in store.splits.items())
    print(f"Imported {len(store)} episodes to {store.root}. Splits: {splits or 'none; `fit` draws them'}.")
    if isinstance(source, logs.Logs) and source.unused:
        print(f"- left out: files that fit no pattern: {listed(source.unused, 4)}")
    if mapping.exclude:
        excluded = [name for name in source.names if name not in store.entries]
        excluded += source.excluded if isinstance(source, logs.Logs) else []
        print(f"- left out by `exclude`: {listed(excluded, 4) or 'nothing'}")
    for flag in left_out(store):
        print(f"- {flag}")
    print(f"Check them with: vtwm inspect {shlex.quote(str(store.root))}")


def open_source(path: Path, mapping: Map) -> Source:
    if not path.exists():
        raise InputError(f"{path} does not exist")
    is_lerobot = (path / lerobot.INFO).is_file()
    is_logs = not is_lerobot and (path.is_dir() or path.suffix.lower() in TABLE_SUFFIXES)
    if mapping.files and not is_logs:
        raise InputError(f"the map's `files` is for CSV logs, and {path} is none")
    if mapping.time != Map.time and not is_lerobot:
        raise InputError(f"the map's `time` is for LeRobot folders, and {path} is none")
    if is_lerobot:
        return lerobot.LeRobot(path, mapping.time)
    return logs.Logs(path, mapping) if is_logs else Robomimic(path, mapping.rate_hz)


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
