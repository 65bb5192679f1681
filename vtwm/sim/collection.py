"""Collecting episodes into a store."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vtwm.control import named, task
from vtwm.episodes.schema import Episode
from vtwm.episodes.store import MANIFEST, Store, encode, writing
from vtwm.errors import InputError
from vtwm.sim.conditions import PAPER_DOMAINS, Condition, conditions, require_count
from vtwm.sim.runner import Trace, episode_name, traces
from vtwm.sim.simulators import open_simulator


@dataclass(frozen=True)
class Recipe:
    """All that decides a collection's episodes. The default is the study's version 2 data set."""

    episodes: int | None = None
    """The total, shared among the splits in the study's proportions; by default the study's own counts."""
    seed: int = 0
    simulator: str = "builtin"
    domain: str | None = None
    """One domain for every split, in place of the study's."""
    version: int = 2
    """The version of the study whose conditions, counts and controllers to use."""
    controllers: tuple[str, ...] = ()
    """Names or run folders, which take turns within each split; by default the study's, or `explore`."""
    lowering: str = "hold"
    camera: bool = True
    budget: float = task.BUDGET

    def __post_init__(self) -> None:
        if self.version not in (1, 2):
            raise InputError(f"the study has versions 1 and 2, not {self.version}")
        if self.episodes is not None:
            require_count(self.episodes)
        task.require_budget(self.budget)

    def controller_names(self) -> tuple[str, ...]:
        if self.controllers:
            return self.controllers
        if self.domain == "broad":
            return ("explore",)
        return ("script",) if self.version == 1 else ("script", "feedback")

    def splits(self) -> dict[str, list[Condition]]:
        """The conditions of each split that has any."""
        if self.version == 1:
            fit, tests, counts = "v1_id", {"id": "v1_id", "ood": "v1_ood"}, [80, 16, 24, 20, 20]
        else:
            fit, tests, counts = "id", {name: name for name in PAPER_DOMAINS}, [240, 48, 48, 30, 30, 30, 30]
        if self.domain is not None:
            fit, tests, counts = self.domain, {self.domain: self.domain}, counts[:4]
        parts = [(split, fit, split) for split in ("train", "valid", "calibration")]
        parts += [(f"test_{name}", domain, "test") for name, domain in tests.items()]
        return {
            split: conditions(domain, count, stream, self.seed)
            for (split, domain, stream), count in zip(parts, _share(self.episodes, counts), strict=True)
            if count
        }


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
) -> Store:
    """Record a store, or continue an interrupted one. `exist_ok` accepts this recipe's finished store."""
    out, recipe = Path(out), recipe or Recipe()
    splits, names = recipe.splits(), recipe.controller_names()
    total = sum(map(len, splits.values()))
    source = {"command": "collect"} | asdict(recipe) | {"episodes": total, "controllers": list(names)}
    if exist_ok and (out / MANIFEST).is_file():
        if (store := Store(out)).source != source:
            raise InputError(f"{out} was made with other settings, {store.source}; repeat those or remove it")
        return store
    controllers = [named.controller(name, recipe.budget) for name in names]

    with (
        open_simulator(recipe.simulator, workers) as simulator,
        writing(out, source, task.NORMALS, task.RATE_HZ) as writer,
        ThreadPoolExecutor(1) as encoder,
    ):
        # Drawing and compressing overlap with the next batch's physics, which runs without the GIL.
        pending: deque[Future[tuple[Episode, bytes]]] = deque()

        def write_down_to(backlog: int) -> None:
            while len(pending) > backlog or (pending and pending[0].done()):
                writer.add(*pending.popleft().result())
                progress(len(writer.entries), total)

        for turn, (name, controller) in enumerate(zip(names, controllers, strict=True)):
            own = [each for split in splits.values() for each in split[turn :: len(names)]]
            missing = [each for each in own if episode_name(each) not in writer]
            tags = {"controller": name, "simulator": recipe.simulator, "lowering": recipe.lowering}
            for trace in traces(controller, missing, simulator, recipe.lowering):
                pending.append(encoder.submit(_encoded, trace, recipe.camera, tags))
                write_down_to(simulator.batch_size)
        write_down_to(0)
        return writer.finish({split: list(map(episode_name, members)) for split, members in splits.items()})


def _encoded(trace: Trace, camera: bool, tags: dict[str, Any]) -> tuple[Episode, bytes]:
    episode = trace.episode(camera, **tags)
    return episode, encode(episode)
