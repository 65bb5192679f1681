"""Reads a folder of CSV logs and videos, each file on its own clock."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np

from vtwm.episodes.names import key
from vtwm.errors import InputError
from vtwm.files import walk
from vtwm.importers import clock
from vtwm.importers.mapping import File, Map
from vtwm.importers.recording import Recording, Series, listed
from vtwm.importers.tables import CsvTable, read_table
from vtwm.importers.tagging import tag_tables
from vtwm.importers.units import column_unit
from vtwm.importers.video import VIDEO_SUFFIXES, natural, read_frames

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
INDEX = "episodes.csv"
"""The usual name of a table of tags."""
MAX_FILES = 1_000_000
ENDING = re.compile(r"(/[^\d/]+|[_.-][^\d/]+|)\.\w+$")
"""What may follow an episode's name: `/force.csv`, `_force.csv` or `.csv`."""


class Logs:
    kind = "logs"

    def __init__(self, path: Path, mapping: Map) -> None:
        """`path` is a folder, or one log. Where the map has no `files`, they are guessed from their names."""
        self.path = path
        self.rate_hz: float | None = None
        self.splits: dict[str, list[str]] = {}
        self.folder = path if path.is_dir() else path.parent
        tags = {table.resolve() for table in [*tag_tables(path, mapping), self.folder / INDEX]}
        present = [file for file in _visible(path) if (self.folder / file).resolve() not in tags]
        self.specs = mapping.files or _guess(present)
        patterns = {name: spec.path for name, spec in self.specs.items()}
        self.tables = [name for name, pattern in patterns.items() if not is_video(pattern)]
        if not self.tables:
            raise InputError(
                f"{path} is no robomimic file or LeRobot folder, and no CSV logs are named in it"
            )
        patterns |= {f"{n} times": s.time for n, s in self.specs.items() if s.time and is_video(s.path)}
        self.found = _match(patterns, present)
        for name, episodes in self.found.items():
            if not episodes:
                raise InputError(f"{path} has no file like {patterns[name]!r}; it has: {listed(present, 4)}")
        self.patterns = patterns
        self.names = sorted(
            {n for table in self.tables for n in self.found[table]}, key=lambda n: (natural(n), n)
        )
        used = [file for episodes in self.found.values() for file in episodes.values()]
        self.files = [self.folder / file for file in used]
        self.unused = [
            f for f in sorted(set(present) - set(used)) if f.lower().endswith(TABLE_SUFFIXES + VIDEO_SUFFIXES)
        ]

    def file(self, name: str, episode: str) -> Path:
        if episode not in self.found[name]:
            raise InputError(f"it has no {self.patterns[name].replace('*', episode)}")
        return self.folder / self.found[name][episode]

    def read(self, name: str) -> Recording:
        tables = {file: read_table(self.file(file, name)) for file in self.tables}

        @cache
        def own_times(file: str) -> np.ndarray | None:
            """(N,) s on the file's own clock; None for a video that has only the times inside it."""
            if file in tables:
                return _times(tables[file], self.specs[file], file)
            if not self.specs[file].time:
                return None
            table = read_table(self.file(f"{file} times", name))
            return _times(table, File("", time_unit=self.specs[file].time_unit), file)

        def start(file: str) -> float:
            return 0.0 if (times := own_times(file)) is None else times[0]

        def shift(file: str) -> float:
            spec = self.specs[file]
            if spec.starts_with:
                return start(spec.starts_with) - start(file)
            if not (spec.time or (file in tables and _time_column(tables[file], spec))):
                # It counts from 0, which is no moment on a clock that was running before the recording.
                for other in (t for t in tables if not self.specs[t].starts_with and abs(start(t)) > 1):
                    raise InputError(
                        f"{file} has no clock, and that of {other} begins at {start(other):.3f} s; if they "
                        f"began together, give `files.{file}` a `starts_with: {other}`"
                    )
            return 0.0

        def times(file: str) -> np.ndarray:
            return np.asarray(own_times(file)) + shift(file)

        def frames(file: str) -> Iterator[tuple[float, np.ndarray]]:
            return _frames(self.file(file, name), self.specs[file].rate_hz, own_times(file), shift(file))

        series = {file: _series(table, partial(times, file)) for file, table in tables.items()}
        return Recording(series, {file: partial(frames, file) for file in self.specs if file not in tables})


