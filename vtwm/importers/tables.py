"""Reads a CSV table as people and spreadsheets save it. Arrow holds the cells, so long logs are quick."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vtwm.episodes.names import key
from vtwm.errors import InputError
from vtwm.importers.cells import (
    NUMBER,
    contain,
    flags,
    flags_as_digits,
    matches,
    may_group_thousands,
    ungrouped,
)

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".dat")
MAX_BYTES = 2**30
HEAD = 200
"""The rows among which the header must be."""
OPENS_DATA = re.compile(r"[-+−]?[.,]?[0-9].*")
"""Numbers, dates and times."""
DECIMAL_OR_DATE = re.compile(r"[-+−]?[0-9]*[-.,:/][0-9].*")
VALUE = re.compile(rf"{NUMBER.pattern}|(?i:true|false|yes|no)")
COUNTER = re.compile(r"time|stamp|(?<![a-z])(t|[mun]s|sec(ond)?s?|millis|frame|step|seq|tick)(?![a-z])")
"""A column that counts time or steps, in which nothing is a name."""
SPREADSHEET_ERROR = re.compile(r"#([A-Z/0]+[!?]|N/A)")
SYMBOL = re.compile(
    r"(?:micro|milli|kilo)?(?:newton|second|gram|met(?:er|re)|volt)s?|pounds?|counts?|secs?|[mµμun]?s"
    r"|(?:[mk]?N|lbf?|kgf?).?(?:[cm]?m|in|ft)|(?:da|[mkµμuc])?N|k?gf?|lb[fs]?|ozf?|[cm]?m(?:/s\^?.?)?"
    r"|m?V|k?Pa|rad(?:/s)?|(?:deg|°)C?|%",
    re.IGNORECASE,
)
UNIT = re.compile(rf"[(\[].*[)\]]|-?|{SYMBOL.pattern}", re.IGNORECASE)


class NoHeader(InputError):
    width = 0
    """How many values its rows have."""


def _find(name: str, columns: Sequence[str]) -> list[int]:
    """The columns called `name`, or else those with a unit in brackets after it."""
    keys = list(map(key, columns))
    if key(name) not in keys:
        keys = [re.sub(r"_?[(\[]\D*[)\]]$", "", each) for each in keys]
    return [i for i, each in enumerate(keys) if each == key(name)]


@dataclass
class Rows:
    """Rows of any width, as places in one long array of trimmed cells."""

    cells: pa.Array
    first: np.ndarray
    width: np.ndarray
    line: np.ndarray

    def __len__(self) -> int:
        return len(self.first)

    def __getitem__(self, rows: slice | np.ndarray) -> "Rows":
        return Rows(self.cells, self.first[rows], self.width[rows], self.line[rows])

    def row(self, index: int) -> list[str]:
        return self.cells.slice(self.first[index], self.width[index]).to_pylist()

    def column(self, index: int) -> pa.Array:
        return self.cells.take(pa.array(self.first + index, mask=self.width <= index)).fill_null("")


@dataclass
class CsvTable:
    path: Path
    columns: list[str]
    rows: Rows
    lines: list[int]
    """Each row's line in the file."""
    preamble: list[str]
    """The lines above the header, and the comments right under it."""
    separator: str
    cut_short: bool
    """Whether the file ends in the middle of a row, as a killed logger's does."""
    commented_out: list[int]
    """The lines of comments that look like rows."""

    def __contains__(self, name: str) -> bool:
        return bool(_find(name, self.columns))

    def index(self, name: str) -> int:
        found = _find(name, self.columns)
        if len(found) != 1:
            problem = "more than one" if found else "no"
            raise InputError(f"{self.path} has {problem} column {name!r}; it has: {', '.join(self.columns)}")
        return found[0]

    def cells(self, name: str) -> pa.Array:
        return self.rows.column(self.index(name))

    def text(self, name: str) -> list[str]:
        return self.cells(name).to_pylist()

    def only(self, rows: np.ndarray) -> "CsvTable":
        """Some rows, by their ascending numbers."""
        body = self.rows[rows]
        cut_short = self.cut_short and body.line[-1] == self.lines[-1]
        return replace(self, rows=body, lines=body.line.tolist(), cut_short=cut_short)

    def numbers(self, name: str) -> np.ndarray:
        """A column as finite float64. A point or comma is a decimal mark, unless it could group thousands."""
        cells = self.cells(name)
        if self.cut_short and self.index(name) == self.rows.width[-1] - 1:
            raise InputError(
                f"{self.path}, line {self.lines[-1]}: the last row is cut short, or lacks its line end"
            )
        columns = map(self.rows.column, range(len(self.columns)))
        doubtful = may_group_thousands(cells, self.separator, columns)
        self._refuse(
            name, doubtful, "could mean thousands or decimals; write it without a mark, or with four decimals"
        )
        try:
            values = np.array(cells.cast(pa.float64()))
        except pa.ArrowInvalid:
            cells = ungrouped(flags_as_digits(cells))
            self._refuse(name, ~matches(cells, NUMBER), "is not a finite number")
            if contain(cells, ".").any():
                self._refuse(name, contain(cells, ","), "has a comma in a column with decimal points")
            values = np.array(
                pc.replace_substring(pc.replace_substring(cells, ",", "."), "−", "-").cast(pa.float64())
            )
        self._refuse(name, ~np.isfinite(values), "is not a finite number")
        return values

    def _refuse(self, name: str, bad: np.ndarray, problem: str) -> None:
        if bad.any():
            row = int(bad.argmax())
            cell = self.cells(name)[row].as_py()
            raise InputError(f"{self.path}, line {self.lines[row]}: {name} {cell[:40]!r} {problem}")


