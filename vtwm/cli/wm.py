"""`vtwm wm`: fit, validate or test a world model."""

from pathlib import Path
from typing import ClassVar

from vtwm.callbacks.bands import BandCalibration
from vtwm.cli.training import TrainingCLI
from vtwm.datamodules.windows import WindowDataModule
from vtwm.errors import InputError
from vtwm.runs.checkpoints import read_checkpoint
from vtwm.world.module import WorldModel


class WorldModelCLI(TrainingCLI):
    kind = "wm"
    sections: ClassVar = {"calibration": BandCalibration}

    def before_instantiate_classes(self) -> None:
        model = self.config.model
        if self.command == "fit" and model.image_encoder and Path(model.image_encoder).is_dir():
            model.image_encoder = str(Path(model.image_encoder).resolve())
        super().before_instantiate_classes()

    def new_model(self) -> WorldModel:
        """Training from a checkpoint keeps its folds. With none, its members have all seen its episodes."""
        data, settings, start = self.datamodule, self.settings["model"], self.config.ckpt_path
        earlier = read_checkpoint(start).get("hyper_parameters", {}) if start else {}
        if "shapes" in earlier.get("layout", {}):
            raise InputError(f"{start} is of run format 1, whose networks load but train no further")
        if start:  # its weights say which layers there are
            settings["estimate_targets"] = earlier.get("estimate_targets", False)
        known = earlier.get("folds") or {}
        if settings["network"] == "residual" and settings["members"] != 1 and (known or not start):
            data.cross_fit(known)
        folds = {data.store.entries[name].fingerprint: place for name, place in data.folds.items()}
        return WorldModel(data.layout.to_json(), **settings, folds=folds and known | folds)

    def saved_model(self) -> WorldModel:
        model = super().saved_model()
        self.datamodule.store.identify_by(model.layout)
        if model.folds:
            self.datamodule.cross_fit(model.folds)
        return model


def main(argv: list[str]) -> None:
    WorldModelCLI(WorldModel, WindowDataModule, argv)
