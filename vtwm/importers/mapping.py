"""The map: a YAML file that says which recorded keys make each signal. See docs/own-data.md."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

from vtwm.episodes.names import key
from vtwm.episodes.schema import role_of
from vtwm.episodes.signals import STANDARD, Kind, Role, Signal
from vtwm.errors import InputError
from vtwm.files import read_yaml
from vtwm.importers import clock
from vtwm.importers.cells import NUMBER
from vtwm.importers.units import factor, is_unit

MAX_BYTES = 2**20
EMPTY: tuple[Any, ...] = ("", "~", "null", "Null", "NULL", [], {})


@dataclass(frozen=True)
class SignalSpec:
    """A recorded x becomes (x − zero) × scale × sign × unit. Those lists have one entry, or one a channel."""

    keys: list[str]
    unit: str | None = None
    zero: list[float] | None = None
    scale: list[float] | None = None
    sign: list[float] | None = None
    tare: float = 0.0
    """s at the start whose mean is subtracted."""
    offset: list[float] | None = None
    """s to add to its times; one entry, or one a key."""
    max_gap: float | None = None
    """s for which a value may be held."""
    normals: list[str] | None = None
    """Of force: the normal channels, by number or name."""
    size: tuple[int, int] | None = None
    """Of an image: the height and width that are stored, or None for those recorded."""
    role: Role = "input"
    kind: Kind | None = None
    shape: list[int] | None = None
    threshold: float | None = None
    samples: int | None = None
    """How many samples of its channels each row holds, oldest first."""
    sum: int | None = None
    """How many channels in a row are added up to make one."""


@dataclass(frozen=True)
class File:
    """A table or video that every episode of a folder of logs has."""

    path: str
    """Relative to the folder, with * for the episode's name."""
    time: str | None = None
    """A table's time column, or the path of another table with a time for each row or frame."""
    time_unit: str | None = None
    rate_hz: float | str | None = None
    """Or the path of a table that states each episode's."""
    starts_with: str | None = None
    """Another file, whose first row is the same moment as this one's."""
    columns: list[str] | None = None
    """Of a table with no header."""
    episodes: str | None = None
    """A column whose values name the episodes that the table holds."""


@dataclass(frozen=True)
class Map:
    signals: dict[str, SignalSpec] = field(default_factory=dict)
    rate_hz: float | None = None
    files: dict[str, File] = field(default_factory=dict)
    time: str = "timestamp"
    """LeRobot's clock: `timestamp` or `frame_index`."""
    tags: list[str] = field(default_factory=list)
    """Tables of tags, and patterns of episode names such as `{object}_{trial}`."""
    splits: dict[str, list[str]] = field(default_factory=dict)
    exclude: list[str] = field(default_factory=list)
    """Patterns of files and episodes to leave out."""
    task: str | None = None
    mirror: dict[str, list[str]] = field(default_factory=dict)
    """For each signal, the channel that takes each one's place in a mirror, with its sign."""


Reader = Callable[[Any, str], Any]
"""Checks and converts a value. It is given the setting's name for its messages."""


def read_map(path: Path) -> Map:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB for a map")
    try:
        written = read_yaml(path, as_text=True)
    except InputError as error:
        hint = 'Put quotes around text such as "*.csv" or "{object}_{trial}", and "state[7:13]" in a list.'
        raise InputError(f"{error}\n{hint}" if "not valid YAML" in str(error) else str(error)) from None
    try:
        settings = _settings(written, "", dict.fromkeys(SIGNALS, _signal) | TOP)
        signals = {name: settings.pop(name) for name in SIGNALS if name in settings}
        for name, spec in settings.pop("signals", {}).items():
            if signals.setdefault(name, spec) is not spec:
                raise InputError(f"`{name}` is given twice")
        if not signals.keys() - {"action"}:
            raise InputError("`force` must name the key or columns that hold the force, or `signals` others")
        return Map(signals, **settings)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _settings(value: Any, where: str, readers: dict[str, Reader]) -> dict[str, Any]:
    found = {}
    for name, setting in _mapping(value, where).items():
        inner = f"{where}.{key(name)}".lstrip(".")
        if key(name) not in readers:
            raise InputError(f"`{inner}` is no setting; the settings there are: {', '.join(readers)}")
        if key(name) in found:
            raise InputError(f"`{inner}` is given twice")
        if setting not in EMPTY:
            found[key(name)] = readers[key(name)](setting, inner)
        elif where:  # a blank that was never filled in, such as a unit, must not pass for the default
            raise InputError(f"`{inner}` is empty; fill it in, or delete it")
    return found


