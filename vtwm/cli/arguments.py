"""A training command's words, made ready for jsonargparse: presets, config files and a run's settings."""

import ast
import json
import re
from collections.abc import Collection
from contextlib import suppress
from itertools import pairwise
from typing import Any

from vtwm import conf
from vtwm.errors import InputError
from vtwm.files import read_yaml
from vtwm.runs import Run
from vtwm.runs.options import Options
from vtwm.runs.settings import flatten


def split_words(argv: list[str]) -> list[str]:
    """Each option apart from its value, where this file looks for it, and Python's `None` as null."""
    words = []
    for word in argv:
        option, equals, value = word.partition("=") if word.startswith("--") else ("", "", word)
        if "None" in value:  # as W&B's agent writes it, in lists and mappings too
            with suppress(ValueError, SyntaxError, TypeError):
                if not isinstance(literal := ast.literal_eval(value), str):
                    value = json.dumps(literal)
        apart = equals and option in ("--config", "--run_dir", "--method")
        words += [option, value] if apart else [option + equals + value]
    return words


def values_of(words: list[str], *option: str) -> list[str]:
    return [value for word, value in pairwise(words) if word in option and value != "null"]


def inline(settings: dict[str, Any]) -> list[str]:
    """Settings as a `--config`, without the sections that are empty."""
    given = {key: value for key, value in settings.items() if value is not None}
    return ["--config", json.dumps(given, ensure_ascii=False, default=str)]


def read_configs(words: list[str], options: Options, derived: Collection[str]) -> list[str]:
    """Replace the name of each config or preset with its settings."""
    named = {re.split("[=+]", word[2:])[0] for word in words if word.startswith("--")} - {"config"}
    words = list(words)
    for i, word in enumerate(words[:-1]):
        if word in ("--config", "-c"):
            name = words[i + 1]
            words[i : i + 2] = inline({} if name == "null" else _read(name, options, {*derived, *named}))
    return words


def _read(name: str, options: Options, replaced: set[str]) -> dict[str, Any]:
    """A config in a run folder came with the run, so a class that it names must be named again."""
    settings = read_yaml(path := conf.find(name))
    if not any(Run(file.parent).marker.exists() for file in (path, path.resolve())):
        return settings
    for key, value in flatten(settings).items():
        again = any(f"{key}.".startswith(f"{option}.") for option in replaced)
        if not again and not options.is_plain(key, value):
            raise InputError(
                f"{path}: {key} is unknown or can name a class, and a run's own files never choose code; "
                "give that option again, or copy the file out of the run folder if you trust it"
            )
    return options.plain(settings)
