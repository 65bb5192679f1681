"""Zarr replay buffers, as Diffusion Policy and UMI write them: episodes end to end in long arrays."""

from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from vtwm.errors import InputError
from vtwm.importers.arrays import Array, plain, recording_of, stated_rate, unit_of
from vtwm.importers.mapping import Map
from vtwm.importers.recording import Recording, Source, fits_any, reading, require_extra
from vtwm.importers.video import natural, read_frames

CODECS = {"blosc", "zstd", "zlib", "gzip", "lz4", "bz2", "lzma", "delta", "shuffle", "crc32c"}
IMAGE_CODECS = {"imagecodecs_jpegxl", "imagecodecs_jpeg2k"}
"""Others are refused, as a buffer may name any, and `pickle` runs what it decodes."""
WHOLE = 2**28
"""Bytes up to which an array is read once for all episodes, as its chunks span many."""


def find_buffers(path: Path) -> list[Path]:
    if path.name.lower().endswith((".zarr", ".zip")) or any(
        (path / f).is_file() for f in (".zgroup", "zarr.json")
    ):
        return [path]
    found = [*path.glob("[!.]*.zarr"), *path.glob("[!.]*.zarr.zip")]
    return sorted(found, key=lambda each: natural(each.name))


class ReplayBuffers(Source):
    kind = "Zarr"

    def __init__(self, path: Path, buffers: list[Path], mapping: Map) -> None:
        require_extra("zarr", "zarr", path)
        self.path, self.mapping, self.files = path, mapping, []
        self.excluded = [each.name for each in buffers if fits_any(each.name, mapping.exclude)]
        self.episodes: dict[str, tuple[ZarrBuffer, int]] = {}
        for place in (each for each in buffers if each.name not in self.excluded):
            buffer, prefix = ZarrBuffer(place), f"{place.name.rpartition('.zarr')[0]}/" * (len(buffers) > 1)
            self.episodes |= {f"{prefix}episode_{i}": (buffer, i) for i in range(len(buffer.bounds) - 1)}
            self.files += [place] if place.is_file() else sorted(place.glob("meta/episode_ends/*"))
            self.rate_hz = self.rate_hz or mapping.recorded_hz or stated_rate(buffer.facts)
        self.names = list(self.episodes)

    def read(self, name: str) -> Recording:
        buffer, number = self.episodes[name]
        recording = recording_of(buffer.episode(number), dict(buffer.facts), self.mapping)
        # Diffusion Policy's real robot keeps its cameras beside the buffer, from each episode's first step.
        for video in sorted(buffer.path.parent.glob(f"videos/{number}/*.mp4")):
            recording.cameras[f"camera_{video.stem}"] = partial(_frames, video, recording)
        return recording


class ZarrBuffer:
    def __init__(self, path: Path) -> None:
        import zarr

        self.path = path
        with reading(f"{path} is no whole Zarr replay buffer, with `data` and `meta/episode_ends`"):
            store: Any = zarr.storage.ZipStore(path, mode="r") if path.is_file() else path
            try:
                self._open(zarr.open_group(store, mode="r"))
            except ValueError as error:
                if "imagecodecs" not in str(error):
                    raise
                require_extra("zarr", "imagecodecs", path)
                from imagecodecs.numcodecs import register_codecs

                register_codecs(verbose=False)
                self._open(zarr.open_group(store, mode="r"))
        steps = np.diff(self.bounds)
        if not len(steps) or steps.min() < 0:
            raise InputError(f"{path}: meta/episode_ends must list rising row numbers, one an episode")
        self.whole = cache(lambda name: _checked(self.arrays[name])[:])

    def _open(self, root: Any) -> None:
        self.bounds = np.append(0, _checked(root["meta/episode_ends"])[:]).astype(int)
        members = root["data"].members(max_depth=None)
        self.arrays = {n: x for n, x in sorted(members) if getattr(x, "shape", ()) and x.dtype.kind in "biuf"}
        self.facts = plain(root.attrs.asdict())

    def episode(self, number: int) -> dict[str, Array]:
        rows = range(self.bounds[number], self.bounds[number + 1])
        return {
            name: Array(
                (len(rows), *x.shape[1:]), x.dtype, partial(self._rows, name, rows), partial(unit_of, x)
            )
            for name, x in self.arrays.items()
        }

    def _rows(self, name: str, rows: range, part: slice) -> np.ndarray:
        array, wanted = self.arrays[name], rows[part]
        if array.shape[0] != self.bounds[-1]:
            raise InputError(f"{name} has {array.shape[0]} rows, but the episodes end at {self.bounds[-1]}")
        small = array.ndim < 4 and array.nbytes <= WHOLE
        return (self.whole(name) if small else _checked(array))[wanted.start : wanted.stop]


def _checked(array: Any) -> Any:
    # Format 3 has a closed list of codecs, none of which runs code.
    for codec in (*array.compressors, *array.filters) if array.metadata.zarr_format == 2 else ():
        if codec.codec_id not in CODECS | IMAGE_CODECS:
            raise InputError(f"{array.path} is encoded with {codec.codec_id}, which is not read")
    return array


def _frames(video: Path, recording: Recording) -> Iterator[tuple[float, np.ndarray]]:
    series = next(iter(recording.series.values()))
    if not series.measured:
        raise InputError(f"{video} cannot be aligned, as the buffer has no `timestamp`")
    start = series.times()[0]
    return ((start + (frame.time or 0), frame.image) for frame in read_frames(video))
