"""Visuotactile world models, force bounds and controllers for robots that touch."""

# `python -m vtwm` runs this file while the working directory is still on the path, so it imports nothing.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from pathlib import Path
    from typing import Any


def load(run: "Path | str", network: str | None = None) -> "Any":
    """The forecaster, controller or force estimator of a finished run. It works in physical units.

    A world model with a network of your own loads only if `network` repeats its `class_path`.
    """
    from vtwm.runs import Run

    return Run.open(run).load(network)