def is_video(path: str) -> bool:
    return path.lower().endswith(VIDEO_SUFFIXES)


def _visible(path: Path) -> list[str]:
    """The files of a folder at any depth, or those named like one log, as relative paths."""
    if not path.is_dir():
        return sorted(
            p.name for p in path.parent.iterdir() if p == path or (p.stem == path.stem and is_video(p.name))
        )
    found: list[str] = []
    for folder, _, files in walk(path):
        found += [(folder / name).relative_to(path).as_posix() for name in files]
        if len(found) > MAX_FILES:
            raise InputError(f"{path} is over the limit of {MAX_FILES} files")
    return sorted(found)


def _guess(present: list[str]) -> dict[str, File]:
    """A file for each ending that most episodes share, and one for each suffix of the other files."""
    tables = [file for file in present if file.lower().endswith(TABLE_SUFFIXES[:2])]
    tables = tables or [file for file in present if file.lower().endswith(TABLE_SUFFIXES)]
    parts = [
        (file, match) for file in [*tables, *filter(is_video, present)] if (match := ENDING.search(file))
    ]
    episodes = len({file[: match.start()] for file, match in parts})
    counts = Counter(match[0].lower() for _, match in parts)
    files: dict[str, str] = {}
    for file, match in parts:
        shared = counts[match[0].lower()] > episodes / 2 and match[1]
        name = key(match[1][1:]) if shared else "video" if is_video(file) else "log"
        pattern = "*" + (match[0] if shared else Path(file).suffix).lower()
        files.setdefault(pattern, name if name not in files.values() else f"{name}_{len(files)}")
    return {name: File(pattern) for pattern, name in files.items()}


def _match(patterns: dict[str, str], present: list[str]) -> dict[str, dict[str, str]]:
    """For each pattern, its files by episode. A file goes to the longest patterns that fit it."""
    found: dict[str, dict[str, str]] = {name: {} for name in patterns}
    expressions = {
        name: re.compile("(.+)".join(map(re.escape, pattern.split("*", 1))), re.IGNORECASE)
        for name, pattern in patterns.items()
        if "*" in pattern
    }
    for file in present:
        fits = {name: match[1] for name, each in expressions.items() if (match := each.fullmatch(file))}
        for name, episode in fits.items():
            if len(patterns[name]) == max(len(patterns[other]) for other in fits):
                other = found[name].setdefault(episode, file)
                if other != file:
                    raise InputError(f"{other} and {file} are both the {name} of episode {episode}")
    return found


def _time_column(table: CsvTable, spec: File) -> str | None:
    return spec.time if spec.time or spec.rate_hz else clock.time_column(table)


def _times(table: CsvTable, spec: File, name: str) -> np.ndarray:
    if column := _time_column(table, spec):
        return clock.read_times(table, column, spec.time_unit)
    if (times := clock.counted_times(table, spec.rate_hz)) is None:
        raise InputError(
            f"{table.path} has no time column among {listed(table.columns, 16)}; "
            f"give `files.{name}` a `time` column, or a `rate_hz` if its rows are evenly spaced"
        )
    return times


def _series(table: CsvTable, times: Callable[[], np.ndarray]) -> Series:
    units = [column_unit(table, column) for column in table.columns]

    def values(picked: list[int]) -> np.ndarray:
        return np.stack([table.numbers(table.columns[i]) / units[i][1] for i in picked], axis=1)

    return Series(table.columns, times, values, {i: unit for i, (unit, _) in enumerate(units) if unit}, True)


def _frames(
    path: Path, fps: float | None, times: np.ndarray | None, shift: float
) -> Iterator[tuple[float, np.ndarray]]:
    count, first = 0, None
    for count, frame in enumerate(read_frames(path, fps), 1):
        if times is None:
            if frame.time is None:
                raise InputError(f"{path} has no clock; give its `rate_hz` in the map's `files`")
            first = frame.time if first is None else first
            yield frame.time - first + shift, frame.image
        elif count <= len(times):
            yield times[count - 1] + shift, frame.image
    if times is not None and count != len(times):
        raise InputError(f"{path} has {count} frames for {len(times)} times")
