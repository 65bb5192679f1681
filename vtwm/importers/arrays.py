"""Named arrays with a row a step, as a recording: what HDF5, Zarr and .npz files have in common."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import h5py
import numpy as np

from vtwm.episodes.names import key
from vtwm.errors import InputError
from vtwm.importers import clock
from vtwm.importers.mapping import Map
from vtwm.importers.recording import Recording, Series, columns, listed, numbered, on_arrival, reading

MAX_BYTES = 2**32
TIME = {"t", "time", "times", "timestamp", "timestamps", "stamp", "stamps"}
RATE = re.compile(r"((sampl(e|ing)|frame|control)_?)?(frequency|freq|rate|fps|hz)(_hz)?")


@dataclass
class Array:
    """One that is read on demand."""

    shape: tuple[int, ...]
    dtype: np.dtype
    rows: Callable[[slice], np.ndarray]
    unit: Callable[[], str | None] = lambda: None
    frames: Callable[[], Iterable[np.ndarray]] | None = None
    """Its images, where it is known to hold some, or need not be read whole for them."""


def datasets(group: h5py.Group, prefix: str = "", depth: int = 8) -> Iterator[tuple[str, h5py.Dataset]]:
    for name, item in group.items():
        if isinstance(item, h5py.Group) and depth > 1:
            yield from datasets(item, f"{prefix}{name}/", depth - 1)
        elif isinstance(item, h5py.Dataset) and item.shape is not None and item.dtype.kind in "biuf":
            yield prefix + name, item


def holds_demos(file: h5py.File) -> bool:
    """Whether it is in robomimic's layout, with a group for each episode under `data`."""
    data = file.get("data")
    return isinstance(data, h5py.Group) and isinstance(data.get(next(iter(data), "none")), h5py.Group)


def unit_of(array: Any) -> str | None:
    unit = next((array.attrs[name] for name in ("unit", "units") if name in array.attrs), "")
    return (unit.decode(errors="replace") if isinstance(unit, bytes) else str(unit)) or None


def even_times(rows: int, rate_hz: float | None) -> np.ndarray:
    if rows * 8 > MAX_BYTES:
        raise InputError(f"it has {rows} rows, over the limit of {MAX_BYTES // 8}")
    return np.arange(rows) / (rate_hz or 1.0)


def stated_rate(facts: Mapping[str, Any]) -> float | None:
    """Hz, from a file's attributes or single numbers, such as `fps`."""
    rates = (x for name, x in facts.items() if RATE.fullmatch(key(name)) and isinstance(x, int | float))
    return next((float(rate) for rate in rates if 0 < rate < math.inf), None)


