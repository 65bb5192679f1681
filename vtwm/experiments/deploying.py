"""What `vtwm.load` and `vtwm export` take: a run folder, or the name of a task's controller."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vtwm.errors import InputError
from vtwm.runs import Run
from vtwm.tasks.registry import load_task


def load(name: Path | str, network: str | None = None, kinds: Sequence[str] = (), **settings: Any) -> Any:
    """`settings` are `task` and its own, such as `rate_hz`; None is unset. A run must be of these `kinds`."""
    given = {setting: value for setting, value in settings.items() if value is not None}
    if Path(name).exists() or len(Path(name).parts) != 1:
        run = Run.open(name)
        if kinds and run.kind not in kinds:
            raise InputError(f"{name} is a {run.kind} run, but a {' or a '.join(kinds)} run is needed")
        if given:
            raise InputError(f"{name} is a run, which keeps the {min(given)} that it was trained with")
        return run.load(network)
    task = load_task(given.pop("task", "lift"), **given)
    if str(name) not in (controllers := task.controllers()):
        raise InputError(
            f"{name} is not a run: it does not exist, and the task {task.name} has no such controller"
        )
    if network:
        raise InputError(f"{name} is a controller, which has no network of your own")

    from vtwm.control.policy import Policy  # torch takes seconds to import
    from vtwm.control.runtime import Runtime

    if not isinstance(policy := controllers[str(name)](task.budget), Policy):
        able = [each for each, make in controllers.items() if isinstance(make(task.budget), Policy)]
        raise InputError(
            f"{name} runs only in a simulator, as it is no Policy; "
            f"of the task {task.name}, {', '.join(able) or 'none'} can be deployed"
        )
    return Runtime(policy.eval().requires_grad_(False))
