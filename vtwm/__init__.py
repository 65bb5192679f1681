"""Visuotactile world models, force bounds and controllers for lifting."""

from pathlib import Path
from typing import Any


def load(run: Path | str) -> Any:
    """The forecaster, controller or force estimator of a finished run. It works in physical units."""
    from vtwm.runs import Run  # here, as every command imports this package, `--help` too

    return Run.open(run).load()
