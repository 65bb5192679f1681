"""Which signals a recording seems to hold, by their names: the middle of a draft map."""

import json
import math
import re
from contextlib import suppress
from typing import Any

from vtwm.episodes.names import key
from vtwm.episodes.signals import ENDINGS, RESERVED, STANDARD
from vtwm.errors import InputError
from vtwm.importers import robomimic
from vtwm.importers.preamble import quantity
from vtwm.importers.recording import Recording, Series, listed
from vtwm.importers.units import factor, name_and_unit

USUAL = {name: signal for signal, names in robomimic.KEYS.items() for name in names} | {
    "action": "action",
    "observation.state": "proprio",
    "next.reward": "reward",
}
KINDS = {
    "peak": r"peak",
    "force": r"force|tactile|touch|wrench|load|weight|normal|taxel|txl|xela|(^|[_.])(f_?[xyzn]|ft)($|[_.])",
    "unseen": r"object|cube|marker|target|goal|demo_(start|end)",
    "effort": r"effort",
    "action": r"action|command|cmd",
    "proprio": r"joint|position|width|velocit|orientation|(^|[_./])(q?pos|q?vel|quat|rot|rpy|pose)($|[_.\d])",
}
"""How names tend to go. The first that fits counts."""
FINGERS = re.compile(r"finger|tactile|touch|pad|taxel|left|right|grip")
GEL = re.compile(r"gel|digit|tactile|touch")
MAX_FORCES = 8
"""More channels than this in one table are taken for taxels."""

Channels = list[tuple[str, int]]
"""Each one's series and number."""


