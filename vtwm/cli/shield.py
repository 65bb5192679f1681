"""`vtwm shield`: fit, validate, test or certify a shield."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from vtwm.callbacks.rounds import on_cpu
from vtwm.callbacks.run_files import checkpoints
from vtwm.callbacks.shielding import ShieldRounds
from vtwm.cli import shield_certify
from vtwm.cli.learner import LearnerCLI
from vtwm.cli.training import TrainingCLI
from vtwm.control.limits import require_budget
from vtwm.control.policy import Policy
from vtwm.datamodules.replay import ReplayDataModule
from vtwm.envs.sensors import TouchErrors
from vtwm.errors import InputError
from vtwm.experiments import margins
from vtwm.experiments.evaluation import Trial
from vtwm.experiments.shielding import Executed, Recorded
from vtwm.files import write_json
from vtwm.report.shield import episode_figure, write_video
from vtwm.results import Results, Table
from vtwm.runs import Run
from vtwm.runs.checkpoints import load_module
from vtwm.runs.fitting import fitting, save_results, start_of
from vtwm.runs.splits import require_unseen
from vtwm.runs.tracking import log_results
from vtwm.runs.trainer import build_trainer, quickest_precision
from vtwm.shield.episodes import Seen
from vtwm.shield.module import ShieldModule
from vtwm.shield.runtime import CERTIFICATE
from vtwm.shield.shield import FREE, GENTLE, Shield
from vtwm.tasks.conditions import MAX_EPISODES
from vtwm.tasks.registry import load_task

EPISODES = 2560
OF_A_TASK = ("touch", "rate", "stiffness", "others", "episodes")


class ShieldCLI(TrainingCLI):
    kind = "shield"
    sections: ClassVar = {"certifying": margins.Certifying}
    single: ClassVar = (
        TrainingCLI.single
        | {name: LearnerCLI.single[name] for name in ("touch", "sensors", "rate", "stiffness")}
        | {
            "task": (
                str | None,
                None,
                "lift, insert, wipe or module:Class; lift unless --data.root is given.",
            ),
            "controller": (str | None, None, "The one to shield; by default the task's script."),
            "others": (list[str] | None, None, "More controllers to learn and be certified around."),
            "episodes": (int | None, None, f"All that it executes to learn from; by default {EPISODES:,}."),
            "budget": (float | None, None, "For a store: N that `peak` must stay under."),
            "limits": (dict[str, list[float | None]] | None, None, "For a store: {SIGNAL: [LOW, HIGH]}."),
            "margin": (float | None, None, "In place of the one that it would choose."),
            "leeway": (float | None, None, "Likewise: how far it may command what was not proposed."),
            "video": (bool, True, "Whether to film an episode of a task."),
        }
    )
    skipped: ClassVar = {"interface", "task", "sides"}
    remembered = ("task", "touch", "sensors", "rate", "stiffness", "controller", "budget", "limits")

    def before_instantiate_classes(self) -> None:
        options, stored = self.config, bool(self.config.data.root)
        if stored and options.task:
            raise InputError("give --task or --data.root, not both")
        if given := [
            name for name in (OF_A_TASK if stored else ("budget", "limits")) if options[name] is not None
        ]:
            raise InputError(f"--{given[0]} goes with {'--task' if stored else '--data.root'}")
        if not (stored or (options.task and options.controller)) and self.command != "fit":
            raise InputError("a run's files never choose code, so name its --task and --controller again")
        options.task = options.task or (None if stored else "lift")
        if options.budget is not None:
            require_budget(options.budget)
        if options.margin is not None and not 0 <= options.margin <= 1:
            raise InputError(f"--margin is a share of a limit's scale, from 0 to 1, not {options.margin}")
        if options.leeway is not None and not 0 <= options.leeway <= FREE:
            raise InputError(f"--leeway must be from 0 to {FREE:g}, not {options.leeway}")
        if options.episodes is not None and not 2 <= options.episodes <= MAX_EPISODES:
            raise InputError(f"--episodes must be from 2 to {MAX_EPISODES:,}, not {options.episodes}")
        if not (options.trainer.max_epochs or 0) > 0:
            raise InputError("trainer.max_epochs is the number of rounds, and must be positive")
        if options.trainer.strategy in ("ddp", "auto") and options.trainer.devices != 1:
            options.trainer.strategy = "ddp_find_unused_parameters_true"  # not every update trains every head
        super().before_instantiate_classes()

    def _open_source(self) -> None:
        options, data = self.config, self.datamodule
        self.source: Any
        if data.store:
            self.source = Recorded(data.store, data.splits["train"], options.limits, options.budget)
            task = self.source.task
        else:
            task = load_task(
                options.task, touch=options.touch, rate_hz=options.rate, stiffness=options.stiffness
            )
        name = options.controller or ("script" if task and "script" in task.controllers() else None)
        self.settings["controller"] = name and _resolved(name)
        if data.store:
            return
        if not name:
            raise InputError(f"the task {task.name} has no script, so give --controller")
        errors, names = (
            TouchErrors.named(options.sensors),
            list(dict.fromkeys([name, *(options.others or ())])),
        )
        self.source = Executed(task, names, errors, options.seed_everything)
        self.trial = Trial(seed=options.seed_everything, errors=errors, task=task)

    def new_model(self) -> ShieldModule:
        self._open_source()
        settings = self.settings["model"]
        return ShieldModule(**settings | self.source.settings(settings["without"] or []))

    def saved_model(self) -> ShieldModule:
        self._open_source()
        model = load_module(
            ShieldModule, self.config.ckpt_path or Run.open(self.config.run_dir, self.kind).best
        )
        store = self.datamodule.store
        model.check_layout(
            store.layout if store else self.source.task.layout, store.root if store else "the task"
        )
        return model

    def _recordings(self, *splits: str) -> list[Seen]:
        own = self.datamodule.splits
        names = [name for split in own if split.startswith(splits) for name in own[split]]
        return self.source.episodes(names, self.model.shield.reads)

    def _round(self, make: Callable[[], Policy], number: int) -> list[Seen]:
        if self.datamodule.store:
            return [] if number else self._recordings("train")
        total, rounds = self.config.episodes or EPISODES, self.config.trainer.max_epochs
        return self.source.episodes(
            make, range(-(-total * number // rounds), -(-total * (number + 1) // rounds))
        )

    def fit(self) -> None:
        given, model, options = dict(self.config_init.trainer), self.model, self.config
        given["precision"] = quickest_precision(given)
        with fitting(self.kind, self.settings, model, self.splits) as (run, loggers):
            callbacks = [ShieldRounds(self._round, options.seed_everything), *checkpoints(run, None)]
            self.trainer = build_trainer(self.kind, given, run, callbacks, loggers)
            self.trainer.fit(model, self.datamodule, ckpt_path=start_of(run, options.ckpt_path))
            shield: Any = on_cpu(model.shield)
            certificate, model.results = self._calibrated(shield)
            shield = margins.with_margin(shield, certificate["margin"], certificate["leeway"])
            model.shield.load_state_dict(shield.state_dict())
            self.trainer.save_checkpoint(run.best, weights_only=True)
            if not self.trainer.is_global_zero:
                return
            write_json(run.root / CERTIFICATE, certificate)
            if not self.datamodule.store:
                self._show(shield, run)
            log_results(loggers[-1].experiment, model.results)
            paths = [f"Figure: {path}" for path in save_results(model, run)]
        print(f"\n{model.results}\n", *paths, f"Run: {run.root}", sep="\n")

    def _calibrated(self, shield: Shield) -> tuple[dict[str, Any], Results]:
        """The certificate has the margin and the leeway to use."""
        margin, leeway = self.config.margin, self.config.leeway
        if self.datamodule.store:
            shield.leeway.fill_(GENTLE if leeway is None else leeway)
            return margins.from_recordings(shield, self._recordings("valid", "calibration"), margin)
        setting = self.source.controllers, self.trial, self.config_init.certifying
        tried = (
            margins.MARGINS if margin is None else [margin],
            margins.LEEWAYS if leeway is None else [leeway],
        )
        return margins.learn_then_test(shield, *setting, *tried)

    def _show(self, shield: Shield, run: Run) -> None:
        """A figure and a video of one test episode."""
        name, task = self.source.controllers[0], self.trial.task
        trace, history = margins.example(shield, name, replace(self.trial, stream="test", episodes=2))
        title = f"{name} behind the shield; {trace.condition.domain}: {task.caption(trace.condition)}"
        figure = episode_figure(shield, trace, history, f"{title}\nbuiltin simulator, {self.trial.setting()}")
        self.model.results.figures["shielded"] = figure
        if self.config.video:
            write_video(run.root / "videos" / "shielded.mp4", figure, trace)

    def _judged(self, split: str, stream: str) -> Results:
        shield, plan = self.model.shield, self.config_init.certifying
        if self.datamodule.store:
            require_unseen(Run(self.config.run_dir), self.splits)
            return replace(
                margins.from_recordings(shield, self._recordings(split), float(shield.margin))[1], notes=[]
            )
        trial, rows = replace(self.trial, stream=stream), []
        for name in self.source.controllers:
            for label, own in ((name, None), (f"{name}, shielded", shield)):
                rows.append(
                    [label, *margins.shares(margins.executed(own, name, trial, plan.tuning_episodes))]
                )
        return Results(
            tables={
                "executed": Table(f"On {stream} episodes: {trial.setting()}", ["", *margins.SHARES], rows)
            }
        )

    def validate(self) -> None:
        print(self._judged("valid", "tuning"))

    def test(self) -> None:
        print(self._judged("test", "test"))


def _resolved(name: str) -> str:
    """A run's `latest` will mean another run later."""
    return str(Path(name).resolve()) if Run(name).marker.is_file() else name


def main(argv: list[str]) -> None:
    if argv[:1] == ["certify"]:
        shield_certify.main(argv[1:])
    else:
        ShieldCLI(ShieldModule, ReplayDataModule, argv)
