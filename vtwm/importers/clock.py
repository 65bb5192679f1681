"""Time columns, and causal resampling from one clock's samples onto another's."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache

import numpy as np

from vtwm.episodes.names import key
from vtwm.errors import InputError
from vtwm.importers.preamble import stated_number, stated_unit
from vtwm.importers.tables import CsvTable

SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "min": 60.0}
SPELLINGS = (
    dict.fromkeys(["sec", "secs", "seconds"], "s")
    | dict.fromkeys(["msec", "millis", "milliseconds"], "ms")
    | dict.fromkeys(["micros", "microseconds"], "us")
)
ROS = ("field.header.stamp", "%time")
"""Their whole numbers count nanoseconds."""
NAMES = (
    "field.header.stamp",
    "timestamp",
    "time_stamp",
    "stamp",
    "time",
    "t",
    "elapsed",
    "elapsed_time",
    "_time",
    "%time",
    "header.stamp.sec",
    "stamp.sec",
    "",  # a unit alone, such as `millis`
)
"""Names of time columns, best first: ROS's `%time` is when a message arrived, not when it was measured."""
NAME = re.compile(rf"(.*?)(?:(?:_?[_(\[/,]_?|^(?=.{{4}}))({'|'.join([*SECONDS, *SPELLINGS])})[)\]]?)?")
COUNTER = re.compile(
    r"|(.*[./])?(seq|frame_id|stamp[./](nanosec|nsecs?|secs?))|(.*_)?sequence|status_\(hex\)"
    r"|index|row|sample|frame|step|unnamed:_0"
)
TIME_OF_DAY = re.compile(r"(?:[\w/.,-]+ +)*(\d\d?):(\d\d):(\d\d(?:[.,]\d+)?) ?([ap]m)?", re.IGNORECASE)
SEQUENCE = "RDT Sequence"
DAY = 86_400
MAX_GAP = 5
"""Sample periods for which a value may be held before it counts as missing."""


@lru_cache(4096)
def _name_and_unit(column: str) -> tuple[str, str | None]:
    match = NAME.fullmatch(key(column).replace("\N{GREEK SMALL LETTER MU}", "u"))
    assert match is not None
    return match[1], SPELLINGS.get(match[2], match[2])


def is_time(column: str) -> bool:
    return bool(column) and _name_and_unit(column)[0] in NAMES


@lru_cache(4096)
def is_bookkeeping(column: str) -> bool:
    return is_time(column) or bool(COUNTER.fullmatch(key(column)))


def time_column(table: CsvTable) -> str | None:
    """The column with a usual name for time, such as `t`, `Time (ms)` or `timestamp_ns`."""
    if SEQUENCE in table:  # an ATI Net F/T log, whose `Time` is the wall clock in whole seconds
        return None

    def rank(column: str) -> tuple[bool, bool, int]:
        name, unit = _name_and_unit(column)
        unset = name.endswith(("header.stamp", "stamp.sec")) and _is_unset(table, column)
        return unset, unit == "min", NAMES.index(name)  # minutes are coarse, and `t_min` may be a minimum

    return min(filter(is_time, table.columns), key=rank, default=None)


def _is_unset(table: CsvTable, column: str) -> bool:
    """Some ROS drivers leave the stamp at 0."""
    parts = [name for name in {key(column), key(column).replace(".sec", ".nanosec")} if name in table]
    return not any(table.numbers(name).any() for name in parts)


def counted_times(table: CsvTable, rate_hz: float | None = None) -> np.ndarray | None:
    """(N,) s from 0, for rows at `rate_hz` or at the rate that an ATI log states. None with neither."""
    if not (rate_hz := rate_hz or stated_number(table, "RDT Sample Rate")):
        return None
    if SEQUENCE not in table:
        return np.arange(len(table.lines)) / rate_hz
    sequence = table.numbers(SEQUENCE)  # it skips the packets that were lost
    times = (sequence - sequence[0]) / rate_hz
    check_times(times, f"{table.path}: {SEQUENCE}")
    return times


def read_times(table: CsvTable, column: str, unit: str | None = None) -> np.ndarray:
    """(N,) s, checked. Cells are numbers, ISO 8601 dates or times of day.

    The unit is `unit`, or the one that the table states, or what makes the values a present-day Unix time,
    or else seconds, unless they step as milliseconds would.
    """
    column = table.columns[table.index(column)]
    if ":" in table.cells(column)[0].as_py():
        times = np.array([_date(cell, table, row) for row, cell in enumerate(table.text(column))])
        times[1:] += DAY * np.cumsum(np.abs(np.diff(times) + DAY) < 3600)  # past midnight
    elif (fraction := key(column).replace("stamp.sec", "stamp.nanosec")) != key(column) and fraction in table:
        times = table.numbers(column) + table.numbers(fraction) * SECONDS["ns"]
    else:
        if not (unit := unit or _name_and_unit(column)[1]):
            stated = stated_unit(table, column, "time", lambda unit: bool(_name_and_unit(f"t_{unit}")[1]))
            unit = _name_and_unit(f"t_{stated}")[1]
        return in_seconds(table.numbers(column), column, unit, f"{table.path}: ", table.lines)
    check_times(times, f"{table.path}: {column}", table.lines)
    return times


