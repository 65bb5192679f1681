"""Which folder a `fit` writes to: a new one, or an interrupted one with the same settings."""

import os
import secrets
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock

from vtwm.errors import InputError
from vtwm.files import PARTIAL, atomic, read_json, write_bytes, write_json
from vtwm.folders import LOCK, exclusive, require_unused, staged
from vtwm.runs.folder import Run
from vtwm.runs.settings import essential

RUNS = Path("runs")
STAND_IN = ".stands-in-for-a-link"
"""Marks a `latest` that is a mere copy of a run, and so may be replaced."""


def _new_name() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"


def _start(run: Run, config: dict[str, Any]) -> str | None:
    path = config["ckpt_path"]
    return str(Path(path).resolve()) if path and not run.holds(path) else None


def _obstacle(run: Run, kind: str, config: dict[str, Any], splits: dict[str, Any]) -> str | None:
    """Why `run` cannot be continued with these settings and episodes, if it cannot."""
    if run.kind != kind:
        return f"holds a {run.kind} run"
    # Naming one of a run's own checkpoints asks to train it further, perhaps with other settings.
    if not run.holds(config["ckpt_path"]):
        if run.finished:
            return "holds a finished run"
        if not run.splits.exists():  # killed while it was being set up
            return None
        saved = essential(run.settings()) | {"ckpt_path": run.start}
        given = essential(config) | {"ckpt_path": _start(run, config)}
        for key in sorted(saved.keys() | given.keys()):
            if saved.get(key) != given.get(key):
                return f"holds an unfinished run with {key}={saved.get(key)}, not {given.get(key)}"
    return None if read_json(run.splits) == splits else "holds a run on other episodes"


def _choose(kind: str, config: dict[str, Any], splits: dict[str, Any], locks: ExitStack) -> Run:
    if config["run_dir"] is None:
        for marker in sorted((RUNS / kind).glob("[0-9]*/run.json"), reverse=True):
            run = Run(marker.parent)
            with suppress(InputError, OSError):  # damaged, or another process has it
                if not run.finished and not _obstacle(run, kind, config, splits):
                    locks.enter_context(exclusive(run.root, run.marker))
                    print(f"Continuing the interrupted run {run.root}.")
                    return run
    run = Run(config["run_dir"] or RUNS / kind / _new_name())
    locks.enter_context(exclusive(run.root, run.marker))
    if run.marker.is_file() and (obstacle := _obstacle(run, kind, config, splits)):
        raise InputError(f"{run.root} {obstacle}; choose another --run_dir or remove it")
    return run


def _discard(run: Run) -> None:
    """Remove a run that has learned nothing. Hidden files may be the user's, so they keep their folder."""
    for entry in run.root.iterdir():
        if entry.is_dir() and not entry.name.startswith("."):
            shutil.rmtree(entry, ignore_errors=True)
        elif entry.name == LOCK or not entry.name.startswith("."):
            entry.unlink()
    with suppress(OSError):
        run.root.rmdir()


def _copy(run: Run, to: Path) -> None:
    """The model and its results, without the bulk."""
    with staged(to) as folder:
        left_out = shutil.ignore_patterns("earlier", "wandb", "episodes", ".*")
        try:
            shutil.copytree(run.root, folder, ignore=left_out, dirs_exist_ok=True)
        except shutil.Error as error:  # a list of every file that failed
            raise OSError(error.args[0][0][2]) from None


def _make_latest(run: Run) -> None:
    """A link or, without the right to make one, a copy."""
    latest = run.root.with_name("latest")
    with FileLock(RUNS / f"{LOCK}-latest"):
        if (latest / STAND_IN).exists():
            shutil.rmtree(latest)
        try:
            with atomic(latest) as link:
                link.symlink_to(run.root.name, target_is_directory=True)
        except OSError:
            if latest.is_symlink():
                latest.unlink()
            require_unused(latest)
            write_bytes(latest / STAND_IN, b"")
            _copy(run, latest)


def _keep_copy(run: Run) -> Run:
    """Training a finished run further replaces its results, so they first become a run of their own."""
    _copy(run, copy := run.root / "earlier" / _new_name())
    return Run(copy)


def _restore(run: Run, earlier: Run) -> None:
    """After a failed extension that found no better weights, the earlier results still hold."""
    files = [path for path in earlier.root.rglob("*") if path.is_file() and path != earlier.last]
    for path in sorted(files, key=lambda path: path == earlier.marker):  # by renaming, which needs no space
        path.replace(run.root / path.relative_to(earlier.root))
    shutil.rmtree(earlier.root)


@contextmanager
def claim(kind: str, config: dict[str, Any], splits: dict[str, Any]) -> Iterator[Run]:
    """Hold a run folder while the block trains in it, then mark the run finished."""
    with ExitStack() as locks:
        run = _choose(kind, config, splits, locks)
        new = not run.marker.exists()
        earlier = _keep_copy(run) if run.finished else None
        (run.root / STAND_IN).unlink(missing_ok=True)  # trained further, a copy is a run of its own
        for leftover in list(run.root.rglob(f"{PARTIAL}*")):
            leftover.unlink()
        try:
            run.mark(kind, finished=False, start=_start(run, config))
            saved = config | {"run_dir": None, "ckpt_path": None}  # so that `--config` on it starts anew
            write_bytes(run.config, yaml.safe_dump(saved, sort_keys=False).encode())
            write_json(run.splits, splits)
            yield run
        except (InputError, OSError):
            if new and not run.last.exists():
                _discard(run)
            elif earlier and earlier.best.read_bytes() == run.best.read_bytes():
                _restore(run, earlier)
            raise
        run.mark(kind, finished=True)
    # A sweep's trials include deliberately poor models, which must not become the latest.
    if config["run_dir"] is None and "WANDB_SWEEP_ID" not in os.environ:
        try:
            _make_latest(run)
        except (InputError, OSError) as error:  # the run itself is whole
            print(f"{RUNS / kind / 'latest'} is not this run: {error}", file=sys.stderr)
