"""Reads LeRobot data sets: v2 has a Parquet file and a video an episode, v3 many episodes a file."""

import io
import json
import math
import re
import threading
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from vtwm.episodes.schema import role_of
from vtwm.errors import InputError
from vtwm.files import read_json
from vtwm.importers import clock
from vtwm.importers.recording import Recording, Series, Source, columns, numbered, on_arrival, reading
from vtwm.importers.units import name_and_unit
from vtwm.importers.video import read_frames, read_image

INFO = "meta/info.json"
BOOKKEEPING = ("timestamp", "frame_index", "episode_index", "index", "task_index")
EVENLY = "put `time: frame_index` in the map if the frames are evenly spaced"
SAMPLE_AXIS = re.compile("(sub_?)?(sample|step|time|window)s?", re.IGNORECASE)
"""How a feature names the axis that holds a fast sensor's samples since the frame before."""

Column = Callable[[str], pa.Array]
"""Gives an episode's rows of a column."""
Times = Callable[[], np.ndarray]


class Clocks(NamedTuple):
    rows: np.ndarray
    """(N,) s from 0."""
    video: np.ndarray
    """(N,) s into the episode's video."""
    tolerance: float
    """s by which a frame may miss its row."""


class Columns:
    """A Parquet file's columns, each read when first needed."""

    def __init__(self, path: Path) -> None:
        self.path, self.lock = path, threading.Lock()
        self.known: dict[str, pa.ChunkedArray] = {}
        with reading(f"{path} cannot be read"):
            self.file = pq.ParquetFile(path)
        episodes = self["episode_index"].to_numpy()
        self.order = np.argsort(episodes, kind="stable")
        self.episodes = episodes[self.order]

    def rows(self, episode: int) -> np.ndarray:
        return self.order[slice(*np.searchsorted(self.episodes, [episode, episode + 1]))]

    def __getitem__(self, name: str) -> pa.ChunkedArray:
        with self.lock, reading(f"{self.path} cannot be read"):
            if name not in self.known:
                if name not in self.file.schema_arrow.names:
                    raise InputError(f"{self.path} has no column {name}")
                self.known[name] = self.file.read([name], use_threads=False)[name]
            return self.known[name]


