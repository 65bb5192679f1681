"""What `gymnasium.make` and `make_vec` build for `vtwm/Imagined-v0`."""

from dataclasses import fields
from numbers import Integral
from pathlib import Path
from typing import Any

from gymnasium.vector import VectorEnv

from vtwm.control.limits import require_budget
from vtwm.datamodules.splits import SplitConfig, select
from vtwm.envs.making import OneEnv
from vtwm.envs.phases import ControlledSteps, Scripted
from vtwm.envs.sensors import SensorErrors, TouchErrors
from vtwm.episodes.store import Store
from vtwm.errors import InputError
from vtwm.imagined.rollouts import Rollouts
from vtwm.imagined.signals_env import ImaginedEnv, Reward
from vtwm.imagined.steppers import ForecastStepper, Stepper, TransitionStepper, transition_of
from vtwm.imagined.task_env import ImaginedTaskEnv
from vtwm.runs import Run
from vtwm.tasks.base import Task
from vtwm.tasks.registry import BUILT_IN, load_task
from vtwm.world.module import WorldModel

STEPS = 100
"""Of an episode with no task, unless the user says otherwise."""
MAX_COUNT = 100_000


def make_vec(
    run: Path | str | None = None,
    num_envs: int = 1,
    data: Path | str | None = None,
    split: str = "train",
    task: str | Task | None = "auto",
    sensors: str = "ideal",
    budget: float | None = None,
    steps: int | None = None,
    start: int | None = None,
    reward: Reward | None = None,
    dynamics: str = "transition",
    updates: int | None = None,
    network: str | None = None,
) -> VectorEnv:
    """docs/imagination.md says what each argument is."""
    if run is None:
        raise InputError("vtwm/Imagined-v0 needs `run`, the folder of a world model")
    for name, count in {"num_envs": num_envs, "steps": steps, "start": start, "updates": updates}.items():
        least = int(name != "start")
        if count is not None and not (isinstance(count, Integral) and least <= count <= MAX_COUNT):
            raise InputError(f"{name} must be a whole number from {least} to {MAX_COUNT:,}, not {count!r}")
    if dynamics not in ("transition", "forecast"):
        raise InputError(f"dynamics must be transition or forecast, not {dynamics!r}")
    opened = Run.open(run, "wm")
    forecaster, settings = opened.load(network), opened.settings()["data"]
    _require_steppable(model := forecaster.model, run)
    store = Store(settings["root"] if data is None else data)
    model.check_layout(store.layout, store.root)
    store.identify_by(model.layout)
    if not (names := select(store, split, SplitConfig(**settings["split"] or {}))):
        raise InputError(f"the split {split} of {store.root} is empty")
    task, errors = _task(task, store), TouchErrors.named(sensors)
    if task and (steps, start, reward) != (None, None, None):
        raise InputError(f"the task {task.name} has its own steps, start and reward; for yours, give task=None")
    if not task and (budget is not None or sensors != "ideal"):
        raise InputError("budget and sensors belong to a task, and this environment has none")
    if not task and reward is None and "reward" not in model.layout.signals:
        raise InputError(f"{run} has no signal reward, so give `reward`: a function of its signals")
    if budget is not None:
        require_budget(budget)
    stepper: Stepper = (
        ForecastStepper(model)
        if dynamics == "forecast"
        else TransitionStepper(transition_of(opened, model, store, updates))
    )
    rollouts = Rollouts(forecaster, stepper, store)
    if not task:
        return ImaginedEnv(num_envs, rollouts, names, steps or STEPS, start, reward)
    env = ImaginedTaskEnv(task, num_envs, rollouts, names, budget)
    return ControlledSteps(Scripted(SensorErrors(env, errors)))


def make(run: Path | str | None = None, **options: Any) -> OneEnv:
    return OneEnv(make_vec(run, 1, **options))


def _require_steppable(model: WorldModel, run: Path | str) -> None:
    if "action" not in model.layout.signals:
        raise InputError(f"{run} was trained on episodes with no actions, so nothing can act in it")
    if images := [name for name in model.inputs() if model.layout.signals[name].is_image]:
        raise InputError(
            f"{run} cannot do without the images of {images[0]}, and imagination has only numbers; "
            "fit one with --model.inputs=touch on a store without tactile images"
        )


def _task(task: str | Task | None, store: Store) -> Task | None:
    """`auto` is the store's own if that is built in and can be imagined: a store never names code to import."""
    own = store.layout.task
    if task is None or (task == "auto" and own not in BUILT_IN):
        return None
    found = task
    if isinstance(found, str):
        plain = load_task(str(own) if found == "auto" else found)
        found = type(plain)(**{f.name: store.source[f.name] for f in fields(plain) if f.name in store.source})
    collected = found.name == own and store.source.get("command") in ("collect", "record")
    problems = {
        f"{store.root} was not collected on it": not collected,
        "it needs its camera": found.needs_camera,
        "its pads need the simulator's contacts": found.touch != "force",
    }
    if not any(problems.values()):
        return found
    if task == "auto":
        return None
    raise InputError(f"the task {found.name} cannot be imagined, as {max(problems, key=problems.__getitem__)}")
