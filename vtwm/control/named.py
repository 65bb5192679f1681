"""Controllers by the names that commands take."""

from collections.abc import Callable, Sequence
from pathlib import Path

import vtwm
from vtwm.control import task
from vtwm.control.base import Controller
from vtwm.control.explore import Explore
from vtwm.control.scripted import Feedback, ScriptController
from vtwm.control.tuned import Reflex, TunedFeedback
from vtwm.errors import InputError

BUILT_IN: dict[str, Callable[[float], Controller]] = {
    "script": lambda budget: ScriptController(),
    "feedback": Feedback,
    "tuned-feedback": TunedFeedback,
    "reflex": Reflex,
    "explore": lambda budget: Explore(),
}


def controller(name: str, budget: float = task.BUDGET) -> Controller:
    """A built-in controller for a force budget in N, or the policy in a run folder."""
    if name in BUILT_IN:
        return BUILT_IN[name](budget)
    if not name or not Path(name).is_dir():
        raise InputError(f"controller {name!r} is neither a run folder nor one of {', '.join(BUILT_IN)}")
    loaded = vtwm.load(name)
    if not all(hasattr(loaded, member) for member in ("reset", "step", "needs_camera")):
        raise InputError(f"{name} holds no controller; give a run folder of `vtwm policy fit`")
    if hasattr(loaded, "budget"):
        loaded.budget = budget
    return loaded


def methods(arguments: Sequence[str], budget: float = task.BUDGET) -> dict[str, list[Controller]]:
    """Controllers by name. `NAME=A,B` names several, such as the training seeds of one method."""
    found: dict[str, list[Controller]] = {}
    for argument in arguments:
        name, members = argument, [argument]
        if "=" in argument and not Path(argument).is_dir():
            name, listed = argument.split("=", 1)
            members = [listed] if Path(listed).is_dir() else listed.split(",")
        if not name or name in found:
            raise InputError(f"{argument!r} needs a name of its own; write NAME=CONTROLLER")
        found[name] = [controller(member, budget) for member in members]
    return found
