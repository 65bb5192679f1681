"""Running several controllers on the same environments."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from vtwm.control.base import Controller
from vtwm.control.limits import require_budget
from vtwm.envs.runner import Trace, opened, traces
from vtwm.envs.sensors import TouchErrors
from vtwm.errors import InputError
from vtwm.files import read_json, write_json
from vtwm.results import Cell, Table
from vtwm.sim.base import Simulator
from vtwm.tasks.base import Task
from vtwm.tasks.conditions import Condition
from vtwm.tasks.registry import load_task

Outcome = dict[str, Any]
"""As `Task.outcome` gives it."""
MAX_TOTAL = 1_000_000
"""Episodes in one evaluation, over all controllers and domains."""
OWN_COLUMNS = ("controller", "run", "budget")


@dataclass(frozen=True)
class Trial:
    """The environments, and the rules by which episodes in them are judged."""

    domains: Sequence[str] = ()
    """By default the task's test domains."""
    episodes: int = 100
    """In each domain."""
    seed: int = 0
    stream: str = "evaluation"
    """`tuning` gives other environments, on which to choose settings and checkpoints."""
    simulator: str = "builtin"
    budget: float = math.nan
    """N; by default the task's."""
    errors: TouchErrors = field(default_factory=TouchErrors)
    task: Task = field(default_factory=lambda: load_task("lift"))
    estimator: str | None = None
    """The run through which the controllers were made to read the gels, for `setting` to name."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "domains", tuple(self.domains or self.task.test_domains))
        if self.budget is math.nan:
            object.__setattr__(self, "budget", self.task.budget)
        require_budget(self.budget)
        if len(set(map(self.task.place, self.domains))) < len(self.domains):
            raise InputError(f"name each domain once, not {', '.join(self.domains)}")

    def conditions(self) -> list[Condition]:
        drawn = (self.task.conditions(each, self.episodes, self.stream, self.seed) for each in self.domains)
        return [condition for domain in drawn for condition in domain]

    def setting(self) -> str:
        """What must stand beside a figure: the task, its settings, the budget and the sensors' faults."""
        settings = [f"{name} {value}" for name, value in self.task.settings().items()]
        settings += [f"force from the estimator {self.estimator}"] if self.estimator else []
        faults = self.errors.faults(self.task)
        return ", ".join([f"task {self.task.name}", *settings, f"budget {self.budget:g} N", *faults])


@dataclass
class Evaluation:
    trial: Trial
    conditions: list[Condition]
    outcomes: dict[str, list[list[Outcome]]]
    """For each controller, each of its runs' outcomes in each environment."""
    examples: list[dict[str, Trace]]
    """For some environments, each controller's first run in full."""

    def values(self, controller: str, measure: str) -> np.ndarray:
        """(runs, environments) of a column of flags or numbers; NaN where it is undefined."""
        return np.array([[each[measure] for each in run] for run in self.outcomes[controller]], float)

    def columns(self, kind: type) -> list[str]:
        """The outcomes' columns of flags (`bool`) or of numbers (`float`)."""
        first = next(iter(self.outcomes.values()))[0][0]
        return [name for name, x in first.items() if (float if type(x) is int else type(x)) is kind]

    def facts(self, name: str) -> np.ndarray:
        """(environments,) of one of the task's `facts`."""
        return np.array([self.trial.task.facts(condition)[name] for condition in self.conditions])

    def episodes(self) -> Table:
        """A row for each episode."""
        facts = list(map(self.trial.task.facts, self.conditions))
        rows = [
            {"controller": name, "domain": condition.domain, "seed": condition.seed}
            | outcome
            | {f"condition_{key}" if key in (*outcome, *OWN_COLUMNS) else key: x for key, x in known.items()}
            | {"run": number, "budget": self.trial.budget}
            for name, runs in self.outcomes.items()
            for number, run in enumerate(runs)
            for condition, known, outcome in zip(self.conditions, facts, run, strict=True)
        ]
        columns = list(dict.fromkeys(key for row in rows for key in row))
        return Table("Episodes", columns, [[_cell(row.get(key)) for key in columns] for row in rows])


def _cell(value: Any) -> Cell:
    if isinstance(value, float):
        return None if math.isnan(value) else float(f"{value:.8g}")
    return int(value) if isinstance(value, bool) else value


def evaluate(
    controllers: Mapping[str, Controller | Sequence[Controller]],
    trial: Trial | None = None,
    examples: int = 0,
    workers: int | None = None,
    progress: Callable[[int, int], object] = lambda done, total: None,
    saved: Path | None = None,
) -> Evaluation:
    """Run every controller in every environment. A list of controllers is the training seeds of one method.

    `examples` is how many environments of each domain to keep in full, for videos. `saved` is a folder for
    this evaluation alone, from which it continues after an interruption.
    """
    trial = trial or Trial()
    methods = {name: each if isinstance(each, Sequence) else [each] for name, each in controllers.items()}
    if not methods or not all(methods.values()):
        raise InputError("there is no controller to evaluate")
    total = sum(map(len, methods.values())) * len(trial.domains) * trial.episodes
    if total > MAX_TOTAL:
        raise InputError(f"that is {total:,} episodes in all, over the limit of {MAX_TOTAL:,}")
    evaluation, done = Evaluation(trial, trial.conditions(), {name: [] for name in methods}, []), 0

    with opened(trial.task, trial.simulator, workers) as simulator:
        for name, runs in methods.items():
            for controller in runs:
                evaluation.outcomes[name].append(judged := [])
                for first in range(0, len(evaluation.conditions), simulator.batch_size):
                    batch = evaluation.conditions[first : first + simulator.batch_size]
                    path = saved and saved / f"{done}-{done + len(batch)}.json"
                    judged += _judged(controller, batch, simulator, trial, path)
                    progress(done := done + len(batch), total)
        # Running the few examples again costs less than keeping every episode's states.
        shown = _examples(evaluation, examples)
        replays = [
            list(traces(trial.task, runs[0], shown, simulator, trial.errors)) for runs in methods.values()
        ]
    evaluation.examples = [dict(zip(methods, same, strict=True)) for same in zip(*replays, strict=True)]
    return evaluation


def _judged(
    controller: Controller, batch: list[Condition], simulator: Simulator, trial: Trial, saved: Path | None
) -> list[Outcome]:
    if saved and saved.exists():
        return read_json(saved)
    executed = traces(trial.task, controller, batch, simulator, trial.errors)
    outcomes = [
        {name: np.asarray(x).item() for name, x in each.outcome(trial.budget).items()} for each in executed
    ]
    if saved:
        write_json(saved, outcomes)
    return outcomes


def _examples(evaluation: Evaluation, count: int) -> list[Condition]:
    """Each domain's first environments, with priority for those where the controllers' verdicts differ."""
    wins = np.array([evaluation.values(name, "success")[0] for name in evaluation.outcomes])
    ranked = [evaluation.conditions[i] for i in np.argsort(np.ptp(wins, axis=0) == 0, kind="stable")]
    return [each for d in evaluation.trial.domains for each in [c for c in ranked if c.domain == d][:count]]
