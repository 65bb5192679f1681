"""The LightningCLI behind `vtwm wm`, `vtwm policy` and `vtwm gelsight`."""

import hashlib
import json
import logging
import os
import re
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, NoReturn, get_args

import lightning
import yaml
from lightning import Callback
from lightning.pytorch.callbacks import TQDMProgressBar
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.loggers import CSVLogger, WandbLogger
from lightning.pytorch.plugins import Precision
from lightning.pytorch.utilities import rank_zero_only
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from vtwm import conf
from vtwm.callbacks.conformal import ConformalCalibration
from vtwm.callbacks.run_files import SafeCheckpointIO, Stopwatch, checkpoints
from vtwm.callbacks.wandb_media import WandbMedia
from vtwm.episodes.schema import Layout
from vtwm.errors import InputError
from vtwm.files import read_yaml, write_json
from vtwm.results import Results, Table
from vtwm.runs import Run
from vtwm.runs.checkpoints import load_module, load_weights, read_checkpoint
from vtwm.runs.claiming import claim
from vtwm.runs.settings import essential
from vtwm.runs.tracking import Tracking, tracked

SHARED_RUN = "VTWM_RUN_DIR"
"""Tells the processes that Lightning starts which folder the first one chose."""

NOISE = (
    "LightningCLI's args parameter",
    "Checkpoint directory .* exists and is not empty",
    "There is a wandb run already in progress",
    "The number of training batches",
    ".*could not find the monitored key",
    ".*isinstance.treespec, LeafSpec.",
)


