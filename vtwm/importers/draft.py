"""For a source with no map: a list of what it holds, and a map to start from."""

from contextlib import suppress
from dataclasses import asdict, replace

import numpy as np

from vtwm.episodes.schema import role_of
from vtwm.errors import InputError
from vtwm.importers import clock
from vtwm.importers.guesses import quoted, signal_lines, sort_channels
from vtwm.importers.importing import blaming
from vtwm.importers.log_tables import stated_rate
from vtwm.importers.logs import INDEX, Logs
from vtwm.importers.mapping import File, Map
from vtwm.importers.recording import Recording, Series, Source, listed
from vtwm.importers.tables import CsvTable, NoHeader, read_table


def describe(source: Source) -> tuple[str, str]:
    """What the first episode holds, as text, and a draft map, as YAML."""
    tags: list[str] = []
    with blaming(source, source.names[0]):
        if isinstance(source, Logs):
            mapping = _arranged(source)
            source, tags = Logs(source.path, mapping), mapping.tags
        recording = source.read(source.names[0])
    rate = f" at {source.rate_hz:g} Hz" if source.rate_hz else ""
    found = [f"{source.path}: {source.kind}, {len(source.names)} episodes{rate} ({listed(source.names, 3)})"]
    found += [f"  {name}: {_contents(series)}" for name, series in recording.series.items()]
    found += [f"  {name}: camera" for name in filter(recording.is_camera, recording.cameras)]
    if isinstance(source, Logs) and source.unused:
        found.append(
            f"  left out, as the first episode has no readable log like them: {listed(source.unused, 3)}"
        )
    kinds = sort_channels(recording)
    touch = [name for kind in ("force", "torque", "taxels") for name, _ in kinds.get(kind, [])]
    if not touch:
        found.append(
            "No numbers here are named like force or touch; a world model needs a signal to forecast."
        )
    draft = [f"# {line}" for line in "\n".join(found).splitlines()]
    draft += ["# The lines below are guesses from names. Check each one.", ""]
    draft += _timing(source, recording, touch) + signal_lines(recording, kinds)
    draft += [f"tags: {quoted(tags)}" if tags else '# tags: "{object}_{trial}"  # from names, or a table']
    folders = dict.fromkeys(name.partition("/")[0] for name in source.names if "/" in name)
    if held_out := [folder for folder in folders if role_of(folder) not in (None, "train")]:
        draft += ["splits:", *(f"  {quoted(folder)}: {quoted([f'{folder}/*'])}" for folder in held_out)]
    else:
        draft += ["# splits:  # `fit` draws the missing ones", f"#   test: {quoted(source.names[-1:])}"]
    return "\n".join(found), "\n".join(draft) + "\n"


def _arranged(logs: Logs) -> Map:
    """Its files, by what the first episode's are like: tags, tables with no header, tables with no clock."""
    specs, tables, faults = dict(logs.specs), {}, []
    for name in logs.tables:
        try:
            tables[name], specs[name] = _first_table(logs, name)
        except InputError as error:
            faults.append(error)
            del specs[name]
    if not tables:
        raise faults[0]
    facts = [name for name, table in tables.items() if len(table.lines) == 1 and len(tables) > 1]
    rates = [specs[name].path for name in facts if _has_rate(tables[name])]
    tags = [specs.pop(name).path for name in facts] + [INDEX] * (logs.folder / INDEX).is_file()
    timed = {
        len(table.lines): specs[name].path
        for name, table in tables.items()
        if name in specs and _timed(table)
    }
    for name in (name for name, table in tables.items() if name in specs and not _timed(table)):
        if rates:
            specs[name] = replace(specs[name], rate_hz=rates[0])
        elif sibling := timed.get(len(tables[name].lines)):
            specs[name] = replace(specs[name], time=sibling)
    return Map(files=specs, tags=tags)


def _first_table(logs: Logs, name: str) -> tuple[CsvTable, File]:
    """With names for its columns, if it has no header."""
    try:
        return logs.table(name, logs.names[0]), logs.specs[name]
    except NoHeader as error:
        columns = [f"c{i}" for i in range(error.width)]
        if len(columns) < 2:
            raise
    path = logs.file(name, logs.names[0])
    if (np.diff(read_table(path, names=columns).numbers(columns[0])) > 0).all():
        columns[0] = "time"
    return read_table(path, names=columns), replace(logs.specs[name], columns=columns)


def _has_rate(table: CsvTable) -> bool:
    with suppress(InputError):
        return bool(stated_rate(table))
    return False


def _timed(table: CsvTable) -> bool:
    return clock.SEQUENCE in table or bool(clock.time_column(table))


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


def _timing(source: Source, recording: Recording, touch: list[str]) -> list[str]:
    if not isinstance(source, Logs):
        return [f"# rate_hz: {source.rate_hz or 20:g}  # a lower rate resamples"]
    rate = 20.0
    for name in set(touch):
        with suppress(InputError):  # no usable clock, which the list of contents says
            rate = min(rate, clock.summary(recording.series[name].times())["rate_hz"] or rate)
    lines = [f"rate_hz: {rate:g}  # steps a second in the store", "files:"]
    for name, file in source.specs.items():
        lines += [f"  {quoted(name)}:", *_file_lines(file)]
        if file.time or file.rate_hz:
            continue
        if name in recording.series:
            lines += ["    # time: COLUMN  # with time_unit: s, ms, us or ns; or rate_hz for even rows"]
        if name != source.tables[0]:
            lines += [
                f"    # starts_with: {source.tables[0]}  # if it has its own clock, and both began together"
            ]
    return lines


def _file_lines(file: File) -> list[str]:
    notes = {"columns": "  # it has no header: name them, as in time, fx, fy, fz"}
    return [
        f"    {name}: {quoted(value)}{notes.get(name, '')}" for name, value in asdict(file).items() if value
    ]
