"""Writes any source's recordings to a store, through a map."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from vtwm.episodes.pieces import ONE_RECORDING, PIECE_OF
from vtwm.episodes.schema import Layout, role_of
from vtwm.episodes.signals import STANDARD
from vtwm.episodes.store import Entry, Store, writing
from vtwm.errors import InputError
from vtwm.files import stamp
from vtwm.importers import conversion
from vtwm.importers.conversion import Converted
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
    convert: Callable[..., Converted] = conversion.convert,
    **options: Any,
) -> Store:
    """Import, or continue an interrupted import of the same files through the same map.

    `convert` makes a recording's episodes, and is given the `options`.
    """
    rate_hz = mapping.rate_hz or source.rate_hz
    names = [name for name in source.names if not fits_any(name, mapping.exclude)]
    if not names:
        raise InputError(f"the map's `exclude` leaves no episode of {source.path}")
    tags = read_tags(source, mapping, names)
    splits = assign_splits(source, mapping, tags)
    faults = Faults(source)

    def read(name: str) -> Converted | InputError:
        try:
            with blaming(source, name), closing(source.read(name)) as recording:
                recording.tags |= tags[name]
                return convert(name, recording, mapping, rate_hz, **options)
        except InputError as error:
            return error

    if (first := next(faults.sound(map(read, names)), None)) is None:
        raise faults.error()
    with blaming(source, first.name):
        symmetries = declared_mirror(mapping.mirror, first)
        facts = first.normals, rate_hz, list(first.signals.values()), mapping.task, symmetries
        Layout.of({name: x.shape[1:] for name, x in first.episodes[0].arrays.items()}, *facts)
    recipe = {
        "importer": source.kind,
        "name": source.path.resolve().name,
        "files": stamp([*source.files, *tag_tables(source.path, mapping)]),
        "map": mapping.model_dump(include=set(Map.model_fields), exclude_defaults=True) | options,
        "channels": first.channels,
    }
    with writing(out, recipe, *facts) as writer:
        made = {name: [name] for name in names if name in writer}
        later = [name for name in names[names.index(first.name) + 1 :] if name not in made]
        each = threaded if source.threads else map
        for converted in faults.sound(chain([first], each(read, later))):
            kept = [episode for episode in converted.episodes if not fits_any(episode.name, mapping.exclude)]
            made[converted.name] = [episode.name for episode in kept]
            try:
                with blaming(source, converted.name):
                    _check_channels(converted, first, mapping.signals)
                    for episode in (episode for episode in kept if episode.name not in writer):
                        writer.add(episode)
            except InputError as error:
                faults.add(error)
            progress(len(made), len(names))
        if faults.errors:
            raise faults.error()
        splits = {split: [e for name in own for e in made.get(name, [name])] for split, own in splits.items()}
        _check_pieces(splits, writer.entries)
        return writer.finish(splits)


def _check_pieces(splits: dict[str, list[str]], entries: dict[str, Entry]) -> None:
    roles = {name: role for split, names in splits.items() if (role := role_of(split)) for name in names}
    seen: dict[str, str] = {}
    for name, entry in entries.items():
        first = seen.setdefault(entry.tags[PIECE_OF], name) if PIECE_OF in entry.tags else name
        if roles.get(first, "train") != roles.get(name, "train"):
            raise InputError(f"episodes {first} and {name} are in different splits, but {ONE_RECORDING}")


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
        advice = f"{count} cannot be imported; mend them, or list them in a map's `exclude`:"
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
                    f"{signal} has {_with_unit(name, unit)} where episode {first.name} has "
                    f"{_with_unit(usual, other)}"
                )


def _with_unit(channel: str, unit: str | None) -> str:
    return channel if not unit or name_and_unit(channel)[1] else f"{channel} in {unit}"
