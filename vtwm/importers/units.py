"""Units, through pint, and the ones that a table states. Pint loads only when two units must be compared."""

import re
import threading
import unicodedata
from functools import cache, lru_cache
from typing import Any

import numpy as np

from vtwm.episodes.names import key
from vtwm.errors import InputError
from vtwm.importers.preamble import counts_per_unit, quantity, stated_unit
from vtwm.importers.tables import CsvTable

SI = {"force": "N", "torque": "N*m", "length": "m"}
SPELLINGS = {unit.lower(): unit for unit in ("N", "mN", "kN", "m", "mm", "cm", "counts")} | {
    "count": "counts"
}
"""In any letter case: to pint, `kn` is a knot."""
TERM = r"([^\W\d]+|°[CF]?|%)((\^|\*\*)-?\d)?"
PRODUCT = re.compile(rf"(1/)?{TERM}( ?[*/ ] ?{TERM}){{0,5}}")
"""Pint would also work out `9**9**9`."""
COLUMN = re.compile(
    r"(.*?)(?:[\s_-]*[(\[]\s*(\D*?(?:/s\d|[\^*]-?\d)?)\s*[)\]]"
    r"|(?:[\s_-]+|\s*[/,]\s*)([mk]?N|k?gf|lbf|[cm]?m|Nmm?|rad|deg|kPa|mV|counts))?",
    re.IGNORECASE | re.DOTALL,
)
MAYBE_WEIGHT = re.compile(r".*[_/,](k?g|grams?|lbs?)")
"""A column such as `force_g`, which may be in grams or belong to a gripper."""
_LOCK = threading.Lock()


def spelled(unit: str) -> str:
    """As pint reads it: `N*m` for a lab's `Nm` or `N-m`."""
    unit = re.sub(r"(?<=[a-z])[-·⋅.](?=[a-z])", "*", unicodedata.normalize("NFKC", unit).strip(), flags=re.I)
    unit = re.sub(r"^([mk]?N)(m{1,2}|cm)$", r"\1*\2", re.sub(r"(?<=[a-z])(\d)", r"^\1", unit))
    return SPELLINGS.get(unit.lower(), unit)


@cache
def _registry() -> Any:
    import pint

    return pint.UnitRegistry()


@lru_cache(1024)
def _in_base_units(unit: str) -> tuple[float, str] | None:
    """Its size, and what it measures. Counts, angles and plain numbers each measure something else."""
    from pint.errors import PintError

    for spelling in filter(PRODUCT.fullmatch, (unit, unit.lower())):
        with _LOCK:
            try:
                zero, one = (_registry().Quantity(x, spelling).to_base_units() for x in (0.0, 1.0))
            except (PintError, ValueError):
                continue
            # No factor converts °C.
            return (1.0, spelling) if zero.magnitude else (one.magnitude, str(one.units))
    return None


def is_unit(text: str) -> bool:
    return spelled(text) in (*SPELLINGS.values(), *SI.values()) or bool(_in_base_units(spelled(text)))


def factor(unit: str, target: str) -> float | None:
    """How many of `target` make one `unit`; None unless they measure the same. A load in kg is a weight."""
    unit, target = spelled(unit), spelled(target)
    if unit == target:
        return 1.0
    if not (wanted := _in_base_units(target)):
        return None
    readings = [unit, spelled(re.sub("^n", "N", unit.lower()))]  # `nm` and `NM` may be torques
    if re.search("N|f|newton", target):
        readings.append(f"{unit.lower()}*standard_gravity")
    found = filter(None, map(_in_base_units, readings))
    return next((float(f"{size / wanted[0]:.14g}") for size, kind in found if kind == wanted[1]), None)


@lru_cache(4096)
def name_and_unit(column: str) -> tuple[str, str | None]:
    """`fz` and `mN`, from `Fz (mN)`, `Fz [mN]`, `Fz/mN` or `fz_mN`."""
    match = COLUMN.fullmatch(unicodedata.normalize("NFKC", column).strip())
    assert match is not None
    return key(match[1]), match[2] or match[3]


def column_unit(table: CsvTable, column: str, like: str = "") -> str | None:
    """The unit that a table states for `column`, which is wanted in a unit `like` this one."""
    name, unit = name_and_unit(column)
    if unit or not table.preamble:
        return unit
    measured = quantity(name)
    if measured not in SI:
        measured = next((each for each, si in SI.items() if like and factor(like, si)), None)
    targets = list(filter(None, {like, SI.get(measured or "")}))
    return stated_unit(table, column, measured, lambda unit: any(factor(unit, each) for each in targets))


def newtons(table: CsvTable, name: str) -> np.ndarray:
    """A column of forces in N, by the unit that the table states."""
    unit = column_unit(table, column := table.columns[table.index(name)], "N")
    size = factor(unit or "N", "N")
    if size is None or (not unit and MAYBE_WEIGHT.fullmatch(key(column))):
        raise InputError(
            f"{table.path}: {column} needs one of the known units of force in brackets, such as N, mN or gf"
        )
    return table.numbers(column) * (size / counts_per_unit(table, quantity(column)))
