"""Visuotactile world models, force bounds and controllers for lifting."""

from pathlib import Path
from typing import Any

from vtwm.runs import Run


def load(run: Path | str) -> Any:
    """The forecaster, controller or force estimator of a finished run. It works in physical units."""
    return Run.open(run).load()
