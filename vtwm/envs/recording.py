"""Executes controllers into a store: for collections, training rounds and recalibration."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

from vtwm.control.base import Controller
from vtwm.envs.runner import Trace, traces
from vtwm.envs.sensors import TouchErrors
from vtwm.episodes.schema import Episode
from vtwm.episodes.store import MANIFEST, Store, StoreWriter, encode, writing
from vtwm.parallel import threaded
from vtwm.sim.base import Simulator
from vtwm.tasks.base import Task
from vtwm.tasks.conditions import Condition, episode_name


class Part(NamedTuple):
    """Who runs which episodes."""

    name: str
    controller: Controller
    conditions: Sequence[Condition]


def writing_task(task: Task, out: Path, source: dict[str, Any]) -> AbstractContextManager[StoreWriter]:
    """Begin or continue a store of the task's signals."""
    signals = list(task.layout.signals.values())
    return writing(out, source, task.normals, task.rate_hz, signals, task.name, task.layout.symmetries)


def record(
    writer: StoreWriter,
    task: Task,
    parts: Sequence[Part],
    simulator: Simulator,
    camera: bool = False,
    errors: TouchErrors | None = None,
    progress: Callable[[int, int], object] = lambda done, total: None,
) -> None:
    """Add the episodes that `writer` lacks."""

    def executed() -> Iterator[tuple[str, Trace]]:
        for name, controller, conditions in parts:
            missing = [each for each in conditions if episode_name(each) not in writer]
            yield from ((name, each) for each in traces(task, controller, missing, simulator, errors, camera))

    def encoded(item: tuple[str, Trace]) -> tuple[Episode, bytes]:
        name, trace = item
        episode = trace.episode(controller=name, simulator=simulator.name, **task.settings())
        return episode, encode(episode, task.layout)

    total = sum(len(part.conditions) for part in parts)
    # Compressing overlaps with the next batch's physics.
    for episode, data in threaded(encoded, executed(), threads=1, backlog=simulator.batch_size):
        writer.add(episode, data)
        progress(len(writer.entries), total)


def recorded(
    out: Path,
    task: Task,
    parts: Sequence[Part],
    simulator: Simulator,
    camera: bool = False,
    errors: TouchErrors | None = None,
) -> Store:
    """A store without splits, in a folder that the caller keeps for these parts alone."""
    if (out / MANIFEST).is_file():
        return Store(out)
    with writing_task(
        task, out, {"command": "record", "simulator": simulator.name} | task.settings()
    ) as writer:
        record(writer, task, parts, simulator, camera, errors)
        return writer.finish({})
