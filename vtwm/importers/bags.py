"""ROS 1 and ROS 2 bags and MCAP files, through rosbags. A bag is an episode, and a topic a series."""

import io
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import islice
from operator import attrgetter
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from vtwm.errors import InputError
from vtwm.importers import clock
from vtwm.importers.episode_files import EpisodeFiles
from vtwm.importers.mapping import Map
from vtwm.importers.recording import Recording, Series, reading, require_extra
from vtwm.importers.video import read_image

IMAGES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
UNREAD = ("/TFMessage", "/tfMessage", "/Log", "/ParameterEvent", "/PointCloud2", "/CameraInfo")
"""Messages whose fields are no steady channels: a place in /tf holds now one frame, now another."""
COLOURS = {"rgb8": [0, 1, 2], "bgr8": [2, 1, 0], "rgba8": [0, 1, 2], "bgra8": [2, 1, 0], "mono8": [0, 0, 0]}
BOOKKEEPING = ("header", "layout")
BATCH = 512
"""Messages that are objects at one time, before they become columns."""
MAX_WIDTH = 2**14


class Bags(EpisodeFiles):
    kind = "bags"
    suffixes = (".bag", ".mcap", ".db3")
    threads = False  # decoding is Python

    def __init__(self, path: Path, files: list[str], mapping: Map) -> None:
        require_extra("ros", "rosbags", path)
        # A ROS 2 bag is a folder, which may hold its messages in several files.
        folders = [PurePosixPath(file).parent for file in files]
        whole = [(path / folder / "metadata.yaml").is_file() for folder in folders]
        bags = [str(folder) if one else file for file, folder, one in zip(files, folders, whole, strict=True)]
        super().__init__(path, bags, mapping)
        self.files = [path / file for file in files] if path.is_dir() else [path]

    def read(self, name: str) -> Recording:
        from rosbags.highlevel import AnyReader

        place = self.places[name]
        with reading(failure := f"{place} cannot be read as a ROS bag"):
            reader = AnyReader([place], default_typestore=None if place.suffix == ".bag" else _usual_types())
            reader.open()
            recording = Recording({}, {}, close=reader.close)
            for topic, info in reader.topics.items():
                own = Topic(reader, topic, self.mapping.time == "received", failure)
                if info.msgcount and info.msgtype in IMAGES:
                    recording.cameras[topic] = own.frames
                elif info.msgcount and info.msgtype in reader.typestore.fielddefs:
                    series = None if str(info.msgtype).endswith(UNREAD) else own.series()
                    recording.series |= {topic: series} if series else {}
        return recording


@cache
def _usual_types() -> Any:
    """Bags of ROS 2 before Iron hold no definitions of their messages."""
    from rosbags.typesys import Stores, get_typestore

    return get_typestore(Stores.ROS2_HUMBLE)