def plain(facts: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are one number or text, and so can be tags."""
    values = {name: x.item() if isinstance(x, np.generic) else x for name, x in facts.items()}
    values = {name: x.decode(errors="replace") if isinstance(x, bytes) else x for name, x in values.items()}
    return {key(name): x for name, x in values.items() if isinstance(x, str | int | float)}


def add_array(
    recording: Recording,
    name: str,
    array: Any,
    rows: Callable[[], np.ndarray],
    times: Callable[[], np.ndarray],
    unit: Callable[[], str | None],
    frames: Callable[[], Iterable[np.ndarray]] | None = None,
    measured: bool = False,
) -> None:
    """As a series, a camera, or both where its shape fits both. `array` has a `shape` and a `dtype`."""
    shape = array.shape[1:]
    if len(shape) == 3 or frames:
        recording.cameras[name] = lambda: zip(times(), (frames or rows)(), strict=False)
    is_picture = len(shape) == 3 and array.dtype == np.uint8 and min(shape[:2]) >= 8
    if not is_picture and not (frames and len(shape) < 3) and 0 < (width := math.prod(shape)) <= 2**16:
        stated = cache(unit)
        recording.series[name] = Series(
            numbered(width),
            times,
            lambda picked: columns(rows().reshape(-1, width), picked).astype(float, copy=False),
            lambda channel, like: stated(),
            measured,
            shape,
        )


def recording_of(arrays: dict[str, Array], facts: dict[str, Any], mapping: Map) -> Recording:
    """Each array is on the clock that goes with it, or, where there are none, all have a row a step."""
    recording, lengths = Recording({}, {}, facts), dict[str, int]()
    rate_hz = mapping.recorded_hz or stated_rate(facts) or mapping.rate_hz
    named = [path for path, a in arrays.items() if TIME & _words(path) and a.shape[1:] in ((), (1,))]

    @cache
    def rows(path: str) -> np.ndarray:
        if math.prod(arrays[path].shape) * arrays[path].dtype.itemsize > MAX_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_BYTES >> 30} GiB for an array")
        with reading(f"{path} cannot be read"):
            values = arrays[path].rows(slice(None))
        return on_arrival(values) if _is(path, "reward") else values

    # A name such as `solver_time` may be a duration's.
    clocks = [p for p in named if _words(p) <= TIME | set(clock.SECONDS) or _rises(rows(p).ravel())]
    clocks = [] if mapping.recorded_hz else clocks

    def times(path: str) -> np.ndarray:
        if not (count := arrays[path].shape[0]):
            raise InputError(f"{path} has no rows")
        if not clocks:
            _check_length(lengths, path, count)
            return even_times(count + _is(path, "reward"), rate_hz)
        own = _clock(path, count, {each: arrays[each].shape[0] for each in clocks})
        found = clock.in_seconds(
            rows(own).ravel().astype(float), own, mapping.time_unit or arrays[own].unit()
        )
        return np.append(found, found[-1] + clock.period(found))[: count + _is(path, "reward")]

    uses = Counter(path.rpartition("/")[2] for path in arrays)
    for path, array in arrays.items():
        if path not in clocks:
            name = recording.paths[path] = last if uses[last := path.rpartition("/")[2]] == 1 else path
            frames = array.frames or (partial(_frames, path, array) if len(array.shape) == 4 else None)
            own = partial(rows, path), partial(times, path), array.unit, frames
            add_array(recording, name, array, *own, measured=bool(clocks))
    return recording


def _words(path: str) -> set[str]:
    return set(re.split(r"[\W_]+", key(path))) - {""}


def _is(path: str, word: str) -> bool:
    return key(path.rpartition("/")[2]) in (word, f"{word}s")


def _rises(values: np.ndarray) -> bool:
    return len(values) > 1 and values[-1] > values[0] and bool(np.mean(values[1:] >= values[:-1]) > 0.9)


def _clock(path: str, count: int, clocks: dict[str, int]) -> str:
    """Of those with a time for each row, the one whose name is most like the array's."""
    fits = [name for name, length in clocks.items() if 0 <= length - count <= _is(path, "action")]
    if not fits:
        known = listed([f"{name} has {length}" for name, length in clocks.items()])
        raise InputError(f"{path} has {count} rows, and no clock has as many: {known}")
    words = _words(path)
    unlike = {name: (-len(_words(name) & words), len(_words(name) - words - TIME)) for name in fits}
    if len(best := [name for name in fits if unlike[name] == min(unlike.values())]) > 1:
        raise InputError(f"{path} could be on {' or '.join(best)}; if its rows are even, give `recorded_hz`")
    return best[0]


def _check_length(lengths: dict[str, int], path: str, count: int) -> None:
    """`lengths` notes the arrays that are in use. The last step may lack an action and a reward."""
    lengths[path] = count
    for other, length in lengths.items():
        spare = [int(_is(each, "action") or _is(each, "reward")) for each in (path, other)]
        if not -spare[0] <= count - length <= spare[1]:
            raise InputError(f"{path} has {count} rows, but {other} has {length}, and they have no clocks")


def _frames(path: str, array: Array) -> Iterator[np.ndarray]:
    for first in range(0, array.shape[0], 64):
        with reading(f"{path} cannot be read"):
            block = array.rows(slice(first, first + 64))
        yield from np.moveaxis(block, 1, 3) if block.shape[1] == 3 != block.shape[3] else block
