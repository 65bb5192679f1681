"""Times each importer beside its format's usual library, on the same synthetic recordings, in CPU time.

OMP_NUM_THREADS=1 python benchmarks/importers.py [--formats csv zarr] [--sizes small]

It needs the extras `ros`, `zarr` and `peers`. The library only loads the values. `read` also checks,
converts and resamples them, and `import` writes the store too. Each time is the best of three, with all
modules loaded.
"""

import argparse
import contextlib
import json
import shutil
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path

import av
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import zarr
from PIL import Image
from rosbags import rosbag1, rosbag2
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

from vtwm.gelsight.labels import convert_press
from vtwm.gelsight.recordings import Presses
from vtwm.importers.conversion import convert
from vtwm.importers.formats import open_source
from vtwm.importers.importing import import_source
from vtwm.importers.mapping import File, Map
from vtwm.results import Table

EPISODES = 8
ROWS = {"small": 500, "large": 50_000}
"""Of an episode at 100 Hz. Bags have a fifth as many messages, and videos a 250th as many frames, or 30."""
WIDTHS = {"wrench": 6, "joints": 14}
ARRAYS = {"force": "wrench[0:3]", "proprio": "joints", "signals": {"torque": "wrench[3:6]"}, "rate_hz": 20}

Case = tuple[Callable[[], object], dict]
"""How the library loads what was written, and the map that takes the same values."""


def episodes(rows: int) -> Iterator[tuple[int, dict[str, np.ndarray]]]:
    for index in range(EPISODES):
        rng = np.random.default_rng(index)
        yield index, {name: rng.normal(size=(rows, width)).round(6) for name, width in WIDTHS.items()}


def each(root: Path, pattern: str, load: Callable[[Path], object]) -> Callable[[], object]:
    return lambda: [load(path) for path in root.glob(pattern)]


def csv(root: Path, rows: int) -> Case:
    for index, arrays in episodes(rows):
        table = np.column_stack([np.arange(rows) / 100, *arrays.values()])
        header = ",".join(["time", "fx", "fy", "fz", *(f"q{i}" for i in range(17))])
        np.savetxt(root / f"{index}.csv", table, "%.6f", ",", header=header, comments="")
    mapping = {"force": "log[1:4]", "proprio": "log[4:]", "rate_hz": 20}
    return each(root, "*.csv", lambda path: pd.read_csv(path).to_numpy()), mapping


def robomimic(root: Path, rows: int) -> Case:
    root.rmdir()
    with h5py.File(root, "w") as file:
        for index, arrays in episodes(rows):
            file.update({f"data/demo_{index}/obs/{name}": values for name, values in arrays.items()})

    def load() -> object:
        with h5py.File(root) as file:
            return [[array[()] for array in demo["obs"].values()] for demo in file["data"].values()]

    return load, ARRAYS | {"recorded_hz": 100}


def aloha(root: Path, rows: int) -> Case:
    for index, arrays in episodes(rows):
        with h5py.File(root / f"episode_{index}.hdf5", "w") as file:
            file.update({f"observations/{name}": values for name, values in arrays.items()})

    def load(path: Path) -> object:
        with h5py.File(path) as file:
            return [array[()] for array in file["observations"].values()]

    return each(root, "*.hdf5", load), ARRAYS | {"recorded_hz": 100}


def npz(root: Path, rows: int) -> Case:
    for index, arrays in episodes(rows):
        np.savez(root / f"{index}.npz", **arrays)
    return each(root, "*.npz", lambda path: dict(np.load(path))), ARRAYS | {"recorded_hz": 100}


def replay_buffer(root: Path, rows: int) -> Case:
    group = zarr.open_group(root, mode="w", zarr_format=2)
    group.create_array("meta/episode_ends", data=rows * np.arange(1, EPISODES + 1))
    for name in WIDTHS:
        group.create_array(f"data/{name}", data=np.concatenate([own[name] for _, own in episodes(rows)]))

    def load() -> object:
        group = zarr.open_group(root, mode="r")
        return group["meta/episode_ends"][:], [array[:] for _, array in group["data"].arrays()]

    return load, ARRAYS | {"recorded_hz": 100}


def lerobot(root: Path, rows: int) -> Case:
    for index, arrays in episodes(rows):
        columns = {n: pa.FixedSizeListArray.from_arrays(x.ravel(), x.shape[1]) for n, x in arrays.items()}
        steps = {"timestamp": np.arange(rows) / 100, "frame_index": np.arange(rows)}
        table = pa.table(columns | steps | {"episode_index": np.full(rows, index)})
        pq.write_table(table, root / f"{index}.parquet")
    features = {name: {"dtype": "float64", "shape": [width]} for name, width in WIDTHS.items()}
    info = {"codebase_version": "v2.1", "fps": 100, "chunks_size": 1000, "features": features}
    (root / "meta").mkdir()
    (root / "meta/info.json").write_text(json.dumps(info | {"data_path": "{episode_index}.parquet"}))
    listing = (json.dumps({"episode_index": index, "length": rows}) for index in range(EPISODES))
    (root / "meta/episodes.jsonl").write_text("\n".join(listing))
    return each(root, "*.parquet", pq.read_table), ARRAYS