class Topic:
    def __init__(self, reader: Any, name: str, received: bool, failure: str) -> None:
        self.reader, self.name, self.received, self.failure = reader, name, received, failure
        self.connections = [each for each in reader.connections if each.topic == name]

    def messages(self) -> Iterator[tuple[int, Any]]:
        """Each with the time of its arrival, in ns."""
        with reading(self.failure):
            for connection, arrival, data in self.reader.messages(self.connections):
                yield arrival, self.reader.deserialize(data, connection.msgtype)

    def series(self) -> Series | None:
        """Its channels are its first message's, or those of the first few where nodes name their joints."""
        joints = self.connections[0].msgtype.endswith("JointState")
        first = [message for _, message in islice(self.messages(), 50 if joints else 1)]
        if not (channels := list(self._columns(first))):
            return None

        @cache
        def read() -> tuple[np.ndarray, np.ndarray]:
            stamps, blocks, messages = [], [], self.messages()
            while batch := list(islice(messages, BATCH)):
                stamps += [(arrival, _stamp(message)) for arrival, message in batch]
                columns, absent = (
                    self._columns([message for _, message in batch]),
                    np.full(len(batch), np.nan),
                )
                blocks.append(np.array([columns.get(channel, absent) for channel in channels]))
            times, order = self._times(stamps)
            return times, np.hstack(blocks)[:, order]

        return Series(
            channels, lambda: read()[0], lambda picked: read()[1][picked].T, measured=True, sparse=joints
        )

    def frames(self) -> Iterator[tuple[float, np.ndarray]]:
        for arrival, message in self.messages():
            with reading(f"{self.name} has a damaged image"):
                image = _image(message, self.name)
            yield 1e-9 * (arrival if self.received else _stamp(message) or arrival), image

    def _times(self, stamps: list[tuple[int, int]]) -> tuple[np.ndarray, np.ndarray]:
        """(N,) s in order, and the messages in that order. A stamp, if set, says when it was measured."""
        arrived, stamped = np.array(stamps).T
        times = 1e-9 * (stamped if stamped.all() and not self.received else arrived)
        # The messages of several nodes overtake each other. A longer way back is a clock that was reset.
        overtaken = (np.maximum.accumulate(times) - times).max() < 0.1
        order = np.argsort(times, kind="stable") if overtaken else np.arange(len(times))
        try:
            clock.check_times(times[order], f"the stamp of {self.name}")
        except InputError as error:
            raise InputError(f"{error}; with `time: received`, the map takes the bag's own clock") from None
        return times[order], order

    def _columns(self, messages: list[Any]) -> dict[str, np.ndarray]:
        """(N,) for each number in these messages, with NaN where one lacks it."""
        if not messages[0].__msgtype__.endswith("JointState"):
            return dict(self._numbers(messages, ""))
        columns: dict[str, np.ndarray] = defaultdict(lambda: np.full(len(messages), np.nan))
        for field in ("position", "velocity", "effort"):
            rows = defaultdict(list)  # by their joints, whose order may change from one message to the next
            for row, message in enumerate(messages):
                if len(getattr(message, field)) == len(message.name):
                    rows[tuple(message.name)].append(row)
            for joints, own in rows.items():
                values = np.array([getattr(messages[row], field) for row in own])
                for joint, column in zip(joints, values.T, strict=True):
                    columns[f"{field}.{joint}"][own] = column
        return dict(columns)

    def _numbers(self, values: list[Any], path: str) -> Iterator[tuple[str, np.ndarray]]:
        """The same field of many messages, as a column for each number in it."""
        if isinstance(first := values[0], int | float):
            yield path[1:], np.array(values, float)
        elif isinstance(first, np.ndarray | list):
            if len(first) > MAX_WIDTH or len(set(map(len, values))) > 1:
                return  # with lengths that vary, a place in it means nothing
            if isinstance(first, np.ndarray):
                yield from ((f"{path[1:]}.{i}", x) for i, x in enumerate(np.array(values, float).T))
            for i in range(len(first)) if isinstance(first, list) else ():
                yield from self._numbers([each[i] for each in values], f"{path}.{i}")
        elif not isinstance(first, str):
            for field, _ in self.reader.typestore.fielddefs[first.__msgtype__][1]:
                if field not in BOOKKEEPING:
                    yield from self._numbers(list(map(attrgetter(field), values)), f"{path}.{field}")


def _stamp(message: Any) -> int:
    """ns, or 0 where it has none."""
    stamp = getattr(getattr(message, "header", None), "stamp", None)
    return stamp.sec * 10**9 + stamp.nanosec if stamp else 0


def _image(message: Any, topic: str) -> np.ndarray:
    if hasattr(message, "format"):
        return read_image(io.BytesIO(message.data), f"a frame of {topic}")
    if message.encoding not in COLOURS:
        raise InputError(f"{topic} has images in {message.encoding}, not in one of {', '.join(COLOURS)}")
    depth = len(message.encoding) - 1 if message.encoding != "mono8" else 1
    rows = message.data.reshape(message.height, message.step)[:, : message.width * depth]
    return rows.reshape(message.height, message.width, depth)[..., COLOURS[message.encoding]]
