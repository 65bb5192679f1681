"""The commands that train and test a force estimator."""

from argparse import ArgumentParser
from functools import partial
from pathlib import Path

from vtwm.cli.training import TrainingCLI
from vtwm.datamodules.frames import FrameDataModule
from vtwm.episodes.store import Store
from vtwm.errors import InputError
from vtwm.gelsight.module import ForceModel
from vtwm.runs import Run
from vtwm.stats.conformal import episodes_needed

FEWEST = 4
"""Presses: one for each split."""


class GelSightCLI(TrainingCLI):
    kind = "gelsight"


def lightning(command: str, _: ArgumentParser, argv: list[str]) -> None:
    GelSightCLI(ForceModel, FrameDataModule, [command, *argv])


def recalibrate(parser: ArgumentParser, argv: list[str]) -> None:
    """A short `fit` from the run's weights, which sets aside enough presses for a bound if it can."""
    parser.allow_abbrev, parser.epilog = False, "Other options go to `fit`."
    parser.add_argument("run", type=Path, metavar="RUN", help="the run to start from; it is not changed")
    parser.add_argument("data", type=Path, metavar="DATA", help="a store of the new sensor's presses")
    parser.add_argument("--out", required=True, metavar="RUN2", help="the new run's folder")
    args, others = parser.parse_known_args(argv)
    saved, presses = Run.open(args.run, "gelsight").settings(), len(Store(args.data))
    if presses < FEWEST:
        raise InputError(f"{args.data} has {presses} presses; at least {FEWEST} are needed")
    needed = episodes_needed(saved["calibration"]["alpha"])
    calibration = max(needed / presses, 0.15) if presses >= needed + FEWEST else 1 / presses
    model = saved["model"] | {"start_from": args.run.resolve(), "lr": saved["model"]["lr"] / 2}
    settings = {f"model.{name}": value for name, value in model.items()} | {
        "run_dir": args.out,
        "data.root": args.data,
        "data.split.calibration": calibration,
        "data.split.test": 0.1,
        "calibration.alpha": saved["calibration"]["alpha"],
        "trainer.max_epochs": 10,
    }
    lightning("fit", parser, [*(f"--{name}={value}" for name, value in settings.items()), *others])


COMMANDS = {name: partial(lightning, name) for name in ("fit", "validate", "test")} | {
    "recalibrate": recalibrate
}
