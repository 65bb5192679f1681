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
from vtwm.envs.vector import MAX_ENVS
from vtwm.episodes.store import Store
from vtwm.errors import InputError
from vtwm.imagined import cache
from vtwm.imagined.recordings import Recordings
from vtwm.imagined.rollouts import Rollouts
from vtwm.imagined.signals_env import ImaginedEnv, Reward
from vtwm.imagined.task_env import ImaginedTaskEnv
from vtwm.runs import Run
from vtwm.tasks.base import Task
from vtwm.tasks.registry import BUILT_IN, load_task

STEPS, UPDATES = 100, 1200
"""By default: of an episode with no task, and of the transition network's fit."""
MAX_COUNT = 100_000


def make_vec(
    run: Path | str | None = None,
    num_envs: int = 1,
    data: Path | str | None = None,
    split: str = "train",
    task: str | Task | None = "auto",
    budget: float | None = None,
    steps: int | None = None,
    start: int | None = None,
    reward: Reward | None = None,
    updates: int | None = None,
) -> VectorEnv:
    """docs/imagination.md says what each argument is."""
    if run is None:
        raise InputError("vtwm/Imagined-v0 needs `run`, the folder of a world model")
    for name, count in {"num_envs": num_envs, "steps": steps, "start": start, "updates": updates}.items():
        least, most = int(name != "start"), MAX_ENVS if name == "num_envs" else MAX_COUNT
        if count is not None and not (isinstance(count, Integral) and least <= count <= most):
            raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {count!r}")
    recordings = Recordings(Run.open(run, "wm"))
    settings = recordings.run.settings()["data"]
    store = Store(settings["root"] if data is None else data)
    recordings.check(store.layout, store.root)
    names = select(store, split, SplitConfig(**settings["split"] or {}))
    if not (names := [name for name in names if store.entries[name].length > (start or 0)]):
        raise InputError(f"no episode in the split {split} of {store.root} has an observation {start or 0}")
    task = _task(task, store)
    if task:
        recordings.check(task.layout, f"the task {task.name}")
        require_budget(task.budget if budget is None else budget)
        if (steps, start, reward) != (None, None, None):
            raise InputError(f"the task {task.name} has its own steps, start and reward; give task=None")
    elif budget is not None:
        raise InputError("a budget belongs to a task, and this environment has none")
    elif not callable(reward) and (reward is not None or "reward" not in recordings.layout.signals):
        raise InputError("with no task, give `reward`: a function from the signals after a step")
    network = cache.fitted(recordings.layout, recordings.training(store), updates or UPDATES)
    rollouts = Rollouts(network, recordings, store)
    if task:
        return ControlledSteps(Scripted(ImaginedTaskEnv(task, num_envs, rollouts, names, budget)))
    return ImaginedEnv(num_envs, rollouts, names, steps or STEPS, start, reward)


def make(run: Path | str | None = None, **options: Any) -> OneEnv:
    return OneEnv(make_vec(run, 1, **options))


def _task(task: str | Task | None, store: Store) -> Task | None:
    """`auto` is the one that the store was collected on, if that is built in: a store never names code."""
    own = store.layout.task if store.source.get("command") in ("collect", "record") else None
    if task is None or (task == "auto" and own not in BUILT_IN):
        return None
    if isinstance(task, str):
        plain = load_task(str(own) if task == "auto" else task)
        task = type(plain)(**{f.name: store.source[f.name] for f in fields(plain) if f.name in store.source})
    if task.name != own:
        raise InputError(f"{store.root} was not collected on the task {task.name}")
    return task
