"""What every importer gives, whatever the files look like, and how a map's keys pick from it."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from vtwm.episodes.names import key
from vtwm.errors import InputError
from vtwm.importers.units import name_and_unit

PART = re.compile(r"(.+?)\s*\[(.+)\]")
SLICE = re.compile(r"(-?\d{1,9})?\s*:\s*(-?\d{1,9})?")

FrameReader = Callable[[], Iterator[tuple[float, np.ndarray]]]
"""Yields each frame's time in s and its image (H, W, 3) uint8."""


@dataclass
class Series:
    """Channels on one clock: a table, a LeRobot feature or an HDF5 array. They are read on demand."""

    channels: list[str]
    """Their names, or else their numbers."""
    times: Callable[[], np.ndarray]
    """(N,) s"""
    values: Callable[[list[int]], np.ndarray]
    """(N, C), for C channel numbers."""
    unit: Callable[[int, str], str | None] = lambda channel, like: None
    """What the file itself says of a channel that is wanted in a unit `like` some other."""
    measured: bool = False
    """Whether a real clock gave the times, which makes their rate and gaps worth keeping."""
    shape: tuple[int, ...] = ()
    """Of an array's row."""
    samples: np.ndarray | None = None
    """(S, C) channel numbers, where the file says that a row holds S samples of C channels."""
    bookkeeping: frozenset[int] = frozenset()
    """Clocks and counters, which are picked only by name or number."""
    sparse: bool = False
    """Whether NaN marks a row that holds other channels' values only."""
    text: Callable[[int], list[str]] | None = None
    """A channel as it was written, where it need not be numbers."""

    @property
    def data(self) -> list[int]:
        return [i for i in range(len(self.channels)) if i not in self.bookkeeping]


@dataclass
class Recording:
    series: dict[str, Series]
    cameras: dict[str, FrameReader]
    tags: dict[str, Any] = field(default_factory=dict)
    paths: dict[str, str] = field(default_factory=dict)
    """The name of the series or camera at each full path, such as `obs/force`."""
    close: Callable[[], object] = lambda: None

    def pick(self, text: str) -> tuple[str, list[int]]:
        """The series and channels that `text` means: `SERIES`, `CHANNEL`, or `SERIES[2, 4:7, CHANNEL]`."""
        if not self.paths:
            text = text.removeprefix("obs/")
        holders = {name: _named(series, text) for name, series in self.series.items()}
        holders = {name: found for name, found in holders.items() if found}
        choices = [f"{name}[{i}]" for name, found in holders.items() for i in found]
        # A table named `force` with a column `force`: the column is meant.
        whole = self._find(text, self.series)
        if whole and whole not in holders:
            choices.append(f"{whole}[:]")
        if len(choices) > 1:
            raise InputError(f"{text!r} could be {' or '.join(choices)}; write one of those")
        if holders:
            return holders.popitem()
        if whole:
            return whole, self._part(whole, ":")
        if (match := PART.fullmatch(text)) and (name := self._find(match[1], self.series)):
            return name, [i for part in match[2].split(",") for i in self._part(name, part.strip())]
        if fields := self._fields(text):
            return fields
        known = [*map(self._summary, self.series), *(f"the camera {name}" for name in self.cameras)]
        raise InputError(f"there is no {text!r}; there are: {', '.join(known)}")

    def _fields(self, text: str) -> tuple[str, list[int]] | None:
        """The channels at or under a part of a path, such as `/ft/wrench/force` or `wrench.force`."""
        found: dict[tuple[str, str], list[int]] = {}
        for name, series in self.series.items():
            for i in series.data:
                before, match, _ = _path(f"{name}/{series.channels[i]}").partition(_path(text))
                if match and not text.isdigit():
                    found.setdefault((name, before + match), []).append(i)
        if len(found) > 1:
            choices = listed([path.rstrip("/") for _, path in found])
            raise InputError(f"{text!r} could be {choices}; write one of those")
        return next(((name, channels) for (name, _), channels in found.items()), None)

    def camera(self, text: str) -> str:
        if name := self._find(text, self.cameras):
            return name
        raise InputError(f"there is no camera {text!r}; there are: {', '.join(self.cameras) or 'none'}")

    def is_camera(self, text: str) -> bool:
        return bool(self._find(text, self.cameras)) and not self._find(text, self.series)

    def _find(self, text: str, names: dict[str, Any]) -> str | None:
        """By its name or path, or else by another letter case or the end of its path."""
        if (exact := self.paths.get(text, text)) in names:
            return exact
        spellings = self.paths | {name: name for name in names}
        found = {name for path, name in spellings.items() if f"/{key(path)}".endswith(f"/{key(text)}")}
        if len(found := found & names.keys()) > 1:
            raise InputError(f"{text!r} could be {' or '.join(sorted(found))}; write one of those")
        return found.pop() if found else None

    def _part(self, name: str, part: str) -> list[int]:
        series = self.series[name]
        width, found = len(series.channels), _named(series, part)
        if re.fullmatch(r"-?\d{1,9}", part) and -width <= int(part) < width:
            found = [int(part) % width]
        elif part == ":":
            found = series.data
        elif match := SLICE.fullmatch(part):
            ends = [int(end) if end else None for end in match.groups()]
            found = list(range(width)[slice(*ends)]) if all(abs(end or 0) <= width for end in ends) else []
            for i in series.bookkeeping.intersection(found):
                raise InputError(
                    f"{name}[{part}] takes in {series.channels[i]}, a clock or counter; "
                    f"the columns count from 0: {self._summary(name)}"
                )
        found = found or [i for i in series.data if _path(series.channels[i]).startswith(_path(part))]
        if not found:
            raise InputError(f"there is no {name}[{part}]: {self._summary(name)} has {width} channels")
        return found

    def _summary(self, name: str) -> str:
        channels = self.series[name].channels
        return name if channels[0].isdigit() else f"{name} ({listed(channels, 16)})"