class Parser(LightningArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        raise InputError(message)  # without the usage text, which runs to a hundred lines


def _inline(settings: dict[str, Any]) -> str:
    """Settings as a value of `--config`, without the sections that are empty."""
    given = {key: value for key, value in settings.items() if value is not None}
    return json.dumps(given, ensure_ascii=False, default=str)


@contextmanager
def _plain_errors() -> Iterator[None]:
    """Turn Lightning's ways of stopping into those of every other command."""
    try:
        yield
    except SystemExit:  # Ctrl-C or SIGTERM, the latter with the status of success
        raise KeyboardInterrupt from None
    except (ValueError, MisconfigurationException) as error:  # settings that only the data shows to be bad
        if traceback.extract_tb(error.__traceback__)[-1].filename.startswith(lightning.__path__[0]):
            raise InputError(f"trainer: {error}") from None
        raise
    except RuntimeError as error:  # a traceback here would bury the first process's own message
        if rank_zero_only.rank and "by peer" in str(error):  # type: ignore[attr-defined]
            raise InputError("another process of this run has stopped") from None
        raise


class TrainingCLI(LightningCLI):
    """`fit` trains, calibrates, tests and fills a run folder. `validate` and `test` only read one."""

    kind: ClassVar[str]
    """The command's name, which is also its default preset's."""
    calibrated: ClassVar[bool] = True

    def __init__(self, module: Any, datamodule: Any, argv: list[str], **options: Any) -> None:
        for pattern in NOISE:
            warnings.filterwarnings("ignore", pattern)
        for library in ("lightning.pytorch", "lightning.fabric"):
            logging.getLogger(library).setLevel(logging.WARNING)
        defaults = {"default_config_files": [str(conf.find(f"{conf.FOLDER}/{self.kind}.yaml"))]}
        super().__init__(
            module,
            datamodule,
            args=self._expand(argv),
            parser_class=Parser,
            parser_kwargs={"prog": f"vtwm {self.kind}", **dict.fromkeys(self.subcommands(), defaults)},
            seed_everything_default=0,
            save_config_callback=None,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
            **options,
        )

    @staticmethod
    def subcommands() -> dict[str, set[str]]:
        hidden = {"weights_only", "verbose"}
        return {name: skip | hidden for name, skip in LightningCLI.subcommands().items() if name != "predict"}

    def _expand(self, argv: list[str]) -> list[str]:
        """Read configs and presets. For `validate` and `test`, put the run's own settings first."""
        words = [
            part
            for word in argv
            for part in (word.split("=", 1) if word.startswith(("--config=", "--run_dir=")) else [word])
        ]
        for i, word in enumerate(words[:-1]):
            if word in ("--config", "-c"):
                words[i + 1] = _inline(read_yaml(conf.find(words[i + 1])))
        if words[:1] in (["validate"], ["test"]):
            if "--run_dir" in words[:-1]:
                saved = Run.open(words[words.index("--run_dir") + 1], self.kind).settings()
                # Not its trainer: that section can name classes to import.
                kept = {key: value for key, value in saved.items() if key not in ("trainer", "ckpt_path")}
                words[1:1] = ["--config", _inline(kept)]
            elif not any(word.startswith(("-h", "--help", "--print_config")) for word in words):
                raise InputError(f"{words[0]} needs --run_dir, the run to read")
        return words

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument(
            "--run_dir", type=str | None, help=f"The run folder; by default a new one in runs/{self.kind}."
        )
        parser.add_argument("--wandb", type=Tracking, default=Tracking())
        parser.link_arguments("data.layout", "model.layout", Layout.to_json, apply_on="instantiate")
        if self.calibrated:
            parser.add_class_arguments(ConformalCalibration, "calibration")

    def _parse_ckpt_path(self) -> None:
        """Settings come from the command and its configs alone; a checkpoint holds derived ones too."""

    def _set_seed(self) -> None:
        try:
            super()._set_seed()
        except ValueError as error:
            raise InputError(f"seed_everything: {error}") from None

    def before_instantiate_classes(self) -> None:
        options = self.config[self.subcommand]
        for action in self._parser(self.subcommand)._actions:  # jsonargparse lets null pass for any type
            hint = getattr(action, "_typehint", None)
            if hint and type(None) not in get_args(hint) and options.get(action.dest, ...) is None:
                raise InputError(f"{action.dest} has no value")
        options.data.root = str(Path(options.data.root).expanduser().resolve())
        self.settings = yaml.safe_load(self._parser(self.subcommand).dump(options, skip_unset=False))

    def instantiate_classes(self) -> None:
        """Everything but the trainer, which waits until the inputs are known to be good."""
        try:
            self.config_init = self.parser.instantiate(self.config)
        except ValueError as error:
            raise error.__cause__ if isinstance(error.__cause__, InputError) else error from None
        self.datamodule, self.model = (
            self._get(self.config_init, "data"),
            self._get(self.config_init, "model"),
        )

    def _run_subcommand(self, subcommand: str) -> None:
        with _plain_errors():
            getattr(self, subcommand)()

    def _build_trainer(self, callbacks: list[Callback], **options: Any) -> None:
        given = dict(self._get(self.config_init, "trainer"))
        if self.calibrated:
            callbacks = [self._get(self.config_init, "calibration"), *callbacks]
        if given["enable_progress_bar"] is not False and not given["callbacks"]:
            callbacks.append(TQDMProgressBar(refresh_rate=10 if sys.stdout.isatty() else 100))
        plugins = given["plugins"] or []
        options["plugins"] = [SafeCheckpointIO(), *(plugins if isinstance(plugins, list) else [plugins])]
        if given["logger"] not in (None, True):
            options["logger"] = given["logger"]
        try:
            self.trainer = self._instantiate_trainer(
                given | options | {"use_distributed_sampler": False}, callbacks
            )
        except Exception as error:
            raise InputError(f"trainer: {error}") from None
        self.trainer.limit_test_batches = 1.0  # a bound from parts of episodes would not hold for whole ones
        self._check_trainer(str(given["strategy"]))

    def callbacks(self, run: Run) -> list[Callback]:
        """A command's own, for fitting or testing a run."""
        return []

    def parent(self) -> Run | None:
        """The run whose weights a calibrated model begins with."""
        return None

    def _check_trainer(self, strategy: str) -> None:
        """Refuse the trainer settings under which a run could not be calibrated and saved."""
        trainer = self.trainer
        if trainer.precision not in ("32-true", "bf16-mixed", "16-mixed"):
            raise InputError("trainer.precision must be 32, bf16-mixed or 16-mixed")
        if not trainer.limit_val_batches:
            raise InputError("trainer.limit_val_batches must not be 0")
        if re.search("spawn|fork|notebook", strategy):
            raise InputError("trainer.strategy must be ddp, whose first process keeps the results")
        # Lightning starts the other processes by repeating this one's command line.
        if trainer.world_size > 1 and sys.argv[1:2] != [self.kind]:
            raise InputError("several trainer.devices need a command of their own; give a sweep --cluster")

    def fit(self) -> None:
        if start := self.settings["ckpt_path"]:  # before the run folder changes
            load_weights(self.model, checkpoint := read_checkpoint(start), start)
            if (limit := self.settings["trainer"]["max_epochs"]) and 0 < limit <= checkpoint.get("epoch", 0):
                raise InputError(f"{start} is already past trainer.max_epochs={limit}")
        with self._folder() as (run, loggers), _plain_errors():
            self._build_trainer(
                [*self.callbacks(run), Stopwatch(), WandbMedia(), *checkpoints(run, self.model.monitor)],
                logger=loggers,
                enable_checkpointing=True,
                default_root_dir=run.root,  # where SLURM's requeueing looks for a checkpoint
            )
            resume = run.last if run.last.exists() and not run.holds(start) else start
            self.trainer.fit(self.model, self.datamodule, ckpt_path=resume)
            if not self.trainer.strategy.broadcast(run.best.exists()):  # stopped before any validation
                self.trainer.save_checkpoint(run.best)
            load_weights(self.model, read_checkpoint(run.best), run.best)
            # A loaded model computes in full precision, so that is what to calibrate.
            self.trainer.strategy.precision_plugin = Precision()
            validation = self.trainer.validate(self.model, self.datamodule, verbose=False)
            self.trainer.test(self.model, self.datamodule, verbose=False)
            if not self.trainer.is_global_zero:
                return
            results: Results = self.model.results
            results.metrics |= validation[0]
            if self.calibrated:
                self._get(self.config_init, "calibration").calibration.save(run.calibration)
            write_json(run.statistics, self.model.training_statistics())
            figures = results.save(run.root)
        print(f"\n{results}\n", *(f"Figure: {path}" for path in figures), f"Run: {run.root}", sep="\n")

    @contextmanager
    def _folder(self) -> Iterator[tuple[Run, list[Any]]]:
        """The run folder and loggers. Only the first of several processes writes."""
        if rank_zero_only.rank != 0:  # type: ignore[attr-defined]
            if not (root := self.settings["run_dir"] or os.environ.get(SHARED_RUN)):
                raise InputError("processes that a cluster starts together need --run_dir")
            yield Run(root), [CSVLogger(root, name="curves", version=0)]
            return
        splits = self._splits()
        if parent := self.parent():
            self._require_unseen(parent)
            splits["inherited"] = {code: code for code in sorted(parent.fingerprints())}
        with (
            claim(self.kind, self.settings, splits) as run,
            tracked(run.root, self.kind, self.settings, self._tracking()) as experiment,
        ):
            os.environ[SHARED_RUN] = str(run.root)
            experiment.define_metric("*", step_metric="trainer/global_step")
            yield run, [CSVLogger(run.root, name="curves"), WandbLogger(experiment=experiment)]

    def _splits(self) -> dict[str, dict[str, str]]:
        """Each split's episodes, with their fingerprints."""
        entries = self.datamodule.store.entries
        return {
            split: {name: entries[name].fingerprint for name in names}
            for split, names in self.datamodule.splits.items()
        }

    def _tracking(self) -> Tracking:
        """Seeds of one setting share a group, so W&B's grouped charts show their mean and spread."""
        tracking: Tracking = self._get(self.config_init, "wandb")
        settings = essential(self.settings)
        seed = settings.pop("seed_everything")
        code = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:6]
        group = tracking.group or f"{self.kind}-{self.model.label}-{code}"
        return replace(tracking, group=group, name=tracking.name or f"{group}-seed{seed}")

    def _restore(self) -> None:
        run = Run.open(self.settings["run_dir"], self.kind)
        self.model = load_module(type(self.model), self.settings["ckpt_path"] or run.best)
        self.model.check_layout(self.datamodule.layout, self.datamodule.store.root)
        self._require_unseen(run)
        self._build_trainer(self.callbacks(run), logger=False, enable_checkpointing=False)

    def _require_unseen(self, run: Run) -> None:
        """Refuse splits that would judge a model by episodes that it learned from in `run`."""
        trained, shaped = run.fingerprints("train"), run.fingerprints()
        for split, episodes in self._splits().items():
            learned = trained if split == "valid" else shaped
            if split != "train" and (seen := [name for name in episodes if episodes[name] in learned]):
                raise InputError(
                    f"{run.root} was trained on episode {seen[0]}, which is now in split {split}"
                )

    def validate(self) -> None:
        self._restore()
        metrics = self.trainer.validate(self.model, self.datamodule, verbose=False)[0]
        self.trainer.print(Table("Validation", ["metric", "value"], sorted(metrics.items())))

    def test(self) -> None:
        self._restore()
        self.trainer.test(self.model, self.datamodule, verbose=False)
        self.trainer.print(self.model.results)
