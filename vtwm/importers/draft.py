"""For a source with no map: a list of what it holds, and a map to start from."""

from contextlib import closing, suppress

import numpy as np

from vtwm.episodes.schema import role_of
from vtwm.errors import InputError
from vtwm.importers import clock
from vtwm.importers.guesses import quoted, signal_lines, sort_channels
from vtwm.importers.importing import MAX_FAULTS, blaming
from vtwm.importers.log_tables import stated_rate
from vtwm.importers.logs import INDEX, Logs
from vtwm.importers.mapping import File, Map
from vtwm.importers.recording import Recording, Series, Source, listed
from vtwm.importers.tables import CsvTable, read_table


def describe(source: Source) -> tuple[str, str]:
    """What the first sound episode holds, as text, and a draft map, as YAML."""
    faults = []
    for name in source.names[:MAX_FAULTS]:
        try:
            with blaming(source, name):
                mapping = _arranged(source, name) if isinstance(source, Logs) else Map()
                arranged = Logs(source.path, mapping) if mapping.files else source
                with closing(
                    arranged.read(name if name in arranged.names else arranged.names[0])
                ) as recording:
                    return _described(arranged, recording, mapping.tags)
        except InputError as error:
            faults.append(error)
    raise faults[0]


def _described(source: Source, recording: Recording, tags: list[str]) -> tuple[str, str]:
    rate = f" at {source.rate_hz:g} Hz" if source.rate_hz else ""
    found = [f"{source.path}: {source.kind}, {len(source.names)} episodes{rate} ({listed(source.names, 3)})"]
    found += [f"  {name}: {_contents(series)}" for name, series in recording.series.items()]
    found += [f"  {name}: camera" for name in filter(recording.is_camera, recording.cameras)]
    if source.unused:
        found.append(
            f"  left out, as the first episode has no readable log like them: {listed(source.unused, 3)}"
        )
    kinds = sort_channels(recording)
    touch = [name for kind in ("force", "torque", "taxels", "effort") for name, _ in kinds.get(kind, [])]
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


def _arranged(logs: Logs, episode: str) -> Map:
    """Its files, by what an episode's are like: tags, tables with no header, tables with no clock."""
    specs, tables, faults = dict(logs.specs), {}, []
    for name in logs.tables:
        try:
            tables[name], specs[name] = _table(logs, name, episode)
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
            specs[name] = specs[name].model_copy(update={"rate_hz": rates[0]})
        elif sibling := timed.get(len(tables[name].lines)):
            specs[name] = specs[name].model_copy(update={"time": sibling})
    return Map(files=specs).model_copy(update={"tags": tags})


def _table(logs: Logs, name: str, episode: str) -> tuple[CsvTable, File]:
    """With names for its columns, if it has no header."""
    try:
        return logs.table(name, episode), logs.specs[name]
    except InputError as error:
        table = read_table(logs.file(name, logs.trials.get(episode, (episode,))[0]), names=[])
        if "needs a line of column names" not in str(error) or len(table.columns) < 2:
            raise
    if (np.diff(table.numbers("c0")) > 0).all():
        table.columns[0] = "time"
    return table, logs.specs[name].model_copy(update={"columns": table.columns})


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
    if source.rate_hz:
        return [f"# rate_hz: {source.rate_hz:g}  # a lower rate resamples"]
    if not any(series.measured for series in recording.series.values()):
        return [
            "# recorded_hz: 50  # the rate of its rows, which it does not state",
            "# rate_hz: 10  # resamples",
        ]
    rate = 20.0
    for name in set(touch):
        with suppress(InputError):  # no usable clock, which the list of contents says
            rate = min(rate, clock.summary(recording.series[name].times())["rate_hz"] or rate)
    lines = [f"rate_hz: {rate:g}  # steps a second in the store"]
    if not isinstance(source, Logs):
        return lines
    lines.append("files:")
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
        f"    {name}: {quoted(value)}{notes.get(name, '')}"
        for name, value in file.model_dump().items()
        if value
    ]
