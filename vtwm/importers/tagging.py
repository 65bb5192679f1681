"""The tags and splits that a map gives to episodes."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from vtwm.episodes.names import key, label
from vtwm.episodes.schema import role_of
from vtwm.errors import InputError
from vtwm.importers.mapping import Map
from vtwm.importers.recording import Source, fits_any, listed
from vtwm.importers.tables import TABLE_SUFFIXES, read_table

Tags = dict[str, dict[str, str]]
"""By episode."""


def tag_tables(source: Path, mapping: Map) -> list[Path]:
    """The tables that list episodes, and those that each episode has for itself."""
    entries = [entry for entry in mapping.tags if "{" not in entry]
    folder = _folder(source)
    return [path for e in entries for path in (sorted(folder.glob(f"**/{e}")) if "*" in e else [folder / e])]


def _folder(source: Path) -> Path:
    return source if source.is_dir() else source.parent


def read_tags(source: Source, mapping: Map, names: list[str]) -> Tags:
    tags: Tags = {name: {} for name in names}
    for entry in sorted(mapping.tags, key=lambda entry: "{" not in entry):
        if "{" in entry:
            _from_names(entry, tags)
        elif "*" in entry:
            for name, own in tags.items():
                own |= _own_table(_folder(source.path) / entry.replace("*", name))
        else:
            add_from_table(_folder(source.path) / entry, tags, excluded=mapping.exclude)
    return unified(tags)


def _own_table(path: Path) -> dict[str, str]:
    table = read_table(path)
    if len(table.lines) != 1:
        raise InputError(f"{path} has {len(table.lines)} rows, but an episode's own table of tags has one")
    return {key(column): cell for column in table.columns if column and (cell := table.text(column)[0])}


def unified(tags: Tags) -> Tags:
    """`Mug` and `mug` must be one object, or a split by object would put it on both sides."""
    spellings: dict[tuple[str, str], str] = {}
    for own in tags.values():
        own |= {tag: spellings.setdefault((tag, label(value)), value) for tag, value in own.items()}
    return tags


def _from_names(pattern: str, tags: Tags) -> None:
    parts = re.split(r"\{([^{}]*)\}", pattern)
    expression = re.compile("([^/]+)".join(map(re.escape, parts[::2])))
    for name, own in tags.items():
        if not (match := expression.fullmatch(name)):
            raise InputError(f"the map's tags pattern {pattern!r} does not fit episode {name}")
        own.update(zip(map(key, parts[1::2]), match.groups(), strict=True))


def add_from_table(path: Path, tags: Tags, kind: str = "episode", excluded: Sequence[str] = ()) -> None:
    """`kind` is the column of names. Each other column is a tag."""
    table, seen = read_table(path, [kind]), set()
    columns = {key(column): table.text(column) for column in table.columns if column}
    episodes = columns.pop(key(table.columns[table.index(kind)]))
    names = {key(name): name for name in tags}
    for row, text in enumerate(episodes):
        where, name = f"{path}, line {table.lines[row]}", text if text in tags else names.get(key(text))
        if name is None and _left_out(text, excluded):
            continue
        if name is None:
            raise InputError(f"{where}: there is no {kind} {text!r}; there are: {listed(list(tags), 3)}")
        if name in seen:
            raise InputError(f"{where}: {kind} {name} is listed twice")
        seen.add(name)
        tags[name] |= {tag: cells[row] for tag, cells in columns.items() if cells[row]}


def _left_out(name: str, excluded: Sequence[str]) -> bool:
    return any(fits_any(name + suffix, excluded) for suffix in ("", *TABLE_SUFFIXES))


def split_name(text: str, where: str) -> str:
    """Refuses a name that has no role, as its episodes would be trained on."""
    if role := role_of(key(text)):
        return role
    raise InputError(f"{where}: split {text!r} must be train, valid, calibration, or begin with test")


def tagged_splits(tags: Tags) -> dict[str, str]:
    """The split of each episode that has a `split` tag."""
    return {name: split_name(own["split"], f"episode {name}") for name, own in tags.items() if "split" in own}


def _like(pattern: str, tags: Tags) -> list[str]:
    return [name for name in tags if fnmatchcase(name.casefold(), pattern.casefold())]


def assign_splits(source: Source, mapping: Map, tags: Tags) -> dict[str, list[str]]:
    """The source's splits, with each episode that the map or a `split` tag places moved there."""
    placed = tagged_splits(tags)
    for text, patterns in mapping.splits.items():
        split = split_name(text, "the map's `splits`")
        for pattern in patterns:
            # Only a wildcard costs a pass over the names, so that a long list of names stays quick.
            names = [pattern] if pattern in tags else _like(pattern, tags)
            if not names and not _left_out(pattern, mapping.exclude):
                raise InputError(
                    f"{pattern!r} in the map's `splits.{split}` fits none of {listed(source.names, 3)}"
                )
            for name in names:
                if placed.setdefault(name, split) != split:
                    raise InputError(f"the map puts episode {name} in {placed[name]} and in {split}")
    gone = set(source.names) - tags.keys()
    splits = {
        split: [name for name in names if name not in gone and (name not in placed or not role_of(split))]
        for split, names in source.splits.items()
    }
    return add_to_splits(splits, source.names, placed)


def add_to_splits(
    splits: dict[str, list[str]], names: list[str], placed: dict[str, str]
) -> dict[str, list[str]]:
    """Add each of `names` that is `placed` to its split, in their order."""
    for name in filter(placed.__contains__, names):
        splits.setdefault(placed[name], []).append(name)
    return splits