def bags(root: Path, rows: int, mcap: bool = False) -> Case:
    store = get_typestore(Stores.ROS2_HUMBLE if mcap else Stores.ROS1_NOETIC)
    serialize, kind = store.serialize_cdr if mcap else store.serialize_ros1, "geometry_msgs/msg/WrenchStamped"

    def new(name: str, *fields: object) -> object:
        return store.types[name.replace("/", "/msg/")](*fields)

    first = root / ("0" if mcap else "0.bag")
    plugin = rosbag2.StoragePlugin.MCAP
    with rosbag2.Writer(first, version=9, storage_plugin=plugin) if mcap else rosbag1.Writer(first) as writer:
        topic = writer.add_connection("/ft", kind, typestore=store)
        for row, values in enumerate(next(episodes(rows // 5))[1]["wrench"].tolist()):
            ns = 10**18 + row * 10**7
            stamp = new("builtin_interfaces/Time", *divmod(ns, 10**9))
            header = new("std_msgs/Header", *([] if mcap else [row]), stamp, "")
            halves = (new("geometry_msgs/Vector3", *half) for half in (values[:3], values[3:]))
            message = new("geometry_msgs/WrenchStamped", header, new("geometry_msgs/Wrench", *halves))
            writer.write(topic, ns, serialize(message, kind))
    for index in range(1, EPISODES):
        (shutil.copytree if mcap else shutil.copy)(first, first.with_stem(str(index)))

    def load(path: Path) -> object:
        with AnyReader([path]) as reader:
            wrenches = (reader.deserialize(data, kind).wrench for _, _, data in reader.messages())
            return np.array([[x for v in (w.force, w.torque) for x in (v.x, v.y, v.z)] for w in wrenches])

    return each(root, "*", load), {"force": "force", "signals": {"torque": "torque"}, "rate_hz": 20}


def presses(root: Path, rows: int) -> Case:
    frames = max(rows // 250, 30)
    noise = np.random.default_rng(0).integers(256, size=(6, 8, 3), dtype=np.uint8)
    picture = np.asarray(Image.fromarray(noise).resize((320, 240)))
    with av.open(root / "0.mp4", "w") as container:
        stream = container.add_stream("libx264", 30, options={"preset": "veryfast"}, width=320, height=240)
        for index in range(frames):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(picture, index, 1), "rgb24")))
        container.mux(stream.encode())
    for index in range(EPISODES):
        (root / f"{index}.mp4").write_bytes((root / "0.mp4").read_bytes())
        np.savetxt(root / f"{index}_forces.csv", np.arange(frames) / frames, header="fn", comments="")

    def load(path: Path) -> object:
        with av.open(path) as container:
            images = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
        return len(images), pd.read_csv(path.with_name(f"{path.stem}_forces.csv"))

    return each(root, "*.mp4", load), {"force": "fn"}


FORMATS: dict[str, tuple[str, Callable[[Path, int], Case]]] = {
    "csv": ("pandas", csv),
    "robomimic": ("h5py", robomimic),
    "aloha": ("h5py", aloha),
    "npz": ("NumPy", npz),
    "zarr": ("zarr", replay_buffer),
    "lerobot": ("PyArrow", lerobot),
    "ros1": ("rosbags", bags),
    "mcap": ("rosbags", lambda root, rows: bags(root, rows, mcap=True)),
    "presses": ("PyAV, pandas", presses),
}


def calls(name: str, size: str, scratch: Path) -> list[Callable[[], object]]:
    """The library's loading, the importer's reading, and the whole import."""
    (root := scratch / "source").mkdir()
    load, settings = FORMATS[name][1](root, ROWS[size])
    mapping, converter = Map.model_validate(settings), convert_press if name == "presses" else convert

    def opened():
        return Presses(root, File(path="*")) if name == "presses" else open_source(root, mapping)

    def read() -> None:
        for episode in (source := opened()).names:
            with contextlib.closing(source.read(episode)) as recording:
                converter(episode, recording, mapping, mapping.rate_hz)

    def whole() -> None:
        import_source(opened(), mapping, Path(tempfile.mkdtemp(dir=scratch)), convert=converter)

    return [load, read, whole]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    parser.add_argument("--sizes", nargs="+", choices=ROWS, default=list(ROWS))
    args, rows = parser.parse_args(), []
    for name in args.formats:
        for size in args.sizes:
            with tempfile.TemporaryDirectory() as scratch:
                library, read, whole = (
                    1000 * min(timeit.repeat(call, timer=time.process_time, number=1, repeat=3)) / EPISODES
                    for call in calls(name, size, Path(scratch))
                )
            rows.append([name, size, FORMATS[name][0], library, read, whole, read / library, whole / library])
    columns = ["format", "size", "library", "loads", "read", "import", "read ÷ loads", "import ÷ loads"]
    print(Table("CPU time, ms an episode", columns, rows))


if __name__ == "__main__":
    main()
