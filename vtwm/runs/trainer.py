"""A Trainer under which a run can be calibrated, saved and continued, on a cluster too."""

import io
import logging
import os
import re
import sys
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar, TQDMProgressBar
from lightning.pytorch.plugins import TorchCheckpointIO
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities import rank_zero_only

from vtwm.errors import InputError
from vtwm.files import write_bytes
from vtwm.runs.checkpoints import read_checkpoint
from vtwm.runs.folder import Run

NOISE = (
    "LightningCLI's args parameter",
    "Checkpoint directory .* exists and is not empty",
    "There is a wandb run already in progress",
    "The number of training batches",
    ".*does not have many workers",
    "Your `IterableDataset` has `__len__` defined",
    ".*could not find the monitored key",
    ".*isinstance.treespec, LeafSpec.",
)


def quieten() -> None:
    """Hide what Lightning says of every run."""
    for pattern in NOISE:
        warnings.filterwarnings("ignore", pattern)
    for library in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(library).setLevel(logging.WARNING)


class SafeCheckpointIO(TorchCheckpointIO):
    """Replaces a checkpoint only with a whole one, and loads nothing but weights and settings."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        # Lightning saves one of these before SLURM requeues a job, and would from then on load it in place
        # of the weights that it is asked to validate or test. A requeued `fit` continues from last.ckpt.
        if not Path(path).name.startswith("hpc_ckpt_"):
            buffer = io.BytesIO()
            torch.save(checkpoint, buffer)
            write_bytes(Path(path), buffer.getvalue())

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return read_checkpoint(path)


class ProgressLines(ProgressBar):
    """In place of a bar, where the output is a file: a plain line after an epoch, at most every `PAUSE` s."""

    PAUSE, enabled, last = 10, True, 0.0

    def disable(self) -> None:
        self.enabled = False

    def enable(self) -> None:
        self.enabled = True

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        if self.enabled and time.monotonic() - self.last >= self.PAUSE:
            self.last = time.monotonic()
            metrics = "".join(f", {name} {value:.4g}" for name, value in trainer.progress_bar_metrics.items())
            print(f"Epoch {trainer.current_epoch + 1}, step {trainer.global_step}{metrics}", flush=True)


def is_first_process() -> bool:
    return rank_zero_only.rank == 0  # type: ignore[attr-defined]


def _listed(given: Any) -> list[Any]:
    return given if isinstance(given, list) else [given] if given else []


def quickest_precision(given: dict[str, Any]) -> Any:
    """The `trainer` section's own, or else bfloat16 on a processor whose products it makes thrice as fast."""
    on_processor = given["accelerator"] == "cpu" or not torch.accelerator.is_available()
    if given["precision"] is None and on_processor and torch.cpu.get_capabilities().get("avx512_bf16"):
        return "bf16-mixed"
    return given["precision"]


def build_trainer(
    kind: str, given: dict[str, Any], run: Run, callbacks: Sequence[Callback], loggers: Sequence[Any] = ()
) -> Trainer:
    """`given` is the user's `trainer` section. Without `loggers`, the trainer writes nothing."""
    if re.search("spawn|fork|notebook", str(given["strategy"])):
        raise InputError("trainer.strategy must be ddp, whose first process keeps the results")
    callbacks = [*_listed(given["callbacks"]), *callbacks]
    shown = given["enable_progress_bar"] is not False
    if shown and not any(isinstance(callback, ProgressBar) for callback in callbacks):
        callbacks.append(TQDMProgressBar(refresh_rate=10) if sys.stdout.isatty() else ProgressLines())
    options: dict[str, Any] = given | {
        "callbacks": callbacks,
        "logger": (list(loggers) or False) if given["logger"] in (None, True) else given["logger"],
        "enable_checkpointing": bool(loggers),
        "default_root_dir": run.best.parent,  # where no `hpc_ckpt_*` lies
        "plugins": [SafeCheckpointIO(), *_listed(given["plugins"])],
        "use_distributed_sampler": False,
    }
    first = is_first_process()
    try:
        trainer = Trainer(**options)
        # Lightning leaves it to SLURM to start the processes, even in a job with one task.
        if os.environ.get("SLURM_NTASKS") == "1" and trainer.world_size < trainer.num_devices:
            options["plugins"].append(LightningEnvironment())
            trainer = Trainer(**options)
    except Exception as error:
        raise InputError(f"trainer: {error}") from None
    trainer.limit_test_batches = 1.0  # a bound from parts of episodes would not hold for whole ones
    wanted = trainer.num_devices * trainer.num_nodes
    if trainer.world_size != wanted or (wanted == 1 and not first):
        raise InputError(
            f"trainer.devices × trainer.num_nodes is {wanted}, but the job has another number of processes"
        )
    if trainer.precision not in ("32-true", "bf16-mixed", "16-mixed"):
        raise InputError("trainer.precision must be 32, bf16-mixed or 16-mixed")
    if not trainer.limit_val_batches:
        raise InputError("trainer.limit_val_batches must not be 0")
    # Lightning starts the other processes by repeating this one's command line.
    if wanted > 1 and sys.argv[1:2] != [kind]:
        raise InputError("several trainer.devices need a command of their own; give a sweep --cluster")
    return trainer
