"""Checks that a table has one row for each episode: none lost, and none counted twice."""

import csv
import re
from collections.abc import Hashable, Iterable

import numpy as np

from vtwm.control.log_columns import FLAGS, named
from vtwm.episodes.names import label
from vtwm.errors import InputError
from vtwm.importers.tables import COUNTER, CsvTable

NUMBERED = r"_?(id|index|idx|no\.?|nr\.?|num|number|name|#)"
EPISODE = re.compile(rf"(ep|episode|trial|rollout|demo|traj|trajectory)({NUMBERED})?|grasp{NUMBERED}")
SERIES = re.compile(
    "(controller|policy|domain|run|day|date|session|batch|block|experiment|attempt|repeat|repetition"
    rf"|object|shape|material|condition|task|robot|operator|site)({NUMBERED})?"
)
"""Columns with each of whose values the episodes' numbers may begin again."""
SEEDED = re.compile("controller|domain|seed|run")
TIME_OF_DAY = re.compile(r"(\d\d?):(\d\d):(\d\d(?:[.,]\d+)?)")


def require_a_row_an_episode(table: CsvTable, flag: str) -> None:
    """`flag` names a column of flags, by which a row is told from a note."""
    _require_no_hidden_rows(table, flag)
    numbers = [column for column in named(table, EPISODE) if any(table.text(column))]
    if "seed" in table:
        _require_distinct(table, named(table, SEEDED))
    elif numbers:
        # A time of day would tell the steps of one episode apart.
        series = [c for c in named(table, SERIES) if not any(map(TIME_OF_DAY.search, table.text(c)))]
        _require_distinct(table, numbers + series)
    else:
        _require_no_time_steps(table)


def _require_no_hidden_rows(table: CsvTable, flag: str) -> None:
    def is_row(line: str) -> bool:
        cells = next(csv.reader([line], delimiter=table.separator), [])
        place = table.index(flag)
        return len(cells) > max(place, 1) and cells[place].strip().casefold() in FLAGS

    if table.commented_out:
        raise InputError(
            f"{table.path}, line {table.commented_out[0]}: a row is commented out, but every episode must "
            "count; remove its #, or delete it if it is no episode"
        )
    for number, line in enumerate(table.preamble, 1):
        if is_row(line) and line.count(table.separator) >= len(table.columns) - 1:
            raise InputError(f"{table.path}, line {number}: a row stands above the header")
    for column in range(len(table.columns)):
        for last, cell in zip(table.lines, table.rows[column].to_pylist(), strict=True):
            if "\n" in cell and any(map(is_row, cell.splitlines()[1:])):
                raise InputError(
                    f"{table.path}, line {last}: a stray quotation mark has joined rows into one"
                )


def _require_distinct(table: CsvTable, columns: list[str]) -> None:
    episodes: Iterable[Hashable] = zip(*(map(_identity, table.text(each)) for each in columns), strict=True)
    seen: dict[Hashable, int] = {}
    for line, episode in zip(table.lines, episodes, strict=True):
        if (first := seen.setdefault(episode, line)) != line:
            raise InputError(
                f"{table.path}, lines {first} and {line}: the same episode, by {', '.join(columns)}. "
                "A log has one row an episode, not one a time step; merge them, or number them apart"
            )


def _identity(cell: str) -> str:
    """Equal for `7`, `007` and `7.0`, and for names in any letter case."""
    whole = re.fullmatch(r"0*([0-9]+)([.,]0+)?", cell)
    return whole[1] if whole else label(cell)


def _require_no_time_steps(table: CsvTable) -> None:
    """Without episode numbers, a clock that ticks quickly or evenly gives a time series away."""
    for column in table.columns:
        cells = table.text(column) if column and table.columns.count(column) == 1 else [""]
        if all(clocks := [TIME_OF_DAY.search(cell) for cell in cells]):
            parts = [[float(part.replace(",", ".")) for part in clock.groups()] for clock in clocks if clock]
            steps, even = np.diff(np.array(parts) @ [3600, 60, 1]), False
        elif COUNTER.search(label(column)):
            try:
                steps = np.diff(table.numbers(column))
            except InputError:  # text, so no clock
                continue
            even = (
                len(steps) > 1 and np.mean(np.abs(steps - np.median(steps)) < 0.5 * np.median(steps)) >= 0.6
            )
        else:
            continue
        if len(steps) > 1 and (even or (steps.max() > 0 and np.mean((steps >= 0) & (steps < 1)) >= 0.8)):
            raise InputError(
                f"{table.path}: by its column {column}, a row is a time step, but a log has one row an "
                "episode; if these are episodes, number them in a column `episode`"
            )
