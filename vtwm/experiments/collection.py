"""Collecting episodes into a store."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from vtwm.control.limits import require_budget
from vtwm.envs.recording import Part, record, writing_task
from vtwm.envs.runner import opened
from vtwm.envs.sensors import TouchErrors
from vtwm.episodes.store import MANIFEST, Store, StoreWriter, same_recipe
from vtwm.errors import InputError
from vtwm.experiments import named
from vtwm.folders import wait_for
from vtwm.sim.base import SimulatorError
from vtwm.tasks.base import Task
from vtwm.tasks.conditions import Condition, episode_name, require_count
from vtwm.tasks.registry import load_task

SHARDS = "shards"
"""The folder in an unfinished store where each shard is a store of its own."""
MAX_SHARDS = 1000
COUNTS, TEST_COUNT = [240, 48, 48], 30
"""The study's episodes for training, validation and calibration, and for each test domain."""

Plan = list[tuple[int, Condition]]
"""Episodes in a store's order, each with its controller's place in `Recipe.controller_names`."""


@dataclass(frozen=True)
class Recipe:
    """All that decides a collection's episodes. The default is the study's version 2 data set."""

    episodes: int | None = None
    """The total, shared among the splits in proportion to `COUNTS`; by default those counts."""
    seed: int = 0
    simulator: str = "builtin"
    domain: str | None = None
    """One for every split. By default models learn on the task's first, and each test domain is a split."""
    version: int = 2
    """For the lift, the version of the study whose conditions, counts and controllers to use."""
    controllers: tuple[str, ...] = ()
    """Names or run folders, which take turns within each split; by default the task's `collectors`."""
    camera: bool = True
    budget: float | None = None
    """N; by default the task's."""
    sensors: str = "ideal"
    task: Task = field(default_factory=lambda: load_task("lift"))
    estimator: str | None = None
    """The run through which controllers read the gels."""

    def __post_init__(self) -> None:
        if self.version not in (1, 2):
            raise InputError(f"the study has versions 1 and 2, not {self.version}")
        if self.version == 1 and self.task.name != "lift":
            raise InputError(f"the study's version 1 is of the lift, not of {self.task.name}")
        if self.episodes is not None:
            require_count(self.episodes)
        if self.budget is not None:
            require_budget(self.budget)
        if not self.controller_names():
            raise InputError(f"the task {self.task.name} has no controllers of its own, so name one")

    def controller_names(self) -> tuple[str, ...]:
        if self.controllers:
            return self.controllers
        if self.task.touch == "gel" and self.estimator is None:
            return self.task.numb_collectors
        usual = self.task.collectors(self.domain or self.task.domains[0])
        return usual[:1] if self.version == 1 else usual

    def splits(self) -> dict[str, list[Condition]]:
        """The conditions of each split that has any."""
        fit, tests = self.task.domains[0], {name: name for name in self.task.test_domains}
        counts = COUNTS + [TEST_COUNT] * len(tests)
        if self.version == 1:
            fit, tests, counts = "v1_id", {"id": "v1_id", "ood": "v1_ood"}, [80, 16, 24, 20, 20]
        if self.domain is not None:
            fit, tests, counts = self.domain, {self.domain: self.domain}, counts[:4]
        parts = [(split, fit, split) for split in ("train", "valid", "calibration")]
        parts += [(f"test_{name}", domain, "test") for name, domain in tests.items()]
        return {
            split: self.task.conditions(domain, count, stream, self.seed)
            for (split, domain, stream), count in zip(parts, _share(self.episodes, counts), strict=True)
            if count
        }

    def plan(self) -> Plan:
        splits, turns = self.splits().values(), len(self.controller_names())
        return [(turn, each) for turn in range(turns) for split in splits for each in split[turn::turns]]

    def parts(self, plan: Plan) -> list[Part]:
        return [
            Part(
                name,
                named.controller(self.task, name, self.budget, self.estimator),
                [each for owner, each in plan if owner == turn],
            )
            for turn, name in enumerate(self.controller_names())
        ]

    def source(self, episodes: int, parts: list[Part]) -> dict[str, Any]:
        """What a store records of its making."""
        names = [part.name for part in parts]
        source = {"command": "collect", "episodes": episodes}
        source |= {name: getattr(self, name) for name in ("seed", "simulator", "domain", "version")}
        source |= {"controllers": names} | self.task.settings()
        source |= {"camera": self.camera, "budget": self.budget or self.task.budget}
        # Only where they differ from the defaults, so that a store of an earlier release continues.
        source |= {"task": self.task.name} if self.task.name != "lift" else {}
        source |= {"sensors": self.sensors} if self.sensors != "ideal" else {}
        weights = named.weights(*(part.controller for part in parts))
        return source | ({"weights": weights} if weights else {})


