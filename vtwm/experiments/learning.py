"""What a learner is to solve, from the names that `vtwm policy` takes."""

from dataclasses import asdict, dataclass
from typing import Any

from vtwm.control.experience import Experience
from vtwm.control.interface import Interface
from vtwm.control.policy import Policy
from vtwm.envs.gym_practice import GymPractice
from vtwm.envs.practice import Maker, Practice, TaskPractice
from vtwm.envs.recorded import recorded, recorded_interface, recorded_task
from vtwm.episodes.store import Store
from vtwm.errors import InputError
from vtwm.experiments import named
from vtwm.tasks.base import Task
from vtwm.tasks.registry import BUILT_IN, load_task

EPISODES, STEPS = 2000, 200_000
"""The default number of episodes, unless they would have more steps than this."""


@dataclass
class Problem:
    interface: Interface
    task: Task | None = None
    practice: Practice | None = None
    """None where there are only recordings."""
    demonstrator: str | None = None

    @classmethod
    def of_task(
        cls, name: str, sensors: str, seed: int, demonstrator: str | None, **settings: Any
    ) -> "Problem":
        """`demonstrator` is `none`, a controller's name, or by default the best that these sensors allow."""
        task = load_task(name, **settings)
        usual = task.best if "force" in task.layout.observed else "script"
        demonstrator = demonstrator or (usual if usual in task.controllers() else None)
        return cls(task.interface, task, TaskPractice(task, sensors, seed), demonstrator)

    @classmethod
    def of_env(cls, name: str, seed: int, demonstrator: str | None) -> "Problem":
        return cls((practice := GymPractice(name, seed)).interface, None, practice, demonstrator)

    @classmethod
    def of_store(cls, store: Store, names: list[str]) -> "Problem":
        task = recorded_task(store)
        return cls(task.interface if task else recorded_interface(store, names), task)

    def __post_init__(self) -> None:
        if self.demonstrator == "none":
            self.demonstrator = None
        if make := self.demonstrating():
            make(None)  # a bad name is refused before any folder is made

    def demonstrating(self) -> Maker | None:
        task, name = self.task, self.demonstrator
        if not name:
            return None
        return lambda budget: named.controller(task, name, budget) if task else named.users(name)

    @property
    def usual_episodes(self) -> int:
        return min(EPISODES, max(STEPS // (self.interface.steps or 1), 3))

    def learner_settings(self, without: list[str]) -> dict[str, Any]:
        """A `Learner`'s arguments that follow from the problem."""
        task, name = self.task, self.demonstrator
        settings: dict[str, Any] = {"interface": self.interface.to_json(), "without": without}
        if task and not task.needs_camera:
            cameras = [name for name, signal in task.layout.signals.items() if signal.kind == "camera"]
            settings["without"] = sorted({*cameras, *without})
        if task and task.name in BUILT_IN:
            settings["task"] = {"name": task.name} | asdict(task)
            # A correction would keep a flawed script in the loop, so that one is cloned.
            if name and name in task.controllers() and name != "script":
                corrected = isinstance(task.controllers()[name](task.budget), Policy)
                settings["corrects"] = name if corrected else None
        return settings

    def recordings(self, store: Store, names: list[str], reads: tuple[str, ...]) -> list[Experience]:
        """With the images among `reads`."""
        if (
            self.task
            and (own := recorded_task(store)) != self.task
            and (not own or own.name != self.task.name)
        ):
            raise InputError(f"{store.root} does not hold whole episodes of the task {self.task.name}")
        if not self.task and "reward" not in store.layout.signals:
            raise InputError(f"{store.root} has no signal reward, which learning needs; add it to the map")
        wanted = {*reads, *(name for name, signal in store.layout.signals.items() if not signal.is_image)}
        return [recorded(store.read(name, wanted), self.task) for name in names]
