"""For a source with no map: a list of what it holds, and a map to start from."""

import json
import re
from contextlib import suppress

from vtwm.episodes.names import key
from vtwm.errors import InputError
from vtwm.importers import clock, robomimic
from vtwm.importers.importing import blaming
from vtwm.importers.logs import INDEX, Logs
from vtwm.importers.recording import Recording, Series, Source, listed
from vtwm.importers.units import name_and_unit

FORCE = re.compile(r"force|tactile|touch|wrench(?!\.torque)|load|weight|normal|(^|[_.])f_?[xyzn]($|[_.])")
NOT_FORCE = re.compile(r"torque|peak")
USUAL = robomimic.KEYS | {
    "action": ["actions", "action"],
    "proprio": [*robomimic.KEYS["proprio"], "observation.state"],
    "reward": ["rewards", "next.reward"],
}
COLUMNS = {
    "action": re.compile(r"action|command|cmd"),
    "proprio": re.compile(r"joint|position|width|(^|[_.])pos($|[_.\d])"),
}
"""How tables tend to name the other signals' columns."""


def describe(source: Source) -> tuple[str, str]:
    """What the first episode holds, as text, and a draft map, as YAML."""
    with blaming(source, source.names[0]):
        recording = source.read(source.names[0])
    rate = f" at {source.rate_hz:g} Hz" if source.rate_hz else ""
    found = [f"{source.path}: {source.kind}, {len(source.names)} episodes{rate} ({listed(source.names, 3)})"]
    found += [f"  {name}: {_contents(series)}" for name, series in recording.series.items()]
    found += [f"  {name}: camera" for name in recording.cameras]
    force = _force(recording)
    if not force:
        found.append("Nothing here is named like a force or touch signal, and a world model needs one.")
    draft = [f"# {line}" for line in "\n".join(found).splitlines()]
    draft += ["# The lines below are guesses from names. Check each one.", ""]
    draft += (
        _timing(source, recording, force) + _force_lines(recording, force) + _others(source, recording, force)
    )
    index = isinstance(source, Logs) and (source.folder / INDEX).is_file()
    draft += [f"tags: {INDEX}" if index else '# tags: "{object}_{trial}"  # from names, or a table of tags']
    draft += [
        "# splits:  # `fit` draws the splits that are missing",
        f"#   test: {_quoted(source.names[-1:])}",
    ]
    return "\n".join(found), "\n".join(draft) + "\n"


def _quoted(value: str | list[str]) -> str:
    return json.dumps(value, ensure_ascii=False)


def _contents(series: Series) -> str:
    names = "" if series.channels[0] == "0" else f" ({listed(series.channels, 24)})"
    try:
        times = series.times()
        rows = f"{len(times)} rows" + (
            f" at {clock.summary(times)['rate_hz']:g} Hz" if series.measured else ""
        )
    except InputError as error:
        rows = f"no usable clock: {error}"
    return f"{len(series.channels)} channels{names}, {rows}"


def _keys(recording: Recording, channels: list[tuple[str, int]]) -> list[str]:
    """The shortest way to write `channels`: whole series, or else names where those are unique."""
    keys = []
    for name, series in recording.series.items():
        own = [i for origin, i in channels if origin == name]
        if len(own) == len(series.channels):
            keys.append(name)
            continue
        for i in own:
            uses = sum(other.channels.count(series.channels[i]) for other in recording.series.values())
            clear = uses == 1 and key(series.channels[i]) not in recording.series.keys() - {name}
            keys.append(series.channels[i] if clear else f"{name}[{i}]")
    return keys


def _force(recording: Recording) -> list[tuple[str, int]]:
    def fits(name: str) -> bool:
        return bool(FORCE.search(name_and_unit(name)[0])) and not NOT_FORCE.search(key(name))

    found = []
    for name, series in recording.series.items():
        own = [i for i, channel in enumerate(series.channels) if fits(channel)]
        if not own and fits(name):
            own = [i for i, channel in enumerate(series.channels) if not clock.is_time(channel)]
        found += [(name, i) for i in own if name not in USUAL["action"]]
    return found


def _force_lines(recording: Recording, force: list[tuple[str, int]]) -> list[str]:
    channels = listed(
        [f"{n} is {name}[{recording.series[name].channels[i]}]" for n, (name, i) in enumerate(force)]
    )
    lines = ["force:", f"  keys: {_quoted(_keys(recording, force))}"]
    if len(force) != 1:
        lines += [f"  normals: []  # fill in: each finger's normal force. {channels}".rstrip()]
    return [
        *lines,
        "  # unit: N  # or mN, kN, gf, kgf, lbf; a unit that the file states is used",
        "  # sign: -1  # if compression is negative",
        "  # tare: 0.2  # s without contact at the start, whose mean is subtracted",
        "  # offset: 0  # s to add to its times",
    ]


def _others(source: Source, recording: Recording, force: list[tuple[str, int]]) -> list[str]:
    lines = []
    for signal in ("action", "proprio", "peak", "height", "support", "contact", "reward"):
        channels = [
            (name, i)
            for name, series in recording.series.items()
            for i, channel in enumerate(series.channels)
            if (name in USUAL[signal] if not isinstance(source, Logs) else _kind(channel) == signal)
        ]
        if keys := _keys(recording, [channel for channel in channels if channel not in set(force)]):
            lines.append(f"{signal}: {_quoted(keys)}")
        elif signal in COLUMNS:
            lines.append(f"# {signal}: []")
    return lines + [f"{'# ' * (n > 0)}image: {_quoted(name)}" for n, name in enumerate(recording.cameras)]


def _kind(column: str) -> str | None:
    return next((signal for signal, pattern in COLUMNS.items() if pattern.search(key(column))), None)


def _timing(source: Source, recording: Recording, force: list[tuple[str, int]]) -> list[str]:
    if not isinstance(source, Logs):
        return [f"# rate_hz: {source.rate_hz or 20:g}  # a lower rate resamples"]
    rate = 20.0
    with suppress(InputError):  # no usable clock, which the list of contents says
        rate = min(
            [rate, *(clock.summary(recording.series[name].times())["rate_hz"] or rate for name, _ in force)]
        )
    lines = [f"rate_hz: {rate:g}  # steps a second in the store; forecasts reach five steps ahead", "files:"]
    for name, file in source.specs.items():
        lines += [f"  {_quoted(name)}:", f"    path: {_quoted(file.path)}"]
        if name in recording.series:
            lines += ["    # time: COLUMN  # with time_unit: s, ms, us or ns; or rate_hz for even rows"]
        if name != source.tables[0]:
            lines += [
                f"    # starts_with: {source.tables[0]}  # if it has its own clock, and both began together"
            ]
    return lines
