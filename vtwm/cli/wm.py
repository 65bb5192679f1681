"""`vtwm wm`: fit, validate or test a world model."""

from typing import ClassVar

from vtwm.callbacks.bands import BandCalibration
from vtwm.cli.training import TrainingCLI
from vtwm.datamodules.windows import WindowDataModule
from vtwm.world.module import WorldModel


class WorldModelCLI(TrainingCLI):
    kind = "wm"
    sections: ClassVar = {"calibration": BandCalibration}

    def new_model(self) -> WorldModel:
        data, settings = self.datamodule, self.settings["model"]
        if settings["network"] == "residual" and settings["members"] != 1:
            data.cross_fit()
        folds = {data.store.entries[name].fingerprint: place for name, place in data.folds.items()}
        return WorldModel(data.layout.to_json(), **settings, folds=folds)

    def saved_model(self) -> WorldModel:
        model = super().saved_model()
        if model.folds:
            self.datamodule.cross_fit()
        return model


def main(argv: list[str]) -> None:
    WorldModelCLI(WorldModel, WindowDataModule, argv)
