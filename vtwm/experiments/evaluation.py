"""Running several controllers on the same environments."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass, field, fields
from pathlib import Path

import numpy as np

from vtwm.control.base import Controller
from vtwm.envs.runner import Trace, traces
from vtwm.envs.sensors import TouchErrors
from vtwm.errors import InputError
from vtwm.files import read_json, write_json
from vtwm.results import Cell, Table
from vtwm.sim.base import Simulator
from vtwm.tasks.lift import spec
from vtwm.tasks.lift.conditions import PAPER_DOMAINS, LiftCondition, conditions
from vtwm.tasks.lift.metrics import Outcome, outcome
from vtwm.tasks.lift.simulators import open_simulator

MAX_TOTAL = 1_000_000
"""Episodes in one evaluation, over all controllers and domains."""


@dataclass(frozen=True)
class Trial:
    """The environments, and the rules by which episodes in them are judged."""

    domains: Sequence[str] = PAPER_DOMAINS
    episodes: int = 100
    """In each domain."""
    seed: int = 0
    stream: str = "evaluation"
    """`tuning` gives other environments, on which to choose settings and checkpoints."""
    simulator: str = "builtin"
    lowering: str = "hold"
    budget: float = spec.BUDGET
    errors: TouchErrors = field(default_factory=TouchErrors)

    def __post_init__(self) -> None:
        spec.require_budget(self.budget)
        if not self.domains or len(set(self.domains)) < len(self.domains):
            raise InputError(f"name at least one domain, and each once, not {', '.join(self.domains)}")

    def conditions(self) -> list[LiftCondition]:
        return [each for d in self.domains for each in conditions(d, self.episodes, self.stream, self.seed)]


@dataclass
class Evaluation:
    trial: Trial
    conditions: list[LiftCondition]
    outcomes: dict[str, list[list[Outcome]]]
    """For each controller, each of its runs' outcomes in each environment."""
    examples: list[dict[str, Trace]]
    """For some environments, each controller's first run in full."""

    def values(self, controller: str, measure: str) -> np.ndarray:
        """(runs, environments) of a numeric `Outcome` field; NaN where it is undefined."""
        return np.array(
            [[getattr(each, measure) for each in run] for run in self.outcomes[controller]], float
        )

    def episodes(self) -> Table:
        """A row for each episode."""
        measures = [entry.name for entry in fields(Outcome)]
        facts = ["needed_force", "box", "mass", "friction", "cap"]
        rows = [
            [
                name,
                condition.domain,
                condition.seed,
                *_cells(result, measures),
                *_cells(condition, facts),
                number,
                self.trial.budget,
            ]
            for name, runs in self.outcomes.items()
            for number, run in enumerate(runs)
            for condition, result in zip(self.conditions, run, strict=True)
        ]
        return Table("Episodes", ["controller", "domain", "seed", *measures, *facts, "run", "budget"], rows)


def _cells(source: object, names: list[str]) -> list[Cell]:
    return [_cell(getattr(source, name)) for name in names]


def _cell(value: Cell) -> Cell:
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

    with open_simulator(trial.simulator, workers) as simulator:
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
            list(traces(runs[0], shown, simulator, trial.lowering, trial.errors)) for runs in methods.values()
        ]
    evaluation.examples = [dict(zip(methods, same, strict=True)) for same in zip(*replays, strict=True)]
    return evaluation


def _judged(
    controller: Controller, batch: list[LiftCondition], simulator: Simulator, trial: Trial, saved: Path | None
) -> list[Outcome]:
    if saved and saved.exists():
        return [Outcome(*values) for values in read_json(saved)]
    executed = traces(controller, batch, simulator, trial.lowering, trial.errors)
    outcomes = [outcome(trace.episode(), trial.budget) for trace in executed]
    if saved:
        write_json(saved, list(map(astuple, outcomes)))
    return outcomes


def _examples(evaluation: Evaluation, count: int) -> list[LiftCondition]:
    """Each domain's first environments, with priority for those where the controllers' verdicts differ."""
    wins = np.array([evaluation.values(name, "success")[0] for name in evaluation.outcomes])
    ranked = [evaluation.conditions[i] for i in np.argsort(np.ptp(wins, axis=0) == 0, kind="stable")]
    return [each for d in evaluation.trial.domains for each in [c for c in ranked if c.domain == d][:count]]
