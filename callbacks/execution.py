"""Executes one of the study's policies on the built-in simulator when testing ends."""

import copy
from typing import Any

from lightning import Callback

from vtwm.control.policy import GuardedController
from vtwm.envs.practice import TaskPractice
from vtwm.errors import InputError
from vtwm.policy import judging
from vtwm.results import Table
from vtwm.tasks.conditions import MAX_EPISODES
from vtwm.tasks.lift.task import Lift


class Execution(Callback):
    def __init__(self, test_episodes: int = 200) -> None:
        """Episodes that judge the trained policy.

        Args:
            test_episodes: Over the study's four domains. No training or evaluation has them.
        """
        if not 1 <= test_episodes <= MAX_EPISODES:
            raise InputError(f"judging.test_episodes must be from 1 to {MAX_EPISODES:,}")
        self.count = test_episodes

    def on_test_end(self, trainer: Any, pl_module: Any) -> None:
        if not trainer.is_global_zero:
            return
        policy, practice = (
            copy.deepcopy(pl_module.policy).cpu().eval(),
            TaskPractice(Lift(), "ideal", 0),
        )
        controller = GuardedController(policy, budget := pl_module.hparams["budget"])
        practice.budget = budget
        means = judging.means(practice.execute(lambda _: controller, "test", range(self.count)))
        title = f"{practice.name}: {self.count} episodes of the study's four domains"
        pl_module.results.tables["executed"] = Table(title, ["", *means], [["policy", *means.values()]])
        pl_module.results.metrics |= {
            f"executed/{name}": x for name, x in (means | {"episodes": self.count}).items()
        }
