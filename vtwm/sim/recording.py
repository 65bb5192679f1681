"""Stores of episodes that a controller object executes, for training rounds and recalibration."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vtwm.control import task
from vtwm.control.base import Controller
from vtwm.episodes.store import MANIFEST, Store, writing
from vtwm.sim.base import Simulator
from vtwm.sim.conditions import Condition
from vtwm.sim.runner import episode_name, traces

Part = tuple[Controller, Sequence[Condition]]
"""Who runs which episodes."""


def record(
    out: Path, parts: Sequence[Part], simulator: Simulator, lowering: str = "hold", camera: bool = False
) -> Store:
    """Make the store, unless it is finished. An interrupted one keeps its episodes and gets the rest."""
    if (out / MANIFEST).is_file():
        return Store(out)
    source: dict[str, Any] = {"command": "record", "simulator": simulator.name, "lowering": lowering}
    with writing(out, source, task.NORMALS, task.RATE_HZ) as writer:
        for controller, conditions in parts:
            # All of them again: an exploring controller's random numbers depend on the episodes before.
            for trace in traces(controller, conditions, simulator, lowering):
                if episode_name(trace.condition) not in writer:
                    writer.add(trace.episode(camera, controller=type(controller).__name__))
        return writer.finish({})
