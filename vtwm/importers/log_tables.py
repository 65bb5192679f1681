"""One table of a log: its clock, its trials, and its columns as a series."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache

import numpy as np
import pyarrow.compute as pc

from vtwm.episodes.names import key
from vtwm.errors import InputError
from vtwm.importers import clock
from vtwm.importers.mapping import File
from vtwm.importers.preamble import counts_per_unit, quantity
from vtwm.importers.recording import Series, listed
from vtwm.importers.tables import CsvTable
from vtwm.importers.units import column_unit

RATE = re.compile(r"((sampl(e|ing)|frame)_?)?(frequency|freq|rate|fps|hz)(_hz|_?[(\[]hz[)\]])?")
TRIAL = re.compile(r"(trial|episode|demo|run)(_?(id|index|no|number))?")


def time_column(table: CsvTable, spec: File) -> str | None:
    return spec.time if spec.time or spec.rate_hz else clock.time_column(table)


def table_times(table: CsvTable, spec: File, rate_hz: float | None, name: str) -> np.ndarray:
    """(N,) s"""
    if column := time_column(table, spec):
        return clock.read_times(table, column, spec.time_unit)
    if (times := clock.counted_times(table, rate_hz)) is None:
        raise InputError(
            f"{table.path} has no time column among {listed(table.columns, 16)}; "
            f"give `files.{name}` a `time` column, or a `rate_hz` if its rows are evenly spaced"
        )
    return times


def stated_rate(table: CsvTable) -> float:
    """Hz, from a table of one row that describes an episode."""
    columns = [column for column in table.columns if RATE.fullmatch(key(column))]
    if len(columns) != 1 or len(table.lines) != 1 or not (rate := table.numbers(columns[0])[0]) > 0:
        raise InputError(f"{table.path} must have one row, with one positive `rate_hz` or `frequency_hz`")
    return float(rate)


def trial_column(table: CsvTable, spec: File) -> str | None:
    """A column such as `trial`, if the clock begins again just where that changes."""
    column, time = next((c for c in table.columns if TRIAL.fullmatch(key(c))), None), time_column(table, spec)
    if not column or not time:
        return None
    trials, restarts = np.array(table.text(column)), np.diff(table.numbers(time)) < 0
    return column if restarts.any() and (trials[1:] != trials[:-1])[restarts].all() else None


def trials_of(table: CsvTable, column: str) -> dict[str, CsvTable]:
    """A table's rows by their value in `column`."""
    trials = table.cells(column).combine_chunks().dictionary_encode()
    names, codes = trials.dictionary.to_pylist(), np.array(trials.indices)
    table.refuse(np.array([not name for name in names])[codes], f"{column} is empty")
    rows = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    return {name: table.only(own) for name, own in zip(names, rows, strict=False)}


def series_of(table: CsvTable, spec: File, times: Callable[[], np.ndarray]) -> Series:
    named = {table.index(name) for name in (spec.time, spec.episodes) if name and name in table}
    bookkeeping = frozenset(named | {i for i, name in enumerate(table.columns) if clock.is_bookkeeping(name)})
    per_unit = cache(lambda measured: counts_per_unit(table, measured))

    def counts(name: str) -> float:
        return per_unit(quantity(name)) if table.preamble else 1.0

    def filled(index: int) -> np.ndarray:
        return np.array(pc.binary_length(pc.utf8_trim_whitespace(table.rows[index])), bool)

    @cache
    def messages() -> np.ndarray:
        """(N,) whether a row has a value in a column that other rows leave empty."""
        columns = (filled(i) for i in range(len(table.columns)) if i not in bookkeeping)
        return np.any([rows & ~rows.all() for rows in columns], axis=0)

    def numbers(index: int) -> np.ndarray:
        name = table.columns[index]
        with suppress(InputError):  # which is raised again below, unless empty cells were its cause
            return table.numbers(name) / counts(name)
        rows = filled(index)
        if rows.mean() > 0.6:  # no slower sensor's, so an empty cell is a fault unless its row is another's
            rows = rows | ~messages()
        values = np.full(len(rows), np.nan)
        if rows.any():
            values[rows] = table.only(np.flatnonzero(rows)).numbers(name) / counts(name)
        return values

    return Series(
        table.columns,
        times,
        lambda picked: np.array(list(map(numbers, picked))).T,
        lambda index, like: column_unit(table, table.columns[index], like),
        measured=True,
        bookkeeping=bookkeeping,
        sparse=True,
        text=lambda index: table.text(table.columns[index]),
    )
