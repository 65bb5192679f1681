"""Controllers by the names that commands take."""

import inspect
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from vtwm.control.base import Controller, remedy
from vtwm.control.limits import require_budget
from vtwm.control.noisy import Noisy, Still
from vtwm.errors import InputError
from vtwm.plugins import named_class
from vtwm.runs import Run
from vtwm.tasks.base import Task

if TYPE_CHECKING:
    from vtwm.control.policy import Policy

# Torch takes seconds to import, so only the functions that make a network import it.


def _noisy(task: Task, name: str, budget: float) -> Controller:
    return Noisy(controller(task, name, budget), len(task.command), task.steps)


def _assisted(task: Task, world: str, budget: float, guard: bool = False) -> Controller:
    from vtwm.policy.paper.assisted import AssistedFeedback
    from vtwm.policy.paper.history import PolicyController

    policy = AssistedFeedback(Run.open(world, "wm").load().model, guard, budget)
    require_fit(task, policy, world)
    return PolicyController(policy, budget)  # the study's baseline keeps the script's clock, with no guard


def _planned(task: Task, folder: str, budget: float) -> "Policy":
    from vtwm.planning import loading

    return loading.planner(loading.saved_model(folder), task)


def _limited(task: Task, name: str, budget: float) -> Controller:
    if not task.limiter:
        raise InputError(f"the task {task.name} has no hand-written limiter")
    return task.limiter(controller(task, name, budget), task.interface, budget)


def _shielded(task: Task, rest: str, budget: float) -> Controller:
    from vtwm.shield.controller import Shielded
    from vtwm.shield.runtime import saved_shield

    folder, inner = shield_and_inner(rest)
    require_fit(task, shield := saved_shield(Run.open(folder, "shield")), folder)
    return Shielded(shield, controller(task, inner, budget), budget)


def shield_and_inner(rest: str) -> tuple[str, str]:
    """The parts of RUN:CONTROLLER, either of which may have colons of its own."""
    for end in (index for index, letter in enumerate(rest) if letter == ":"):
        if Run(rest[:end]).marker.is_file():
            return rest[:end], rest[end + 1 :]
    raise InputError(f"write shield:RUN:CONTROLLER with a shield's run folder, not shield:{rest}")


def _fitted_around(task: Task, run: Run) -> str:
    """The controller that a shield's run names, unless that would import a class."""
    name = run.settings().get("controller")
    plain = re.sub("^(noisy:)*", "", str(name))
    if plain in (*task.controllers(), "still") or (Run(plain).finished and Run(plain).kind == "policy"):
        return str(name)
    cause = f"around {name}, which a run's files cannot choose" if name else "with no controller"
    raise InputError(f"{run.root} was fitted {cause}; name one as shield:{run.root}:CONTROLLER")


PREFIXES: dict[str, Callable[[Task, str, float], Any]] = {
    "noisy": _noisy,
    "limiter": _limited,
    "shield": _shielded,
    "assisted": _assisted,
    "plan": _planned,
    "assisted-guard": lambda task, world, budget: _assisted(task, world, budget, guard=True),
}
"""What makes `PREFIX:REST`, from the task, REST and the budget."""
NAMES = (
    "one of the task's, a run folder, module:Class, noisy:CONTROLLER, limiter:CONTROLLER, "
    "shield:RUN:CONTROLLER, plan:RUN, assisted[-guard]:WORLD_MODEL"
)


def controller(
    task: Task, name: str, budget: float | None = None, estimator: str | None = None
) -> Controller:
    """One of `NAMES`, for a force budget in N. The run `estimator` reads a task's gels as `force` for it."""
    if estimator is not None:
        return _estimated(task, name, budget, estimator)
    budget = task.budget if budget is None else budget
    require_budget(budget)
    made = _made(task, name, budget)
    policies = sys.modules.get("vtwm.control.policy")  # nothing is a `Policy` unless that is imported
    if policies and isinstance(made, policies.Policy):
        require_fit(task, made, name)
        return policies.GuardedController(made, budget)
    if missing := [each for each in ("needs_camera", "reset", "step") if not hasattr(made, each)]:
        raise InputError(f"{name} is no controller: it has no {missing[0]}")
    return made


def _estimated(task: Task, name: str, budget: float | None, folder: str) -> Controller:
    if task.touch != "gel":
        raise InputError("--estimator reads gel images, so it needs --touch gel")
    estimator = Run.open(folder, "gelsight").load()
    if len(estimator.axes) != 3 or estimator.model.layout.task not in (None, pads_of(task)):
        raise InputError(
            f"{folder} does not estimate the three-axis force on the {pads_of(task)}; "
            f"train one on `vtwm gelsight synthetic --task {task.name}`"
        )
    if (origin := trained_on([name])) and origin.settings.get("touch") == "gel":  # it reads the images
        return controller(task, name, budget)
    from vtwm.gelsight.estimated import Estimated

    return Estimated(controller(replace(task, touch="force"), name, budget), estimator, task.pads)


def pads_of(task: Task) -> str:
    """What the presses of a task's pads declare as their task."""
    return f"pads of {task.name}"


def _made(task: Task, name: str, budget: float) -> Any:
    """A `Controller` or a `Policy`."""
    own, (prefix, _, rest) = task.controllers(), name.partition(":")
    if name in own:
        return own[name](budget)
    if name == "still":
        return Still(len(task.command))
    if name and Path(name).is_dir():
        return _saved(task, name, budget)
    if prefix in PREFIXES and rest:
        return PREFIXES[prefix](task, rest, budget)
    if prefix and rest and not Path(rest).is_dir():
        return users(name, task=task, budget=budget)
    raise InputError(
        f"controller {name!r} is neither a run folder nor one of {', '.join([*own, 'module:Class'])}"
    )


