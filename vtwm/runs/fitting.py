"""What `fit` does in a run folder: train or continue, take the best weights, test them and save it all."""

import hashlib
import json
import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import lightning
from lightning import Trainer
from lightning.pytorch.loggers import CSVLogger, WandbLogger
from lightning.pytorch.plugins import Precision
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from vtwm.errors import InputError
from vtwm.files import write_json
from vtwm.runs.checkpoints import load_weights, read_checkpoint
from vtwm.runs.claiming import claim
from vtwm.runs.folder import Run
from vtwm.runs.settings import essential
from vtwm.runs.splits import Splits
from vtwm.runs.tracking import Tracking, tracked
from vtwm.runs.trainer import is_first_process

SHARED_RUN = "VTWM_RUN_DIR"
"""Tells the processes that Lightning starts which folder the first one chose."""


@contextmanager
def plain_errors() -> Iterator[None]:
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
        if not is_first_process() and "by peer" in str(error):
            raise InputError("another process of this run has stopped") from None
        raise


@contextmanager
def fitting(
    kind: str, settings: dict[str, Any], model: Any, splits: Splits
) -> Iterator[tuple[Run, list[Any]]]:
    """The run folder and its loggers, until the run is finished. Only the first process writes."""
    if start := settings["ckpt_path"]:  # before the run folder changes
        load_weights(model, checkpoint := read_checkpoint(start), start)
        if (limit := settings["trainer"]["max_epochs"]) and 0 < limit <= checkpoint.get("epoch", 0):
            raise InputError(f"{start} is already past trainer.max_epochs={limit}")
    if not is_first_process():
        if not (root := settings["run_dir"] or os.environ.get(SHARED_RUN)):
            raise InputError("processes that a cluster starts together need --run_dir")
        with plain_errors():
            yield Run(root), [CSVLogger(root, name="curves", version=0)]
        return
    with (
        claim(kind, settings, splits) as run,
        tracked(run.root, kind, settings, _grouped(f"{kind}-{model.label}", settings)) as experiment,
        plain_errors(),
    ):
        os.environ[SHARED_RUN] = str(run.root)
        experiment.define_metric("*", step_metric="trainer/global_step")
        yield run, [CSVLogger(run.root, name="curves"), WandbLogger(experiment=experiment)]


def _grouped(label: str, settings: dict[str, Any]) -> Tracking:
    """Seeds of one setting share a group, so W&B's grouped charts show their mean and spread."""
    tracking, learned = Tracking(**settings["wandb"]), essential(settings)
    seed = learned.pop("seed_everything")
    code = hashlib.sha256(json.dumps(learned, sort_keys=True).encode()).hexdigest()[:6]
    group = tracking.group or f"{label}-{code}"
    return replace(tracking, group=group, name=tracking.name or f"{group}-seed{seed}")


def start_of(run: Run, given: str | None) -> Path | str | None:
    """The checkpoint from which a fit continues: an interrupted run's own, or else the one `given`."""
    return run.last if run.last.exists() and not run.holds(given) else given


def train_and_test(trainer: Trainer, model: Any, datamodule: Any, run: Run, start: str | None) -> None:
    """Leaves the best weights in `model`, and their figures in `model.results`."""
    trainer.fit(model, datamodule, ckpt_path=start_of(run, start))
    if not trainer.strategy.broadcast(run.best.exists()):  # stopped before any validation
        trainer.save_checkpoint(run.best)
    load_weights(model, read_checkpoint(run.best), run.best)
    # A loaded model computes in full precision, so that is what to calibrate.
    trainer.strategy.precision_plugin = Precision()
    validation = trainer.validate(model, datamodule, verbose=False)
    trainer.test(model, datamodule, verbose=False)
    model.results.metrics |= validation[0]


def save_results(model: Any, run: Run) -> list[Path]:
    """Returns the figures' paths."""
    write_json(run.statistics, model.training_statistics())
    return model.results.save(run.root)
