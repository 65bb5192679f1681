"""What a table states above its rows: settings, and the units of its columns."""

import math
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from vtwm.episodes.names import key
from vtwm.errors import InputError
from vtwm.importers.tables import NUMBER, SYMBOL, UNIT, CsvTable

WORDS = {
    "torque": "torques?|moments?",
    "force": "forces?|loads?",
    "time": "time(stamp)?s?",
    "length": "positions?|heights?|lengths?|distances?|displacements?",
    "mass": "mass",
}
AXES = {"torque": "[tm]_?[xyz]", "force": "f_?[xyzn]"}
IN_PROSE = re.compile(rf"(.*?)(?:\b(?:in|units?|are|is) +|[(\[] *)({SYMBOL})(?![\w/*^·-])", re.I)
IS_SYMBOL = re.compile(SYMBOL, re.I)
UNCALIBRATED = re.compile("m?V|volts?|counts?", re.I)


class Statement(NamedTuple):
    subject: str
    unit: str
    labelled: bool = False
    """Whether it follows a label such as `Force Units:`, so that it is a unit even if none that is known."""


def _has(words: str, text: str) -> bool:
    return bool(re.search(f"(?<![a-z])({words})(?![a-z])", key(text)))


@lru_cache(4096)
def quantity(column: str) -> str | None:
    """What a name such as `Tz` or `wrench.force.x` says that a column measures."""
    column = re.sub("force.?torque", "wrench", key(column))
    ends = [
        (match.end(), name)
        for name, words in WORDS.items()
        for match in re.finditer(f"(?<![a-z])({words}|{AXES.get(name, words)})(?![a-z])", column)
    ]
    return max(ends)[1] if ends else None  # the last word is the most specific


def stated_number(table: CsvTable, setting: str) -> float | None:
    """The value in a line such as an ATI Net F/T log's `RDT Sample Rate: 1000`."""
    pattern = re.compile(rf"\W*{setting}\s*[:=,;\t][\s,;\"]*(.*?)[\s,;|\"]*", re.IGNORECASE)
    value = next((match[1] for line in table.preamble if (match := pattern.fullmatch(line))), None)
    if value is None:
        return None
    plain = re.fullmatch(r"[1-9][0-9]*([.,][0-9]{1,2}|\.0+|\.[0-9]{4,}|([.,][0-9]+)?[eE]\+?[0-9]+)?", value)
    if not plain or (number := float(value.replace(",", "."))) == math.inf:
        raise InputError(f"{table.path}: `{setting}` must be a plain positive number, not {value!r}")
    return number


def counts_per_unit(table: CsvTable, measured: str | None) -> float:
    """What to divide forces or torques by. ATI's demo states it above counts and converted rows alike."""
    if measured not in AXES or (counts := stated_number(table, f"counts per unit {measured}") or 1) == 1:
        return 1.0
    values = np.abs([table.numbers(column) for column in table.columns if quantity(column) == measured])
    whole, largest = not (values % 1).any(), values.max()
    if 0 < largest < counts / 1000 if whole else largest > max(counts / 10, 1e4):
        raise InputError(
            f"{table.path}: its {measured}s are {'' if whole else 'not '}whole numbers, up to {largest:g}, "
            f"so they may be counts or converted already; delete the line `Counts per Unit "
            f"{measured.title()}`, and if they are counts, give them a `scale` of {1 / counts:g}"
        )
    return counts if whole else 1.0


def stated_unit(
    table: CsvTable, column: str, measured: str | None, fits: Callable[[str], bool]
) -> str | None:
    """The unit that the lines above the rows give a column. `fits` says which units it could have."""
    statements = [each for line in table.preamble for each in _statements(line, table.columns)]
    own = [each for each in statements if _has(re.escape(key(column)), each.subject)]
    if not own and measured:
        own = [each for each in statements if _has(WORDS[measured], each.subject)]
    others = "|".join([*WORDS.values(), *(re.escape(key(name)) for name in table.columns if name)])
    found = own or [each for each in statements if not _has(others, each.subject)]
    units = [each.unit for each in found if fits(each.unit)]
    if not units and measured != "time":
        units = [s.unit for s in found if UNCALIBRATED.fullmatch(s.unit) or (own and s.labelled)]
    if len(set(map(key, units))) > 1:
        raise InputError(
            f"{table.path}: the lines above its header give {column} the units {' and '.join(units)}; "
            f"put the right one in its name, as in `{column} ({units[0]})`"
        )
    return units[0] if units else None


def _statements(line: str, columns: list[str]) -> Iterator[Statement]:
    """From `Force Units: mN`, `# Fz in mN`, `Load (kN)` or `Units: s, mN`, but not from `Range (N): 50`."""
    pieces = [piece.strip(" \"'#") for piece in re.split(r"[:=,;\t|]", line[:10_000].rstrip(",;\t|"))]
    for row in (pieces, pieces[1:], ["", *pieces[1:]]) if _has("units?", pieces[0]) else (pieces,):
        if len(row) == len(columns) > 1 and all(map(UNIT.fullmatch, row)) and sum(map(bool, row)) > 1:
            units = zip(columns, (unit.strip("()[]-") for unit in row), strict=True)
            yield from (Statement(column, unit, True) for column, unit in units if unit)
            return
    pieces = [piece for piece in pieces if piece]
    names = "|".join([*WORDS.values(), *(re.escape(key(name)) for name in columns)])
    label, first = "", False
    for piece, following in zip(pieces, [*pieces[1:], ""], strict=False):
        bare = piece.strip("()[]. ")
        if IS_SYMBOL.fullmatch(bare) and (_has("units?", label) or re.fullmatch(names, key(label))):
            yield Statement(label, bare, first and not IS_SYMBOL.fullmatch(following))
            first = False
            continue
        prose = [] if NUMBER.match(following) and not _has("in", piece) else IN_PROSE.findall(piece[:200])
        yield from (Statement(subject, unit) for subject, unit, *_ in prose)
        if first and _has("units?$", label) and not (prose or NUMBER.match(piece) or _has(names, piece)):
            yield Statement(label, bare, True)
        label, first = piece, True