def read_table(path: Path | str, columns: Sequence[str] = (), names: Sequence[str] = ()) -> CsvTable:
    """Read a UTF-8 table. Its header is the first line that has all of `columns`.

    Without `columns`, the header is the last line of text above the first full row with a number. A row of
    units under it joins the names, as in `Fz (mN)`. `names` are the columns of a table with no header.
    """
    path = Path(path)
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES >> 30} GiB for a table")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
    opening = text[: 2**20].split("\n", HEAD)[:HEAD]
    try:
        separator = _separator(opening)
        if separator == " ":
            text, separator = re.sub(r"(?<=\S) +(?=[^\s(\[])", "\t", re.sub("(?m)^# +", "#", text)), "\t"
        rows = _split(text, separator)
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV table: {error}") from None
    head = [rows.row(i) for i in range(min(len(rows), HEAD))]
    for row in head:
        row[0] = row[0].removeprefix("#").lstrip() or row[0]  # as numpy.savetxt writes a header
    if names:
        top = next((i for i in range(len(head)) if _is_data(rows.row(i), len(names))), len(head))
        header, (body, commented_out) = list(names), _data(rows[top:], list(names))
        if (width := max(body.width if len(body) else map(len, head), default=len(names))) != len(names):
            raise InputError(f"{path} has {width} values a row, but the map's `columns` names {len(names)}")
    else:
        top = _header(head, columns, path)
        header, (body, commented_out) = head[top], _data(rows[top + 1 :], rows.row(top))
    if len(body) and _is_units(units := body.row(0)) and len(units) <= len(header):
        units = [unit.strip("()[]-") for unit in units]
        header = [
            f"{name.removesuffix(f' ({unit})')} ({unit})" if unit else name
            for name, unit in zip_longest(header, units)
        ]
        body = body[1:]
    if not len(body):
        raise InputError(f"{path} has {'' if names else 'a header but '}no rows")
    if (wide := body.width > len(header)).any():
        line, width = body.line[wide][0], body.width[wide][0]
        raise InputError(f"{path}, line {line}: {width} values under {len(header)} column names")
    notes = [line for line in opening[rows.line[top] : body.line[0] - 1] if line.startswith("#")]
    preamble = [line.strip() for line in opening[: rows.line[top] - 1] + notes]
    narrow = len(body) > 1 and body.width[-1] < body.width[:-1].min()
    cut_short = bool(narrow) and not text.endswith(("\n", separator))
    return CsvTable(path, header, body, body.line.tolist(), preamble, separator, cut_short, commented_out)


def _separator(lines: list[str]) -> str:
    """The comma loses a tie where it may be a decimal mark."""
    last = next((line for line in reversed(lines) if line.strip()), "")
    if not re.search(r"[,;\t|]", last) and len(words := last.split()) > 1 and all(map(NUMBER.match, words)):
        return " "
    candidates = ",;\t|" if re.search(r"(?<![0-9]),|,(?![0-9])", last) else ";\t|,"
    return max(candidates, key=lambda candidate: _evidence(lines, candidate))


def _evidence(lines: list[str], separator: str) -> int:
    """How many of `lines` `separator` splits into the same number, over one, of cells."""
    widths = [len(row) for row in csv.reader(lines, delimiter=separator) if len(row) > 1]
    return max(map(widths.count, set(widths)), default=0)


