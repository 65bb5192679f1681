"""Time columns, and causal resampling from one clock's samples onto another's."""

import re
from datetime import UTC, datetime

import numpy as np

from vtwm.episodes.tables import CsvTable, key
from vtwm.errors import InputError

SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
SPELLINGS = {"sec": "s", "secs": "s", "seconds": "s", "msec": "ms", "millis": "ms", "milliseconds": "ms"}
NAMES = ("field.header.stamp", "timestamp", "time_stamp", "stamp", "time", "t", "elapsed", "%time")
"""Names of time columns, best first: ROS's `%time` is when a message arrived, not when it was measured."""
NAME = re.compile(rf"(.*?)(?:_?[_(\[]({'|'.join([*SECONDS, *SPELLINGS])})[)\]]?)?")
MAX_GAP = 5
"""Sample periods for which a value may be held before it counts as missing."""


def _name_and_unit(column: str) -> tuple[str, str | None]:
    match = NAME.fullmatch(key(column).replace("\N{GREEK SMALL LETTER MU}", "u"))
    assert match is not None
    return match[1], SPELLINGS.get(match[2], match[2])


def time_column(table: CsvTable) -> str | None:
    """The column with a usual name for time, such as `t`, `Time (ms)` or `timestamp_ns`."""
    named = {_name_and_unit(column)[0]: column for column in reversed(table.columns)}
    return next((named[name] for name in NAMES if name in named), None)


def read_times(table: CsvTable, column: str, unit: str | None = None) -> np.ndarray:
    """(N,) s, checked. Cells are numbers or ISO 8601 dates.

    The unit is `unit`, or the one in the column's name, or what makes the values a present-day Unix time,
    or else seconds.
    """
    cells = table.text(column)
    if ":" in cells[0]:
        times = np.array(
            [_date(cell, f"{table.path}, line {line}") for cell, line in zip(cells, table.lines, strict=True)]
        )
    else:
        values = table.numbers(column)
        unix = next((name for name, size in SECONDS.items() if 1e9 <= values[0] * size < 1e10), "s")
        times = values * SECONDS[unit or _name_and_unit(column)[1] or unix]
    check_times(times, f"{table.path}: {column}")
    return times


def _date(cell: str, where: str) -> float:
    try:
        moment = datetime.fromisoformat(cell)
    except ValueError:
        raise InputError(f"{where}: time {cell!r} is neither a number nor an ISO 8601 date") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def check_times(times: np.ndarray, where: str) -> None:
    """Refuse a clock (N,) s that is not finite, runs backwards or mostly stands still."""
    if not np.isfinite(times).all():
        raise InputError(f"{where} is not finite at row {np.isfinite(times).argmin() + 1}")
    steps = np.diff(times)
    if (steps < 0).any():
        raise InputError(f"{where} runs backwards at row {(steps < 0).argmax() + 2}")
    if np.count_nonzero(steps) < len(steps) / 2:
        raise InputError(
            f"{where} has only {np.count_nonzero(steps) + 1} distinct values in {len(times)} rows; "
            "it was saved with too few digits, as happens to Unix time in float32 or a spreadsheet"
        )


def period(times: np.ndarray) -> float:
    """s, the usual step of a checked clock; 0 for a single sample."""
    steps = np.diff(times)
    return float(np.median(steps[steps > 0])) if len(steps) else 0.0


def _latest(times: np.ndarray, at: np.ndarray) -> np.ndarray:
    """(T,) the last sample at or before each of `at`, or −1. A rounding error does not make one late."""
    return np.searchsorted(times, at + 0.01 * period(times), side="right") - 1


def covered(times: np.ndarray, at: np.ndarray) -> np.ndarray:
    """(T,) whether each of `at` has a fresh sample: not before `times`, after them, or in a gap."""
    latest, step = _latest(times, at), period(times)
    return (latest >= 0) & (at - times[latest] <= np.where(latest == len(times) - 1, 1.01, MAX_GAP) * step)


def resample(times: np.ndarray, values: np.ndarray, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`values` (N, C) at `at` (T,): the latest sample, and the largest since the time before; (T, C) each.

    Neither reads the future, except before the first sample: leave out what `covered` does not cover.
    """
    latest = _latest(times, at).clip(min=0)
    first = np.minimum(np.append(latest[0], latest[:-1] + 1), latest)
    peak = np.array([values[start : end + 1].max(0) for start, end in zip(first, latest, strict=True)])
    return values[latest], peak
