"""Executes a learner's episodes between epochs, and chooses the policy that it hands over."""

import copy
import io
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning import Callback

from vtwm.control.experience import Experience
from vtwm.control.policy import GuardedController, Policy
from vtwm.datamodules.samples import Signals
from vtwm.envs.practice import Maker, Practice
from vtwm.errors import InputError
from vtwm.files import write_bytes
from vtwm.policy import emphasis, judging, replaying
from vtwm.policy.agent import Agent, Exploring
from vtwm.policy.learner import Learner
from vtwm.runs.checkpoints import read_checkpoint

DEMONSTRATIONS, ROUND_STEPS = 64, 3000
"""Episodes, and the most steps that a round executes."""
OFFLINE_ROUNDS = 15
FOLDER = "episodes"


@dataclass
class Judging:
    """Episodes that judge a policy. It learns from none of them.

    Args:
        validations: How often the policy is tried against the best so far, evenly over the rounds.
        validation_episodes: Each time. By default a tenth of `episodes`, and at least 10.
        test_episodes: For the reported figures, after the choice. By default as many.
    """

    validations: int = 4
    validation_episodes: int | None = None
    test_episodes: int | None = None

    def __post_init__(self) -> None:
        if not all(1 <= n <= 10_000 for n in vars(self).values() if n is not None):
            raise InputError("judging: the numbers of validations and episodes must be from 1 to 10,000")


