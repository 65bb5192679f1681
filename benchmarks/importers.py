"""Times each importer beside its format's usual library, on the same synthetic recordings, in CPU time.

OMP_NUM_THREADS=1 python benchmarks/importers.py [--formats csv zarr] [--sizes small]

It needs the extras `ros`, `zarr` and `peers`. The library only loads the values. `read` also checks,
converts and resamples them, and `import` writes the store too. Each time is the best of three, with all
modules loaded.
"""

import argparse
import contextlib
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import av
import h5py
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import zarr
from rosbags.highlevel import AnyReader
from synthetic_files import MESSAGE, WRITERS

from vtwm.gelsight.labels import convert_press
from vtwm.gelsight.recordings import Presses
from vtwm.importers.conversion import convert
from vtwm.importers.formats import open_source
from vtwm.importers.importing import import_source
from vtwm.importers.mapping import File, Map
from vtwm.results import Table

EPISODES = 8
ROWS = {"small": 500, "large": 50_000}
"""Of an episode."""


def each(pattern: str, load: Callable[[Path], object]) -> Callable[[Path], object]:
    return lambda root: [load(path) for path in root.glob(pattern)]


def robomimic(path: Path) -> object:
    with h5py.File(path) as file:
        return [[array[()] for array in demo["obs"].values()] for demo in file["data"].values()]


def aloha(path: Path) -> object:
    with h5py.File(path) as file:
        return [array[()] for array in file["observations"].values()]


def replay_buffer(root: Path) -> object:
    group = zarr.open_group(root, mode="r")
    return group["meta/episode_ends"][:], [array[:] for _, array in group["data"].arrays()]


def bag(path: Path) -> object:
    with AnyReader([path]) as reader:
        wrenches = (reader.deserialize(data, MESSAGE).wrench for _, _, data in reader.messages())
        return np.array([[x for v in (w.force, w.torque) for x in (v.x, v.y, v.z)] for w in wrenches])


def press(path: Path) -> object:
    with av.open(path) as container:
        images = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    return len(images), pd.read_csv(path.with_name(f"{path.stem}_forces.csv"))


FORMATS: dict[str, tuple[str, Callable[[Path], object]]] = {
    "csv": ("pandas", each("*.csv", lambda path: pd.read_csv(path).to_numpy())),
    "robomimic": ("h5py", robomimic),
    "aloha": ("h5py", each("*.hdf5", aloha)),
    "npz": ("NumPy", each("*.npz", lambda path: dict(np.load(path)))),
    "zarr": ("zarr", replay_buffer),
    "lerobot": ("PyArrow", each("*.parquet", pq.read_table)),
    "ros1": ("rosbags", each("*", bag)),
    "mcap": ("rosbags", each("*", bag)),
    "presses": ("PyAV, pandas", each("*.mp4", press)),
}
"""Each format's library, and how it loads what was written."""


def calls(name: str, size: str, scratch: Path) -> list[Callable[[], object]]:
    """The library's loading, the importer's reading, and the whole import."""
    (root := scratch / "source").mkdir()
    load, settings = partial(FORMATS[name][1], root), WRITERS[name](root, ROWS[size], EPISODES)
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
