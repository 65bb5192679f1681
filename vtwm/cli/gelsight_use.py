"""The commands that put a trained force estimator to use."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from vtwm.datamodules.splits import SplitConfig, names_of_tests, resolve_splits, select
from vtwm.episodes.store import Store
from vtwm.errors import InputError
from vtwm.files import atomic
from vtwm.folders import require_unused
from vtwm.gelsight import prediction
from vtwm.runs import Run


def _parse(parser: ArgumentParser, argv: list[str], suffixes: tuple[str, ...]) -> Namespace:
    """Add `--out`, and check that it is free with each of `suffixes`."""
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.csv")
    parser.add_argument("--overwrite", action="store_true", help="replace the output if it exists")
    args = parser.parse_args(argv)
    if args.out.suffix != ".csv" or args.out.is_dir():
        raise InputError(f"--out must name a .csv file, not {args.out}")
    for suffix in () if args.overwrite else suffixes:
        require_unused(args.out.with_suffix(suffix))
    return args


def predict(parser: ArgumentParser, argv: list[str]) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a force estimator's run folder")
    parser.add_argument("source", type=Path, metavar="SOURCE", help="a video, a folder of images or an image")
    parser.add_argument("--rest", type=Path, metavar="IMAGE", help="the untouched gel; else the first frame")
    parser.add_argument("--fps", type=float, help="the frame rate of images, or in place of a video's own")
    args = _parse(parser, argv, (".csv", ".svg"))
    estimator = Run.open(args.run, "gelsight").load()
    results = prediction.predict(estimator, args.source, args.rest, args.fps)
    # Not PNG: beside the frames, the plot would be read as one, or replace a frame of the same name.
    with atomic(plot := args.out.with_suffix(".svg")) as scratch:
        results.figures["forces"].savefig(scratch)
        results.tables["forces"].save(args.out)
    print(f"Wrote {len(results.tables['forces'].rows)} frames to {args.out}, and a plot to {plot}.")
    for note in filter(None, [*results.notes, estimator.calibration.shortfall(), estimator.promise]):
        print(note)


def errors(parser: ArgumentParser, argv: list[str]) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a force estimator's run folder")
    parser.add_argument("--data", type=Path, metavar="DATA", help="a store; by default the run's own")
    parser.add_argument("--split", metavar="NAME", help="one split, or `all`; by default every test split")
    args = _parse(parser, argv, (".csv",))
    run = Run.open(args.run, "gelsight")
    data = run.settings()["data"]
    store, config = Store(args.data or data["root"]), SplitConfig(**data["split"] or {})
    if args.split:
        names = select(store, args.split, config)
    else:
        splits = resolve_splits(store, config)
        names = [name for split in names_of_tests(splits) for name in splits[split]]
    seen = run.fingerprints()
    names = [name for name in names if store.entries[name].fingerprint not in seen]
    if not names:
        raise InputError("the model was trained or validated on all of these presses, so none is held out")
    table = prediction.errors(run.load(), store, names)
    table.save(args.out)
    kind = "synthetic presses" if store.source.get("synthetic") else "presses"
    print(f"Wrote the errors of {len(table.rows)} frames of {len(names)} held-out {kind} to {args.out}.")


COMMANDS = {"predict": predict, "errors": errors}
