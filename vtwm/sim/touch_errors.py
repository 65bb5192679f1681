"""Faults of the touch sensor: noise, delay, drift and replayed errors of a real force estimator."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vtwm.control import task
from vtwm.episodes.names import label
from vtwm.errors import InputError
from vtwm.importers.tables import read_table
from vtwm.importers.units import newtons

MAX_ERROR = 1000.0
"""N"""
SUMMARIES = ("total", "grand total", "sum", "mean", "average")
"""Rows that people add under a table."""


@dataclass(frozen=True)
class TouchErrors:
    """An episode's errors depend on its seed alone, so every controller meets the same ones."""

    noise: float = 0.0
    """N, the standard deviation of white noise on every channel."""
    delay: int = 0
    """Steps by which touch arrives late."""
    drift: float = 0.0
    """N, the standard deviation that each channel's steadily growing offset reaches in an episode."""
    runs: Sequence[np.ndarray] = ()
    """N, measured errors of the normal force, an array for each recorded trajectory and a value a step."""

    def __post_init__(self) -> None:
        for name, limit in (("noise", MAX_ERROR), ("drift", MAX_ERROR), ("delay", task.STEPS)):
            if not (math.isfinite(value := getattr(self, name)) and 0 <= value <= limit):
                raise InputError(f"touch {name} must be from 0 to {limit:g}, not {value}")

    def faults(self) -> list[str]:
        """Each fault that is on, in words."""
        words = {
            f"touch noise {self.noise:g} N": self.noise,
            f"touch delay {1000 * self.delay / task.RATE_HZ:g} ms": self.delay,
            f"touch drift {self.drift:g} N": self.drift,
            "replayed sensor errors": len(self.runs),
        }
        return [text for text, amount in words.items() if amount]

    def sensor(self, seeds: Sequence[int]) -> Callable[[np.ndarray], np.ndarray]:
        """A function to call once a step with these episodes' true forces (B, 6); it gives those sensed."""
        faulty = self.noise or self.drift or len(self.runs)
        offsets = (
            np.stack([self._offsets(seed) for seed in seeds], axis=1) if faulty else np.zeros(task.STEPS)
        )
        history: list[np.ndarray] = []

        def sense(force: np.ndarray) -> np.ndarray:
            history.append(force + offsets[len(history)])
            return history[max(len(history) - 1 - self.delay, 0)].astype(np.float32)

        return sense

    def _offsets(self, seed: int) -> np.ndarray:
        """(150, 6) N"""
        rng = np.random.default_rng([seed, 2])
        offsets = self.noise * rng.normal(size=(task.STEPS, 6))
        offsets += self.drift * np.linspace(0, 1, task.STEPS)[:, None] * rng.normal(size=6)
        for channel in task.NORMALS if len(self.runs) else ():
            # Whole trajectories, end to end, keep the errors' bias and their correlation in time.
            pieces: list[np.ndarray] = []
            while sum(map(len, pieces)) < task.STEPS:
                pieces.append(self.runs[int(rng.integers(len(self.runs)))])
            offsets[:, channel] += np.concatenate(pieces)[: task.STEPS]
        return offsets


def read_error_runs(path: Path) -> list[np.ndarray]:
    """Each trajectory's errors in frame order, from a CSV of `trajectory`, `frame` and `error`.

    An error is the estimated minus the true normal force, in N.
    """
    table = read_table(path, ("trajectory", "frame", "error"))
    runs: dict[str, dict[float, float]] = {}
    rows = zip(
        table.lines, table.text("trajectory"), table.numbers("frame"), newtons(table, "error"), strict=True
    )
    for line, trajectory, frame, error in rows:
        run = runs.setdefault(label(trajectory), {})
        if not trajectory:
            raise InputError(f"{path}, line {line}: the trajectory is empty")
        if trajectory.casefold() in SUMMARIES:
            raise InputError(f"{path}, line {line}: {trajectory} is a summary, not a trajectory; remove it")
        if frame in run:
            raise InputError(f"{path}, line {line}: trajectory {trajectory} has frame {frame:g} twice")
        if abs(error) > MAX_ERROR:
            raise InputError(f"{path}, line {line}: error {error:g} is over the limit of {MAX_ERROR:g} N")
        run[frame] = error
    # Sorted by content, so that neither the order of rows nor the spelling of names changes a result.
    return [np.array(run) for run in sorted([run[frame] for frame in sorted(run)] for run in runs.values())]
