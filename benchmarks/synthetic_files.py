"""Random recordings at 100 Hz in each format that imports.

A writer fills the folder `root` with `count` episodes of `rows` rows, and returns the map that takes them.
"""

import json
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import av
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import zarr
from PIL import Image
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

WIDTHS = {"wrench": 6, "joints": 14}
ARRAYS = {"force": "wrench[0:3]", "proprio": "joints", "signals": {"torque": "wrench[3:6]"}, "rate_hz": 20}
MESSAGE = "geometry_msgs/msg/WrenchStamped"


def episodes(rows: int, count: int) -> Iterator[tuple[int, dict[str, np.ndarray]]]:
    for index in range(count):
        rng = np.random.default_rng(index)
        yield index, {name: rng.normal(size=(rows, width)).round(6) for name, width in WIDTHS.items()}


def picture(width: int, height: int) -> np.ndarray:
    noise = np.random.default_rng(0).integers(256, size=(6, 8, 3), dtype=np.uint8)
    return np.asarray(Image.fromarray(noise).resize((width, height)))


def videos(root: Path, count: int, frames: int, width: int, height: int) -> None:
    """`0.mp4` and so on: H.264 at 30 Hz of a picture that moves."""
    still = picture(width, height)
    with av.open(first := root / "0.mp4", "w") as container:
        stream = container.add_stream("libx264", 30, {"preset": "veryfast"}, width=width, height=height)
        for index in range(frames):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(still, index, 1), "rgb24")))
        container.mux(stream.encode())
    for index in range(1, count):
        shutil.copy(first, first.with_stem(str(index)))


def csv(root: Path, rows: int, count: int) -> dict:
    names = ["time", "fx", "fy", "fz", *(f"q{i}" for i in range(17))]
    for index, arrays in episodes(rows, count):
        columns = np.column_stack([np.arange(rows) / 100, *arrays.values()]).T
        pyarrow.csv.write_csv(pa.table(list(columns), names), root / f"{index}.csv")
    return {"force": "log[1:4]", "proprio": "log[4:]", "rate_hz": 20}


def filmed(root: Path, rows: int, count: int) -> dict:
    """Tables, each with a video of 640×480."""
    videos(root, count, rows * 30 // 100, 640, 480)
    return csv(root, rows, count) | {"files": {"log": "*.csv", "camera": "*.mp4"}, "image": "camera"}


def robomimic(root: Path, rows: int, count: int) -> dict:
    """One file takes the folder's place."""
    root.rmdir()
    with h5py.File(root, "w") as file:
        for index, arrays in episodes(rows, count):
            file.update({f"data/demo_{index}/obs/{name}": values for name, values in arrays.items()})
    return ARRAYS | {"recorded_hz": 100}


def aloha(root: Path, rows: int, count: int) -> dict:
    for index, arrays in episodes(rows, count):
        with h5py.File(root / f"episode_{index}.hdf5", "w") as file:
            file.update({f"observations/{name}": values for name, values in arrays.items()})
    return ARRAYS | {"recorded_hz": 100}


def npz(root: Path, rows: int, count: int) -> dict:
    for index, arrays in episodes(rows, count):
        np.savez(root / f"{index}.npz", **arrays)
    return ARRAYS | {"recorded_hz": 100}


def replay_buffer(root: Path, rows: int, count: int) -> dict:
    group = zarr.open_group(root, mode="w", zarr_format=2)
    group.create_array("meta/episode_ends", data=rows * np.arange(1, count + 1))
    for name in WIDTHS:
        group.create_array(
            f"data/{name}", data=np.concatenate([own[name] for _, own in episodes(rows, count)])
        )
    return ARRAYS | {"recorded_hz": 100}


def lerobot(root: Path, rows: int, count: int) -> dict:
    for index, arrays in episodes(rows, count):
        columns = {n: pa.FixedSizeListArray.from_arrays(x.ravel(), x.shape[1]) for n, x in arrays.items()}
        steps = {"timestamp": np.arange(rows) / 100, "frame_index": np.arange(rows)}
        table = pa.table(columns | steps | {"episode_index": np.full(rows, index)})
        pq.write_table(table, root / f"{index}.parquet")
    features = {name: {"dtype": "float64", "shape": [width]} for name, width in WIDTHS.items()}
    info = {"codebase_version": "v2.1", "fps": 100, "chunks_size": 1000, "features": features}
    (root / "meta").mkdir()
    (root / "meta/info.json").write_text(json.dumps(info | {"data_path": "{episode_index}.parquet"}))
    listing = (json.dumps({"episode_index": index, "length": rows}) for index in range(count))
    (root / "meta/episodes.jsonl").write_text("\n".join(listing))
    return ARRAYS


def bags(root: Path, rows: int, count: int, mcap: bool = False) -> dict:
    """With a fifth as many messages as `rows`."""
    store = get_typestore(Stores.ROS2_HUMBLE if mcap else Stores.ROS1_NOETIC)
    serialize = store.serialize_cdr if mcap else store.serialize_ros1

    def new(name: str, *fields: object) -> object:
        return store.types[name.replace("/", "/msg/")](*fields)

    first = root / ("0" if mcap else "0.bag")
    plugin = rosbag2.StoragePlugin.MCAP
    with rosbag2.Writer(first, version=9, storage_plugin=plugin) if mcap else rosbag1.Writer(first) as writer:
        topic = writer.add_connection("/ft", MESSAGE, typestore=store)
        for row, values in enumerate(next(episodes(rows // 5, 1))[1]["wrench"].tolist()):
            ns = 10**18 + row * 10**7
            stamp = new("builtin_interfaces/Time", *divmod(ns, 10**9))
            header = new("std_msgs/Header", *([] if mcap else [row]), stamp, "")
            halves = (new("geometry_msgs/Vector3", *half) for half in (values[:3], values[3:]))
            message = new("geometry_msgs/WrenchStamped", header, new("geometry_msgs/Wrench", *halves))
            writer.write(topic, ns, serialize(message, MESSAGE))
    for index in range(1, count):
        (shutil.copytree if mcap else shutil.copy)(first, first.with_stem(str(index)))
    return {"force": "force", "signals": {"torque": "torque"}, "rate_hz": 20}


def presses(root: Path, rows: int, count: int) -> dict:
    """GelSight videos of a 250th as many frames as `rows`, or 30."""
    videos(root, count, frames := max(rows // 250, 30), 320, 240)
    for index in range(count):
        np.savetxt(root / f"{index}_forces.csv", np.arange(frames) / frames, header="fn", comments="")
    return {"force": "fn"}


WRITERS: dict[str, Callable[[Path, int, int], dict]] = {
    "csv": csv,
    "filmed": filmed,
    "robomimic": robomimic,
    "aloha": aloha,
    "npz": npz,
    "zarr": replay_buffer,
    "lerobot": lerobot,
    "ros1": bags,
    "mcap": partial(bags, mcap=True),
    "presses": presses,
}
