"""Reads a folder of CSV logs and videos, each file on its own clock."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache, partial
from pathlib import Path

import numpy as np

from vtwm.episodes.pieces import PIECE_OF
from vtwm.errors import InputError
from vtwm.importers.log_files import guess_files, is_video, match_files, visible_files
from vtwm.importers.log_tables import (
    series_of,
    stated_rate,
    table_times,
    time_column,
    trial_column,
    trials_of,
)
from vtwm.importers.mapping import Map
from vtwm.importers.recording import FrameReader, Recording, Source, fits_any, listed
from vtwm.importers.tables import TABLE_SUFFIXES, CsvTable, read_table
from vtwm.importers.tagging import tag_tables
from vtwm.importers.video import VIDEO_SUFFIXES, natural, read_frames

INDEX = "episodes.csv"
"""The usual name of a table of tags."""
FORMATS = "CSV logs, ROS bags, MCAP, HDF5 or .npz files, a Zarr replay buffer or a LeRobot data set"


class Logs(Source):
    kind = "logs"

    def __init__(self, path: Path, mapping: Map) -> None:
        """`path` is a folder, or one log. Where the map has no `files`, they are guessed from their names."""
        self.path = path
        self.folder = path if path.is_dir() else path.parent
        tags = {table.resolve() for table in [*tag_tables(path, mapping), self.folder / INDEX]}
        visible = visible_files(path)
        files = [file for file in visible if not fits_any(file, mapping.exclude)]
        self.excluded = sorted(set(visible) - set(files))
        present = [file for file in files if (self.folder / file).resolve() not in tags]
        self.specs = {
            name: spec.model_copy(update={"time_unit": spec.time_unit or mapping.time_unit})
            for name, spec in (mapping.files or guess_files(present)).items()
        }
        patterns = {name: spec.path for name, spec in self.specs.items()}
        self.tables = [name for name, pattern in patterns.items() if not is_video(pattern)]
        if not self.tables:
            raise InputError(f"{path} holds none of these: {FORMATS}")
        for name, spec in self.specs.items():
            if spec.time and spec.rate_hz:
                raise InputError(f"the map's `files.{name}` has both `time` and `rate_hz`; keep one")
            if spec.starts_with and self.specs.get(spec.starts_with, spec).starts_with:
                raise InputError(f"the map's `files.{name}.starts_with` must name a file on its own clock")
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
        self._table = lru_cache(1)(self._read_table)  # the first is read to look for trials, too
        self._trials_in = lru_cache(2 * len(self.tables))(self._read_trials)  # they follow each other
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
        if not (column := self.specs[file].episodes):
            return self._table(file, recording)
        if trial not in (trials := self._trials_in(file, recording)):
            raise InputError(f"{self.file(file, recording)} has no row whose {column} is {trial}")
        return trials[trial]

    def _read_table(self, file: str, recording: str) -> CsvTable:
        return read_table(self.file(file, recording), names=self.specs[file].columns)

    def _read_trials(self, file: str, recording: str) -> dict[str, CsvTable]:
        return trials_of(self._table(file, recording), self.specs[file].episodes or "")

    def _trials(self) -> dict[str, tuple[str, str | None]]:
        """Where tables hold several episodes: each one's recording, and its value in `episodes`."""
        file, spec = self.tables[0], self.specs[self.tables[0]]
        if len(self.specs) == 1 and not spec.episodes:
            with suppress(InputError):  # reading the episode will say what is wrong
                spec.episodes = trial_column(self._table(file, self.names[0]), spec)
        if not any(each.episodes for each in self.specs.values()):
            return {}
        for name in (name for name, each in self.specs.items() if not each.episodes or is_video(each.path)):
            raise InputError(f"`files.{name}` must be a table with an `episodes` column too")
        trials: dict[str, tuple[str, str | None]] = {}
        for name in self.names:
            try:
                trials |= {f"{name}/{trial}": (name, trial) for trial in self._trials_in(file, name)}
            except InputError:  # it is named with the other bad files, when it is read
                trials[name] = name, None
        return trials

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
        if (
            other
            and f"{other} times" not in self.patterns
            and spec.time_unit in (None, self.specs[other].time_unit)
        ):
            times = np.asarray(self._times(other, recording, tables))
        else:
            timing = read_table(self.file(f"{file} times", recording))
            times = table_times(timing, spec.model_copy(update={"time": None, "rate_hz": None}), None, file)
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
        cameras: dict[str, FrameReader] = {
            file: partial(frames, file) for file in self.specs if file not in tables
        }
        return Recording(series, cameras, {PIECE_OF: recording} if self.trials else {})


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
