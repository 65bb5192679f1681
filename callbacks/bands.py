"""Calibrates a world model's bands before it is tested."""

from typing import Any

from lightning import Callback

from vtwm.calibration import Calibration, check_alpha
from vtwm.episodes.pieces import recordings
from vtwm.errors import InputError
from vtwm.runs.checkpoints import digest
from vtwm.world.calibrating import calibrate


class BandCalibration(Callback):
    def __init__(self, alpha: float = 0.1, stride: int = 1) -> None:
        """Conformal calibration with one score an episode.

        Args:
            alpha: The share of episodes on which a signal's band may fail.
            stride: The bounds hold for the windows that start every this many steps.
        """
        check_alpha(alpha)
        if stride < 1:
            raise InputError(f"calibration.stride must be at least 1, not {stride}")
        self.alpha, self.stride = alpha, stride
        self.calibration: Calibration | None = None

    def on_test_start(self, trainer: Any, pl_module: Any) -> None:
        data = trainer.datamodule
        folds = [place % pl_module.network.members for place in data.folds.values()]
        windows = data.trajectories(data.calibration_episodes)
        pieces = recordings(data.store, data.calibration_episodes)
        self.calibration = calibrate(
            pl_module, windows, self.alpha, self.stride, digest(pl_module), folds, pieces
        )
        pl_module.calibration = self.calibration
