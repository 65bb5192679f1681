"""Which folder a `fit` writes to: a new one, or an interrupted one with the same settings."""

import os
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml

from vtwm.errors import InputError
from vtwm.files import atomic, exclusive, read_json, require_unused, write_bytes, write_json
from vtwm.report.tracking import flatten
from vtwm.runs import Run

RUNS = Path("runs")
INCIDENTAL = ("run_dir", "ckpt_path", "weights_only", "wandb.", "trainer.enable_", "trainer.log_every")
"""Settings that do not change what is learned, and so may differ when a run continues."""


def essential(config: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in flatten(config).items() if not key.startswith(INCIDENTAL)}


def _obstacle(run: Run, config: dict[str, Any], splits: dict[str, Any]) -> str | None:
    """Why `run` cannot be continued with these settings and episodes, if it cannot."""
    if run.finished:
        return "holds a finished run"
    saved, given = essential(run.settings()), essential(config)
    for key in sorted(saved.keys() | given.keys()):
        if saved.get(key) != given.get(key):
            return f"holds an unfinished run with {key}={saved.get(key)}, not {given.get(key)}"
    return None if read_json(run.splits) == splits else "holds an unfinished run on other episodes"


def _choose(kind: str, config: dict[str, Any], splits: dict[str, Any], locks: ExitStack) -> Run:
    if config["run_dir"] is None:
        for marker in sorted((RUNS / kind).glob("[0-9]*/run.json"), reverse=True):
            with suppress(InputError, OSError):  # damaged, or another process has it
                if not _obstacle(run := Run(marker.parent), config, splits):
                    locks.enter_context(exclusive(run.root))
                    return run
    run = Run(config["run_dir"] or RUNS / kind / f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}")
    # Naming one of the run's own checkpoints asks to train it further.
    extends = config["ckpt_path"] and run.root.resolve() in Path(config["ckpt_path"]).resolve().parents
    if not run.marker.is_file():
        require_unused(run.root)
    elif not extends and (obstacle := _obstacle(run, config, splits)):
        raise InputError(f"{run.root} {obstacle}; choose another --run_dir or remove it")
    locks.enter_context(exclusive(run.root))
    return run


@contextmanager
def claim(kind: str, config: dict[str, Any], splits: dict[str, Any]) -> Iterator[Run]:
    """Hold a run folder while the block trains in it, then mark the run finished."""
    with ExitStack() as locks:
        run = _choose(kind, config, splits, locks)
        new = not run.marker.exists()
        try:
            saved = config | {"run_dir": None, "ckpt_path": None}  # so that `--config` on it starts anew
            write_bytes(run.config, yaml.safe_dump(saved, sort_keys=False).encode())
            write_json(run.splits, splits)
            run.mark(kind, finished=False)
            yield run
        except (InputError, OSError):
            if new and not run.last.exists():
                shutil.rmtree(run.root, ignore_errors=True)
            raise
        run.mark(kind, finished=True)
    if config["run_dir"] is None:
        with atomic(RUNS / kind / "latest") as link:
            link.symlink_to(os.path.relpath(run.root, link.parent), target_is_directory=True)
