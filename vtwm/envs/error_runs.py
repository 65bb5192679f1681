"""Reads a force estimator's measured errors, to replay them."""

from pathlib import Path

import numpy as np

from vtwm.envs.sensors import MAX_ERROR
from vtwm.episodes.names import label
from vtwm.errors import InputError
from vtwm.importers.tables import read_table
from vtwm.importers.units import newtons

SUMMARIES = ("total", "grand total", "sum", "mean", "average")
"""Rows that people add under a table."""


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
