"""`vtwm policy` for the default learner."""

from dataclasses import asdict
from pathlib import Path
from typing import ClassVar, Literal

import torch

from vtwm.callbacks.rounds import Judging, Rounds, deployed, on_cpu
from vtwm.callbacks.run_files import checkpoints
from vtwm.cli.training import TrainingCLI
from vtwm.control.experience import Experience
from vtwm.control.interface import Interface
from vtwm.control.policy import Policy
from vtwm.envs.practice import GymPractice, Maker, Practice, TaskPractice, recorded, recorded_interface
from vtwm.errors import InputError
from vtwm.experiments import named
from vtwm.policy import figures, judging, replaying
from vtwm.policy.learner import Learner
from vtwm.policy.methods import METHODS
from vtwm.results import Cell, Results, Table
from vtwm.runs import Run
from vtwm.runs.checkpoints import load_module
from vtwm.runs.fitting import fitting, save_results
from vtwm.runs.tracking import log_results
from vtwm.runs.trainer import build_trainer
from vtwm.tasks.base import Task
from vtwm.tasks.conditions import MAX_EPISODES
from vtwm.tasks.registry import BUILT_IN, load_task

EPISODES, STEPS = 2000, 200_000
"""The default number of episodes, unless they would have more steps than this."""
SIZES = ("members", "width", "latent")


