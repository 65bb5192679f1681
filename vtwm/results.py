"""What a job found: numbers, tables and figures, for the terminal and the disk."""

import csv
import io
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from vtwm.files import write_bytes, write_json

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Cell = str | float | int | None
CONTENTS = "results.json"
"""The tables with their titles, and the notes, from which `vtwm report` makes a page."""


class Numeric(str):
    """Text such as `0.17 ± 0.01` that keeps its numbers, which a CSV file has in columns of their own."""

    numbers: dict[str, float]
    """By what follows the column's name; the empty name is the value itself."""


def numeric(text: str, value: float, **others: float) -> Numeric:
    cell = Numeric(text)
    cell.numbers = {"": float(value)} | {f" {name}": float(number) for name, number in others.items()}
    return cell


@dataclass
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]

    def __str__(self) -> str:
        """Aligned plain text, which no terminal width cuts short."""
        lines = [list(self.columns), *([show(cell) for cell in row] for row in self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        text = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in lines]
        return "\n".join([self.title, *text])

    def save(self, path: Path) -> None:
        text = io.StringIO()
        csv.writer(text).writerows([_inert(cell) for cell in row] for row in [self.columns, *self.rows])
        write_bytes(path, text.getvalue().encode())


def show(cell: Cell) -> str:
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return "-"
    return f"{cell:.3f}" if isinstance(cell, float) else str(cell)


def _inert(cell: Cell) -> Cell:
    """Keep a spreadsheet from running text as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell


@dataclass
class Results:
    metrics: dict[str, float] = field(default_factory=dict)
    tables: dict[str, Table] = field(default_factory=dict)
    figures: dict[str, "Figure"] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    _drawn: dict[str, bytes] = field(default_factory=dict, repr=False)

    def png(self, name: str) -> bytes:
        """A finished figure, drawn once for the disk and W&B."""
        if name not in self._drawn:
            self.figures[name].savefig(buffer := io.BytesIO(), format="png", dpi=130)
            self._drawn[name] = buffer.getvalue()
        return self._drawn[name]

    def save(self, folder: Path) -> list[Path]:
        """Write `metrics.json`, `CONTENTS`, `tables/` and `figures/`, and return the figures' paths."""
        for name, table in self.tables.items():
            table.save(folder / "tables" / f"{name}.csv")
        paths = [folder / "figures" / f"{name}.png" for name in self.figures]
        for path, name in zip(paths, self.figures, strict=True):
            write_bytes(path, self.png(name))
        defined = {name: value for name, value in sorted(self.metrics.items()) if not math.isnan(value)}
        write_json(folder / "metrics.json", defined)
        tables = [asdict(table) for table in self.tables.values()]
        write_json(folder / CONTENTS, {"tables": tables, "notes": self.notes})
        return paths

    def __str__(self) -> str:
        return "\n\n".join([*map(str, self.tables.values()), *self.notes])
