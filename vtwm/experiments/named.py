"""Controllers by the names that commands take."""

from collections.abc import Callable, Sequence
from pathlib import Path

from vtwm.control.base import Controller
from vtwm.errors import InputError
from vtwm.runs import Run
from vtwm.tasks.lift import spec
from vtwm.tasks.lift.explore import Explore, Nudged
from vtwm.tasks.lift.scripted import Feedback, ScriptController
from vtwm.tasks.lift.tuned import Reflex, TunedFeedback

BUILT_IN: dict[str, Callable[[float], Controller]] = {
    "script": lambda budget: ScriptController(),
    "feedback": Feedback,
    "tuned-feedback": TunedFeedback,
    "reflex": Reflex,
    "nudged": Nudged,
    "explore": lambda budget: Explore(),
}


ASSISTED = {"assisted": False, "assisted-guard": True}
"""Model-assisted feedback, without and with its guard. A colon and a world model's run follow the name."""
NAMES = ", ".join([*BUILT_IN, "probe", *(f"{name}:WORLD_MODEL" for name in ASSISTED)])


def controller(name: str, budget: float = spec.BUDGET) -> Controller:
    """One of `NAMES` for a force budget in N, or the policy in a run folder."""
    if name in BUILT_IN:
        return BUILT_IN[name](budget)
    kind, _, world = name.partition(":")
    if name != "probe" and not (kind in ASSISTED and world) and not (name and Path(name).is_dir()):
        raise InputError(f"controller {name!r} is neither a run folder nor one of {NAMES}")

    # Here, as torch takes seconds to import and the controllers above do without it.
    from vtwm.policy.base import PolicyController
    from vtwm.policy.paper.assisted import AssistedFeedback
    from vtwm.policy.runtime import GuardedController
    from vtwm.tasks.lift.probe import GripPolicy

    if kind in ASSISTED and world:  # the study's baseline, which keeps the script's clock and is not deployed
        model = Run.open(world, "wm").load().model
        return PolicyController(AssistedFeedback(model, ASSISTED[kind], budget), budget)
    policy = GripPolicy() if name == "probe" else Run.open(name, "policy").load().policy
    return GuardedController(policy, budget)


def weights(*controllers: Controller) -> list[str]:
    """Digests of the learned ones. A name such as `latest` may stand for another policy tomorrow."""
    if not (policies := [each.policy for each in controllers if hasattr(each, "policy")]):
        return []

    from vtwm.runs.checkpoints import digest

    return list(map(digest, policies))


def methods(arguments: Sequence[str], budget: float = spec.BUDGET) -> dict[str, list[Controller]]:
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
