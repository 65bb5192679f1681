"""`vtwm policy`: fit, validate or test a controller."""

import argparse
from pathlib import Path

from lightning import Callback
from lightning.pytorch.cli import LightningArgumentParser

from vtwm import conf
from vtwm.callbacks.rehearsal import Rehearsal, RehearsalConfig, Rounds
from vtwm.cli.training import TrainingCLI
from vtwm.datamodules.control import ControlDataModule
from vtwm.errors import InputError
from vtwm.files import read_yaml
from vtwm.policy.grip_module import GripLearner
from vtwm.policy.methods import METHODS, method, trained
from vtwm.runs import Run


class PolicyCLI(TrainingCLI):
    kind = "policy"
    calibrated = False

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        super().add_arguments_to_parser(parser)
        add = parser.add_argument
        add("--method", choices=list(METHODS), default="grip", help="The presets in paper/ set it.")
        add("--world_model", type=str | None, help="The run of the world model to imagine in.")
        add("--adapt", type=str | None, help="A default policy's run to start from, with its own model.")
        add("--rehearsal", type=RehearsalConfig, default=RehearsalConfig())

    def before_instantiate_classes(self) -> None:
        options = self.config[self.subcommand]
        self.world = self.start = None
        if self.subcommand == "fit":
            if options.adapt and options.world_model:
                raise InputError("--adapt continues in that policy's own model, so leave out --world_model")
            for option in ("adapt", "world_model"):  # `latest` will mean another run later
                options[option] = options[option] and str(Path(options[option]).resolve())
            if options.adapt:
                self.start = trained(run := Run.open(options.adapt, "policy"))
                if not isinstance(self.start, GripLearner) or options.method != "grip":
                    raise InputError("--adapt is for the default policy alone")
                options.model.world = self.start.hparams["world"]
            elif options.world_model:
                self.world = (run := Run.open(options.world_model, "wm")).load()
                calibration = self.world.calibration
                if "world" in options.model:
                    margins = {name: calibration.margin(name) for name in calibration.scores}
                    identity = {"digest": calibration.model, "margins": margins}
                    options.model.world = dict(self.world.model.hparams) | identity
            elif "world" in options.model or options.data.root is None:
                raise InputError(
                    "give --world_model RUN" + " or --data.root DATA" * ("world" not in options.model)
                )
            if options.data.root is None:
                recorded = run.settings()["data"]
                options.data.root, options.data.split = (
                    recorded["root"],
                    options.data.split or recorded["split"],
                )
                if not Path(recorded["root"]).exists():
                    raise InputError(
                        f"{run.root} was trained on {recorded['root']}, which is gone; give --data.root"
                    )
        # Each stage trains only some of the weights.
        if options.trainer.strategy == "ddp" or (
            options.trainer.strategy == "auto" and options.trainer.devices != 1
        ):
            options.trainer.strategy = "ddp_find_unused_parameters_true"
        super().before_instantiate_classes()

    def instantiate_classes(self) -> None:
        super().instantiate_classes()
        Rehearsal(self._get(self.config_init, "rehearsal"))  # refuses bad settings before any folder is made
        if self.start:
            self.start.check_layout(self.datamodule.layout, self.datamodule.store.root)
            self.model.load_state_dict(self.start.state_dict())
            self.model.candidate.load_state_dict(self.model.policy.state_dict())
        elif self.world:
            self.model.adopt(self.world.model, self.datamodule.store)

    def callbacks(self, run: Run) -> list[Callback]:
        config = self._get(self.config_init, "rehearsal")
        if isinstance(self.model, GripLearner):
            return [Rounds(config, run.root / "episodes", self.settings["seed_everything"])]
        return [Rehearsal(config)]


def _method(argv: list[str]) -> object:
    """Which options exist depends on the method, so it is read first."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, prog="vtwm policy")
    parser.add_argument("--config", "-c", action="append", default=[])
    parser.add_argument("--method")
    parser.add_argument("--run_dir")
    given, _ = parser.parse_known_args(argv)
    name = "grip"
    if given.run_dir and argv[0] != "fit":
        name = Run.open(given.run_dir, "policy").settings().get("method")  # type: ignore[assignment]
    for config in given.config:
        name = read_yaml(conf.find(config)).get("method", name)
    return given.method or name


def main(argv: list[str]) -> None:
    PolicyCLI(method(_method(argv)), ControlDataModule, argv)
