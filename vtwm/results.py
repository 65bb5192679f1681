"""What a job found: numbers, tables and figures, for the terminal and the disk."""

import csv
import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from vtwm.files import write_bytes, write_json

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Cell = str | float | int | None
CONTENTS = "results.json"
"""The tables with their titles, and the notes, from which `vtwm report` makes a page."""
MATHS = {
    "\\": r"\backslash",
    "~": r"\sim",
    "±": r"\pm",
    "÷": r"\div",
    "×": r"\times",
    "µ": r"\mu",
    "α": r"\alpha",
}
MATHS |= {"−": "-", "<": "<", ">": ">", "|": "|", "≤": r"\le", "≥": r"\ge", "^": r"\hat{}"}
LATEX = str.maketrans({key: f"${x}$" for key, x in MATHS.items()} | {key: f"\\{key}" for key in "&%$#_{}"})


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
        """As CSV, with a column for each number of a `Numeric` cell."""
        header: list[Cell] = []
        rows: list[list[Cell]] = [[] for _ in self.rows]
        for index, name in enumerate(self.columns):
            cells = [row[index] for row in self.rows]
            parts: list[Mapping[str, Cell]] = [
                x.numbers if isinstance(x, Numeric) else {"": x} for x in cells
            ]
            for ending in dict.fromkeys(["", *(key for part in parts for key in part)]):
                header.append(name + ending)
                for row, part in zip(rows, parts, strict=True):
                    row.append(part.get(ending))
        text = io.StringIO()
        csv.writer(text).writerows([_inert(cell) for cell in row] for row in [header, *rows])
        write_bytes(path, text.getvalue().encode())

    def latex(self) -> str:
        """As it is printed, for a document that uses `booktabs`."""
        head, *body = (" & ".join(map(_latex, row)) + r" \\" for row in [self.columns, *self.rows])
        top = rf"\begin{{tabular}}{{l{'r' * (len(self.columns) - 1)}}}"
        title = "% " + " ".join(self.title.split())
        return "\n".join(
            [title, top, r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""]
        )


def _latex(cell: Cell) -> str:
    text = " ".join(show(cell).split()).translate(LATEX)
    # A row that began with a bracket or a star would be an argument of the line break before it.
    return f"{{{text}}}" if text.startswith(("[", "*")) else text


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
    task: str | None = None
    """Whose episodes these are about, if any's."""
    _drawn: dict[str, bytes] = field(default_factory=dict, repr=False)

    def png(self, name: str) -> bytes:
        """A finished figure, drawn once for the disk and W&B."""
        if name not in self._drawn:
            self.figures[name].savefig(buffer := io.BytesIO(), format="png", dpi=130)
            self.figures[name].set_layout_engine(None)  # the PDF keeps this layout, which halves its time
            self._drawn[name] = buffer.getvalue()
        return self._drawn[name]

    def pdf(self, name: str) -> bytes:
        """With TrueType fonts, which publishers require, and no date, so that it is reproducible."""
        from matplotlib import rc_context

        with rc_context({"pdf.fonttype": 42}):
            self.figures[name].savefig(
                buffer := io.BytesIO(), format="pdf", dpi=200, metadata={"CreationDate": None}
            )
        return buffer.getvalue()

    def save(self, folder: Path) -> list[Path]:
        """Write `metrics.json`, `CONTENTS`, `tables/` and `figures/`, and return the PNG files' paths."""
        for name, table in self.tables.items():
            table.save(folder / "tables" / f"{name}.csv")
            write_bytes(folder / "tables" / f"{name}.tex", table.latex().encode())
        paths = [folder / "figures" / f"{name}.png" for name in self.figures]
        for path, name in zip(paths, self.figures, strict=True):
            write_bytes(path, self.png(name))
            write_bytes(path.with_suffix(".pdf"), self.pdf(name))
        defined = {name: value for name, value in sorted(self.metrics.items()) if not math.isnan(value)}
        write_json(folder / "metrics.json", defined)
        tables = [asdict(table) for table in self.tables.values()]
        write_json(folder / CONTENTS, {"tables": tables, "notes": self.notes, "task": self.task})
        return paths

    def __str__(self) -> str:
        return "\n\n".join([*map(str, self.tables.values()), *self.notes])
