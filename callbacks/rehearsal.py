"""Executes a policy on the built-in simulator while it trains. The only link from training to a simulator."""

import copy
import math
import shutil
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from lightning import Callback

from vtwm.envs.recording import Part, recorded
from vtwm.envs.runner import run
from vtwm.episodes.store import MANIFEST, Store
from vtwm.errors import InputError
from vtwm.policy import figures
from vtwm.policy.base import Policy
from vtwm.policy.grip_module import GripLearner
from vtwm.policy.runtime import GuardedController
from vtwm.results import Cell, Results, Table
from vtwm.tasks.lift import spec
from vtwm.tasks.lift.builtin import Builtin
from vtwm.tasks.lift.conditions import MAX_EPISODES, PAPER_DOMAINS, conditions
from vtwm.tasks.lift.explore import Explore
from vtwm.tasks.lift.metrics import outcome
from vtwm.tasks.lift.probe import Exploring, GripPolicy

Score = dict[str, float]


@dataclass
class RehearsalConfig:
    """Episodes that training executes on the built-in simulator.

    Args:
        episodes: For the default policy, `broad` episodes to collect before each epoch.
        spread: The standard deviation of the logarithm of their grip's reserve.
        explore_share: Of the first epoch's episodes, those that the controller `explore` runs.
        validation_episodes: In each domain, to judge the policy on. No training or evaluation has them.
        validation_domains: Their domains.
    """

    episodes: int = 450
    spread: float = 0.035
    explore_share: float = 0.15
    validation_episodes: int = 50
    validation_domains: list[str] = field(default_factory=lambda: [*PAPER_DOMAINS, "broad"])


class Rehearsal(Callback):
    """Judges any policy when testing ends."""

    def __init__(self, config: RehearsalConfig) -> None:
        if not (
            0 <= config.episodes <= MAX_EPISODES and config.spread >= 0 and 0 <= config.explore_share < 1
        ):
            raise InputError("rehearsal: episodes and spread must be at least 0, and explore_share under 1")
        self.config = config
        self.conditions = [
            each
            for domain in config.validation_domains
            for each in conditions(domain, config.validation_episodes, "tuning")
        ]
        if not self.conditions:
            raise InputError("rehearsal.validation_domains must name a domain")

    def score(self, trainer: Any, policy: Policy) -> Score:
        """The first process executes it, and tells the others."""
        score: Score = {}
        if trainer.is_global_zero:
            module = trainer.lightning_module
            budget = module.hparams.get("budget", spec.BUDGET)
            episodes = run(GuardedController(_on_cpu(policy), budget), self.conditions)
            outcomes = [outcome(episode, budget) for episode in episodes]
            for measure in ("success", "lifted", "dropped", "violated"):
                score[f"executed/{measure}"] = float(np.mean([getattr(each, measure) for each in outcomes]))
            grips = [each.grip_force for each in outcomes if each.success]
            score["executed/grip_force"] = float(np.mean(grips)) if grips else math.nan
            if isinstance(module, GripLearner) and isinstance(policy, GripPolicy):
                score |= module.expectation(policy, episodes)
        return trainer.strategy.broadcast(score)

    def on_test_end(self, trainer: Any, pl_module: Any) -> None:
        self.report(pl_module.results, {"policy": self.score(trainer, pl_module.policy)}, "policy")

    def report(self, results: Results, scores: dict[str, Score], final: str) -> None:
        title = (
            f"On the built-in simulator, {self.config.validation_episodes} validation episodes in each of "
            + ", ".join(self.config.validation_domains)
        )
        columns = [name.removeprefix("executed/").replace("/", " ") for name in scores[final]]
        rows: list[list[Cell]] = [[name, *score.values()] for name, score in scores.items()]
        results.tables["executed"] = Table(title, ["", *columns], rows)
        results.metrics |= scores[final] | {"executed/episodes": len(self.conditions)}


class Rounds(Rehearsal):
    """For the default policy, also collects before each epoch, and after it keeps the better policy."""

    def __init__(self, config: RehearsalConfig, folder: Path, seed: int) -> None:
        super().__init__(config)
        self.folder, self.seed = folder, seed
        self.rounds: list[Score] = []
        """The starting policy's score, then each epoch's."""
        self.kept = 0

    def state_dict(self) -> dict[str, Any]:
        return {"rounds": self.rounds, "kept": self.kept}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.rounds, self.kept = state_dict["rounds"], state_dict["kept"]

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        self.rounds = self.rounds or [self.score(trainer, pl_module.policy)]

    def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        executed = trainer.datamodule.executed
        while self.config.episodes and (number := len(executed)) <= trainer.current_epoch:
            folder = self.folder / f"round-{number + 1}"
            if trainer.is_global_zero and not (folder / MANIFEST).is_file():
                # An interrupted round begins again: its random numbers depend on the episodes before.
                shutil.rmtree(folder, ignore_errors=True)
                with closing(Builtin()) as simulator:
                    recorded(folder, self._parts(pl_module, number), simulator)
            trainer.strategy.barrier()
            executed.append(Store(folder))

    def _parts(self, module: GripLearner, number: int) -> list[Part]:
        count, policy = self.config.episodes, _on_cpu(module.candidate)
        chosen = conditions("broad", count * (number + 1), "train", self.seed)[count * number :]
        first = int(count * self.config.explore_share) * (number == 0)
        # The starting policy is further from slipping than later ones, so it needs a wider spread.
        spread = self.config.spread * (2.5 if number == 0 else 1)
        exploring = Exploring(policy, spread, [self.seed, number])
        return [Part("explore", Explore(), chosen[:first]), Part("exploring", exploring, chosen[first:])]

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self.rounds.append(score := self.score(trainer, pl_module.candidate))
        if better(score, self.rounds[self.kept], self.rounds[0]):
            self.kept = len(self.rounds) - 1
            pl_module.accept()
        pl_module.log_dict(
            {f"round/{name.replace('/', '_')}": x for name, x in score.items()}, sync_dist=True
        )

    def on_test_end(self, trainer: Any, pl_module: Any) -> None:
        if not self.rounds:
            return super().on_test_end(trainer, pl_module)
        names = ["start", *(f"round {number}" for number in range(1, len(self.rounds)))]
        results: Results = pl_module.results
        self.report(results, dict(zip(names, self.rounds, strict=True)), names[self.kept])
        collected = self.config.episodes * (len(names) - 1)
        judged = len(self.conditions) * len(names)
        results.metrics |= {"rounds/kept": self.kept, "rounds/collected": collected, "rounds/judged": judged}
        kept = f"the policy of {names[self.kept]}" if self.kept else "the start, as no round did better"
        results.notes.append(
            f"Kept {kept}. Executed {collected} episodes to learn from and {judged} to judge."
        )
        results.figures["rounds"] = figures.rounds(self.rounds, self.kept)


def better(score: Score, best: Score, start: Score) -> bool:
    """Never with fewer successes than the start. A point of success is worth 1 N of grip."""

    def cost(each: Score) -> float:
        return float(np.nan_to_num(each["executed/grip_force"], nan=1e3) - 100 * each["executed/success"])

    return score["executed/success"] >= start["executed/success"] and cost(score) < cost(best)


def _on_cpu(policy: Any) -> Any:
    return copy.deepcopy(policy).cpu().eval()
