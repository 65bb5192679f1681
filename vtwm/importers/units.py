"""Units of force and length, and the ones that a table states."""

import re

import numpy as np

from vtwm.episodes.names import key
from vtwm.errors import InputError
from vtwm.importers.tables import CsvTable

NEWTONS = {"N": 1.0, "mN": 1e-3, "kN": 1e3, "gf": 9.80665e-3, "kgf": 9.80665, "lbf": 4.4482216152605}
METRES = {"m": 1.0, "cm": 1e-2, "mm": 1e-3, "in": 0.0254}
SPELLINGS = {"newton": "n", "newtons": "n", "g": "gf", "grams": "gf", "kg": "kgf", "lb": "lbf", "lbs": "lbf"}
COLUMN = re.compile(r"(.*?)(?:_?[(\[]_?(\D*?)_?[)\]]|(?:_|_?[/,]_?)(n|mn|kn|gf|kgf|lbf|m|cm|mm))?")
MAYBE_WEIGHT = re.compile(r".*[_/,](k?g|grams?|lbs?)")
"""A column such as `force_g`, which may be in grams or belong to a gripper."""


def size_of(unit: str, known: dict[str, float]) -> float | None:
    """`unit`, in any letter case, in the SI unit of `known`; None if it is not among them."""
    return {key(name): size for name, size in known.items()}.get(SPELLINGS.get(key(unit), key(unit)))


def name_and_unit(column: str) -> tuple[str, str | None]:
    """`fz` and `mn`, from `Fz (mN)`, `Fz [mN]`, `Fz/mN` or `fz_mN`."""
    match = COLUMN.fullmatch(key(column))
    assert match is not None
    return match[1], match[2] or match[3]


def stated(table: CsvTable, setting: str) -> str | None:
    """The value in a line above the header, such as an ATI Net F/T log's `Force Units: N`."""
    pattern = re.compile(rf"\W*{setting}\s*[:=,;\t][\s,;\"]*(.*?)[\s,;|\"]*", re.IGNORECASE)
    return next((match[1] for line in table.preamble if (match := pattern.fullmatch(line))), None)


def stated_number(table: CsvTable, setting: str) -> float | None:
    if (value := stated(table, setting)) is None:
        return None
    if not re.fullmatch(r"[1-9][0-9]*([.,][0-9]{1,2}|\.0+)?", value):
        raise InputError(f"{table.path}: `{setting}` must be a plain positive number, not {value!r}")
    return float(value.replace(",", "."))


def column_unit(table: CsvTable, column: str) -> tuple[str | None, float]:
    """The unit that a table states for `column`, if any, and how many of its counts make one."""
    name, unit = name_and_unit(column)
    if re.fullmatch("[ft][xyz]", name):
        quantity = "force" if name[0] == "f" else "torque"
        counts = stated_number(table, f"counts per unit {quantity}")
        return unit or stated(table, f"{quantity} units"), counts or 1.0
    if re.fullmatch("fn|.*force.*", name) and not stated(table, "counts per unit force"):
        unit = unit or stated(table, "force units")
    return unit, 1.0


def newtons(table: CsvTable, name: str) -> np.ndarray:
    """A column of forces in N, by the unit that the table states."""
    unit, counts = column_unit(table, column := table.columns[table.index(name)])
    size = size_of(unit or "N", NEWTONS)
    if size is None or (not unit and MAYBE_WEIGHT.fullmatch(key(column))):
        raise InputError(
            f"{table.path}: {column} needs one of the known units in brackets: {', '.join(NEWTONS)}"
        )
    return table.numbers(column) * (size / counts)
