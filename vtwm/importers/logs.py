"""Reads a folder of CSV logs and videos, each file on its own clock."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache, partial
from pathlib import Path

import numpy as np

from vtwm.errors import InputError
from vtwm.importers.log_files import guess_files, is_video, match_files, visible_files
from vtwm.importers.log_tables import (
    read_trials,
    series_of,
    stated_rate,
    table_times,
    time_column,
    trial_column,
)
from vtwm.importers.mapping import File, Map
from vtwm.importers.recording import Camera, Recording, fits_any, listed
from vtwm.importers.tables import TABLE_SUFFIXES, CsvTable, read_table
from vtwm.importers.tagging import tag_tables
from vtwm.importers.video import VIDEO_SUFFIXES, natural, read_frames

INDEX = "episodes.csv"
"""The usual name of a table of tags."""


class Logs:
    kind = "logs"

    def __init__(self, path: Path, mapping: Map) -> None:
        """`path` is a folder, or one log. Where the map has no `files`, they are guessed from their names."""
        self.path = path
        self.rate_hz: float | None = None
        self.splits: dict[str, list[str]] = {}
        self.folder = path if path.is_dir() else path.parent
        tags = {table.resolve() for table in [*tag_tables(path, mapping), self.folder / INDEX]}
        visible = visible_files(path)
        files = [file for file in visible if not fits_any(file, mapping.exclude)]
        self.excluded = sorted(set(visible) - set(files))
        present = [file for file in files if (self.folder / file).resolve() not in tags]
        self.specs = mapping.files or guess_files(present)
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
        self.found = match_files(patterns, present) | match_files(
            sidecars, files
        )  # a table of tags may have the rate
        for name, episodes in self.found.items():
            if not episodes:
                raise InputError(f"{path} has no file like {patterns[name]!r}; it has: {listed(present, 4)}")
        self.patterns = patterns
        self.names = sorted(
            {n for table in self.tables for n in self.found[table]}, key=lambda n: (natural(n), n)
        )
        self._read_trials = lru_cache(2 * len(self.tables))(read_trials)  # a table's trials follow each other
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
        if trial not in (trials := self._read_trials(path, spec.episodes, tuple(spec.columns or ()))):
            raise InputError(f"{path} has no row whose {spec.episodes} is {trial}")
        return trials[trial]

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
        how = spec.episodes, tuple(spec.columns or ())
        return {
            f"{name}/{trial}": (name, trial)
            for name in self.names
            for trial in self._read_trials(self.file(file, name), *how)
        }

    def _rate(self, file: str, recording: str) -> float | None:
        rate = self.specs[file].rate_hz
        return (
            stated_rate(read_table(self.file(f"{file} rate", recording))) if isinstance(rate, str) else rate
        )

    def _times(self, file: str, recording: str, tables: dict[str, CsvTable]) -> np.ndarray | None:
        """(N,) s on the file's own clock; None for a video that has only the times inside it."""
        spec, table = self.specs[file], tables.get(file)
        if f"{file} times" not in self.patterns:
            return table_times(table, spec, self._rate(file, recording), file) if table else None
        other = next((t for t in tables if self.specs[t].path == spec.time), None)
        if other and f"{other} times" not in self.patterns and not spec.time_unit:
            times = np.asarray(self._times(other, recording, tables))
        else:
            timing = read_table(self.file(f"{file} times", recording))
            times = table_times(timing, File("", time_unit=spec.time_unit), None, file)
        if table and len(times) != len(table.lines):
            raise InputError(f"{table.path} has {len(table.lines)} rows for {len(times)} times")
        return times

    def read(self, name: str) -> Recording:
        tables = {file: self.table(file, name) for file in self.tables}
        recording = self.trials.get(name, (name,))[0]
        own_times = cache(lambda file: self._times(file, recording, tables))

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
            return _frames(self.file(file, name), self._rate(file, name), own_times(file), shift(file))

        series = {
            file: series_of(table, self.specs[file], partial(times, file)) for file, table in tables.items()
        }
        cameras: dict[str, Camera] = {
            file: partial(frames, file) for file in self.specs if file not in tables
        }
        return Recording(series, cameras, {"recording": recording} if self.trials else {})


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
