"""Weights & Biases: online where the user has logged in, and otherwise offline with no prompt."""

import hashlib
import io
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import wandb
from PIL import Image

from vtwm.errors import InputError
from vtwm.results import Results
from vtwm.runs.settings import flatten

MAX_NAME = 128
"""Characters in a group's or a run's name, past which W&B's server refuses the run."""


@dataclass
class Tracking:
    """Where a run goes in W&B.

    Args:
        project: The project; by default WANDB_PROJECT, or `vtwm`.
        entity: The team or user.
        group: By default, runs whose settings differ only in the seed share a group.
        name: By default the group and the seed.
        tags: Labels for filtering.
        mode: By default WANDB_MODE, or else online with a login and offline without.
    """

    project: str | None = None
    entity: str | None = None
    group: str | None = None
    name: str | None = None
    tags: list[str] = field(default_factory=list)
    mode: Literal["online", "offline", "disabled"] | None = None


def _shortened(name: str | None) -> str | None:
    """Names that differ stay different."""
    if name is None or len(name) <= MAX_NAME:
        return name
    return f"{name[: MAX_NAME - 9]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


@contextmanager
def tracked(folder: Path, job: str, config: Mapping[str, Any], tracking: Tracking) -> Iterator[wandb.Run]:
    """A W&B run whose files go under `folder`/wandb."""
    # W&B's own error reports would reach for the network even when offline.
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    mode: Any = tracking.mode or os.environ.get("WANDB_MODE")
    if not mode and not wandb.login(prompt=False, verify=False):
        mode = "offline"
    try:
        run = wandb.init(
            dir=folder,
            project=tracking.project or os.environ.get("WANDB_PROJECT", "vtwm"),
            entity=tracking.entity,
            group=_shortened(tracking.group),
            name=_shortened(tracking.name),
            tags=tracking.tags or None,
            job_type=job,
            config=flatten(config),
            mode=mode,
            settings=wandb.Settings(console="off", quiet=True),
        )
    except (wandb.Error, ValueError) as error:
        raise InputError(f"W&B: {error}; WANDB_MODE=offline keeps the logs on this machine") from None
    status = 1
    try:  # not `with run`, which prints a traceback for every error
        yield run
        status = 0
    finally:
        run.finish(status)


def log_results(run: wandb.Run, results: Results) -> None:
    if run.disabled:
        return
    tables = {
        f"tables/{name}": wandb.Table(
            list(table.columns), [list(row) for row in table.rows], allow_mixed_types=True
        )
        for name, table in results.tables.items()
    }
    if run.offline:
        # A table that is not yet a file of the run becomes an artifact, which waits outside the run folder
        # under an absolute path, where a copy of the run could not sync it from.
        for key, table in tables.items():
            table.bind_to_run(run, key, run.step)
    figures = {
        f"figures/{name}": wandb.Image(Image.open(io.BytesIO(results.png(name)))) for name in results.figures
    }
    run.log(results.metrics | tables | figures)