def _share(total: int | None, weights: list[int]) -> list[int]:
    """Share `total` in proportion to `weights`. Every part gets one first, in order, while they last."""
    if total is None:
        return weights
    counts = (np.arange(len(weights)) < total).astype(int)
    for _ in range(total - counts.sum()):
        counts[np.argmax(np.divide(weights, 2 * counts + 1))] += 1
    return counts.tolist()


def collect(
    out: Path | str,
    recipe: Recipe | None = None,
    workers: int | None = None,
    exist_ok: bool = False,
    progress: Callable[[int, int], object] = lambda done, total: None,
    shard: tuple[int, int] | None = None,
) -> Store:
    """Record a store, or continue an interrupted one. `exist_ok` accepts this recipe's finished store.

    `shard` is (index, count): record only that share of the episodes, with no splits.
    """
    out, recipe = Path(out), recipe or Recipe()
    plan = recipe.plan()
    errors = TouchErrors.named(recipe.sensors)
    parts = recipe.parts(_shard(plan, *shard) if shard else plan)
    source = recipe.source(len(plan), parts) | ({"shard": list(shard)} if shard else {})
    if exist_ok and (out / MANIFEST).is_file():
        return _finished(out, source)

    with (
        opened(recipe.task, recipe.simulator, workers) as simulator,
        writing_task(recipe.task, out, source) as writer,
    ):
        record(writer, recipe.task, parts, simulator, recipe.camera, errors, progress)
        return writer.finish({}) if shard else _finish(writer, recipe)


def collect_in_shards(
    out: Path,
    recipe: Recipe,
    count: int,
    run: Callable[[dict[int, Path]], object],
    exist_ok: bool = False,
) -> Store:
    """The store that `collect` makes, joined from `count` shards.

    `run` gets the missing shards' folders by index, and has `collect` fill each.
    """
    if not 1 <= count <= MAX_SHARDS:
        raise InputError(f"the number of shards must be from 1 to {MAX_SHARDS}, not {count}")
    plan = recipe.plan()
    source = recipe.source(len(plan), recipe.parts(plan))
    if exist_ok and (out / MANIFEST).is_file():
        return _finished(out, source)

    with (
        opened(recipe.task, recipe.simulator),
        writing_task(recipe.task, out, source) as writer,
    ):
        names = [[episode_name(each) for _, each in _shard(plan, index, count)] for index in range(count)]
        folders = {
            index: out / SHARDS / f"{index}-of-{count}"
            for index in range(count)
            if not all(name in writer for name in names[index])
        }

        def unfinished() -> dict[int, Path]:
            wait_for(folders.values())
            return {index: folder for index, folder in folders.items() if not (folder / MANIFEST).is_file()}

        run(unfinished())
        if failed := len(unfinished()):
            raise SimulatorError(
                f"{failed} of {count} shards failed; see the logs in {out / SHARDS}, and run this again"
            )
        for index, folder in folders.items():
            shard = _finished(folder, source | {"shard": [index, count]})
            for name in names[index]:
                if name not in writer:
                    writer.add(shard.read(name), (folder / shard.entries[name].file).read_bytes())
        return _finish(writer, recipe)


def _shard(plan: Plan, index: int, count: int) -> Plan:
    return plan[len(plan) * index // count : len(plan) * (index + 1) // count]


def _finished(out: Path, source: dict[str, Any]) -> Store:
    if not same_recipe((store := Store(out)).source, source):
        raise InputError(f"{out} was made with other settings, {store.source}; repeat those or remove it")
    return store


def _finish(writer: StoreWriter, recipe: Recipe) -> Store:
    shutil.rmtree(writer.root / SHARDS, ignore_errors=True)
    return writer.finish({split: list(map(episode_name, each)) for split, each in recipe.splits().items()})
