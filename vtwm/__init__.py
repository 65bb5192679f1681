"""Visuotactile world models, force bounds and controllers for robots that touch."""

# `python -m vtwm` runs this file while the working directory is still on the path, so it imports nothing.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from pathlib import Path
    from typing import Any


def load(run: "Path | str", network: str | None = None, **settings: "Any") -> "Any":
    """The forecaster, controller or force estimator of a finished run. It works in physical units.

    A world model with a network of your own loads only if `network` repeats its `class_path`.
    `run` may also name a task's controller, such as `probe`. `settings` are then `task`, by default the
    lift, and that task's own, such as `rate_hz` and `stiffness`.
    `plan:RUN` is a planner in a run's world model, with the `settings` of docs/planning.md, such as `cost`.
    """
    if isinstance(run, str) and run.startswith("plan:") and not network:
        from vtwm.planning import loading

        return loading.load(run.removeprefix("plan:"), **settings)
    from vtwm.experiments.deploying import load

    return load(run, network, **settings)
