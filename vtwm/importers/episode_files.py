"""Sources with a file an episode: HDF5 as ALOHA writes it, and NumPy's .npz."""

import io
import zipfile
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import cache, partial
from pathlib import Path, PurePosixPath
from typing import Any

import h5py
import numpy as np

from vtwm.errors import InputError
from vtwm.importers.arrays import Array, datasets, holds_demos, plain, recording_of, stated_rate, unit_of
from vtwm.importers.mapping import Map
from vtwm.importers.recording import Recording, Source, fits_any, reading
from vtwm.importers.video import natural, read_image


class EpisodeFiles(Source):
    suffixes: tuple[str, ...]

    def __init__(self, path: Path, files: list[str], mapping: Map) -> None:
        """`files` are relative to the folder `path`, or to the one that holds it."""
        self.path, self.mapping, self.places = path, mapping, dict[str, Path]()
        self.excluded = [file for file in files if fits_any(file, mapping.exclude)]
        for file in sorted(set(files) - set(self.excluded), key=lambda file: (natural(file), file)):
            place = (path if path.is_dir() else path.parent) / file
            name = file if place.is_dir() else str(PurePosixPath(file).with_suffix(""))
            if self.places.setdefault(path.resolve().name if name == "." else name, place) != place:
                raise InputError(f"{path} has two recordings named {name}; `exclude` one")
        self.names, self.files = list(self.places), list(self.places.values())


class ArrayFiles(EpisodeFiles):
    def __init__(self, path: Path, files: list[str], mapping: Map) -> None:
        super().__init__(path, files, mapping)
        self.rate_hz = mapping.recorded_hz
        for name in self.names if not (self.rate_hz or mapping.rate_hz) else ():
            with suppress(InputError), closing(self.read(name)) as recording:
                self.rate_hz = stated_rate(recording.tags)
                break


class Hdf5Files(ArrayFiles):
    kind = "HDF5 episodes"
    suffixes = (".hdf5", ".h5", ".hdf")
    threads = False  # HDF5 serves one at a time

    def read(self, name: str) -> Recording:
        with reading(f"{self.places[name]} is not a whole HDF5 file"):
            file = h5py.File(self.places[name], "r", locking=False)
            if holds_demos(file):
                raise InputError(f"{self.places[name]} holds robomimic's episodes; import it by itself")
            found, facts = dict(datasets(file)), dict(file.attrs)
            facts |= {path: found.pop(path)[()] for path in list(found) if not found[path].shape}
            found.pop("compress_len", None)
            if not found:
                raise InputError(f"{self.places[name]} holds no arrays of numbers")
            arrays = {}
            for path, x in found.items():
                encoded = "images/" in path and x.dtype == np.uint8 and len(x.shape) == 2
                frames = partial(_decoded, path, x) if encoded else None
                arrays[path] = Array(x.shape, x.dtype, x.__getitem__, partial(unit_of, x), frames)
        recording = recording_of(arrays, plain(facts), self.mapping)
        recording.close = file.close
        return recording


def _decoded(path: str, array: h5py.Dataset) -> Iterator[np.ndarray]:
    """Mobile ALOHA hands RGB frames to OpenCV's JPEG encoder, which takes them for BGR, and pads each."""
    with reading(f"{path} cannot be read"):
        for row, data in enumerate(array):
            yield read_image(io.BytesIO(data), f"{path} in row {row}")[..., ::-1]


class NpzFiles(ArrayFiles):
    kind = ".npz episodes"
    suffixes = (".npz",)

    def read(self, name: str) -> Recording:
        arrays, facts = {}, {}
        with reading(f"{self.places[name]} is not a whole .npz file"):
            file: Any = np.lib.npyio.NpzFile(self.places[name].open("rb"), own_fid=True, allow_pickle=False)
            load = cache(file.__getitem__)
            for path in file.files:
                shape, dtype = _header(file.zip, f"{path}.npy")
                if shape and dtype.kind in "biuf":
                    arrays[path] = Array(shape, dtype, partial(lambda p, rows: load(p)[rows], path))
                elif not shape and not dtype.hasobject:
                    facts[path] = file[path][()]
        if "episode_ends" in arrays:
            raise InputError(f"{self.places[name]} holds many episodes; save a file for each, or as Zarr")
        if not arrays:
            raise InputError(
                f"{self.places[name]} holds no arrays of numbers; pickled objects are never read"
            )
        recording = recording_of(arrays, plain(facts), self.mapping)
        recording.close = file.close
        return recording


def _header(archive: zipfile.ZipFile, member: str) -> tuple[tuple[int, ...], np.dtype]:
    """An array's shape and type, without its rows."""
    with archive.open(member) as file:
        first = np.lib.format.read_magic(file) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0
        shape, _, dtype = read(file)
    return shape, dtype
