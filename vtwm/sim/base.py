"""What an environment needs of a simulator."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from vtwm.control.base import Arrays
from vtwm.errors import InputError

MAX_WORKERS = 256


def require_workers(workers: int | None) -> None:
    if workers is not None and not 1 <= workers <= MAX_WORKERS:
        raise InputError(f"the number of workers must be from 1 to {MAX_WORKERS}, not {workers}")


class Simulator(Protocol):
    """It reports the task's signals, (B, ...) each, and under other names what drawing them needs."""

    name: str
    batch_size: int
    """The most episodes that it should be given at once."""

    def reset(self, conditions: Sequence[Any]) -> Arrays:
        """Begin one episode for each condition."""

    def step(self, actions: np.ndarray) -> Arrays:
        """Execute actions (B, A), each for one period of control."""

    def close(self) -> None:
        """Give back any threads and processes."""


class SimulatorError(OSError):
    """A simulator failed. As an `OSError`, it is shown without a traceback and keeps a half-made store."""