def in_seconds(
    values: np.ndarray, name: str, unit: str | None, place: str = "", lines: np.ndarray | None = None
) -> np.ndarray:
    """(N,) s, checked, from a clock of that `name`."""
    check_times(values, place + name, lines)
    return values * SECONDS[unit or _name_and_unit(name)[1] or _likely_unit(values, name, place)]


def _likely_unit(values: np.ndarray, column: str, place: str) -> str:
    for unit in ("ms", "us", "ns", "s"):
        if 1e9 <= values[0] * SECONDS[unit] < 1e10 and (unit != "s" or period(values) < 100):
            return unit
    whole = not (values % 1).any()
    if whole and key(column) in ROS:
        return "ns"
    # A few rows at fractions of a second are events, such as commands.
    if (step := period(values)) > 0.21 and (whole or len(values) > 50):
        raise InputError(
            f"{place}{column} states no unit and steps by {step:.4g}: is it in s, ms or us? "
            f"Name it like `{column} (ms)`, or give a map's `time_unit` or gelsight's --time-unit"
        )
    return "s"


def _date(cell: str, table: CsvTable, row: int) -> float:
    with suppress(ValueError):
        moment = datetime.fromisoformat(cell)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    # Any other date is passed over, as 01/02 can be read in two ways and a recording needs only the time.
    if not (match := TIME_OF_DAY.fullmatch(cell)):
        raise InputError(
            f"{table.path}, line {table.lines[row]}: time {cell!r} is no number, ISO 8601 date or time of day"
        )
    hour = int(match[1]) % 12 + 12 * (match[4].lower() == "pm") if match[4] else int(match[1])
    return 3600 * hour + 60 * int(match[2]) + float(match[3].replace(",", "."))


def check_times(times: np.ndarray, where: str, lines: np.ndarray | None = None) -> None:
    """Refuse a clock (N,) s that is not finite, runs backwards or mostly stands still."""
    if not np.isfinite(times).all():
        raise InputError(f"{where} is not finite at row {np.isfinite(times).argmin() + 1}")
    steps = np.diff(times)
    if (steps < 0).any():
        row = int((steps < 0).argmax()) + 1
        raise InputError(
            f"{where} runs backwards at row {row + 1}" + ("" if lines is None else f", line {lines[row]}")
        )
    if np.count_nonzero(steps) < len(steps) / 2:
        raise InputError(
            f"{where} has only {np.count_nonzero(steps) + 1} distinct values in {len(times)} rows; "
            "it has too few digits for their rate, as happens to Unix time in float32 or a spreadsheet"
        )


def period(times: np.ndarray, burst: int = 16) -> float:
    """s, the usual step of a checked clock; 0 for a single sample. Up to `burst` may come at once."""
    if not (rises := times[1:] > times[:-1]).all():
        times = times[np.append(True, rises)]
    span = min(max(len(times) // 8, 1), burst)
    steps = (times[span:] - times[:-span]) / span
    # Sorting is several times faster than a median here, as most steps are equal.
    return float(np.sort(steps)[(len(steps) - 1) // 2]) if len(steps) else 0.0


def summary(times: np.ndarray) -> dict[str, float]:
    """A checked clock's usual rate and its longest step."""
    rate_hz = 1 / period(times) if len(times) > 1 else 0.0
    return {
        "rate_hz": float(f"{rate_hz:.3g}"),
        "longest_gap_s": round(float(np.diff(times).max(initial=0)), 5),
    }


def latest(times: np.ndarray, at: np.ndarray, step: float | None = None) -> np.ndarray:
    """(T,) the last sample at or before each of `at`, or −1. A rounding error does not make one late.

    `step` is the clock's `period` with no bursts, if that is known.
    """
    return np.searchsorted(times, at + 0.01 * (step or period(times, 1)), side="right") - 1


def covered(times: np.ndarray, at: np.ndarray) -> np.ndarray:
    """(T,) whether each of `at` has a fresh sample: not before `times`, after them, or in a gap."""
    rows, step = latest(times, at), period(times)
    return (rows >= 0) & (at - times[rows] <= np.where(rows == len(times) - 1, 1.01, MAX_GAP) * step)


def peaks(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """(T, C) the largest of `values` (N, C) up to each of the ascending `rows` (T,), since the one before."""
    first = np.flatnonzero(np.diff(rows, prepend=rows[0] - 1))
    fresh = rows[first]
    peak = values[rows]  # where a row repeats, no new sample came, and the held one is all that is known
    peak[first] = np.maximum.reduceat(values[: fresh[-1] + 1], np.append(fresh[0], fresh[:-1] + 1))
    return peak
