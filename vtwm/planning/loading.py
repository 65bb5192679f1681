"""The planner of a run."""

from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from vtwm.control.guard import Guard
from vtwm.control.interface import Interface
from vtwm.control.limits import Limit
from vtwm.control.runtime import Runtime
from vtwm.errors import InputError
from vtwm.planning.costs import LearnedCost, TaskCost, UsersCost
from vtwm.planning.forecasting import ForecastModel
from vtwm.planning.learned import LearnedModel
from vtwm.planning.mppi import MPPI
from vtwm.planning.planner import MARGIN, Planner
from vtwm.policy.learner import Learner
from vtwm.policy.networks import Networks
from vtwm.runs import Run
from vtwm.runs.checkpoints import load_module
from vtwm.tasks.base import Task
from vtwm.tasks.registry import BUILT_IN, load_task
from vtwm.touch.pads import TOUCHES
from vtwm.world.ensemble import Ensemble
from vtwm.world.module import WorldModel

AROUND_A_POLICY = MPPI(samples=16, horizon=3, noise=0.7)
"""A learned prior is near the best plan, and its model knows little of what lies far from it."""


def saved_model(folder: Path | str) -> Learner | WorldModel:
    """A run's module, if a planner can use it."""
    run = Run.open(folder)
    if run.kind == "policy" and run.settings().get("method") == "imagination":
        if not (learner := load_module(Learner, run.best)).hparams["imagination"]:
            raise InputError(f"{folder} was trained without imagination, so it has no model to plan in")
        return learner
    if run.kind == "wm" and (run.settings().get("model") or {}).get("network", "residual") == "residual":
        world = load_module(WorldModel, run.best)
        if "action" not in world.layout.signals:
            raise InputError(f"{folder} learned from episodes with no actions, so it has nothing to plan")
        if isinstance(world.network, Ensemble) and world.senses in ("both", "touch"):
            return world
    raise InputError(f"a planner needs a run of the default learner or world model, and {folder} is neither")


def planner(
    module: Learner | WorldModel,
    task: Task | None,
    cost: Callable[..., Any] | None = None,
    limits: Sequence[Limit] = (),
    margin: float = MARGIN,
    **solver: Any,
) -> Planner:
    """A user's `cost` replaces the reward, `limits` join the task's, and `solver` sets fields of `MPPI`."""
    if cost is not None and not callable(cost):
        raise InputError(f"cost must be a function of the signals and the actions, not {cost!r}")
    if not isinstance(limits, Sequence) or not all(isinstance(each, Limit) for each in limits):
        raise InputError(f"limits must be a list of vtwm.control.limits.Limit, not {limits!r}")

    def all_limits(budget: Any) -> list[Limit]:
        return [*(task.limits(budget) if task else ()), *limits]

    if isinstance(module, Learner):
        model, usual = LearnedModel(_networks(module)), AROUND_A_POLICY
        return Planner(
            model, UsersCost(cost) if cost else LearnedCost(), all_limits, replace(usual, **solver), margin
        )
    if task:
        module.check_layout(task.layout, f"the task {task.name}")
    guard = task.guard() if task else Guard(_recorded_interface(module))
    forecasts = ForecastModel(module, guard, module.cameras if task and not task.needs_camera else ())
    return Planner(
        forecasts, UsersCost(cost) if cost else _reward(module, task), all_limits, MPPI(**solver), margin
    )


def _networks(learner: Learner) -> Networks:
    """A run that gained nothing keeps no round, so its last serves. A demonstrator that it corrects stays."""
    if learner.gained:
        return learner.kept
    if learner.policy.demonstrator:
        learner.slow.agent.actor = learner.policy.actor  # untrained, it adds nothing
    return learner.slow


def _recorded_interface(world: WorldModel) -> Interface:
    """Of a robot that is known only from its recordings. Its commands stay within their recorded range."""
    recorded = world.network.statistics["action"]
    low, high = tuple(recorded.low.tolist()), tuple(recorded.high.tolist())
    return Interface(world.layout, tuple(range(len(low))), low=low, high=high)


def _reward(world: WorldModel, task: Task | None) -> TaskCost:
    if not task:
        raise InputError("this world model is of no built-in task, so its planner needs a cost or a task")
    numbers = {name for name, signal in task.layout.signals.items() if not signal.is_image}
    if missing := numbers - world.network.numeric.keys():
        raise InputError(f"the reward of {task.name} takes {min(missing)}, which the model does not forecast")
    return TaskCost(task)


def load(folder: Path | str, **settings: Any) -> Runtime:
    """`settings` are `planner`'s, or else `task` and its own."""
    own = {
        name: settings.pop(name)
        for name in ("cost", "limits", "margin", *(x.name for x in fields(MPPI)))
        if name in settings
    }
    module = saved_model(folder)
    return Runtime(planner(module, _task(module, folder, **settings), **own).eval())


def _task(
    module: Learner | WorldModel, folder: Path | str, task: str | None = None, **settings: Any
) -> Task | None:
    """The one that is named, or else the run's own if that is built in."""
    layout = module.layout
    if isinstance(module, Learner) and module.hparams["task"]:
        if task not in (None, layout.task) or settings:
            raise InputError(
                f"{folder} is a run, which keeps the {min(settings or ['task'])} that it was trained with"
            )
        return load_task(**module.hparams["task"])
    if name := task or (layout.task if layout.task in BUILT_IN else None):
        loaded = load_task(name, **{"rate_hz": layout.rate_hz} | settings)
        candidates = (replace(loaded, touch=touch) for touch in TOUCHES if "touch" not in settings)
        return next(
            (each for each in candidates if set(module.inputs()) <= set(each.layout.observed)), loaded
        )
    if settings:
        raise InputError(f"a planner with no task has no setting {min(settings)}")
    if isinstance(module, Learner) and module.interface.budget:
        raise InputError(
            f"{folder} is of the task {layout.task}; files never choose code, so name it as `task`"
        )
    return None
