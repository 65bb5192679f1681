"""`vtwm wm`: fit, validate or test a world model."""

from vtwm.cli.training import TrainingCLI
from vtwm.datamodules.windows import WindowDataModule
from vtwm.world.module import WorldModel


class WorldModelCLI(TrainingCLI):
    kind = "wm"


def main(argv: list[str]) -> None:
    WorldModelCLI(WorldModel, WindowDataModule, argv)
