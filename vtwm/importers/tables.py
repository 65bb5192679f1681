"""Reads a table as people and spreadsheets save it. Arrow parses the rows, once the header is found."""

import csv
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, dropwhile, zip_longest
from operator import not_
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow

from vtwm.episodes.names import key
from vtwm.errors import InputError

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".dat")
MAX_BYTES = 2**30
NUMBER = re.compile(r"[-+−]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?")
VALUE = re.compile(rf"{NUMBER.pattern}|(?i:true|false|yes|no)")
NUMBER_OR_DATE = re.compile(r"[-+−]?[.,]?[0-9].*")
COMMENT = re.compile(r"#(?![A-Z/0]+[!?]$|N/A$)")  # but not a spreadsheet's #DIV/0!
COUNTER = re.compile(r"time|stamp|(?<![a-z])(t|[mun]s|sec(ond)?s?|millis|frame|step|seq|tick)(?![a-z])")
SYMBOL = (
    r"(?:micro|milli|kilo)?(?:newton|second|gram|met(?:er|re)|volt)s?|pounds?|counts?|secs?|[mµμun]?s|m?V|%"
    r"|(?:[mk]?N|lbf?|kgf?).?(?:[cm]?m|in|ft)|(?:da|[mkµμuc])?N|k?gf?|lb[fs]?|ozf?|[cm]?m(?:/s\^?.?)?"
    r"|k?Pa|rad(?:/s)?|(?:deg|°)C?"
)
UNIT = re.compile(rf"[(\[].*[)\]]|-?|{SYMBOL}", re.IGNORECASE)


def matches(cells: pa.Array, pattern: str) -> np.ndarray:
    return np.array(pc.match_substring_regex(cells, f"^(?:{pattern})$"), bool)