def _mapping(value: Any, where: str) -> dict[str, Any]:
    if not isinstance(value, dict) or not all(isinstance(name, str) for name in value):
        raise InputError(f"`{where}` must hold `name: value` lines")
    return value


def _text(value: Any, where: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise InputError(f"`{where}` must be text; put quotes around text that starts with [ or {{")
    return value.strip()


def _texts(value: Any, where: str) -> list[str]:
    """A list, or text with commas between its items."""
    items = value if isinstance(value, list) else re.split(r",(?![^\[(]*[\])])", _text(value, where))
    return [_text(item, where) for item in items]


def _number(value: Any, where: str) -> float:
    text = _text(value, where).replace("−", "-")
    if "," in text or not NUMBER.fullmatch(text) or not math.isfinite(float(text)):
        raise InputError(f"`{where}` must be a plain number such as 20 or 0.5, not {text!r}")
    return float(text)


def _numbers(value: Any, where: str) -> list[float]:
    items = value if isinstance(value, list) else _text(value, where).split(", ")
    return [_number(item, where) for item in items]


def _between(low: float, high: float, kind: type = float) -> Reader:
    def read(value: Any, where: str) -> Any:
        if not low <= (number := _number(value, where)) <= high:
            raise InputError(f"`{where}` must be from {low:g} to {high:g}, not {number:g}")
        return kind(number)

    return read


def _one_of(*choices: str, hint: str = "") -> Reader:
    def read(value: Any, where: str) -> str:
        if (choice := key(_text(value, where))) not in choices:
            raise InputError(f"`{where}` must be one of {', '.join(choices)}, not {value!r}{hint}")
        return choice

    return read


def _signs(value: Any, where: str) -> list[float]:
    if set(signs := _numbers(value, where)) - {1, -1}:
        raise InputError(f"`{where}` must be 1 or -1; use `scale` for other factors")
    return signs


def _wholes(low: int, high: int) -> Reader:
    def read(value: Any, where: str) -> list[int]:
        items = value if isinstance(value, list) else re.split("[,x×]", _text(value, where))
        if any(_number(item, where) % 1 for item in items):
            raise InputError(f"`{where}` must be whole numbers")
        return [_between(low, high, int)(item, where) for item in items]

    return read


def _size(value: Any, where: str) -> tuple[int, int]:
    if len(sides := _wholes(8, 4096)(value, where)) > 2:
        raise InputError(f"`{where}` must be a height and a width, or the side of a square")
    return sides[0], sides[-1]


def _signal(value: Any, where: str) -> SignalSpec:
    name = where.removeprefix("signals.")
    readers = SIGNALS.get(name, OTHER)
    if standard := STANDARD.get(name):
        readers = readers | {"role": _one_of(standard.role, hint="; another name may have another role")}
    settings = _settings(value if isinstance(value, dict) else {"keys": value}, where, readers)
    if "keys" not in settings:
        raise InputError(f"`{where}.keys` must name the key or columns that hold it")
    if (unit := settings.get("unit")) and not (factor(unit, standard.unit) if standard else is_unit(unit)):
        raise InputError(
            f"`{where}.unit` must convert to {standard.unit}, and {unit!r} does not; "
            "`scale` converts anything else, and `signals` keeps it as it is"
            if standard
            else f"`{where}.unit` must be a unit such as N*m, rad/s or kPa, or counts, not {unit!r}"
        )
    if standard:
        settings["role"] = standard.role
    if name == "image":
        settings.setdefault("size", (64, 64))
    return SignalSpec(**settings)


def _signals(value: Any, where: str) -> dict[str, SignalSpec]:
    found = {}
    for text, entry in _mapping(value, where).items():
        name = key(text) if key(text) in STANDARD else Signal(text.strip(), (1,)).name
        if name in found:
            raise InputError(f"`{where}.{name}` is given twice")
        found[name] = _signal(entry, f"{where}.{name}")
    return found


def _path(value: Any, where: str) -> str:
    return _text(value, where).replace("\\", "/").removeprefix("./")


def _mirror(value: Any, where: str) -> dict[str, list[str]]:
    return {name: _texts(order, f"{where}.{name}") for name, order in _mapping(value, where).items()}


def _files(value: Any, where: str) -> dict[str, File]:
    files = {}
    for name, entry in _mapping(value, where).items():
        settings = _settings(entry if isinstance(entry, dict) else {"path": entry}, f"{where}.{name}", FILE)
        if settings.get("path", "").count("*") != 1:
            raise InputError(f"`{where}.{name}.path` must have one *, which stands for the episode's name")
        if "time" in settings and "rate_hz" in settings:
            raise InputError(f"`{where}.{name}` has both `time` and `rate_hz`; keep one")
        files[key(name)] = File(**settings)
    for name, file in files.items():
        others = [other for other in files if other != name and not files[other].starts_with]
        if file.starts_with and file.starts_with not in others:
            raise InputError(f"`{where}.{name}.starts_with` must name a file that keeps its own clock")
    return files


def _splits(value: Any, where: str) -> dict[str, list[str]]:
    return {
        split_name(split, where): _texts(names, f"{where}.{split}")
        for split, names in _mapping(value, where).items()
    }


def split_name(text: str, where: str) -> str:
    """Refuses a name that has no role, as its episodes would be trained on."""
    if role := role_of(key(text)):
        return role
    raise InputError(f"{where}: split {text!r} must be train, valid, calibration, or begin with test")


RATE = _between(0.01, 1e6)
COUNT = _between(1, 2**20, int)
TIMING: dict[str, Reader] = {"keys": _texts, "offset": _numbers, "max_gap": _between(0, 1e6)}
VECTOR = TIMING | {"zero": _numbers, "scale": _numbers, "sign": _signs, "samples": COUNT}
PHYSICAL = VECTOR | {"unit": _text, "tare": _between(0, 1e6)}
IMAGE: dict[str, Reader] = {"size": _size, "kind": _one_of(*get_args(Kind)[1:])}
OTHER = PHYSICAL | IMAGE
OTHER |= {
    "role": _one_of(*get_args(Role)[1:]),
    "shape": _wholes(1, 2**20),
    "threshold": _number,
    "sum": COUNT,
}
SIGNALS: dict[str, dict[str, Reader]] = {
    "force": PHYSICAL | {"normals": _texts, "sum": COUNT},
    "action": VECTOR,
    "proprio": VECTOR,
    "image": TIMING | IMAGE,
    "peak": PHYSICAL,
    "height": PHYSICAL,
    "support": VECTOR,
    "contact": VECTOR,
    "reward": VECTOR,
    "slip": PHYSICAL,
    "dropped": VECTOR,
}
FILE: dict[str, Reader] = {
    "path": _path,
    "time": _text,
    "time_unit": _one_of(*clock.SECONDS),
    "rate_hz": lambda value, where: (_path if "*" in _text(value, where) else RATE)(value, where),
    "starts_with": lambda value, where: key(_text(value, where)),
    "columns": _texts,
    "episodes": _text,
}
TOP: dict[str, Reader] = {
    "rate_hz": RATE,
    "files": _files,
    "time": _one_of("timestamp", "frame_index", hint="; a log's time column goes under `files.NAME.time`"),
    "tags": _texts,
    "splits": _splits,
    "signals": _signals,
    "exclude": lambda value, where: [_path(pattern, where) for pattern in _texts(value, where)],
    "task": _one_of("lift"),
    "mirror": _mirror,
}