def schedule(episodes: int, steps: int, demonstrated: bool) -> list[int]:
    """The episodes executed by the end of each round. Early rounds are short, as each teaches much."""
    largest = min(max(ROUND_STEPS // steps, 1), 64)
    first = min(3 * DEMONSTRATIONS // 2, episodes // 2) if demonstrated else min(largest, episodes // 20)
    ends = [min(max(first, 3), episodes)]
    while ends[-1] < episodes:
        ends.append(min(ends[-1] + min(max(ends[-1] // 8, 1), largest), episodes))
    return ends


def deployed(policy: Policy) -> Maker:
    return lambda budget: GuardedController(policy, budget)


def on_cpu(agent: Agent) -> Agent:
    return copy.deepcopy(agent).cpu().eval().requires_grad_(False)


class Rounds(Callback):
    """An epoch is a round. With no `practice`, the recordings are all that there is."""

    def __init__(
        self,
        practice: Practice | None,
        demonstrator: Maker | None,
        recordings: Callable[[], list[Experience]],
        episodes: int,
        judged: Judging,
        seed: int,
        trained: str = "",
    ) -> None:
        """`trained` is `world` or `policy` where the learner begins with such weights."""
        self.practice, self.demonstrator, self.recordings = practice, demonstrator, recordings
        self.seed, self.trained, self.validations = seed, trained, judged.validations
        self.validation_episodes = judged.validation_episodes or max(episodes // 10, 10)
        self.test_episodes = judged.test_episodes or self.validation_episodes
        steps = practice.interface.steps if practice else None
        self.ends = schedule(episodes, steps, bool(demonstrator)) if steps else [0] * OFFLINE_ROUNDS
        self.history: list[dict[str, float]] = []
        """Each round's figures."""
        self.kept, self.best, self.baseline = 0, torch.zeros(0), torch.zeros(0)
        """The round whose policy is handed over, or 0; its `judging.scores`; and those of the start."""
        self.loaded = self.demonstrations = 0

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("history", "kept", "best", "baseline")}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update({name: state_dict[name] for name in self.state_dict()})

    def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        self.began, number, data = time.perf_counter(), trainer.current_epoch, trainer.datamodule
        for earlier in range(self.loaded, number):  # a run that continues
            saved = read_checkpoint(Path(trainer.ckpt_path).parents[1] / FOLDER / f"round-{earlier + 1}.pt")
            self._add(trainer, earlier, {part: list(map(Signals, rows)) for part, rows in saved.items()})
        with torch.random.fork_rng([]):
            torch.manual_seed(self.seed)
            self.figures: dict[str, float] = {}
            self._add(trainer, number, self._later(pl_module, number) if number else self._first(pl_module))
        buffer = data.buffer
        if self.practice:
            pl_module.emphasis = emphasis.online(buffer, number, trainer.max_epochs, self.demonstrations)
            data.imitate(
                0.2 * bool(pl_module.emphasis.cloning), buffer.episodes // 8 + 1, pl_module.emphasis.costs
            )
            self.figures["costs"] = pl_module.emphasis.costs
        else:
            pl_module.emphasis = emphasis.offline()
            data.imitate(0.9, buffer.episodes)

    def _first(self, learner: Learner) -> dict[str, list[Signals]]:
        """Demonstrations and random commands, from which the learner also takes its scales."""
        agent, shown, tried = on_cpu(learner.online.agent), self.recordings(), []
        count = 2 * self.ends[0] // 3 * bool(self.demonstrator)
        if self.practice and self.demonstrator:
            shown += self.practice.execute(self.demonstrator, "train", range(count))
        if shown and self.trained != "policy":
            commands = np.concatenate([each.signals["action"][1:, agent.interface.command] for each in shown])
            agent.spread.copy_(
                torch.from_numpy(commands.std(axis=0)).maximum(agent.reach / 20).clamp(min=1e-9)
            )
            if agent.demonstrator:
                agent.reach.copy_(agent.spread)
        if self.practice:
            tried = self._explored(agent, range(count, self.ends[0]), at_random=self.trained != "policy")
        if self.trained != "policy":
            replaying.fit_codes(agent, shown + tried)
        parts = {"shown": self._replayed(agent, shown), "tried": self._replayed(agent, tried)}
        if self.trained != "policy":
            agent.observer.fit(first := parts["shown"] + parts["tried"], world=not self.trained)
            learner.begin(agent, first)
        if self.practice and (start := deployed(agent) if self.trained == "policy" else self.demonstrator):
            self.best = self.baseline = self._validated(start)
        return parts

    def _later(self, learner: Learner, number: int) -> dict[str, list[Signals]]:
        if not self.practice:
            return {}
        agent = on_cpu(learner.slow.agent)
        return {
            "tried": self._replayed(agent, self._explored(agent, range(*self.ends[number - 1 : number + 1])))
        }

    def _replayed(self, agent: Agent, episodes: list[Experience]) -> list[Signals]:
        """A demonstrator that is a `Policy` can say what it would do in any state that the learner meets."""
        controller = self.demonstrator and self.demonstrator(None)
        teacher = controller.policy if isinstance(controller, GuardedController) else None
        return replaying.replayed(agent, episodes, teacher)

    def _explored(self, agent: Agent, numbers: range, at_random: bool = False) -> list[Experience]:
        assert self.practice
        generator = torch.Generator().manual_seed(self.seed * 100_000 + numbers.start)

        def exploring(budget: Any) -> GuardedController:
            return GuardedController(Exploring(agent, at_random, generator), budget)

        executed = self.practice.execute(exploring, "train", numbers, varied=True)
        self.figures |= {f"exploring/{name}": x for name, x in judging.means(executed).items()}
        return executed

    def _add(self, trainer: Any, number: int, parts: dict[str, list[Signals]]) -> None:
        learner, self.loaded = trainer.lightning_module, number + 1
        self.demonstrations += len(parts.get("shown", ()))
        if trainer.is_global_zero:
            plain = {part: [dict(each.map(torch.clone)) for each in rows] for part, rows in parts.items()}
            torch.save(plain, file := io.BytesIO())
            write_bytes(
                Path(trainer.default_root_dir).parent / FOLDER / f"round-{number + 1}.pt", file.getvalue()
            )
        agent = on_cpu(learner.slow.agent)
        for episodes in parts.values():
            for chunk in _chunks(episodes):
                trainer.datamodule.buffer.add(ready := replaying.with_features(agent, chunk), learner.device)
            if episodes and number == trainer.current_epoch and number and learner.hparams["imagination"]:
                self.figures |= learner.returns(ready)

    def judged(self) -> int:
        """The episodes that chose the policy."""
        return self.validation_episodes * (
            sum("valid/return" in x for x in self.history) + bool(len(self.baseline))
        )

    def _validated(self, make: Maker) -> torch.Tensor:
        assert self.practice
        return judging.scores(self.practice.execute(make, "tuning", range(self.validation_episodes)))

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        done, total = trainer.current_epoch + 1, trainer.max_epochs
        last = done == total or trainer.should_stop or trainer.global_step == trainer.max_steps
        due = last or done * self.validations // total > (done - 1) * self.validations // total
        if self.practice and due:
            scores = self._validated(deployed(on_cpu(pl_module.slow.agent)))
            self.figures |= {f"valid/{name}": x for name, x in judging.mean_scores(scores).items()}
        if not self.practice or (due and judging.better(scores, self.best, self.baseline)):
            self.kept, self.best = done, scores if self.practice else self.best
            pl_module.accept()
        seconds = time.perf_counter() - self.began + (self.history[-1]["seconds"] if self.history else 0)
        self.history.append(
            {"episodes": trainer.datamodule.buffer.episodes, "seconds": seconds} | self.figures
        )
        pl_module.log_dict(
            {n if "/" in n else f"train/{n}": float(x) for n, x in self.history[-1].items()}, sync_dist=True
        )
        trainer.print(f"Round {done} of {total}: {judging.described(self.history[-1])}", flush=True)


def _chunks(episodes: list[Signals]) -> Iterable[list[Signals]]:
    return (episodes[first : first + 64] for first in range(0, len(episodes), 64))
