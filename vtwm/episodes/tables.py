"""Reads a CSV table as people and spreadsheets save it."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vtwm.errors import InputError

MAX_BYTES = 2**30
SEPARATORS = ",;\t|"
NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
GROUPED = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def key(name: str) -> str:
    """A column name without the differences of case and spacing that mean nothing."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


@dataclass
class CsvTable:
    path: Path
    columns: list[str]
    rows: list[list[str]]
    lines: list[int]
    """Each row's line in the file."""
    preamble: list[str]
    """The lines above the header."""
    separator: str

    def __contains__(self, name: str) -> bool:
        return key(name) in map(key, self.columns)

    def text(self, name: str) -> list[str]:
        found = [i for i, column in enumerate(self.columns) if key(column) == key(name)]
        if len(found) != 1:
            problem = "more than one" if found else "no"
            raise InputError(f"{self.path} has {problem} column {name!r}; it has: {', '.join(self.columns)}")
        return [row[found[0]] if found[0] < len(row) else "" for row in self.rows]

    def numbers(self, name: str) -> np.ndarray:
        """A column as finite float64. A decimal comma is read as one, unless it could group thousands."""
        cells = self.text(name)
        commas = [i for i, cell in enumerate(cells) if "," in cell]
        if commas and self.separator != ";" and all(GROUPED.fullmatch(cells[i]) for i in commas):
            raise self._bad(
                name, commas[0], cells, "could mean thousands or decimals; write it without a comma"
            )
        if commas and any("." in cell for cell in cells):
            raise self._bad(name, commas[0], cells, "has a comma in a column with decimal points")
        values = np.empty(len(cells))
        for i, cell in enumerate(cells):
            if not NUMBER.fullmatch(cell):
                raise self._bad(name, i, cells, "is not a finite number")
            values[i] = float(cell.replace(",", ".").replace("−", "-"))
        if not np.isfinite(values).all():
            raise self._bad(name, int(np.isfinite(values).argmin()), cells, "is not a finite number")
        return values

    def _bad(self, name: str, row: int, cells: list[str], problem: str) -> InputError:
        return InputError(f"{self.path}, line {self.lines[row]}: {name} {cells[row]!r} {problem}")


def read_table(path: Path | str, columns: Sequence[str] = ()) -> CsvTable:
    """Read a UTF-8 table. Its header is the first line that has all of `columns`.

    Without `columns`, the header is the last line of text above the first full row with a number.
    """
    path = Path(path)
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES >> 30} GiB for a table")
    try:
        lines = io.StringIO(path.read_text(encoding="utf-8-sig")).readlines()
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
    try:
        separator = max(SEPARATORS, key=lambda candidate: _evidence(lines, candidate))
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        rows = [(reader.line_num, cells) for row in reader if any(cells := [cell.strip() for cell in row])]
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV table: {error}") from None
    top = _header([cells for _, cells in rows[:200]], columns, path)
    line, header = rows[top]
    body = [(n, cells) for n, cells in rows[top + 1 :] if cells != header and not cells[0].startswith("#")]
    for n, cells in body:
        if any(cells[len(header) :]):
            raise InputError(f"{path}, line {n}: {len(cells)} values under {len(header)} column names")
    if not body:
        raise InputError(f"{path} has a header but no rows")
    preamble = [text.strip() for text in lines[: line - 1]]
    return CsvTable(path, header, [cells for _, cells in body], [n for n, _ in body], preamble, separator)


def _evidence(lines: list[str], separator: str) -> int:
    """How many of the first lines `separator` splits into the same number, over one, of cells."""
    widths = [len(row) for row in csv.reader(lines[:200], delimiter=separator) if len(row) > 1]
    return max(map(widths.count, set(widths)), default=0)


def _header(rows: list[list[str]], columns: Sequence[str], path: Path) -> int:
    wanted = set(map(key, columns))
    if wanted:
        matches = [len(wanted & set(map(key, row))) for row in rows]
        if len(wanted) in matches:
            return matches.index(len(wanted))
        best = rows[matches.index(max(matches))] if rows else []
        missing = [name for name in columns if key(name) not in map(key, best)]
        raise InputError(f"{path} has no column {missing[0]!r}; it has: {', '.join(best) or 'nothing'}")
    filled = [sum(map(bool, row)) for row in rows]
    usual = max(set(filled), key=filled.count, default=0)
    for i, row in enumerate(rows):
        if filled[i] >= usual and any(NUMBER.fullmatch(cell) for cell in row):
            if i > 0 and filled[i - 1] >= usual - 1:
                return i - 1
            break
    raise InputError(f"{path} needs a line of column names above rows of numbers")