def _floats(cells: pa.Array) -> np.ndarray | None:
    try:
        cells[:8].cast(pa.float64())  # Arrow is slow to fail on many cells
        return np.array(cells.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None


def _trimmed(row: Iterable[str]) -> list[str]:
    return list(dropwhile(not_, [cell.strip() for cell in row][::-1]))[::-1]


def _names(row: list[str]) -> list[str]:
    return _trimmed([re.sub(r"^#(?=\s*\S)", "", row[0]), *row[1:]])  # as numpy.savetxt writes a header


def _find(name: str, columns: Sequence[str]) -> list[int]:
    """The columns called `name`, or else those with a unit in brackets after it."""
    keys = list(map(key, columns))
    keys = keys if key(name) in keys else [re.sub(r"_?[(\[]\D*[)\]]$", "", each) for each in keys]
    return [i for i, each in enumerate(keys) if each == key(name)]


@dataclass
class CsvTable:
    path: Path
    columns: list[str]
    rows: pa.Table
    lines: np.ndarray  # each row's number in the file
    preamble: list[str]  # the lines above the header, and the comments right under it
    separator: str
    decimal: str  # the mark that its numbers are seen to have
    commented_out: list[int]  # the lines of comments that look like rows

    def __contains__(self, name: str) -> bool:
        return bool(_find(name, self.columns))

    def index(self, name: str) -> int:
        if len(found := _find(name, self.columns)) != 1:
            problem = "more than one" if found else "no"
            raise InputError(f"{self.path} has {problem} column {name!r}; it has: {', '.join(self.columns)}")
        return found[0]

    def cells(self, name: str) -> pa.Array:
        return pc.utf8_trim_whitespace(self.rows[self.index(name)])

    def row(self, index: int) -> list[str]:
        return _trimmed(cells[index].as_py() for cells in self.rows.columns)

    def text(self, name: str) -> list[str]:
        return self.cells(name).to_pylist()

    def only(self, rows: np.ndarray) -> "CsvTable":
        kept = self.rows.take(rows) if (np.diff(rows) != 1).any() else self.rows.slice(rows[0], len(rows))
        return replace(self, rows=kept, lines=self.lines[rows])

    def refuse(self, bad: np.ndarray, problem: str, name: str | None = None) -> None:
        if bad.any():
            cell = f"{name} {self.cells(name)[bad.argmax()].as_py()[:40]!r} " if name else ""
            raise InputError(f"{self.path}, line {self.lines[bad.argmax()]}: {cell}{problem}")

    def numbers(self, name: str) -> np.ndarray:
        """A column as finite float64. A point or comma is a decimal mark, unless it could group thousands."""
        cells, mark = self.rows[self.index(name)], "."
        if (values := _floats(cells)) is None and (values := _floats(cells := self.cells(name))) is None:
            spellings = {"(?i)^true$": "1", "(?i)^false$": "0", "−": "-", r"[ '\pZ](\d{3})\b": r"\1"}
            for group, point in ((",", r"\."), (r"\.", ",")):  # 1,234.5 or 1.234.567 shows which mark groups
                if matches(cells, rf"\D?\d{{1,3}}({group}\d{{3}})+({point}\d+|{group}\d{{3}})").any():
                    spellings[rf"{group}(\d{{3}})\b"] = r"\1"
            for pattern, plain in spellings.items():
                cells = pc.replace_substring_regex(cells, pattern, plain)
            self.refuse(~matches(cells, NUMBER.pattern), "is not a finite number", name)
            mark = "." if matches(cells, r".*\..*").any() else ","
            self.refuse(matches(cells, ".*,.*") & (mark == "."), "has a comma among decimal points", name)
            values = np.array(pc.replace_substring(cells, ",", ".").cast(pa.float64()))
        self.refuse(~np.isfinite(values), "is not a finite number", name)
        if self.separator != "," or mark == ",":
            marked, size = np.array(pc.match_substring(cells, mark)), np.abs(values)
            falls = size[~marked].max(initial=0) / 2 > size[marked].max(initial=49.5)  # 990, then 1.000
            if (mark != self.decimal or falls) and matches(cells, r"[-+]?[1-9]\d{0,2}\D\d{3}")[marked].all():
                self.refuse(marked, "could mean thousands or decimals; give it no mark or 4 decimals", name)
        return values


def read_table(path: Path, columns: Sequence[str] = (), names: Sequence[str] | None = None) -> CsvTable:
    """`columns` are sure to be in the header. `names` stand in for one; if there are none, c0, c1, … do."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES >> 30} GiB for a table")
    try:
        text = path.read_text(encoding="utf-8-sig")
        opening = text[: 2**20].split("\n", 200)[:200]
        if (separator := _separator([line for line in opening if line.strip() and line[0] != "#"])) == " ":
            text = pc.replace_substring_regex(text, r"(?m)(^|#| ) +| +([(\[])", r"\1\2").as_py()
        lines = text[: 2**20].split("\n", 200)[:200]
        head = [row or [""] for row in csv.reader(lines, delimiter=separator, skipinitialspace=True)]
        last = [row for row in head if any(row) and row[0][:1] != "#"][-3:] or [[""]]
        top = _header(head, list(map(_trimmed, last)), columns, names is None)
        if names is None and (top < 0 or not any(head[top])):
            raise InputError(f"{path} needs a line of column names above its rows, or a map's `columns`")
        width = max(len(_trimmed(row)) for row in last)
        header = _names(head[top]) if names is None else list(names or (f"c{i}" for i in range(width or 1)))
        if names and 0 < width != len(names):
            raise InputError(f"{path} has {width} values a row, but the map's `columns` names {len(names)}")
        rows, ragged = _parse(text, separator, top + 1, max(len(header), len(last[-1])))
    except (UnicodeDecodeError, csv.Error, pa.ArrowInvalid) as error:
        raise InputError(f"{path} is not UTF-8 text with a table in it: {error}") from None
    marks = set(re.findall(r"(?m)^ *-?\d+([.,])(?!\d{3} *$)\d+ *$", "\n".join(chain(*head[-20:]))))
    decimal = marks.pop() if len(marks) == 1 else "," if separator == ";" else "."
    table = CsvTable(path, header, rows, np.arange(len(rows)) + top + 2, [], separator, decimal, [])
    list(map(table.index, columns))
    table = _data(table, ragged, width, text.endswith(("\n", separator)))
    above = enumerate(opening[: table.lines[0] - 1])
    table.preamble = [
        line.strip() for i, line in above if i < top + (names is not None) or (i > top and line[:1] == "#")
    ]
    return table


def _separator(lines: list[str]) -> str:
    """The one that splits most lines. The comma loses a tie where it may be a decimal mark."""
    if re.fullmatch(r" *([-+]?\.?\d[^\s,;|]*(?: +|$)){2,}", last := "".join(lines[-1:])):
        return " "
    marks, ends = ",;\t|" if re.search(r"(?<!\d),|,(?!\d)", last) else ";\t|,", lines[:10] + lines[-10:]
    return max(marks, key=lambda mark: sum(len(row) > 1 for row in csv.reader(ends, delimiter=mark)))


def _header(rows: list[list[str]], last: list[list[str]], wanted: Sequence[str], headed: bool) -> int:
    """The first row with all that is `wanted`, or else the last of text above rows like the `last`, or −1."""
    for i in (i for i, row in enumerate(rows) if wanted and all(_find(name, _names(row)) for name in wanted)):
        return i
    if not any(map(NUMBER.fullmatch, chain(*last))):  # text alone, such as an episode's tags
        return max(range(len(rows)), key=lambda i: sum(map(bool, rows[i]))) if headed else -1
    usual, top = sorted(sum(map(bool, row)) for row in last)[len(last) // 2], -1
    # Lines above a header may hold numbers too, as in `Sample rate,1000`, but they open with a label.
    opening = next((k for k in (NUMBER, NUMBER_OR_DATE) if all(k.fullmatch(row[0]) for row in last)), None)
    for i, row in enumerate(map(_trimmed, rows)):
        if not any(map(NUMBER.fullmatch, row)):
            top = (
                i
                if sum(map(bool, row)) >= max(usual - 1, min(usual, 2)) and not all(map(UNIT.fullmatch, row))
                else top
            )
        elif not headed and (len(row) >= usual or (opening and opening.fullmatch(row[0]))):
            return i - 1
        elif len(row) >= usual and (not opening or opening.fullmatch(row[0])):
            return top
    return top


def _parse(text: str, separator: str, skip: int, width: int) -> tuple[pa.Table, dict[int, list[str]]]:
    """All rows after the first `skip`, cut or padded to `width`; and by line, those that had to be."""
    names, odd = list(map(str, range(width))), dict[int, str]()
    rows = arrow.read_csv(
        pa.BufferReader(f"{text}\n\n".encode()),
        arrow.ReadOptions(use_threads=False, column_names=names, skip_rows_after_names=skip),
        arrow.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=lambda row: odd.update({row.number: row.text}) or "skip",
        ),
        arrow.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    ragged = {
        n: _trimmed(*csv.reader([x], delimiter=separator, skipinitialspace=True)) for n, x in odd.items()
    }
    if ragged:
        padded = [dict(zip(names, row + [""] * width, strict=False)) for row in ragged.values()]
        places = np.array(list(ragged)) - skip - 1 - np.arange(len(ragged))
        order = np.insert(np.arange(len(rows)), places, len(rows) + np.arange(len(ragged)))
        rows = pa.concat_tables([rows, pa.Table.from_pylist(padded, rows.schema)]).take(order)
    return rows, ragged


def _data(table: CsvTable, ragged: dict[int, list[str]], width: int, ended: bool) -> CsvTable:
    """Without empty rows, comments and repeats of the header. A row of units joins the names: `Fz (mN)`."""
    header, first = table.columns, pc.utf8_trim_whitespace(table.rows[0])
    keep = ~matches(first, rf"|#.*|\Q{header[0]}\E") & ~np.isin(table.lines, list(ragged))
    for cells in table.rows.columns[len(header) :]:
        keep &= matches(cells, r"\s*")
    plain = first.filter(~matches(first, "|#.*"))
    measured = COUNTER.search(key(header[0])) or matches(plain, r"[-+−]?\d*[-.,:/]\d.*").any()
    for i in np.flatnonzero(~keep).tolist():
        row = ragged.get(line := int(table.lines[i])) or table.row(i)
        keep[i] = bool(row) and _names(row) != header
        if keep[i] and COMMENT.match(row[0]):  # unless it is a name such as `#3`, in a column of names
            is_row = len(row) >= max(2, width) or any(map(VALUE.fullmatch, row[1:]))
            keep[i] = is_row and not (
                measured or re.match(r"#+\s", row[0]) or pc.index(plain, row[0].lstrip("#")).as_py() >= 0
            )
            table.commented_out += [line] * bool(is_row and not keep[i])
        if keep[i] and len(row) > len(header):
            raise InputError(f"{table.path}, line {line}: {len(row)} values under {len(header)} column names")
    odd = np.isin(table.lines[keep], list(ragged))
    if not ended and len(odd) > 1 and odd[-1] and not odd[:-1].any():
        raise InputError(
            f"{table.path}, line {table.lines[keep][-1]}: the last row is cut short, or lacks its line end"
        )
    if keep.any() and all(map(UNIT.fullmatch, units := table.row(keep.argmax()))):
        pairs = zip_longest(header, (unit.strip("()[]-") for unit in units))
        table.columns = [
            f"{name.removesuffix(f' ({unit})')} ({unit})" if unit else name for name, unit in pairs
        ]
        keep[keep.argmax()] = False
    if not keep.any():
        raise InputError(f"{table.path} has no rows")
    return table.only(np.flatnonzero(keep))
