"""Which of a run's saved settings may reach a parser, whose job includes importing what a setting names."""

import re
from collections.abc import Collection, Mapping
from dataclasses import is_dataclass
from datetime import timedelta
from pathlib import Path
from types import NoneType
from typing import Any, Literal, get_args, get_origin, get_type_hints

from vtwm.runs.settings import flatten

PLAIN = {str, int, float, bool, NoneType, Path, timedelta, Ellipsis}
"""For these types a parser only checks a value. For any other it may import a class, or read another file."""


def _leaves(hint: Any) -> set[Any]:
    """The types at the ends of a hint: `str` and `int` for `dict[str, list[int]]`."""
    if get_origin(hint) is Literal:
        return set(map(type, get_args(hint)))
    return {leaf for part in get_args(hint) for leaf in _leaves(part)} or {hint}


class Options:
    """The type of every option under its dotted name."""

    def __init__(self, sections: Mapping[str, type], importing: Collection[str] = (), **options: Any) -> None:
        """`sections` are classes whose arguments are options, and `options` the hints of single ones.

        Those that are `importing` take text, which may be `module:Class`.
        """
        self.importing = importing
        self.hints: dict[str, Any] = {}
        for name, cls in sections.items():
            self._add_arguments(name, cls)
        for name, hint in options.items():
            self._add(name, hint)

    def _add_arguments(self, section: str, cls: Any) -> None:
        for base in reversed(cls.__mro__):  # a subclass passes its `**kwargs` on
            for name, hint in get_type_hints(base.__init__).items():
                if name not in ("return", "kwargs"):
                    self._add(f"{section}.{name}", hint)

    def _add(self, name: str, hint: Any) -> None:
        self.hints[name] = hint
        for cls in filter(is_dataclass, _leaves(hint)):
            self._add_arguments(name, cls)

    def is_plain(self, name: str, value: Any) -> bool:
        """Whether a setting, as `flatten` gives it, can only be data."""
        if name in self.importing and ":" in str(value):
            return False
        parts = name.split(".")
        mappings = (".".join(parts[:end]) for end in range(1, len(parts)))
        if any(_leaves(self.hints.get(option, Any)) <= PLAIN for option in (*mappings, name)):
            return True
        if isinstance(value, str):  # such as `auto`, where a class or a file's name could stand too
            return name in self.hints and bool(re.fullmatch(r"\w+", value)) and not Path(value).is_file()
        return name in self.hints and isinstance(value, int | float | None)

    def plain(self, settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
        """The settings that are known options and can only be data, nested as they were."""
        kept = {}
        for key, value in settings.items():
            name = f"{prefix}{key}"
            if self.is_plain(name, value):
                kept[key] = value
            elif isinstance(value, Mapping) and (inner := self.plain(value, f"{name}.")):
                kept[key] = inner
        return kept

    def lacking(self, settings: Mapping[str, Any]) -> list[str]:
        """The options that are null and must not be. jsonargparse lets null pass for any type."""
        empty = [name for name, value in flatten(settings).items() if value is None and name in self.hints]
        return [name for name in empty if NoneType not in get_args(self.hints[name])]
