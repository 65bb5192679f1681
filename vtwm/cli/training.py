"""The LightningCLI behind `vtwm wm`, `vtwm policy` and `vtwm gelsight`."""

import argparse
from pathlib import Path
from typing import Any, ClassVar, NoReturn

import yaml
from lightning import Callback, Trainer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from vtwm import conf
from vtwm.callbacks.conformal import ConformalCalibration
from vtwm.callbacks.run_files import Stopwatch, checkpoints
from vtwm.callbacks.wandb_media import WandbMedia
from vtwm.cli import arguments
from vtwm.errors import InputError
from vtwm.results import Table
from vtwm.runs import Run
from vtwm.runs.checkpoints import load_module
from vtwm.runs.fitting import fitting, plain_errors, save_results, train_and_test
from vtwm.runs.options import Options
from vtwm.runs.splits import fingerprinted, require_unseen
from vtwm.runs.tracking import Tracking
from vtwm.runs.trainer import build_trainer, quieten

COMMANDS = {
    "fit": "train, calibrate and test, in a run folder",
    "validate": "print a run's validation metrics",
    "test": "calibrate a run afresh and print its test tables",
}


class Parser(LightningArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        raise InputError(message)  # without the usage text, which runs to a hundred lines


class TrainingCLI(LightningCLI):
    """`fit` trains, calibrates, tests and fills a run folder. `validate` and `test` only read one."""

    kind: ClassVar[str]
    """The command's name, which is also its default preset's."""
    sections: ClassVar[dict[str, type]] = {"calibration": ConformalCalibration}
    """The classes, beside the trainer, model and data, whose arguments are options."""
    single: ClassVar[dict[str, tuple[Any, Any, str]]] = {
        "run_dir": (str | None, None, "The run folder; by default a new one in runs/."),
        "ckpt_path": (str | None, None, "A checkpoint to train further, or to take in place of the best."),
    }
    """The other options' types, defaults and help."""
    skipped: ClassVar[set[str]] = {"layout", "folds"}
    """The module's arguments that are no options."""
    remembered: ClassVar[tuple[str, ...]] = ()
    """Options that `validate` and `test` take from the run, unless they name a class."""
    derived: ClassVar[tuple[str, ...]] = ()
    """Options that `fit` fills in itself, whatever a run's config says."""

    def __init__(self, module: Any, datamodule: Any, argv: list[str]) -> None:
        quieten()
        first = argparse.ArgumentParser(f"vtwm {self.kind}")
        first.add_argument("command", choices=COMMANDS, help="; ".join(map(": ".join, COMMANDS.items())))
        self.command, self.module = first.parse_args(argv[:1]).command, module
        self.options = Options(
            {"trainer": Trainer, "model": module, "data": datamodule, "wandb": Tracking, **self.sections},
            importing=self.remembered,
            seed_everything=int,
            **{name: hint for name, (hint, _, _) in self.single.items()},
        )
        super().__init__(
            module,
            datamodule,
            args=argv[1:],
            run=False,  # Lightning's own subcommands take their settings from a checkpoint
            parser_class=Parser,
            parser_kwargs={
                "prog": f"vtwm {self.kind} {self.command}",
                "description": COMMANDS[self.command].capitalize() + ".",
                "default_config_files": [str(conf.FOLDER / f"{self.kind}.yaml")],
            },
            seed_everything_default=0,
            save_config_callback=None,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )
        getattr(self, self.command)()

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_lightning_class_args(Trainer, "trainer")
        parser.add_class_arguments(
            self.module, "model", skip=self.skipped, instantiate=False, sub_configs=True
        )
        parser.add_lightning_class_args(self.datamodule_class, "data")  # type: ignore[arg-type]

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        for name, (hint, default, text) in self.single.items():
            parser.add_argument(f"--{name}", type=hint, default=default, help=text)
        for name, cls in {"wandb": Tracking, **self.sections}.items():
            parser.add_class_arguments(cls, name)

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        words = arguments.read_configs(arguments.split_words(args), self.options, self.derived)
        if self.command != "fit":
            if folders := arguments.values_of(words, "--run_dir"):
                saved = self.options.plain(Run.open(folders[-1], self.kind).settings())
                kept = ("seed_everything", "method", "data", *self.sections)
                words[:0] = arguments.inline({name: saved.get(name) for name in (*kept, *self.remembered)})
            elif not any(word.startswith(("-h", "--help", "--print_config")) for word in words):
                raise InputError(f"{self.command} needs --run_dir, the run to read")
        super().parse_arguments(parser, words)
        self.words = words
        if lacking := self.options.lacking(self.config.as_dict()):
            raise InputError(f"{lacking[0]} has no value")
        if not 0 <= self.config.seed_everything < 2**32:
            raise InputError(f"seed_everything must be from 0 to {2**32 - 1}")

    def before_instantiate_classes(self) -> None:
        if root := self.config.data.root:
            self.config.data.root = str(Path(root).expanduser().resolve())
        self.settings = yaml.safe_load(self.parser.dump(self.config, skip_unset=False))

    def instantiate_classes(self) -> None:
        """Everything but the trainer, which needs the run folder."""
        try:
            self.config_init = self.parser.instantiate(self.config)
        except ValueError as error:
            raise error.__cause__ if isinstance(error.__cause__, InputError) else error from None
        self.datamodule = self.config_init.data
        self.model = self.new_model() if self.command == "fit" else self.saved_model()
        self.splits = fingerprinted(self.datamodule)

    def new_model(self) -> Any:
        return self.module(self.datamodule.layout.to_json(), **self.settings["model"])

    def saved_model(self) -> Any:
        """The checkpoint alone says what the model is."""
        run = Run.open(self.config.run_dir, self.kind)
        given = self.parser.parse_args(self.words, defaults=False).as_dict().get("model", {})
        named = given.pop("network").get("class_path") if isinstance(given.get("network"), dict) else None
        model = load_module(self.module, path := self.config.ckpt_path or run.best, named)
        for name, value in given.items():
            if f"model.{name}" not in self.derived and value != model.hparams.get(name):
                raise InputError(f"{path} has model.{name}={model.hparams.get(name)}, which only fit can set")
        model.check_layout(self.datamodule.layout, self.datamodule.store.root)
        return model

    def callbacks(self, run: Run) -> list[Callback]:
        """A command's own, for fitting or testing a run."""
        return [self.config_init.calibration]

    def parent(self) -> Run | None:
        """The run whose weights a calibrated model begins with."""
        return None

    def fit(self) -> None:
        if parent := self.parent():
            require_unseen(parent, self.splits)
            self.splits["inherited"] = {code: code for code in sorted(parent.fingerprints())}
        with fitting(self.kind, self.settings, self.model, self.splits) as (run, loggers):
            callbacks = [
                *self.callbacks(run),
                Stopwatch(),
                WandbMedia(),
                *checkpoints(run, self.model.monitor),
            ]
            self.trainer = build_trainer(self.kind, dict(self.config_init.trainer), run, callbacks, loggers)
            train_and_test(self.trainer, self.model, self.datamodule, run, self.config.ckpt_path)
            if not self.trainer.is_global_zero:
                return
            if "calibration" in self.sections:
                self.config_init.calibration.calibration.save(run.calibration)
            figures = [f"Figure: {path}" for path in save_results(self.model, run)]
        print(f"\n{self.model.results}\n", *figures, f"Run: {run.root}", sep="\n")

    def _judge(self) -> Any:
        require_unseen(run := Run(self.config.run_dir), self.splits)
        self.trainer = build_trainer(self.kind, dict(self.config_init.trainer), run, self.callbacks(run))
        with plain_errors():
            return getattr(self.trainer, self.command)(self.model, self.datamodule, verbose=False)

    def validate(self) -> None:
        metrics = sorted(self._judge()[0].items())
        self.trainer.print(Table("Validation", ["metric", "value"], metrics))

    def test(self) -> None:
        self._judge()
        self.trainer.print(self.model.results)