class Source:
    """A set of recordings in one format."""

    path: Path
    kind: str
    names: list[str]
    """The recordings, in order."""
    files: list[Path]
    """An interrupted import continues only while these are unchanged."""
    rate_hz: float | None = None
    """The rate of its rows, where it has one."""
    splits: Mapping[str, list[str]] = {}
    unused: Sequence[str] = ()
    """Files that look like recordings, but are none of them."""
    excluded: Sequence[str] = ()
    threads = True
    """Whether several threads may `read` at once, and gain by it."""

    def read(self, name: str) -> Recording:
        raise NotImplementedError


def require_extra(extra: str, module: str, path: Path) -> None:
    if not find_spec(module):
        raise InputError(f'{path} is read with {module}; install that with: pip install ".[{extra}]"')


@contextmanager
def reading(failure: str) -> Iterator[None]:
    """One short message for the many ways in which libraries report a damaged or unexpected file."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{failure}: {'it lacks ' * isinstance(error, KeyError)}{error}") from None


def listed(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def numbered(width: int) -> list[str]:
    return list(map(str, range(width)))


def columns(values: np.ndarray, picked: list[int]) -> np.ndarray:
    """`values[:, picked]`, with no copy where those are neighbours."""
    run = range(picked[0], picked[0] + len(picked)) if picked else range(0)
    return values[:, run.start : run.stop] if picked == list(run) else values[:, picked]


def on_arrival(values: np.ndarray) -> np.ndarray:
    """What each of N actions earned, as N + 1 rows that go with the observations that they led to."""
    return np.concatenate([values[:1], values])


def fits_any(name: str, patterns: Sequence[str]) -> bool:
    """Whether a wildcard pattern fits a path, one of its folders, or its end, in any letter case."""
    within = f"/{name}/".casefold()
    return any(fnmatchcase(within, f"*/{pattern.strip('/').casefold()}/*") for pattern in patterns)


def _path(text: str) -> str:
    return f"/{key(text).replace('.', '/').strip('/')}/"


def _named(series: Series, text: str) -> list[int]:
    """The channels called `text`, with or without their unit."""
    if series.channels[0] == "0":
        return []
    exact = [i for i, channel in enumerate(series.channels) if key(channel) == key(text)]
    return exact or [i for i, channel in enumerate(series.channels) if name_and_unit(channel)[0] == key(text)]
