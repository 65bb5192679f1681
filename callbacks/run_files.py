"""Checkpoints and timing in the run folder."""

import time
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint

from vtwm.runs import Run


class LastCheckpoint(ModelCheckpoint):
    """A class of its own, as Lightning tells callbacks' saved states apart by class."""

    def on_load_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        """Tell a moved run's callbacks where it is now. Lightning would forget the best score."""
        folder = str(self.dirpath)
        if Path(str(trainer.ckpt_path)).resolve().parent != Path(folder):
            return

        def moved(path: Any) -> str:
            return path and str(Path(folder, Path(path).name))

        for state in checkpoint["callbacks"].values():
            if "dirpath" in state:
                state |= {name: moved(state[name]) for name in ("best_model_path", "kth_best_model_path")}
                state["best_k_models"] = {moved(path): x for path, x in state["best_k_models"].items()}
                state["dirpath"] = folder


def checkpoints(run: Run, monitor: str | None) -> list[Callback]:
    """Best before last: a run killed between the two repeats the epoch and loses neither."""
    shared: dict[str, Any] = {
        "dirpath": run.best.parent,
        "enable_version_counter": False,
        "save_on_train_epoch_end": True,
    }
    return [
        ModelCheckpoint(filename=run.best.stem, monitor=monitor, **shared),
        LastCheckpoint(filename=run.last.stem, **shared),
    ]


class Stopwatch(Callback):
    """Logs `train/seconds` beside each validation, so that curves can be compared against time."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._since = 0.0

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._since = time.perf_counter() - self.seconds

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self.seconds = time.perf_counter() - self._since
            pl_module.log("train/seconds", self.seconds, sync_dist=True)

    def state_dict(self) -> dict[str, Any]:
        return {"seconds": self.seconds}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.seconds = state_dict["seconds"]
