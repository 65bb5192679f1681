"""Test metrics, tables and figures in W&B."""

from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.loggers import WandbLogger

from vtwm.runs.tracking import log_results


class WandbMedia(Callback):
    """Logs the module's results. Put it after the callbacks that add to them."""

    def on_test_end(self, trainer: Trainer, pl_module: Any) -> None:
        for logger in trainer.loggers:
            if isinstance(logger, WandbLogger) and trainer.is_global_zero:
                log_results(logger.experiment, pl_module.results)
