"""A press's force table, as labels in newtons for its frames."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vtwm.episodes.presses import AXES
from vtwm.errors import InputError
from vtwm.gelsight.pickles import read_pickle
from vtwm.importers import clock
from vtwm.importers.tables import CsvTable, read_table
from vtwm.importers.units import name_and_unit, newtons

SPELLINGS = {
    "fx": ("fx", "f_x", "force_x", "field.wrench.force.x"),
    "fy": ("fy", "f_y", "force_y", "field.wrench.force.y"),
    "fn": ("fn", "normal", "normal_force", "fz", "f_z", "force_z", "field.wrench.force.z", "force", "load"),
}
SLOWEST = 0.5
"""s between force samples. A slower table most likely counts in milliseconds."""


@dataclass(frozen=True)
class LabelOptions:
    columns: list[str] | None = None
    """The normal force, or x, y and normal; by default found by name."""
    time_column: str | None = None
    time_unit: str | None = None
    negate: bool = False
    """The table counts compression as negative."""
    align_starts: bool = False
    """The table's first row and the first frame are the same moment."""
    offset: float = 0.0
    """s to add to the table's times."""
    force_range: tuple[float, float] | None = None
    """N. Frames whose normal force lies outside have no label."""

    def __post_init__(self) -> None:
        if self.columns and len(self.columns) not in AXES:
            raise InputError(f"--columns takes one or three names, not {len(self.columns)}")


def read_labels(path: Path, frames: int, times: np.ndarray | None, options: LabelOptions) -> np.ndarray:
    """(frames, 1 or 3) N at `times` (frames,) s, with NaN for a frame that has no label."""
    forces, sampled = (_pickled(path), None) if path.suffix == ".pkl" else _tabled(path, options)
    if sampled is not None and times is not None:
        forces = _resampled(forces, sampled, times, options, path)
    elif len(forces) != frames or options.offset:
        lacking = (
            "the table has no time column" if sampled is None else "the images have no times (see --fps)"
        )
        need = "--offset needs two clocks" if options.offset else f"{len(forces)} rows for {frames} frames"
        raise InputError(f"{path}: {need}, and {lacking}")
    if options.negate:
        forces[:, -1] *= -1
    low, high = options.force_range or (-np.inf, np.inf)
    forces[~((low <= forces[:, -1]) & (forces[:, -1] <= high))] = np.nan
    if np.isnan(forces[:, -1]).all():
        raise InputError(f"{path} has no normal force from {low:g} to {high:g} N")
    return forces


def _pickled(path: Path) -> np.ndarray:
    loaded = read_pickle(path)
    try:
        forces = np.array(loaded, dtype=float).reshape(len(loaded), -1)
    except (TypeError, ValueError):
        raise InputError(f"{path} does not hold an array of forces") from None
    if forces.shape[1] not in AXES:
        raise InputError(f"{path} has {forces.shape[1]} forces a frame, expected 1 or 3")
    return forces


def _tabled(path: Path, options: LabelOptions) -> tuple[np.ndarray, np.ndarray | None]:
    table = read_table(path, options.columns or ())
    columns = options.columns or _force_columns(table)
    forces = np.stack([newtons(table, column) for column in columns], axis=1)
    time = options.time_column or clock.time_column(table)
    return forces, clock.read_times(table, time, options.time_unit) if time else clock.counted_times(table)


def _force_columns(table: CsvTable) -> list[str]:
    found = [[c for c in table.columns if name_and_unit(c)[0] in names] for names in SPELLINGS.values()]
    if [len(columns) for columns in found] not in ([1, 1, 1], [0, 0, 1]):
        raise InputError(
            f"{table.path} needs one column `fn`, or `fx`, `fy` and `fz`, or else --columns; "
            f"it has: {', '.join(table.columns)}"
        )
    return [columns[0] for columns in found if columns]


def _resampled(
    forces: np.ndarray, sampled: np.ndarray, times: np.ndarray, options: LabelOptions, path: Path
) -> np.ndarray:
    if (step := clock.period(sampled)) > SLOWEST:
        raise InputError(f"{path} has a row every {step:g} s; if its times are not seconds, give --time-unit")
    # Recorders that log a row with each frame often write a nominal rate into the video.
    if len(sampled) == len(times) and abs(np.ptp(sampled) - np.ptp(times)) > step:
        raise InputError(
            f"{path} has a row for each frame, but lasts {np.ptp(sampled):.2f} s and the frames "
            f"{np.ptp(times):.2f} s; give the true --fps, or the frames' times in NAME_times.csv"
        )
    sampled = (sampled - sampled[0] + times[0] if options.align_starts else sampled) + options.offset
    covered = clock.covered(sampled, times)
    if covered.mean() < 0.5:
        raise InputError(
            f"{path} runs from {sampled[0]:.3f} to {sampled[-1]:.3f} s, but the frames from {times[0]:.3f} "
            f"to {times[-1]:.3f} s; give --align-starts if both began together, or --offset"
        )
    return np.where(covered[:, None], forces[clock.latest(sampled, times)], np.nan)
