"""Visuotactile world models, force bounds and controllers for lifting."""

from pathlib import Path
from typing import Any


def load(run: Path | str) -> Any:
    """The forecaster, controller or force estimator of a finished run. It works in physical units."""
    from vtwm.runs import Run  # here, so that importing the package does not import torch

    return Run.open(run).load()
