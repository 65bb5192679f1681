"""Writes that leave either the whole new file or the old one."""

import hashlib
import json
import operator
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import yaml
from filelock import FileLock, Timeout

from vtwm.errors import InputError

PARTIAL = ".partial-"
"""Begins the name of a file that is still being written."""
PROGRESS, LOCK = ".progress", ".lock"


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
        raise InputError(f"{path} is not valid YAML: {error}") from None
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


def is_occupied(path: Path) -> bool:
    """Whether `path` is a file, or a folder with something visible in it."""
    if path.is_dir():
        return any(not entry.name.startswith(".") for entry in path.iterdir())
    return path.exists()


def require_unused(path: Path) -> None:
    if is_occupied(path):
        raise InputError(f"{path} already exists; choose another path or remove it")


@contextmanager
def exclusive(folder: Path, marker: Path | None = None) -> Iterator[None]:
    """Keep other processes from writing to `folder`, which must be unused or have the file `marker`.

    The lock ends with this process, however it ends.
    """

    def check() -> None:
        if not (marker and marker.is_file()):
            require_unused(folder)

    check()
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"another process is writing to {folder}") from None
    try:
        check()  # again, as another process may just have finished there
        yield
    finally:
        lock.release()


def wait_for(folders: Iterable[Path]) -> None:
    """Until no process is writing to them, as jobs may that have outlived their command."""
    for folder in folders:
        if (folder / LOCK).exists():
            lock = FileLock(folder / LOCK)
            try:
                lock.acquire(timeout=0)
            except Timeout:
                print(f"Waiting for the process that is still writing to {folder}.", flush=True)
                lock.acquire()
            lock.release()


@contextmanager
def continued(marker: Path, settings: Any, same: Callable[[Any, Any], bool] = operator.eq) -> Iterator[bool]:
    """Hold the folder of `marker` for a job that is new (True), or was begun with the same settings."""
    folder = marker.parent
    with exclusive(folder, marker):
        if new := not marker.is_file():
            write_json(marker, settings)
        elif not same(other := read_json(marker), settings):
            raise InputError(
                f"{folder} was begun with other settings, {other}; repeat those, or choose another --out"
            )
        yield new


@contextmanager
def staged(out: Path) -> Iterator[Path]:
    """A hidden folder whose contents move to `out` at the end, so that a stopped command can run again."""
    existed, folder = out.exists(), out / ".partial"
    with exclusive(out):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        try:
            yield folder
        except BaseException:
            needed = existed or is_occupied(out) or (out / PROGRESS).exists()
            shutil.rmtree(folder if needed else out, ignore_errors=True)
            raise
        for entry in list(folder.iterdir()):
            entry.rename(out / entry.name)
        folder.rmdir()
        shutil.rmtree(out / PROGRESS, ignore_errors=True)


def progress_path(stage: Path, job: Any) -> Path:
    """Where a `staged` command keeps the finished parts of a job until it succeeds."""
    text = json.dumps(job, default=lambda array: array.tolist())
    return stage.parent / PROGRESS / hashlib.sha256(text.encode()).hexdigest()[:16]
