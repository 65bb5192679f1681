"""Writes any source's recordings to a store, through a map."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from vtwm.episodes.store import Store, writing
from vtwm.errors import InputError
from vtwm.files import stamp
from vtwm.importers.conversion import Converted, convert
from vtwm.importers.mapping import UNITS, Map, Signal
from vtwm.importers.recording import Source
from vtwm.importers.tagging import assign_splits, read_tags, tag_tables
from vtwm.importers.units import name_and_unit, size_of
from vtwm.parallel import threaded


def import_source(
    source: Source,
    mapping: Map,
    out: Path,
    progress: Callable[[int, int], object] = lambda done, total: None,
) -> Store:
    """Import, or continue an interrupted import of the same files through the same map."""
    rate_hz = mapping.rate_hz or source.rate_hz
    timed = source.kind == "logs" or any(s.tare or s.offset for s in mapping.signals.values())
    if timed and not rate_hz:
        raise InputError(f"{source.path} has no rate of its own; give the map a `rate_hz`, such as 20")
    tags = read_tags(source, mapping)
    splits = assign_splits(source, mapping, tags)

    def read(name: str) -> Converted:
        with blaming(source, name):
            recording = source.read(name)
            recording.tags |= tags[name]
            return convert(name, recording, mapping.signals, rate_hz or 1.0)

    first = read(source.names[0])
    recipe = {
        "importer": source.kind,
        "name": source.path.resolve().name,
        "files": stamp([*source.files, *tag_tables(source.path, mapping)]),
        "map": asdict(mapping),
        "channels": first.channels,
    }
    with writing(out, recipe, first.normals, rate_hz) as writer:
        missing = [name for name in source.names if name not in writer]
        each = map if source.kind == "robomimic" else threaded  # HDF5 serves one thread at a time
        for converted in each(lambda name: first if name == first.episode.name else read(name), missing):
            with blaming(source, converted.episode.name):
                _check_channels(converted, first, mapping.signals)
                writer.add(converted.episode)
            progress(len(writer.entries), len(source.names))
        return writer.finish(splits)


@contextmanager
def blaming(source: Source, name: str) -> Iterator[None]:
    """Name the source and the episode, once, in a message about bad input."""
    try:
        yield
    except InputError as error:
        cause = str(error).removeprefix(f"episode {name}: ")
        if cause.startswith(str(source.path)):
            raise
        raise InputError(f"{source.path}: episode {name}: {cause}") from None


def _check_channels(converted: Converted, first: Converted, signals: dict[str, Signal]) -> None:
    """A slice picks by position, which goes wrong where a table has its columns in another order."""
    for signal, names in converted.channels.items():
        for name, usual in zip(names, first.channels[signal], strict=False):
            (own, unit), (expected, other) = name_and_unit(name), name_and_unit(usual)
            # Forces and heights are converted, so there only a missing unit is in doubt.
            if signal in UNITS and bool(unit) != bool(other):
                doubtful = not signals[signal].unit and size_of(unit or other or "", UNITS[signal]) != 1
            else:
                doubtful = signal not in UNITS and bool(unit and other) and unit != other
            if own != expected or doubtful:
                raise InputError(f"{signal} has {name} where episode {first.episode.name} has {usual}")
