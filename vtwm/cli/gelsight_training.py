"""The commands that train and test a force estimator."""

from argparse import ArgumentParser
from functools import partial
from pathlib import Path

from vtwm.calibration import check_alpha
from vtwm.callbacks.conformal import ConformalCalibration
from vtwm.cli.training import TrainingCLI
from vtwm.datamodules.frames import FrameDataModule
from vtwm.episodes.store import Store
from vtwm.errors import InputError
from vtwm.gelsight.module import ForceModel
from vtwm.runs import Run
from vtwm.runs.options import Options
from vtwm.stats.conformal import episodes_needed

FEWEST = 4
"""Presses: one for each split."""


class GelSightCLI(TrainingCLI):
    kind = "gelsight"

    def parent(self) -> Run | None:
        start = self.model.hparams["start_from"]
        return Run.open(start, self.kind) if start else None


def lightning(command: str, _: ArgumentParser, argv: list[str]) -> None:
    GelSightCLI(ForceModel, FrameDataModule, [command, *argv])


def recalibrate(parser: ArgumentParser, argv: list[str]) -> None:
    """A short `fit` from the run's weights, which sets aside enough presses for a bound if it can."""
    parser.allow_abbrev, parser.epilog = False, "Other options go to `fit`."
    parser.add_argument("run", type=Path, metavar="RUN", help="the run to start from; it is not changed")
    parser.add_argument("data", type=Path, metavar="DATA", help="a store of the new sensor's presses")
    parser.add_argument("--out", required=True, metavar="RUN2", help="the new run's folder")
    parser.add_argument("--calibration.alpha", type=float, dest="alpha", help="by default the run's")
    args, others = parser.parse_known_args(argv)
    options = Options({"model": ForceModel, "calibration": ConformalCalibration})
    saved, presses = options.plain(Run.open(args.run, "gelsight").settings()), len(Store(args.data))
    if presses < FEWEST:
        raise InputError(f"{args.data} has {presses} presses; at least {FEWEST} are needed")
    check_alpha(alpha := saved["calibration"]["alpha"] if args.alpha is None else args.alpha)
    needed = episodes_needed(alpha)
    calibration = max(needed, round(0.15 * presses)) if presses >= needed + FEWEST else 1
    judging = max(round(0.1 * (presses - calibration)), 1)
    model = saved["model"] | {"start_from": args.run.resolve(), "lr": saved["model"]["lr"] / 2}
    settings = {f"model.{name}": value for name, value in model.items()} | {
        "run_dir": args.out,
        "data.root": args.data,
        "data.split.calibration": calibration / presses,
        "data.split.valid": judging / presses,
        "data.split.test": judging / presses,
        "calibration.alpha": alpha,
        "trainer.max_epochs": 10,
    }
    lightning("fit", parser, [*(f"--{name}={value}" for name, value in settings.items()), *others])


COMMANDS = {name: partial(lightning, name) for name in ("fit", "validate", "test")} | {
    "recalibrate": recalibrate
}
