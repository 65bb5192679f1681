"""The commands that make a store of GelSight presses."""

from argparse import ArgumentParser
from pathlib import Path

from vtwm.episodes.store import MANIFEST, Store
from vtwm.errors import InputError
from vtwm.folders import require_unused
from vtwm.gelsight import sparsh, synthetic
from vtwm.gelsight.labels import BY_NAME, convert_press
from vtwm.gelsight.recordings import Presses
from vtwm.importers.clock import SECONDS
from vtwm.importers.importing import import_source
from vtwm.importers.mapping import File, Map, SignalSpec, read_map
from vtwm.importers.recording import listed


def _add_out(parser: ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, metavar="DATA", help="the store to make")


def _describe(store: Store) -> None:
    entries = store.entries.values()
    frames = sum(entry.length - 1 for entry in entries)
    splits = ", ".join(f"{split} {len(names)}" for split, names in store.splits.items())
    print(f"Wrote {len(store)} presses with {frames} labelled frames to {store.root}.")
    print(f"Objects: {', '.join(sorted({entry.tags['object'] for entry in entries}))}.")
    print(f"Splits: {splits or 'none; `fit` draws them'}.")
    if skipped := sum(len(entry.tags.get("skipped", [])) for entry in entries):
        print(f"Left out {skipped} frames that have no usable label.")
    if pressed := [name for name, entry in store.entries.items() if entry.tags.get("rest") == "pressed"]:
        print(
            f"{len(pressed)} presses, such as {pressed[0]}, begin in contact, but their first frame stands "
            "for the untouched gel. The default model needs a NAME_rest.png for each."
        )


def generate(parser: ArgumentParser, argv: list[str]) -> None:
    shapes = [shape for shape in synthetic.SHAPES if shape != "sphere"]
    _add_out(parser)
    parser.add_argument("--spheres", type=int, default=300, metavar="N", help="presses to train and test on")
    parser.add_argument(
        "--others", type=int, default=40, metavar="N", help="test presses of each other shape"
    )
    parser.add_argument("--shapes", nargs="+", choices=shapes, default=["flat", "sharp"], help="the others")
    parser.add_argument("--task", help="instead, presses of this task's gel pads, for --estimator")
    parser.add_argument("--presses", type=int, default=300, metavar="N", help="with --task, how many")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(argv)
    for name in ("spheres", "others", "shapes") if args.task else ("presses",):
        if getattr(args, name) != parser.get_default(name):
            raise InputError(f"--{name} is for use {'without' if args.task else 'with'} --task")
    if args.task:
        from vtwm.experiments import pad_presses  # the other commands need no simulator
        from vtwm.tasks.registry import load_task

        _describe(pad_presses.generate(args.out, load_task(args.task), args.presses, args.seed))
    else:
        _describe(synthetic.generate(args.out, args.spheres, args.others, args.shapes, args.seed))


def download(parser: ArgumentParser, argv: list[str]) -> None:
    _add_out(parser)
    parser.add_argument("--source", type=Path, metavar="FOLDER", help="a local copy, to convert instead")
    parser.add_argument("--fix-colours", action="store_true", help=f"swap red and blue in {sparsh.SWAPPED}")
    args = parser.parse_args(argv)
    if (args.out / MANIFEST).exists():
        require_unused(args.out)  # before gigabytes are fetched
    print(sparsh.LICENCE, flush=True)
    _describe(store := sparsh.convert(args.source or sparsh.download(), args.out, args.fix_colours))
    if shortfall := sparsh.shortfall(store):
        print(shortfall)


def import_(parser: ArgumentParser, argv: list[str]) -> None:
    add = parser.add_argument
    add("source", type=Path, metavar="FOLDER", help="a video or image folder a press, with NAME_forces.csv")
    _add_out(parser)
    add("--columns", nargs="+", metavar="NAME", help="the normal force's column, or x, y and normal")
    add("--negate", action="store_true", help="the tables count compression as negative")
    add("--force-range", type=float, nargs=2, metavar=("LOW", "HIGH"), help="drop labels outside, N")
    add("--time-column", metavar="NAME", help="the tables' time column, if its name is unusual")
    add("--time-unit", choices=SECONDS, help="its unit, if its name does not say")
    add("--fps", type=float, help="the frame rate of images, or in place of a video's own")
    add("--align-starts", action="store_true", help="each table begins at its press's first frame")
    add("--offset", type=float, default=0.0, metavar="S", help="seconds to add to the tables' times")
    add("--map", type=Path, metavar="MAP.yaml", help="`force`, `exclude`, `tags` and `splits`, as for import")
    args = parser.parse_args(argv)
    mapping = read_map(args.map) if args.map else Map()
    given = {*mapping.signals, *mapping.model_fields_set} - {"signals", "force", "exclude", "tags", "splits"}
    if given:
        raise InputError(f"{args.map}: `{min(given)}` has no meaning for presses")
    force = mapping.signals.get("force", SignalSpec(keys=[BY_NAME]))
    changes = {"keys": args.columns or force.keys, "offset": [args.offset] if args.offset else force.offset}
    mapping.signals["force"] = force.model_copy(update=changes)
    table = File(path="*").model_copy(update={"time": args.time_column, "time_unit": args.time_unit})
    mapping.files = {"forces": table, "frames": File(path="*").model_copy(update={"rate_hz": args.fps})}
    source = Presses(args.source, table, args.fps)
    options = {name: getattr(args, name) for name in ("negate", "align_starts", "force_range")}
    _describe(import_source(source, mapping, args.out, convert=convert_press, **options))
    if source.unused:
        print(f"Left out force tables that have no frames: {listed(source.unused, 4)}.")


COMMANDS = {"synthetic": generate, "download": download, "import": import_}
