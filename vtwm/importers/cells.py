"""Tests on a whole column of text cells, and the ways in which people spell numbers there."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

NUMBER = re.compile(r"[-+−]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?")
GROUPED = re.compile(r"[-+−]?[1-9][0-9]{0,2}[.,][0-9]{3}")
HUNDREDS = re.compile(r"[-+−]?[1-9][0-9]{2}")


def flags(values: pa.Array) -> np.ndarray:
    return values.to_numpy(zero_copy_only=False)


def matches(cells: pa.Array, pattern: re.Pattern[str]) -> np.ndarray:
    return flags(pc.match_substring_regex(cells, f"^(?:{pattern.pattern})$"))


def contain(cells: pa.Array, text: str) -> np.ndarray:
    return flags(pc.match_substring(cells, text))


def flags_as_digits(cells: pa.Array) -> pa.Array:
    for word, digit in (("true", "1"), ("false", "0")):
        cells = pc.replace_substring_regex(cells, f"(?i)^{word}$", digit)
    return cells


def ungrouped(cells: pa.Array) -> pa.Array:
    """Without the marks between thousands, where a cell such as 1,234.5 or 1.234.567 shows which they are."""
    for mark, point in ((",", r"\."), (r"\.", ","), ("[ '\xa0\u202f]", "[.,]")):
        grouped = re.compile(rf"[-+−]?[0-9]{{1,3}}({mark}[0-9]{{3}})+({point}[0-9]+)?")
        fits, marked = matches(cells, grouped), flags(pc.match_substring_regex(cells, mark))
        if fits[marked].all() and (fits & ~matches(cells, NUMBER)).any():
            return pc.replace_substring_regex(cells, mark, "")
    return cells


def may_group_thousands(cells: pa.Array, separator: str, columns: Iterable[pa.Array]) -> np.ndarray:
    """The cells such as 1.234 whose mark the table, with its `separator` and `columns`, leaves in doubt."""
    commas = contain(cells, ",")
    if separator == "," and not commas.any():
        return commas
    points = contain(cells, ".")
    marked = commas | points
    if commas.any() == points.any() or not matches(cells, GROUPED)[marked].all():
        return np.zeros_like(marked)
    if commas.any() and separator != ";":
        return marked
    # 990 beside 1.000 would be a fall to a thousandth.
    wholes = pc.replace_substring_regex(cells, "^[-+−]|[.,].*", "")
    bare, grouped = (wholes.filter(matches(cells, kind)).cast(pa.int64()) for kind in (HUNDREDS, GROUPED))
    if len(bare) and np.max(bare) > 2 * np.max(grouped):
        return marked
    # Another column has the other decimal mark. A date or a version has too few values to count.
    other = re.compile(rf"[-+−]?[0-9]*[{',' if points.any() else '.'}][0-9]+")
    decimals = (each.filter(matches(each, other) & ~matches(each, GROUPED)) for each in columns)
    return marked & any(len(each.unique()) > 2 for each in decimals)
