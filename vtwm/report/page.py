"""One self-contained HTML page from the folders that commands leave."""

import base64
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2

from vtwm.errors import InputError
from vtwm.files import read_json, read_yaml, write_bytes
from vtwm.report.comparison import compare
from vtwm.results import CONTENTS, Table, show
from vtwm.runs import Run
from vtwm.runs.settings import essential

HERE = Path(__file__).parent
MAX_BYTES = 2**29
"""Of figures and videos in a page. Browsers fail on much more."""
SEEDED = ("seed_everything", "world_model", "model.world.digest", "model.world.margins")
"""Settings that differ among the seeds of one method: a policy's may each have their own world model."""


@dataclass
class Section:
    name: str
    tables: list[Table]
    notes: list[str] = field(default_factory=list)
    subject: str | None = None
    """Its task, or `gelsight`. A published table stands only beside its own."""
    figures: list[Path] = field(default_factory=list)
    videos: list[Path] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)


def write_page(folders: Sequence[Path], out: Path, title: str) -> int:
    """Write the page, and return its number of results."""
    found: dict[Path, None] = {}
    for folder in folders:
        if not (inside := list(_results(folder))):
            raise InputError(
                f"{folder} " + ("holds no finished results" if folder.exists() else "does not exist")
            )
        found |= dict.fromkeys(inside)
    # Names are relative, so that a page that is passed on shows nothing of this computer.
    top = Path(os.path.commonpath([folder.parent for folder in found]))
    sections = {folder: _section(folder, str(folder.relative_to(top))) for folder in found}
    media = [path for section in sections.values() for path in section.figures + section.videos]
    if (size := sum(path.stat().st_size for path in media)) > MAX_BYTES:
        raise InputError(f"the figures and videos take {size >> 20} MB, over the limit of {MAX_BYTES >> 20}")
    runs = {folder: section for folder, section in sections.items() if Run(folder).finished}
    published = read_yaml(HERE / "published.yaml")
    subjects = {section.subject for section in sections.values()}
    published["tables"] = [table for table in published["tables"] if table["beside"] in subjects]
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(HERE), autoescape=True, trim_blocks=True)
    environment.filters |= {
        "cell": show,
        "encoded": lambda path: base64.b64encode(path.read_bytes()).decode(),
    }
    page = environment.get_template("page.html").render(
        title=title,
        summary=_summary(runs),
        experiments=[section for folder, section in sections.items() if folder not in runs],
        runs=list(runs.values()),
        published=published,
    )
    write_bytes(out, page.encode())
    return len(sections)


def _results(folder: Path) -> Iterator[Path]:
    """The outermost folders that hold results: a sweep stands for its trials."""
    for parent, inner, files in os.walk(top := folder.resolve()):
        inner[:] = sorted(name for name in inner if not name.startswith("."))
        try:
            if Run(parent).marker.name in files:
                inner.clear()
                Run.open(parent)
            if CONTENTS in files:
                _contents(Path(parent))
                inner.clear()
                yield Path(parent)
        except InputError as error:
            if Path(parent) == top:
                raise
            print(f"Left out: {error}")


def _contents(folder: Path) -> tuple[list[Table], list[str], str | None]:
    contents = read_json(folder / CONTENTS)
    try:
        return (
            [Table(**table) for table in contents["tables"]],
            list(contents["notes"]),
            str(contents.get("task")),
        )
    except (KeyError, TypeError):
        raise InputError(f"{folder / CONTENTS} was not written by vtwm") from None


def _section(folder: Path, name: str) -> Section:
    section = Section(name, *_contents(folder))
    # Only the folder's own files: a link in a stranger's run must not copy another file into the page.
    section.figures, section.videos = (
        [path for path in sorted(folder.glob(pattern)) if path.resolve() == path]
        for pattern in ("figures/*.png", "videos/*.mp4")
    )
    if Run(folder).finished:
        section.settings = essential(Run(folder).settings())
        if Run(folder).kind == "gelsight":
            section.subject = "gelsight"
    return section


def _summary(runs: dict[Path, Section]) -> list[Table]:
    """A table for each kind of run and task or store. Runs that differ only in their seed share a row."""
    groups: dict[tuple[str, str], dict[str, dict[object, Path]]] = {}
    for folder, section in runs.items():
        if not any(name.startswith(("valid/", "executed/")) for name in read_json(Run(folder).metrics)):
            continue  # a recalibrated copy
        shared = {key: value for key, value in section.settings.items() if not key.startswith(SEEDED)}
        source = shared.get("task") or shared.get("env") or shared.get("data.root")
        table = groups.setdefault((Run(folder).kind, str(source)), {})
        # A repeat of a seed is no further evidence.
        row = table.setdefault(json.dumps(shared, sort_keys=True, default=str), {})
        row.setdefault(section.settings.get("seed_everything"), folder)
    tables = []
    for (kind, source), members in groups.items():
        rows = {}
        for first, *others in (row.values() for row in members.values()):
            name = runs[first].name + f" and {len(others)} more" * bool(others)
            rows[name] = [read_json(Run(folder).metrics) for folder in (first, *others)]
        title = f"vtwm {kind} on {'/'.join(Path(source).parts[-2:])}: mean ± standard deviation over seeds"
        tables.append(compare(title, rows).tables["comparison"])
    return tables