def _saved(task: Task, folder: str, budget: float) -> Any:
    """What a run folder holds. Each kind of run that controls a robot has its case here."""
    if (run := Run.open(folder)).kind == "shield":
        return _shielded(task, f"{folder}:{_fitted_around(task, run)}", budget)
    run = Run.open(folder, "policy")
    from vtwm.policy.methods import saved_policy

    saved = saved_policy(run)
    if not isinstance(saved, str):
        return saved
    if saved not in task.controllers():  # only these: a run never chooses a class to import
        raise InputError(
            f"{folder} gained nothing over {saved}, which is not among {task.name}'s own; name that instead"
        )
    return task.controllers()[saved](budget)


def users(path: str, **offered: Any) -> Any:
    """An instance of a user's class. It gets those of `offered` that it has arguments for."""
    cls = named_class(path, "the controller")
    signature = inspect.signature(cls)
    given = {name: x for name, x in offered.items() if name in signature.parameters}
    try:
        signature.bind(**given)
    except TypeError as error:
        allowed = f"only {' and '.join(offered)}" if offered else "no arguments"
        raise InputError(f"the controller {path} may require {allowed}: {error}") from None
    return cls(**given)


def require_fit(task: Task, policy: "Policy", name: str) -> None:
    """Refuse a policy that reads or commands anything else than the task has, or at another rate."""
    theirs, ours = policy.interface.layout, task.layout
    problem = f"{name} does not fit the task {task.name}"
    if theirs.task not in (None, ours.task):
        problem += f" (it is for {theirs.task})"
    for signal in [*policy.reads, "action"]:
        if signal not in ours.observed:
            raise InputError(
                f"{problem}: it reads {signal}, which is not among {', '.join(ours.observed)}"
                + remedy(signal, ours.observed)
            )
        if theirs.shapes[signal] != ours.shapes[signal]:
            raise InputError(f"{problem}: its {signal} is {theirs.shapes[signal]}, not {ours.shapes[signal]}")
    if policy.interface.command != tuple(task.command):
        raise InputError(
            f"{problem}: it sets the action's columns {policy.interface.command}, not {task.command}"
        )
    if theirs.rate_hz not in (None, ours.rate_hz):
        raise InputError(f"{problem}: it runs at {theirs.rate_hz:g} Hz, not {ours.rate_hz:g}; give --rate")


class Origin(NamedTuple):
    """What a run or a store says of its task. It is never imported: only a built-in one is taken from it."""

    path: Path
    task: str | None
    settings: Mapping[str, Any]
    """Those of the task, among others."""
    reads: Sequence[str] = ()
    """Signals, which tell what touch it had."""


def trained_on(arguments: Sequence[str]) -> Origin | None:
    """Of the first planner's run among controllers' names, or else of the first policy's."""
    members = [each.removeprefix("noisy:") for _, members in _groups(arguments) for each in members]
    if planned := [each.removeprefix("plan:") for each in members if each.startswith("plan:")]:
        from vtwm.planning.loading import saved_model

        layout, own = (module := saved_model(planned[0])).layout, Run(planned[0])
        return Origin(own.root, layout.task, own.settings() | {"rate_hz": layout.rate_hz}, module.inputs())
    members = [shield_and_inner(x[7:])[0] if x.startswith("shield:") else x for x in members]
    runs = [Run(each) for each in members if each and Run(each).marker.is_file()]
    if not (run := next((each for each in runs if each.kind in ("policy", "shield")), None)):
        return None
    from vtwm.policy.methods import saved_policy
    from vtwm.shield.runtime import saved_shield

    settings = Run.open(run.root).settings()
    policy = saved_shield(run) if run.kind == "shield" else saved_policy(run)
    if isinstance(policy, str):
        return Origin(run.root, settings.get("task"), settings | {"rate_hz": settings.get("rate")})
    layout = policy.interface.layout
    return Origin(run.root, layout.task, settings | {"rate_hz": layout.rate_hz}, policy.reads)


def weights(*controllers: Controller) -> list[str]:
    """Digests of the learned ones. A name such as `latest` may stand for another policy tomorrow."""
    policies = [each.policy for each in controllers if hasattr(each, "policy")]
    policies += [each.estimator.model for each in controllers if hasattr(each, "estimator")]
    if not policies:
        return []

    from vtwm.runs.checkpoints import digest

    return [digest(each) for each in policies if hasattr(each, "state_dict")]


def methods(
    task: Task, arguments: Sequence[str], budget: float | None = None, estimator: str | None = None
) -> dict[str, list[Controller]]:
    """Controllers by name. `NAME=A,B` names several, such as the training seeds of one method."""
    found: dict[str, list[Controller]] = {}
    for argument, (name, members) in zip(arguments, _groups(arguments), strict=True):
        if not name or name in found:
            raise InputError(f"{argument!r} needs a name of its own; write NAME=CONTROLLER")
        found[name] = [controller(task, member, budget, estimator) for member in members]
    return found


def _groups(arguments: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    for argument in arguments:
        if "=" in argument and not Path(argument).is_dir():
            name, listed = argument.split("=", 1)
            yield name, [listed] if Path(listed).is_dir() else listed.split(",")
        else:
            yield argument, [argument]
