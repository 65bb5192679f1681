"""`vtwm policy` for the default learner."""

from pathlib import Path
from typing import ClassVar, Literal

from vtwm.callbacks.rounds import Judging, Rounds, deployed, on_cpu
from vtwm.callbacks.run_files import checkpoints
from vtwm.cli.training import TrainingCLI
from vtwm.control.experience import Experience
from vtwm.errors import InputError
from vtwm.experiments.learning import Problem
from vtwm.policy import replaying
from vtwm.policy.building import adopt
from vtwm.policy.learner import Learner
from vtwm.policy.methods import METHODS
from vtwm.report import learning
from vtwm.results import Results
from vtwm.runs import Run
from vtwm.runs.checkpoints import load_module
from vtwm.runs.fitting import fitting, save_results, start_of
from vtwm.runs.tracking import log_results
from vtwm.runs.trainer import build_trainer, quickest_precision
from vtwm.tasks.conditions import MAX_EPISODES
from vtwm.tasks.registry import BUILT_IN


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
        if options.adapt and options.demonstrator not in (None, "none"):
            raise InputError("--adapt starts from that policy, so leave out --demonstrator")
        if not (options.task or options.env or options.data.root):
            if self.command != "fit":
                raise InputError("a run's files never choose code, so name its --task or --env again")
            world = options.world_model and Run.open(options.world_model, "wm").load().layout.task
            options.task = world if world in BUILT_IN else "lift"
        if not options.task and (given := [n for n in ("touch", "rate", "stiffness") if options[n]]):
            raise InputError(f"--{given[0]} is a setting of a --task")
        if not (options.task or options.env) and (options.episodes or options.demonstrator):
            raise InputError("--episodes and --demonstrator need a --task or an --env to execute in")
        if options.episodes is not None and not 3 <= options.episodes <= MAX_EPISODES:
            raise InputError(f"--episodes must be from 3 to {MAX_EPISODES:,}, not {options.episodes}")
        if options.trainer.strategy in ("ddp", "auto") and options.trainer.devices != 1:
            options.trainer.strategy = "ddp_find_unused_parameters_true"  # not every update trains every head
        super().before_instantiate_classes()

    def _problem(self) -> Problem:
        options, data = self.config, self.datamodule
        seed, demonstrator = options.seed_everything, options.demonstrator or (options.adapt and "none")
        if options.task:
            settings = {"touch": options.touch, "rate_hz": options.rate, "stiffness": options.stiffness}
            return Problem.of_task(options.task, options.sensors, seed, demonstrator, **settings)
        if options.env:
            return Problem.of_env(options.env, seed, demonstrator)
        return Problem.of_store(data.store, data.splits["train"])

    def new_model(self) -> Learner:
        self.problem, options, settings = self._problem(), self.config, dict(self.settings["model"])
        if self.problem.practice:
            self.settings["demonstrator"] = self.problem.demonstrator or "none"
        if options.adapt:
            model = self._adapted(Run.open(options.adapt, "policy")).resumed(settings["lr"])
        else:
            world = options.world_model and Run.open(options.world_model, "wm").load().model
            settings |= {name: world.hparams[name] for name in ("members", "width", "latent") if world}
            model = Learner(**settings | self.problem.learner_settings(settings["without"] or []))
            if world:
                adopt(model.online.agent, world, options.world_model)
        if store := self.datamodule.store:
            model.check_layout(store.layout, store.root)
        return model

    def _adapted(self, run: Run) -> Learner:
        if run.settings().get("method") != "imagination":
            raise InputError(f"--adapt takes the default learner's runs; give {run.root} as --demonstrator")
        model = load_module(Learner, run.best)
        if not (model.gained or model.policy.demonstrator):
            raise InputError(f"{run.root} gained nothing over its demonstrator, so it has no policy to adapt")
        model.check_layout(
            self.problem.interface.layout, self.config.task or self.config.env or self.config.data.root
        )
        return model

    def saved_model(self) -> Learner:
        self.problem = self._problem()
        model = load_module(Learner, self.config.ckpt_path or Run.open(self.config.run_dir, "policy").best)
        model.check_layout(
            self.problem.interface.layout, self.config.task or self.config.env or self.config.data.root
        )
        return model

    def _recordings(self, split: str = "train") -> list[Experience]:
        data = self.datamodule
        return (
            self.problem.recordings(data.store, data.splits[split], self.model.policy.reads)
            if data.store
            else []
        )

    def _rounds(self) -> Rounds:
        options, problem = self.config, self.problem
        return Rounds(
            problem.practice,
            problem.demonstrating(),
            self._recordings,
            options.episodes or problem.usual_episodes,
            self.config_init.judging,
            options.seed_everything,
            "policy" if options.adapt else "world" if options.world_model else "",
        )

    def fit(self) -> None:
        rounds, given, model = self._rounds(), dict(self.config_init.trainer), self.model
        if not given["max_epochs"] or (
            self.problem.practice and not 0 < given["max_epochs"] < len(rounds.ends)
        ):
            given["max_epochs"] = len(rounds.ends)
        given["precision"] = quickest_precision(given)
        with fitting(self.kind, self.settings, model, self.splits) as (run, loggers):
            self.trainer = build_trainer(self.kind, given, run, [rounds, *checkpoints(run, None)], loggers)
            self.trainer.fit(model, self.datamodule, ckpt_path=start_of(run, self.config.ckpt_path))
            if not self.trainer.is_global_zero:
                return
            model.results = self._judged("test", rounds)
            if self.problem.practice:
                start = self.config.adapt or self.problem.demonstrator
                learning.add_rounds(model.results, rounds.history, rounds.kept, rounds.judged(), start)
            learning.rounds_table(rounds.history).save(run.root / "rounds.csv")
            log_results(loggers[-1].experiment, model.results)
            paths = [f"Figure: {path}" for path in save_results(model, run)]
        print(f"\n{model.results}\n", *paths, f"Run: {run.root}", sep="\n")

    def _judged(self, stream: str, rounds: Rounds) -> Results:
        agent, problem = on_cpu(self.model.policy), self.problem
        if not (practice := problem.practice):
            return learning.offline(replaying.distance(agent, self._recordings("valid")))
        kind, count = (
            ("test", rounds.test_episodes) if stream == "test" else ("validation", rounds.validation_episodes)
        )
        makers = {str(problem.demonstrator): make} if (make := problem.demonstrating()) else {}
        if self.model.gained or not makers:
            makers = {"policy": deployed(agent)} | makers
        episodes = {name: practice.execute(make, stream, range(count)) for name, make in makers.items()}
        return learning.executed(f"{practice.name}: {count} {kind} episodes", episodes)

    def validate(self) -> None:
        print(self._judged("tuning", self._rounds()))

    def test(self) -> None:
        print(self._judged("test", self._rounds()))