def _split(text: str, separator: str) -> Rows:
    """The rows that hold something, without their empty last cells."""
    # Only in quotes can a cell hold a separator or span lines. They mostly end with the header.
    end = (text.find("\n", text.rfind('"')) + 1 or len(text)) if '"' in text else 0
    reader = csv.reader(io.StringIO(text[:end]), delimiter=separator, skipinitialspace=True)
    numbered = [(reader.line_num, row) for row in reader]
    plain = pc.split_pattern(pc.split_pattern(pa.array([text[end:]]), "\n").flatten(), separator)
    lists = pa.concat_arrays([pa.array([row for _, row in numbered], plain.type), plain])
    line = np.append(np.array([n for n, _ in numbered], int), reader.line_num + np.arange(1, len(plain) + 1))
    cells, bounds = pc.utf8_trim_whitespace(lists.flatten()), lists.offsets.to_numpy()
    filled = np.arange(1, len(cells) + 1, dtype=np.int32) * flags(pc.not_equal(cells, ""))
    last_filled = np.maximum.accumulate(np.append(np.int32(0), filled))
    width = last_filled[bounds[1:]] - bounds[:-1]
    return Rows(cells, bounds[:-1], width, line)[width > 0]


def _data(rows: Rows, header: list[str]) -> tuple[Rows, list[int]]:
    """The rows without comments or repeats of the header, and the lines of those commented out."""
    keep = np.ones(len(rows), bool)
    for index in np.flatnonzero(flags(pc.equal(rows.column(0), header[0]))).tolist():
        keep[index] = rows.row(index) != header
    rows = rows[keep]
    start = rows.column(0)
    hashed = flags(pc.starts_with(start, "#")) & ~matches(start, SPREADSHEET_ERROR)
    if not hashed.any():
        return rows, []
    marked, plain = rows[hashed], rows[~hashed]
    is_row = marked.width >= max(2, plain.width.min(initial=len(header)))
    for index in range(1, len(header)):
        is_row |= matches(marked.column(index), VALUE)
    named = is_row & _are_names(marked.column(0), plain.column(0), header[0])
    hashed[hashed] = ~named
    return rows[~hashed], marked.line[is_row & ~named].tolist()


def _are_names(cells: pa.Array, others: pa.Array, column: str) -> np.ndarray:
    """Which `cells` are names, such as `#3` or `#crushed`, and not the column's values behind a `#`."""
    measured = matches(others, OPENS_DATA).all() and matches(others, DECIMAL_OR_DATE).any()
    if len(others) and (measured or COUNTER.search(key(column))):
        return np.zeros(len(cells), bool)
    repeats = flags(pc.is_in(pc.utf8_ltrim(cells, "#"), others))
    return ~repeats & ~matches(cells, re.compile(r"#+\s.*"))


def _is_data(row: list[str], width: int) -> bool:
    """Whether a row of a table with no header is neither a title nor a setting such as `Rate,100`."""
    if row[0].startswith("#"):
        return bool(SPREADSHEET_ERROR.fullmatch(row[0]))
    opens = bool(OPENS_DATA.fullmatch(row[0]))
    return any(map(NUMBER.fullmatch, row)) and (opens or len(row) >= max(width, 3))


def _is_units(row: list[str]) -> bool:
    return all(map(UNIT.fullmatch, row))


def _header(rows: list[list[str]], columns: Sequence[str], path: Path) -> int:
    if columns:
        found = [sum(bool(_find(name, row)) for name in columns) for row in rows]
        if len(columns) in found:
            return found.index(len(columns))
        best = rows[found.index(max(found))] if rows else []
        missing = [name for name in columns if not _find(name, best)]
        raise InputError(f"{path} has no column {missing[0]!r}; it has: {', '.join(best) or 'nothing'}")
    filled = [sum(map(bool, row)) for row in rows]
    numeric = [any(map(NUMBER.fullmatch, row)) for row in rows]
    if rows and not any(numeric):  # text alone, such as an episode's tags
        return filled.index(max(filled))
    widths = [width for width, data in zip(filled, numeric, strict=True) if data]
    usual = max(set(widths), key=widths.count, default=0)
    # Lines above a header may hold numbers too, as in `Sample rate,1000`, but they open with a label.
    labels = {row[0] for row, data in zip(rows[-3:], numeric[-3:], strict=True) if data}
    opening = next((kind for kind in (NUMBER, OPENS_DATA) if all(map(kind.fullmatch, labels))), None)
    for i, row in enumerate(rows):
        if numeric[i] and filled[i] >= usual and (not opening or opening.fullmatch(row[0])):
            above = [j for j in range(i) if not numeric[j] and filled[j] >= max(usual - 1, min(usual, 2))]
            if above:
                return max(above, key=lambda j: (not _is_units(rows[j]), j))
            break
    error = NoHeader(
        f"{path} needs a line of column names, none of them a number, above rows of numbers; "
        "commas, semicolons, tabs, bars or spaces must separate them. In a map, `columns` can name them"
    )
    error.width = usual
    raise error
