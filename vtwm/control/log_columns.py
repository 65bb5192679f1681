"""What the columns of an episode table say: flags, peak forces and the budget."""

import re
import unicodedata

import numpy as np

from vtwm.control.limits import OTHER_LIMIT
from vtwm.episodes.names import key
from vtwm.errors import InputError
from vtwm.importers.tables import CsvTable
from vtwm.importers.units import name_and_unit, newtons

FLAGS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
VIOLATED = re.compile(r"(force_)?violat(ed|ions?)|crushed")
PEAK = re.compile(r"peak_?force")
BUDGET = re.compile(r"(force_)?budget")
MAYBE_PEAK = re.compile(r"(?!.*(time|step|phase|limit|allowed|budget))(peak|(?=.*(peak|max)).*force.*)")
"""Such as `max_force` or `peak_force_left`."""


def text(table: CsvTable, name: str, default: str = "") -> list[str]:
    cells = table.text(name) if name in table else [default] * len(table.lines)
    return [unicodedata.normalize("NFC", cell) for cell in cells]


def named(table: CsvTable, pattern: re.Pattern[str]) -> list[str]:
    """The columns whose name, without its unit, fits `pattern`."""
    return [column for column in table.columns if pattern.fullmatch(name_and_unit(column)[0].rstrip("?"))]


def flags(table: CsvTable, name: str, may_be_empty: bool = False) -> np.ndarray:
    known = FLAGS | {"": False} if may_be_empty else FLAGS
    cells = [cell.casefold().removesuffix(".0").removesuffix(",0") for cell in table.text(name)]
    for line, cell in zip(table.lines, cells, strict=True):
        if cell not in known:
            raise InputError(f"{table.path}, line {line}: {name} {cell!r} is not one of {', '.join(FLAGS)}")
    return np.array([known[cell] for cell in cells])


def violations(table: CsvTable, asked: float | None, usual: float) -> tuple[np.ndarray, str]:
    """Which rows are violations, and by what rule. Only a budget that is `asked` for, in N, clears a flag.

    The `usual` budget serves where the table has none either. No budget clears an `OTHER_LIMIT`.
    """
    other = flags(table, OTHER_LIMIT) if OTHER_LIMIT in table else np.zeros(len(table.lines), bool)
    violated, rule = _over_budget(table, asked, usual, other)
    return violated | other, rule + " and the task's other limits" * (OTHER_LIMIT in table)


def _over_budget(
    table: CsvTable, asked: float | None, usual: float, other: np.ndarray
) -> tuple[np.ndarray, str]:
    peak_columns, flag_columns = named(table, PEAK), named(table, VIOLATED)
    others = [column for column in named(table, MAYBE_PEAK) if column not in peak_columns]
    if others and not peak_columns:
        raise InputError(f"{table.path}: {_unclear(others[0])}")
    if not peak_columns and not flag_columns:
        raise InputError(f"{table.path} needs a column peak_force, in N, or violated")
    flagged = np.zeros(len(table.lines), bool)
    for column in flag_columns:
        flagged |= flags(table, column, may_be_empty=bool(peak_columns))
    recorded = _budgets(table)
    if not peak_columns:
        if asked and recorded is not None:
            _refuse(table, recorded > asked, f"a budget as low as {asked:g} N needs a column peak_force")
        return flagged, "violations as the log flags them"

    budgets = np.full(len(flagged), asked or usual) if asked or recorded is None else recorded
    peaks = np.max([_peaks(table, column, budgets) for column in peak_columns], axis=0)
    violated, rule = peaks > budgets, f"budget {_span(budgets)} N"
    if (within := flagged & ~violated & ~other).any():
        # Such flags come from a lower budget, or else they contradict the peaks.
        odd = within & (peaks < (budgets if recorded is None else recorded))
        lowest = peaks[flagged & ~other].min()
        if recorded is not None or lowest <= peaks[~flagged].max(initial=0.1 * budgets.min()):
            problem = "violated is set, but peak_force is within the budget"
            _refuse(table, odd, f"{problem}; check its unit, or keep one of those columns")
        violated |= within if not asked else within & (peaks == budgets)
        if not asked and recorded is None:
            rule = f"violations as the log flags them, from {lowest:.3g} N up"
    for column in others:
        _refuse(table, (np.abs(newtons(table, column)) > budgets) & ~violated, _unclear(column))
    return violated, rule


def _unclear(column: str) -> str:
    return f"{column} may be the peak force; name it peak_force, with its unit in brackets, or remove it"


def _peaks(table: CsvTable, column: str, budgets: np.ndarray) -> np.ndarray:
    peaks = newtons(table, column)
    # A little under zero is a sensor's offset.
    _refuse(table, peaks < -0.1 * budgets, f"{key(column)} is negative; compression must be positive")
    return peaks


def _budgets(table: CsvTable) -> np.ndarray | None:
    """(rows,) N, if the table records them."""
    if not (columns := named(table, BUDGET)):
        return None
    budgets = np.min([newtons(table, column) for column in columns], axis=0)
    _refuse(table, budgets <= 0, "the budget must be positive")
    return budgets


def _span(values: np.ndarray) -> str:
    return " to ".join(dict.fromkeys([f"{values.min():g}", f"{values.max():g}"]))


def _refuse(table: CsvTable, bad: np.ndarray, problem: str) -> None:
    if bad.any():
        raise InputError(f"{table.path}, line {table.lines[bad.argmax()]}: {problem}")
