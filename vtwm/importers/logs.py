"""Reads a folder of CSV logs and videos, each file on its own clock."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache, partial
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from vtwm.episodes.names import key
from vtwm.errors import InputError
from vtwm.files import walk
from vtwm.importers.cells import flags
from vtwm.importers.log_tables import series_of, stated_rate, table_times, time_column, trial_column
from vtwm.importers.mapping import File, Map
from vtwm.importers.recording import Camera, Recording, fits_any, listed
from vtwm.importers.tables import TABLE_SUFFIXES, CsvTable, read_table
from vtwm.importers.tagging import tag_tables
from vtwm.importers.video import VIDEO_SUFFIXES, natural, read_frames

INDEX = "episodes.csv"
"""The usual name of a table of tags."""
MAX_FILES = 1_000_000
SENSOR = r"(?i:sensor|pad|finger|cam|camera|gel|gelsight|digit|xela|tactile|arm|robot|ft|imu)_?\d\d?"
ENDING = re.compile(rf"(/(?:[^\d/]+|[^\d/]*{SENSOR}[^\d/]*)|[_.-][^\d/]+|)\.\w+$")
"""What may follow an episode's name: `/force.csv`, `/pad2.csv`, `_force.csv` or `.csv`."""


class Logs:
    kind = "logs"

    def __init__(self, path: Path, mapping: Map) -> None:
        """`path` is a folder, or one log. Where the map has no `files`, they are guessed from their names."""
        self.path = path
        self.rate_hz: float | None = None
        self.splits: dict[str, list[str]] = {}
        self.folder = path if path.is_dir() else path.parent
        tags = {table.resolve() for table in [*tag_tables(path, mapping), self.folder / INDEX]}
        visible = _visible(path)
        files = [file for file in visible if not fits_any(file, mapping.exclude)]
        self.excluded = sorted(set(visible) - set(files))
        present = [file for file in files if (self.folder / file).resolve() not in tags]
        self.specs = mapping.files or _guess(present)
        patterns = {name: spec.path for name, spec in self.specs.items()}
        self.tables = [name for name, pattern in patterns.items() if not is_video(pattern)]
        if not self.tables:
            raise InputError(
                f"{path} is no robomimic file or LeRobot folder, and no CSV logs are named in it"
            )
        for name, spec in self.specs.items():
            if spec.time and (is_video(spec.path) or "*" in spec.time):
                patterns[f"{name} times"] = spec.time
            if isinstance(spec.rate_hz, str):
                patterns[f"{name} rate"] = spec.rate_hz
        sidecars = {name: pattern for name, pattern in patterns.items() if name not in self.specs}
        self.found = _match(patterns, present) | _match(sidecars, files)  # a table of tags may have the rate
        for name, episodes in self.found.items():
            if not episodes:
                raise InputError(f"{path} has no file like {patterns[name]!r}; it has: {listed(present, 4)}")
        self.patterns = patterns
        self.names = sorted(
            {n for table in self.tables for n in self.found[table]}, key=lambda n: (natural(n), n)
        )
        self._table = lru_cache(2 * len(self.tables))(read_table)  # trials of one table follow each other
        self.trials = self._trials()
        self.names = list(self.trials) or self.names
        used = [file for episodes in self.found.values() for file in episodes.values()]
        self.files = [self.folder / file for file in used]
        self.unused = [
            f for f in sorted(set(present) - set(used)) if f.lower().endswith(TABLE_SUFFIXES + VIDEO_SUFFIXES)
        ]

    def file(self, name: str, episode: str) -> Path:
        if episode not in self.found[name]:
            raise InputError(f"it has no {self.patterns[name].replace('*', episode)}")
        return self.folder / self.found[name][episode]

    def table(self, file: str, episode: str) -> CsvTable:
        recording, trial = self.trials.get(episode, (episode, None))
        spec, path = self.specs[file], self.file(file, recording)
        if trial is None or not spec.episodes:
            return read_table(path, names=spec.columns or ())
        whole = self._table(path, names=tuple(spec.columns or ()))
        if not (rows := flags(pc.equal(whole.cells(spec.episodes), trial))).any():
            raise InputError(f"{path} has no row whose {spec.episodes} is {trial}")
        return whole.only(rows)

    def _trials(self) -> dict[str, tuple[str, str]]:
        """Where tables hold several episodes: each one's recording, and its value in `episodes`."""
        file, spec = self.tables[0], self.specs[self.tables[0]]
        if len(self.specs) == 1 and not spec.episodes:
            with suppress(InputError):  # reading the episode will say what is wrong
                table = read_table(self.file(file, self.names[0]), names=spec.columns or ())
                self.specs = {file: (spec := replace(spec, episodes=trial_column(table, spec)))}
        if not any(each.episodes for each in self.specs.values()):
            return {}
        for name in (name for name, each in self.specs.items() if not each.episodes or is_video(each.path)):
            raise InputError(f"`files.{name}` must be a table with an `episodes` column too")
        found: dict[str, tuple[str, str]] = {}
        for name in self.names:
            table = self._table(self.file(file, name), names=tuple(spec.columns or ()))
            if "" in (trials := table.text(str(spec.episodes))):
                raise InputError(
                    f"{table.path}, line {table.lines[trials.index('')]}: {spec.episodes} is empty"
                )
            found |= {f"{name}/{trial}": (name, trial) for trial in dict.fromkeys(trials)}
        return found

    def read(self, name: str) -> Recording:
        tables = {file: self.table(file, name) for file in self.tables}
        recording = self.trials.get(name, (name,))[0]

        def rate(file: str) -> float | None:
            stated = self.specs[file].rate_hz
            return (
                stated_rate(read_table(self.file(f"{file} rate", recording)))
                if isinstance(stated, str)
                else stated
            )

        @cache
        def own_times(file: str) -> np.ndarray | None:
            """(N,) s on the file's own clock; None for a video that has only the times inside it."""
            spec = self.specs[file]
            if f"{file} times" not in self.patterns:
                return table_times(tables[file], spec, rate(file), file) if file in tables else None
            other = next((t for t in tables if self.specs[t].path == spec.time and t != file), None)
            if other and f"{other} times" not in self.patterns and not spec.time_unit:
                times = np.asarray(own_times(other))
            else:
                table = read_table(self.file(f"{file} times", recording))
                times = table_times(table, File("", time_unit=spec.time_unit), None, file)
            if file in tables and len(times) != len(tables[file].lines):
                raise InputError(
                    f"{tables[file].path} has {len(tables[file].lines)} rows for {len(times)} times"
                )
            return times

        def start(file: str) -> float:
            return 0.0 if (times := own_times(file)) is None else times[0]

        def shift(file: str) -> float:
            spec = self.specs[file]
            if spec.starts_with:
                return start(spec.starts_with) - start(file)
            if not (spec.time or (file in tables and time_column(tables[file], spec))):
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
            return _frames(self.file(file, name), rate(file), own_times(file), shift(file))

        series = {
            file: series_of(table, self.specs[file], partial(times, file)) for file, table in tables.items()
        }
        cameras: dict[str, Camera] = {
            file: partial(frames, file) for file in self.specs if file not in tables
        }
        return Recording(series, cameras, {"recording": recording} if self.trials else {})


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