def quoted(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def sort_channels(recording: Recording) -> dict[str, Channels]:
    """By kind: a standard signal, `torque`, `taxels`, `effort`, `unseen` by a robot, or `other`."""
    found: dict[str, Channels] = {}
    for name, series in recording.series.items():
        kinds = {i: _kind(series.channels[i], _unit(series, i)) for i in series.data}
        whole = USUAL.get(name) or _kind(name, None)
        if whole == "action" or set(kinds.values()) == {"other"}:
            kinds = dict.fromkeys(kinds, whole)
        elif series.shape:  # an array, of which a few channels are named otherwise
            kinds = {i: kind if kind in ("force", "torque") else whole for i, kind in kinds.items()}
        forces = [i for i, kind in kinds.items() if kind == "force"]
        axes = all(quantity(series.channels[i]) == "force" for i in forces)
        by_number = not axes or all(series.channels[i][-1].isdigit() for i in forces)
        if len(forces) == 6 and by_number and not FINGERS.search(key(f"{name} {series.channels[forces[0]]}")):
            kinds |= dict.fromkeys(forces[3:], "torque")  # a wrench
        elif len(forces) > MAX_FORCES and series.samples is None:
            kinds |= dict.fromkeys(forces, "taxels")
        for i, kind in kinds.items():
            found.setdefault(kind, []).append((name, i))
    return found


def _unit(series: Series, channel: int, like: str = "") -> str | None:
    with suppress(InputError):
        return series.unit(channel, like)
    return None


def _kind(name: str, unit: str | None) -> str:
    if quantity(name) == "torque" or (unit and factor(unit, "N*m")):
        return "proprio" if "joint" in key(name) else "torque"
    return next((kind for kind, words in KINDS.items() if re.search(words, name_and_unit(name)[0])), "other")


def signal_lines(recording: Recording, found: dict[str, Channels]) -> list[str]:
    lines = _force_lines(recording, found["force"]) if "force" in found else []
    others: list[str] = []
    taken = {*STANDARD, *RESERVED}

    def propose(name: str, settings: dict[str, Any], note: str = "", used: bool = True) -> None:
        name = re.sub("^[^a-z]*", "", re.sub("[^a-z0-9]+", "_", key(name).split(".")[-1]))[:50] or "signal"
        name += f"_{len(taken)}" * (name in taken or name.endswith(ENDINGS))
        taken.add(name)
        body = ", ".join(f"{setting}: {quoted(value)}" for setting, value in settings.items() if value)
        others.append(f"  {'' if used else '# '}{name}: {{{body}}}" + (f"  # {note}" if note else ""))

    if torques := found.get("torque"):
        stated = all(_unit(recording.series[name], i, "N*m") for name, i in torques)
        six = len(torques) == 6 and "force" not in found and not stated
        settings = {
            "keys": _keys(recording, torques),
            "unit": not (stated or six) and "N*m",
            "role": "forecast",
        }
        propose("torque", settings, "add its unit; if the first three are forces, move them to `force`" * six)
    for name, own in _by_series(found.get("taxels", [])).items():
        propose(name, {"keys": _keys(recording, own), **_taxels(recording.series[name], own)})
    if efforts := found.get("effort"):
        propose("effort", {"keys": _keys(recording, efforts), "role": "forecast"}, "add its unit")
    for signal in ("action", "proprio", "peak", "height", "support", "contact", "reward"):
        channels = found.get(signal, [])
        if signal == "proprio":  # arrays each have a unit of their own
            arrays = {name for name, _ in channels if recording.series[name].shape and name not in USUAL}
            for name, own in _by_series([each for each in channels if each[0] in arrays]).items():
                propose(name, {"keys": _keys(recording, own)}, "add its unit")
            channels = [each for each in channels if each[0] not in arrays]
        if channels:
            doubtful = signal == "peak" and not 0 < len(channels) <= max(len(found.get("force", [])) / 3, 1)
            doubtful |= signal == "peak" and "force" not in found
            lines.append(f"{'# ' * doubtful}{signal}: {quoted(_keys(recording, channels))}")
        elif signal in ("action", "proprio"):
            lines.append(f"# {signal}: []")
    for name in filter(recording.is_camera, recording.cameras):
        if GEL.search(key(name)):
            propose(name, {"keys": name, "kind": "tactile", "role": "forecast"}, "`size` shrinks it")
        elif not any(line.startswith("image:") for line in lines):
            lines.append(f"image: {quoted(name)}  # 64×64, unless it has a `size`")
        else:
            propose(name, {"keys": name, "size": [96, 128]})
    for name, own in _by_series(found.get("unseen", [])).items():
        propose(name, {"keys": _keys(recording, own), "role": "target"}, "a robot may not sense it", False)
    for name, own in _by_series(found.get("other", [])).items():
        propose(name, {"keys": _keys(recording, own)}, used=False)
    return lines + (["signals:  # roles: input (the default), forecast, target", *others] if others else [])


def _by_series(channels: Channels) -> dict[str, Channels]:
    found: dict[str, Channels] = {}
    for channel in channels:
        found.setdefault(channel[0], []).append(channel)
    return found


def _taxels(series: Series, channels: Channels) -> dict[str, Any]:
    numbers = [i for _, i in channels]
    settings: dict[str, Any] = {}
    with suppress(InputError):
        values = series.values(numbers)
        if not _unit(series, numbers[0]) and not (values % 1).any() and values.max() > 100:
            settings["unit"] = "counts"
    side = math.isqrt(len(numbers) // 3)
    if "".join(key(series.channels[i])[-1:] for i in numbers) == "xyz" * side**2:
        settings["shape"] = [side, side, 3]
    return settings | {"role": "forecast"}


def _keys(recording: Recording, channels: Channels) -> list[str]:
    """The shortest way to write `channels`: whole series, slices, or names where those are unique."""
    keys = []
    for name, own in _by_series(channels).items():
        series, numbers = recording.series[name], [i for _, i in own]
        in_a_row = numbers == list(range(numbers[0], numbers[-1] + 1))
        if numbers == series.data and (series.shape or len(numbers) > 3):
            keys.append(name if _picks(recording, name) == (name, numbers) else f"{name}[:]")
        elif in_a_row and len(numbers) > (1 if series.channels[0] == "0" else 8):
            keys.append(f"{name}[{numbers[0]}:{numbers[-1] + 1}]")
        else:
            for i in numbers:
                spellings = [series.channels[i], f"{name}[{series.channels[i]}]"]
                keys.append(
                    next((s for s in spellings if _picks(recording, s) == (name, [i])), f"{name}[{i}]")
                )
    return keys


def _picks(recording: Recording, text: str) -> tuple[str, list[int]] | None:
    with suppress(InputError):
        return recording.pick(text)
    return None


def _force_lines(recording: Recording, force: Channels) -> list[str]:
    lines = ["force:", f"  keys: {quoted(_keys(recording, force))}"]
    if (samples := recording.series[force[0][0]].samples) is not None:
        lines.append(f"  samples: {len(samples)}  # in each row")
        force = force[: len(force) // len(samples)]
    names = [f"{name}[{recording.series[name].channels[i]}]" for name, i in force]
    channels = listed([f"{number} is {name}" for number, name in enumerate(names)])
    if len(force) == 3 and len(_by_series(force)) == 1:
        lines.append(
            f"  # normals: []  # a finger's normal force; without, the peak is the magnitude. {channels}"
        )
    elif len(force) > 1:
        lines.append(f"  normals: []  # fill in: each finger's normal force. {channels}")
    return [
        *lines,
        "  # unit: N  # or mN, gf, lbf, …; a unit that the file states is used",
        "  # sign: -1  # if compression is negative",
        "  # tare: 0.2  # s without contact at the start, whose mean is subtracted",
        "  # offset: 0  # s to add to its times",
    ]
