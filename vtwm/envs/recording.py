"""Executes controllers into a store: for collections, training rounds and recalibration."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from vtwm.control.base import Controller
from vtwm.envs.runner import Trace, episode_name, traces
from vtwm.episodes.schema import Episode
from vtwm.episodes.store import MANIFEST, Store, StoreWriter, encode, writing
from vtwm.parallel import threaded
from vtwm.sim.base import Simulator
from vtwm.tasks.lift import spec
from vtwm.tasks.lift.conditions import LiftCondition


class Part(NamedTuple):
    """Who runs which episodes."""

    name: str
    controller: Controller
    conditions: Sequence[LiftCondition]


def record(
    writer: StoreWriter,
    parts: Sequence[Part],
    simulator: Simulator,
    lowering: str,
    camera: bool,
    progress: Callable[[int, int], object] = lambda done, total: None,
) -> None:
    """Add the episodes that `writer` lacks."""

    def executed() -> Iterator[tuple[str, Trace]]:
        for name, controller, conditions in parts:
            missing = [each for each in conditions if episode_name(each) not in writer]
            yield from ((name, trace) for trace in traces(controller, missing, simulator, lowering))

    def encoded(item: tuple[str, Trace]) -> tuple[Episode, bytes]:
        name, trace = item
        episode = trace.episode(camera, controller=name, simulator=simulator.name, lowering=lowering)
        return episode, encode(episode)

    total = sum(len(part.conditions) for part in parts)
    # Drawing and compressing overlap with the next batch's physics.
    for episode, data in threaded(encoded, executed(), threads=1, backlog=simulator.batch_size):
        writer.add(episode, data)
        progress(len(writer.entries), total)


def recorded(
    out: Path, parts: Sequence[Part], simulator: Simulator, lowering: str = "hold", camera: bool = False
) -> Store:
    """A store without splits, in a folder that the caller keeps for these parts alone."""
    if (out / MANIFEST).is_file():
        return Store(out)
    source = {"command": "record", "simulator": simulator.name, "lowering": lowering}
    with writing(out, source, spec.NORMALS, spec.RATE_HZ, task="lift") as writer:
        record(writer, parts, simulator, lowering, camera)
        return writer.finish({})
