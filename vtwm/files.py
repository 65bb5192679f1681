"""Reading files, and writes that leave either the whole new file or the old one."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import yaml

from vtwm.errors import InputError

PARTIAL = ".partial-"
"""Begins the name of a file that is still being written."""


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, and move it to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f"{PARTIAL}{os.getpid()}-{path.name}")
    try:
        yield scratch
        scratch.replace(path)
    except OSError as error:
        if error.filename in (None, str(scratch)):
            error.filename = str(path)
        raise
    finally:
        scratch.unlink(missing_ok=True)


def write_bytes(path: Path, data: bytes) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(data)


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, (json.dumps(value, indent=1) + "\n").encode())


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        """PyYAML would keep the last of two equal keys, and so silently drop a whole section."""
        first: dict[str, Any] = {}
        for key, _ in node.value:
            if first.setdefault(str(key.value), key) is not key:
                raise yaml.YAMLError(f"{key.value} is given again on line {key.start_mark.line + 1}")
        return super().construct_mapping(node, deep)


class _TextLoader(_Loader):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]


def read_yaml(path: Path, as_text: bool = False) -> dict[str, Any]:
    """`as_text` leaves every value as it was typed, where YAML would make 7 of `007`."""
    try:
        value = yaml.load(path.read_bytes(), _TextLoader if as_text else _Loader)
    except yaml.YAMLError as error:
        hint = 'Put quotes around text such as "*.csv" or "{object}_{trial}", and "state[7:13]" in a list.'
        raise InputError(f"{path} is not valid YAML: {error}" + f"\n{hint}" * as_text) from None
    if not isinstance(value, dict):
        raise InputError(f"{path} must hold `key: value` settings")
    return value


def walk(top: Path) -> Iterator[tuple[Path, list[str], list[str]]]:
    """`os.walk` without what is hidden. It follows a link to a folder that it would not otherwise reach."""
    seen = {top.resolve(), *top.resolve().parents}

    def wanted(folder: Path) -> bool:
        target = folder.resolve()
        alias = folder.is_symlink() and target.is_relative_to(top.resolve())
        if alias or target in seen or folder.name.startswith((".", "__MACOSX")):
            return False
        seen.add(target)
        return True

    for parent, inner, files in os.walk(top, followlinks=True):
        inner[:] = [name for name in sorted(inner) if wanted(Path(parent, name))]
        yield Path(parent), inner, [name for name in files if name[0] not in ".~"]


def stamp(paths: Iterable[Path]) -> str:
    """A code that changes when one of these files does."""
    facts = [(path.name, (stat := path.stat()).st_size, stat.st_mtime_ns) for path in paths]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