class LearnerCLI(TrainingCLI):
    kind = "policy"
    sections: ClassVar = {"judging": Judging}
    single: ClassVar = TrainingCLI.single | {
        "method": (Literal[tuple(METHODS)], "imagination", "The presets in paper/ set it."),
        "task": (
            str | None,
            None,
            "lift, insert, wipe or module:Class; lift unless --env or --data.root is given.",
        ),
        "env": (str | None, None, "A Gymnasium id with continuous actions, in place of a task."),
        "touch": (
            Literal["force", "taxels", "gel"] | None,
            None,
            "What the task's pads give; by default force.",
        ),
        "sensors": (Literal["ideal", "realistic"], "realistic", "Whether the task's touch has errors."),
        "rate": (float | None, None, "The task's rate of control, in Hz."),
        "stiffness": (float | None, None, "Of the lift's finger servo, in N/m."),
        "demonstrator": (
            str | None,
            None,
            "The controller to start from, or none; by default the task's best.",
        ),
        "episodes": (
            int | None,
            None,
            "All that it executes to learn from; by default 2,000, or 200,000 steps.",
        ),
        "world_model": (str | None, None, "A default world model's run, whose weights it begins with."),
        "adapt": (str | None, None, "A learned policy's run, which it trains further."),
    }
    skipped: ClassVar = {"interface", "task", "corrects"}
    remembered = ("task", "env", "touch", "sensors", "rate", "stiffness", "demonstrator", "episodes")

    def before_instantiate_classes(self) -> None:
        options = self.config
        if options.task and options.env:
            raise InputError("give --task or --env, not both")
        if options.adapt and options.world_model:
            raise InputError("--adapt continues in that policy's own model, so leave out --world_model")
        for option in ("adapt", "world_model"):  # `latest` will mean another run later
            options[option] = options[option] and str(Path(options[option]).resolve())
        if not (options.task or options.env or options.data.root):
            if self.command != "fit":
                raise InputError("a run's files never choose code, so name its --task or --env again")
            options.task = "lift"
        if not options.task and (given := [n for n in ("touch", "rate", "stiffness") if options[n]]):
            raise InputError(f"--{given[0]} is a setting of a --task")
        if not (options.task or options.env) and (options.episodes or options.demonstrator):
            raise InputError("--episodes and --demonstrator need a --task or an --env to execute in")
        if options.episodes is not None and not 3 <= options.episodes <= MAX_EPISODES:
            raise InputError(f"--episodes must be from 3 to {MAX_EPISODES:,}, not {options.episodes}")
        if options.trainer.strategy in ("ddp", "auto") and options.trainer.devices != 1:
            options.trainer.strategy = "ddp_find_unused_parameters_true"  # not every update trains every head
        super().before_instantiate_classes()

    def _prepare(self) -> None:
        """The task, where episodes come from, and who demonstrates."""
        options, store = self.config, self.datamodule.store
        self.task: Task | None = None
        self.practice: Practice | None = None
        if options.task:
            settings = {"touch": options.touch, "rate_hz": options.rate, "stiffness": options.stiffness}
            self.task = task = load_task(options.task, **settings)
            self.practice = TaskPractice(task, options.sensors, options.seed_everything, task.needs_camera)
        elif options.env:
            self.practice = GymPractice(options.env, options.seed_everything)
        elif store.layout.task in BUILT_IN:
            self.task = load_task(
                store.layout.task, touch=store.source.get("touch"), rate_hz=store.layout.rate_hz
            )
        source = self.practice or self.task
        self.interface: Interface = (
            source.interface if source else recorded_interface(store, self.datamodule.splits["train"])
        )
        name = options.demonstrator or (
            self.task.best if self.task and self.practice and not options.adapt else None
        )
        if not options.demonstrator and name and self.task and "force" not in self.task.layout.observed:
            name = "script" if "script" in self.task.controllers() else None  # the best ones read the force
        self.shown = None if name == "none" else name
        self.demonstrator: Maker | None = None
        if self.shown:
            self.demonstrator = lambda budget: (
                named.controller(self.task, name, budget) if self.task else named.users(name)
            )
            self.demonstrator(None)  # refused before any folder is made

    def new_model(self) -> Learner:
        self._prepare()
        options, task, settings = self.config, self.task, dict(self.settings["model"])
        if options.adapt:
            if (run := Run.open(options.adapt, "policy")).settings().get("method") != "imagination":
                raise InputError(
                    f"--adapt takes the default learner's runs; give {run.root} as --demonstrator"
                )
            model = load_module(Learner, run.best).train()
            model.check_layout(
                self.interface.layout, self.practice.name if self.practice else options.data.root
            )
            return model.resumed(settings["lr"])
        if task and not task.needs_camera:
            cameras = [name for name, signal in task.layout.signals.items() if signal.kind == "camera"]
            settings["without"] = sorted({*cameras, *(settings["without"] or ())})
        if task and task.name in BUILT_IN:
            settings["task"] = {"name": task.name} | asdict(task)
            if self.shown in task.controllers() and self.shown != "script":
                policy = task.controllers()[self.shown](task.budget)
                settings["corrects"] = self.shown if isinstance(policy, Policy) else None
        world = options.world_model and Run.open(options.world_model, "wm").load().model
        model = Learner(
            self.interface.to_json(), **settings | ({n: world.hparams[n] for n in SIZES} if world else {})
        )
        if world:
            model.adopt(world, options.world_model)
        if store := self.datamodule.store:
            model.check_layout(store.layout, store.root)
        return model

    def saved_model(self) -> Learner:
        self._prepare()
        return load_module(Learner, self.config.ckpt_path or Run.open(self.config.run_dir, "policy").best)

    def _recordings(self, split: str = "train") -> list[Experience]:
        if not (store := self.datamodule.store):
            return []
        agent = self.model.policy
        wanted = {
            *agent.reads,
            *(name for name, signal in store.layout.signals.items() if not signal.is_image),
        }
        return [recorded(store.read(name, wanted), self.task) for name in self.datamodule.splits[split]]

    def _rounds(self) -> Rounds:
        options = self.config
        episodes = options.episodes or min(EPISODES, max(STEPS // (self.interface.steps or 1), 3))
        trained = "policy" if options.adapt else "world" if options.world_model else ""
        judged, seed = self.config_init.judging, options.seed_everything
        return Rounds(self.practice, self.demonstrator, self._recordings, episodes, judged, seed, trained)

    def fit(self) -> None:
        rounds, given, model = self._rounds(), dict(self.config_init.trainer), self.model
        most = len(rounds.ends) if self.practice or not given["max_epochs"] else given["max_epochs"]
        given["max_epochs"] = min(given["max_epochs"] or most, most)
        capable = torch.cpu.get_capabilities()
        on_cpu_alone = given["accelerator"] == "cpu" or not torch.accelerator.is_available()
        if given["precision"] is None and on_cpu_alone and (capable.get("avx512_bf16") or capable.get("amx_bf16")):
            given["precision"] = "bf16-mixed"  # a third quicker, on a processor that has it
        with fitting(self.kind, self.settings, model, self.splits) as (run, loggers):
            self.trainer = build_trainer(self.kind, given, run, [rounds, *checkpoints(run, None)], loggers)
            start = self.config.ckpt_path
            self.trainer.fit(
                model,
                self.datamodule,
                ckpt_path=run.last if run.last.exists() and not run.holds(start) else start,
            )
            if not self.trainer.is_global_zero:
                return
            model.results = self._executed("test", rounds) if self.practice else self._held_out()
            if self.practice:
                self._conclude(model.results, rounds)
            log_results(loggers[-1].experiment, model.results)
            paths = [f"Figure: {path}" for path in save_results(model, run)]
        print(f"\n{model.results}\n", *paths, f"Run: {run.root}", sep="\n")

    def _executed(self, stream: str, rounds: Rounds) -> Results:
        assert self.practice
        count = rounds.test_episodes if stream == "test" else rounds.validation_episodes
        makers = {"policy": deployed(on_cpu(self.model.policy))} if self.model.gained else {}
        if self.shown and self.demonstrator:
            makers[self.shown] = self.demonstrator
        found = {
            name: judging.means(self.practice.execute(make, stream, range(count)))
            for name, make in makers.items()
        }
        columns = list(dict.fromkeys(name for each in found.values() for name in each))
        rows: list[list[Cell]] = [[name, *map(each.get, columns)] for name, each in found.items()]
        title = f"{self.practice.name}: {count} {'test' if stream == 'test' else 'validation'} episodes"
        metrics = {f"executed/{name}": x for name, x in next(iter(found.values())).items()}
        return Results(
            metrics | {"executed/episodes": count}, {"executed": Table(title, ["", *columns], rows)}
        )

    def _conclude(self, results: Results, rounds: Rounds) -> None:
        history = rounds.history
        judged = rounds.validation_episodes * (
            sum("valid/return" in each for each in history) + bool(len(rounds.baseline))
        )
        results.metrics |= {
            "rounds/kept": rounds.kept,
            "rounds/collected": history[-1]["episodes"],
            "rounds/judged": judged,
        }
        start = f"the policy of {self.config.adapt}" if self.config.adapt else self.shown
        results.notes.append(
            (
                f"Kept the policy of round {rounds.kept}."
                if rounds.kept
                else f"It gained nothing over {start}, so the run hands that over."
            )
            + f" It learned from {history[-1]['episodes']} episodes and chose by {judged} others; the test episodes are neither."
        )
        names = list(dict.fromkeys(name for each in history for name in each))
        results.figures["rounds"] = figures.learning_curves(history, rounds.kept)
        Table("Rounds", names, [list(map(each.get, names)) for each in history]).save(
            Path(self.trainer.default_root_dir).parent / "rounds.csv"
        )

    def _held_out(self) -> Results:
        """Without executing it, all that can be said of a policy is how near the recordings it stays."""
        agent = on_cpu(self.model.policy)
        distance = replaying.distance(agent, self._recordings("valid"))
        note = (
            "Nothing was executed, so this says nothing of success. Try it under a force limit of your own."
        )
        table = Table(
            "On the validation episodes",
            ["metric", "value"],
            [["distance from the recorded commands ÷ their spread", distance]],
        )
        return Results({"valid/distance": distance}, {"recorded": table}, notes=[note])

    def validate(self) -> None:
        print(self._executed("tuning", self._rounds()) if self.practice else self._held_out())

    def test(self) -> None:
        print(self._executed("test", self._rounds()) if self.practice else self._held_out())
