"""Writes any source's recordings to a store, through a map."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from itertools import chain
from pathlib import Path

from vtwm.episodes.schema import Layout
from vtwm.episodes.signals import STANDARD
from vtwm.episodes.store import Store, writing
from vtwm.errors import InputError
from vtwm.files import stamp
from vtwm.importers.conversion import Converted, convert
from vtwm.importers.mapping import Map, SignalSpec
from vtwm.importers.mirror import declared_mirror
from vtwm.importers.recording import Source, fits_any
from vtwm.importers.tagging import assign_splits, read_tags, tag_tables
from vtwm.importers.units import factor, name_and_unit
from vtwm.parallel import threaded

MAX_FAULTS = 50
"""An import names this many bad episodes before it gives up."""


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
    names = [name for name in source.names if not fits_any(name, mapping.exclude)]
    if not names:
        raise InputError(f"the map's `exclude` leaves no episode of {source.path}")
    tags = read_tags(source, mapping, names)
    splits = assign_splits(source, mapping, tags)
    faults = Faults(source)

    def read(name: str) -> Converted | InputError:
        try:
            with blaming(source, name):
                recording = source.read(name)
                recording.tags |= tags[name]
                return convert(name, recording, mapping.signals, rate_hz or 1.0)
        except InputError as error:
            return error

    if (first := next(faults.sound(map(read, names)), None)) is None:
        raise faults.error()
    with blaming(source, first.episode.name):
        symmetries = declared_mirror(mapping.mirror, first)
        facts = first.normals, rate_hz, list(first.signals.values()), mapping.task, symmetries
        Layout.of({name: x.shape[1:] for name, x in first.episode.arrays.items()}, *facts)
    recipe = {
        "importer": source.kind,
        "name": source.path.resolve().name,
        "files": stamp([*source.files, *tag_tables(source.path, mapping)]),
        "map": asdict(mapping),
        "channels": first.channels,
    }
    with writing(out, recipe, *facts) as writer:
        later = [name for name in names[names.index(first.episode.name) + 1 :] if name not in writer]
        each = map if source.kind == "robomimic" else threaded  # HDF5 serves one thread at a time
        for converted in faults.sound(chain([first] * (first.episode.name not in writer), each(read, later))):
            try:
                with blaming(source, converted.episode.name):
                    _check_channels(converted, first, mapping.signals)
                    writer.add(converted.episode)
            except InputError as error:
                faults.add(error)
            progress(len(writer.entries), len(names))
        if faults.errors:
            raise faults.error()
        return writer.finish(splits)


class Faults:
    """Gathers what is wrong with episodes, so that one run names them all."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.errors: list[str] = []

    def add(self, error: InputError) -> None:
        self.errors.append(str(error))
        if len(self.errors) == MAX_FAULTS:
            raise self.error()

    def sound(self, results: Iterable[Converted | InputError]) -> Iterator[Converted]:
        for result in results:
            if isinstance(result, InputError):
                self.add(result)
            else:
                yield result

    def error(self) -> InputError:
        # A fault of the map is the same in every episode, and is said once.
        causes = Counter(re.sub("^.*?: episode .*?: ", "", text) for text in self.errors)
        if len(causes) == 1:
            more = len(self.errors) - 1
            if not more or more + 1 in (MAX_FAULTS, len(self.source.names)):
                return InputError(self.errors[0])
        count = f"{'at least ' * (len(self.errors) == MAX_FAULTS)}{len(self.errors)} episodes"
        advice = f"{count} cannot be imported; mend them, or list them in the map's `exclude`:"
        return InputError("\n- ".join([advice, *self.errors]))


@contextmanager
def blaming(source: Source, name: str) -> Iterator[None]:
    """Name the source and the episode, once, in a message about bad input."""
    try:
        yield
    except InputError as error:
        cause = str(error).removeprefix(f"episode {name}: ")
        if re.sub(r"^signal \w+: ", "", cause).startswith(str(source.path)):  # it names the file
            raise InputError(cause) from None
        raise InputError(f"{source.path}: episode {name}: {cause}") from None


def _check_channels(converted: Converted, first: Converted, specs: dict[str, SignalSpec]) -> None:
    """A slice picks by position, which goes wrong where a table has its columns in another order."""
    for signal, names in converted.channels.items():
        target = first.signals[signal].unit
        units = zip(converted.stated[signal], first.stated[signal], strict=False)
        for name, usual, (unit, other) in zip(names, first.channels[signal], units, strict=False):
            if name == usual and unit == other:
                continue
            if not target or not (signal in STANDARD or specs[signal].unit):  # nothing converts it
                doubtful = bool(unit and other) and factor(unit or "", other or "") != 1
                doubtful |= converted.signals[signal].unit != target and not (unit and other)
            else:  # only a missing unit is in doubt
                lone = bool(unit) != bool(other) and not specs[signal].unit
                doubtful = lone and factor(unit or other or "", target) != 1
            if doubtful or name_and_unit(name)[0] != name_and_unit(usual)[0]:
                raise InputError(
                    f"{signal} has {_with_unit(name, unit)} where episode {first.episode.name} has "
                    f"{_with_unit(usual, other)}"
                )


def _with_unit(channel: str, unit: str | None) -> str:
    return channel if not unit or name_and_unit(channel)[1] else f"{channel} in {unit}"