class LeRobot(Source):
    kind = "LeRobot"

    def __init__(self, path: Path, time: str = "timestamp") -> None:
        self.path, self.time = path, time
        self.info = read_json(path / INFO)
        with reading(f"{path / 'meta'} is damaged"):
            version = self.info["codebase_version"]
            if not re.fullmatch(r"v[23]\.\d+", version):
                raise InputError(f"{path} is LeRobot {version}; this release reads v2.0, v2.1 and v3")
            self.packed = version.startswith("v3")
            self.fps = float(self.info["fps"])
            if not 0 < self.fps < math.inf:
                raise InputError(f"{path / INFO}: fps must be positive, not {self.fps}")
            self.rate_hz = self.fps
            listing = sorted(self._listing(), key=lambda episode: episode["episode_index"])
            self.episodes = {f"episode_{episode['episode_index']:06d}": episode for episode in listing}
            self.names = list(self.episodes)
            if not 0 < len(self.names) == len(listing) >= self.info.get("total_episodes", 0):
                raise InputError(
                    f"{path / 'meta'} lists {len(self.names)} distinct episodes in {len(listing)} rows, "
                    f"but info.json counts {self.info.get('total_episodes')}"
                )
            self.splits = self._splits()
            self.files = [path / INFO, *dict.fromkeys(map(self._data_file, listing))]
        # The last file's columns are kept, as the next episode is most often there too.
        self._columns = lru_cache(1)(Columns)

    def _listing(self) -> Iterator[dict[str, Any]]:
        if not self.packed:
            lines = (self.path / "meta/episodes.jsonl").read_bytes().splitlines()
            yield from map(json.loads, filter(bytes.strip, lines))
            return
        for path in sorted(self.path.glob("meta/episodes/*/[!.]*.parquet")):
            file = pq.ParquetFile(path)
            wanted = [column for column in file.schema_arrow.names if not column.startswith("stats/")]
            yield from file.read(wanted).to_pylist()

    def _splits(self) -> dict[str, list[str]]:
        """LeRobot calls everything `train`, and trains on all episodes whatever that span says."""
        splits = {}
        for split, span in (self.info.get("splits") or {}).items():
            numbers = range(*map(int, span.split(":")))
            if role_of(split) != "train":
                splits[split] = [name for name, e in self.episodes.items() if e["episode_index"] in numbers]
        held_out = {name for names in splits.values() for name in names}
        return splits and {"train": [name for name in self.names if name not in held_out]} | splits

    def _file(self, template: str, episode: dict[str, Any], prefix: str, **more: str) -> Path:
        index = episode["episode_index"]
        if self.packed:
            places = {name: episode[f"{prefix}/{name}"] for name in ("chunk_index", "file_index")}
        else:
            places = {"episode_index": index, "episode_chunk": index // self.info["chunks_size"]}
        return self.path / self.info[template].format(**places, **more)

    def _data_file(self, episode: dict[str, Any]) -> Path:
        return self._file("data_path", episode, "data")

    def read(self, name: str) -> Recording:
        with reading(f"{self.path / 'meta'} is damaged"):
            episode = self.episodes[name]
            path, length = self._data_file(episode), episode["length"]
            table = self._columns(path)
            rows = table.rows(episode["episode_index"])
            if len(rows) != length or not length:
                raise InputError(f"{path.name} has {len(rows)} of its rows, but `meta` counts {length}")

            def column(key: str) -> pa.Array:
                span = table[key].slice(rows[0], rows[-1] + 1 - rows[0])
                return (span if len(span) == length else span.take(rows - rows[0])).combine_chunks()

            counted = "frame_index" in table.file.schema_arrow.names  # GR00T's sets have none
            frames = _values("frame_index", column, 1, [0])[:, 0] if counted else np.arange(length)
            clocks = cache(lambda: self._clocks(column, frames / self.fps))

            def times() -> np.ndarray:
                return clocks().rows

            recording = Recording({}, {}, {"task": "; ".join(map(str, episode.get("tasks") or []))})
            for key, feature in self.info["features"].items():
                if feature["dtype"] == "video":
                    recording.cameras[key] = partial(self._video, episode, key, clocks)
                elif feature["dtype"] == "image":
                    recording.cameras[key] = partial(_images, key, column, times)
                elif key not in BOOKKEEPING and re.match("float|u?int|bool|object", feature["dtype"]):
                    channels = _channels(feature)
                    values = partial(_values, key, column, len(channels))
                    own = partial(self._one_more, times) if key.startswith("next.") else times
                    recording.series[key] = Series(
                        channels,
                        own,
                        values,
                        partial(_unit, channels),
                        measured=True,
                        shape=tuple(feature["shape"]),
                        samples=_samples(feature),
                    )
        return recording

    def _one_more(self, times: Times) -> np.ndarray:
        return np.append(times(), times()[-1] + 1 / self.fps)

    def _clocks(self, column: Column, frames: np.ndarray) -> Clocks:
        """LeRobot's own writer stamps frame i with i / fps, as `frames` has it; others use a real clock."""
        clock.check_times(frames, "frame_index")
        if self.time == "frame_index":
            return Clocks(frames - frames[0], frames, 0.5 / self.fps)
        stamps = _values("timestamp", column, 1, [0])[:, 0]
        try:
            clock.check_times(stamps, "timestamp")
        except InputError as error:
            raise InputError(f"{error}; {EVENLY}") from None
        if np.abs((stamps - stamps[0]) - (frames - frames[0])).max() < 0.5 / self.fps:
            return Clocks(frames - frames[0], stamps, 0.5 / self.fps)
        if not 0.5 < clock.period(stamps) * self.fps < 2:
            raise InputError(
                f"timestamp steps by {clock.period(stamps):.4g}, but fps is {self.fps:g}; {EVENLY}"
            )
        # A drifting clock is near some frame of any video, so only a close match pairs them.
        return Clocks(stamps - stamps[0], stamps, 0.1 / self.fps)

    def _video(
        self, episode: dict[str, Any], key: str, clocks: Callable[[], Clocks]
    ) -> Iterator[tuple[float, np.ndarray]]:
        """Each row with the frame nearest to its timestamp, as LeRobot pairs them."""
        with reading(f"{self.path / 'meta'} is damaged"):
            path = self._file("video_path", episode, f"videos/{key}", video_key=key)
            start = float(episode[f"videos/{key}/from_timestamp"]) if self.packed else 0.0
            end = float(episode.get(f"videos/{key}/to_timestamp", math.inf))
        rows, stamps, tolerance = clocks()
        # From here on, a packed video belongs to the next episode.
        frames = read_frames(path, span=(start - 0.25 / self.fps, end - 0.25 / self.fps))
        nearest, following = next(frames), next(frames, None)
        for row, (time, wanted) in enumerate(zip(rows, start + stamps, strict=True)):
            while following and (following.time or 0) - wanted < wanted - (nearest.time or 0):
                nearest, following = following, next(frames, None)
            if abs((nearest.time or 0) - wanted) > tolerance + 1e-3:
                raise InputError(
                    f"{key} has no frame in {path.name} for row {row}, at {stamps[row]:.3f} s; the nearest "
                    f"is at {(nearest.time or 0) - start:.3f} s. Put `time: frame_index` in the map if "
                    "the video is whole and has a frame for each row"
                )
            yield time, nearest.image


def _unit(channels: list[str], channel: int, like: str) -> str | None:
    return name_and_unit(channels[channel])[1]


def _samples(feature: dict[str, Any]) -> np.ndarray | None:
    """(S, C) channel numbers, where `names` calls one of the axes samples."""
    names, shape = feature.get("names") or [], feature["shape"]
    axes = [axis for axis, name in enumerate(names) if SAMPLE_AXIS.fullmatch(str(name))]
    if len(names) != len(shape) or not axes:
        return None
    return np.moveaxis(np.arange(math.prod(shape)).reshape(shape), axes[0], 0).reshape(shape[axes[0]], -1)


def _channels(feature: dict[str, Any]) -> list[str]:
    """`names` is a list, a list inside a list or a dictionary, the names of axes, or null."""
    names, width = feature.get("names") or [], math.prod(feature["shape"])
    if not 0 < width <= 2**20:
        raise ValueError(f"a feature has shape {feature['shape']}")
    groups = names.values() if isinstance(names, dict) else names
    flat = [name for group in groups for name in (group if isinstance(group, list) else [group])]
    named = len(flat) == width and all(isinstance(name, str) for name in flat) and _samples(feature) is None
    return flat if named else numbered(width)


def _values(key: str, column: Column, width: int, picked: list[int]) -> np.ndarray:
    with reading(f"{key} cannot be read"):
        cells = column(key)
        rows, cells = len(cells), getattr(cells, "storage", cells)
        while isinstance(cells, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
            if cells.null_count or len(cells.value_lengths().unique()) > 1:
                raise InputError(f"{key} has rows that are missing or of another length")
            cells = cells.flatten()
        if len(cells) != rows * width:
            raise InputError(f"{key} has {len(cells) / rows:g} values a row, but info.json says {width}")
        values = columns(cells.cast(pa.float64()).to_numpy(zero_copy_only=False).reshape(rows, width), picked)
    return on_arrival(values) if key.startswith("next.") else values


def _images(key: str, column: Column, times: Times) -> Iterator[tuple[float, np.ndarray]]:
    for row, (time, cell) in enumerate(zip(times(), column(key), strict=True)):
        image = cell.as_py()
        if not isinstance(image, dict) or not image.get("bytes"):
            raise InputError(f"{key} has no embedded image in row {row}")
        yield time, read_image(io.BytesIO(image["bytes"]), f"{key} in row {row}")
