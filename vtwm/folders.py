"""Holding a folder for a job, so that none overwrites another and a stopped one can continue."""

import hashlib
import json
import operator
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from filelock import FileLock, Timeout

from vtwm.errors import InputError
from vtwm.files import read_json, write_json

PROGRESS, LOCK = ".progress", ".lock"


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
    """Until no process is writing to them, such as a job that has outlived its command."""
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
def staged(out: Path | None) -> Iterator[Path]:
    """A hidden folder whose contents move to `out` at the end, so that a stopped command can run again.

    With no `out`, they are thrown away.
    """
    if out is None:
        with TemporaryDirectory() as scratch, staged(Path(scratch)) as folder:
            yield folder
        return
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
