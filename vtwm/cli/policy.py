"""`vtwm policy`: fit, validate or test a controller."""

from pathlib import Path
from typing import Any, ClassVar, Literal

from lightning import Callback

from vtwm import conf
from vtwm.callbacks.execution import Execution
from vtwm.cli.arguments import split_words, values_of
from vtwm.cli.learner import LearnerCLI
from vtwm.cli.training import TrainingCLI
from vtwm.datamodules.control import ControlDataModule
from vtwm.datamodules.replay import ReplayDataModule
from vtwm.errors import InputError
from vtwm.files import read_yaml
from vtwm.policy.learner import Learner
from vtwm.policy.methods import METHODS, method
from vtwm.runs import Run


class PaperCLI(TrainingCLI):
    kind = "policy"
    sections: ClassVar = {"judging": Execution}
    single: ClassVar = TrainingCLI.single | {
        "method": (Literal[tuple(METHODS)], "actor-critic", "The presets in paper/ set it."),
        "world_model": (str | None, None, "The run of the world model to imagine in."),
    }
    derived = ("model.world",)

    def before_instantiate_classes(self) -> None:
        options = self.config
        options.trainer.max_epochs = options.trainer.max_epochs or 5
        if self.command == "fit":
            self._open_source()
        # Each stage trains only some of the weights.
        if options.trainer.strategy == "ddp" or (
            options.trainer.strategy == "auto" and options.trainer.devices != 1
        ):
            options.trainer.strategy = "ddp_find_unused_parameters_true"
        super().before_instantiate_classes()

    def _open_source(self) -> None:
        """The run that this one builds on, whose store is also the default."""
        options = self.config
        if options.world_model:
            options.world_model = str(Path(options.world_model).resolve())  # `latest` will change
            self.source = Run.open(options.world_model, "wm")
        elif "world" in options.model or options.data.root is None:
            raise InputError(
                "give --world_model RUN" + " or --data.root DATA" * ("world" not in options.model)
            )
        if options.data.root is None:
            recorded = self.options.plain(self.source.settings()).get("data", {})
            if not (root := recorded.get("root")) or not Path(root).exists():
                raise InputError(f"{self.source.root} was trained on {root}, which is gone; give --data.root")
            options.data.root, options.data.split = root, options.data.split or recorded.get("split")

    def new_model(self) -> Any:
        """A checkpoint's settings go straight to the module: the parser would import what they name."""
        settings, store = self.settings["model"], self.datamodule.store
        if not self.config.world_model:
            return super().new_model()
        world = self.source.load()
        if "world" in settings:
            margins = {name: world.calibration.margin(name) for name in world.calibration.scores}
            settings["world"] = dict(world.model.hparams, digest=world.calibration.model, margins=margins)
        model = super().new_model()
        model.adopt(world.model, store)
        return model

    def callbacks(self, run: Run) -> list[Callback]:
        return [self.config_init.judging]


def _method(words: list[str]) -> object:
    """Which options exist depends on the method, so it is read first."""
    folders = [] if words[:1] == ["fit"] else values_of(words, "--run_dir")
    sources = [Run.open(folder, "policy").settings() for folder in folders[-1:]]
    sources += [read_yaml(conf.find(name)) for name in values_of(words, "--config", "-c")]
    names = [source["method"] for source in sources if "method" in source]
    if ["", *names, *values_of(words, "--method")][-1] == "grip":
        raise InputError("the method grip trains no more; `vtwm evaluate` judges its saved runs")
    return ["imagination", *names, *values_of(words, "--method")][-1]


def main(argv: list[str]) -> None:
    if (module := method(_method(split_words(argv)))) is Learner:
        LearnerCLI(module, ReplayDataModule, argv)
    else:
        PaperCLI(module, ControlDataModule, argv)
