"""Simulators by the names that commands take."""

from collections.abc import Callable
from contextlib import AbstractContextManager, closing

from vtwm.errors import InputError
from vtwm.sim.base import Simulator
from vtwm.sim.builtin import Builtin
from vtwm.sim.panda import Robosuite

SIMULATORS: dict[str, Callable[[int | None], Simulator]] = {"builtin": Builtin, "robosuite": Robosuite}
MAX_WORKERS = 256


def open_simulator(name: str, workers: int | None = None) -> AbstractContextManager[Simulator]:
    """A simulator on `workers` threads or processes, by default one a core, for a `with` block."""
    if name not in SIMULATORS:
        raise InputError(f"there is no simulator {name!r}; choose from {', '.join(SIMULATORS)}")
    if workers is not None and not 1 <= workers <= MAX_WORKERS:
        raise InputError(f"the number of workers must be from 1 to {MAX_WORKERS}, not {workers}")
    return closing(SIMULATORS[name](workers))
