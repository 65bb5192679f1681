"""What a shield is fitted to: a task with controllers to execute, or a store's recordings."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from vtwm.control.interface import Interface
from vtwm.control.limits import Limit
from vtwm.control.policy import Policy
from vtwm.control.watches import USUAL_BUDGET
from vtwm.envs.recorded import declared_task, recorded_interface
from vtwm.envs.runner import opened, traces
from vtwm.envs.sensors import TouchErrors
from vtwm.episodes.store import Store
from vtwm.errors import InputError
from vtwm.experiments import named
from vtwm.experiments.learning import Problem
from vtwm.shield.controller import Shielded
from vtwm.shield.episodes import Seen
from vtwm.shield.sides import Side, sides_of
from vtwm.tasks.base import Task
from vtwm.tasks.conditions import episode_seeds

Bounds = Mapping[str, Sequence[float | None]]
"""A low and a high bound for each signal, either of which may be None."""


def limits_of(bounds: Bounds) -> list[Limit]:
    limits = []
    for name, pair in bounds.items():
        low, high = (
            (default if x is None else x for x, default in zip(pair, (-math.inf, math.inf), strict=True))
            if len(pair) == 2
            else (math.nan, math.nan)
        )
        if not low < high or (math.isinf(low) and math.isinf(high)):
            raise InputError(
                f"limits: {name} needs [low, high] with low under high, and null for at most one"
            )
        limits.append(Limit(name, low, high))
    return limits


def settings_of(
    interface: Interface, task: Task | None, sides: Sequence[Side], without: list[str]
) -> dict[str, Any]:
    """A `ShieldModule`'s arguments that are no options."""
    settings = Problem(interface, task).learner_settings(without)
    settings["without"] = [x for x in settings["without"] if x in without or x in interface.layout.signals]
    return settings | {"sides": list(map(asdict, sides))}


@dataclass
class Executed:
    """A task's training episodes, around each controller and its noisy version in turn."""

    task: Task
    controllers: Sequence[str]
    errors: TouchErrors
    seed: int

    def __post_init__(self) -> None:
        for name in self.controllers:  # a bad name is refused before any folder is made
            named.controller(self.task, name)

    def settings(self, without: list[str]) -> dict[str, Any]:
        task = self.task
        return settings_of(task.interface, task, sides_of(task.limits, task.budget), without)

    def episodes(self, make: Callable[[], Policy], numbers: range) -> list[Seen]:
        task, domains, found = self.task, self.task.training_domains, []
        noisy = [name if name.startswith("noisy:") else f"noisy:{name}" for name in self.controllers]
        names = list(dict.fromkeys([*self.controllers, *noisy]))
        with opened(task) as simulator:
            for name, own in zip(names, np.array_split(numbers, len(names)), strict=True):
                for first in range(0, len(own), simulator.batch_size):
                    drawn = [
                        (domains[n % len(domains)], int(n)) for n in own[first : first + simulator.batch_size]
                    ]
                    conditions = [
                        task.condition(
                            domain, episode_seeds(task.place(domain), n + 1, "train", self.seed)[-1]
                        )
                        for domain, n in drawn
                    ]
                    shielded = Shielded(shield := make(), named.controller(task, name))
                    executed = traces(task, shielded, conditions, simulator, self.errors, shield.needs_camera)
                    found += [Seen.executed(trace, task.budget) for trace in executed]
        return found


class Recorded:
    """A store, with the user's limits. By default they are its task's, or else `peak` under the budget."""

    def __init__(
        self, store: Store, names: Sequence[str], bounds: Bounds | None, budget: float | None
    ) -> None:
        self.store, self.task = store, declared_task(store)
        task, signals = self.task, store.layout.signals
        interface = recorded_interface(store, names, needed=["action"])
        self.budget = budget or store.source.get("budget") or (task.budget if task else USUAL_BUDGET)
        if task:
            layout = replace(
                store.layout, signals={n: s for n, s in signals.items() if n in task.layout.signals}
            )
            self.interface = replace(task.interface, layout=layout, budget=self.budget)
        else:
            self.interface = replace(interface, budget=budget if bounds else self.budget)
        if bounds:
            beside = [Limit("peak", high=1.0)] if budget and "peak" not in bounds else []
            self.sides = sides_of(
                lambda x: [*limits_of(bounds), *(replace(b, high=x) for b in beside)], self.budget
            )
        elif "force" not in signals or signals["force"].unit != "N":
            raise InputError(f"{store.root} has no force in N to keep under a budget, so give --limits")
        else:
            usual = sides_of(task.limits if task else lambda x: [Limit("peak", high=x)], self.budget)
            self.sides = [side for side in usual if side.signal in (*signals, "peak")]

    def settings(self, without: list[str]) -> dict[str, Any]:
        return settings_of(self.interface, self.task, self.sides, without)

    def episodes(self, names: Sequence[str], reads: Sequence[str]) -> list[Seen]:
        wanted = {*reads, *(name for name, s in self.interface.layout.signals.items() if not s.is_image)}
        stored = (self.store.read(name, wanted) for name in names)
        return [Seen.recorded(episode, self.task, self.budget) for episode in stored if len(episode) > 1]
