"""A store's episodes as a learner's experience."""

from collections.abc import Mapping, Sequence
from dataclasses import fields

import numpy as np

from vtwm.control.experience import Experience
from vtwm.control.interface import Interface
from vtwm.envs.practice import experience_of
from vtwm.episodes.schema import Episode
from vtwm.episodes.store import Store
from vtwm.errors import InputError
from vtwm.tasks.base import Task
from vtwm.tasks.registry import BUILT_IN, load_task


def declared_task(store: Store) -> Task | None:
    """The built-in task whose robot a store says that it recorded."""
    layout = store.layout
    if layout.task not in BUILT_IN:
        return None
    task = load_task(layout.task)
    settings = {field.name: store.source.get(field.name) for field in fields(task)}
    return load_task(layout.task, **settings | {"rate_hz": layout.rate_hz})


def recorded_task(store: Store) -> Task | None:
    """The built-in task of which a store has whole episodes, with all that its reward needs."""
    if not (task := declared_task(store)):
        return None
    numbers = {name for name, signal in task.layout.signals.items() if not signal.is_image}
    whole = all(entry.length == task.steps + 1 for entry in store.entries.values())
    return task if whole and numbers <= store.layout.signals.keys() else None


def recorded(episode: Episode, task: Task | None) -> Experience:
    """A stored episode, with a `task`'s reward or else its own `reward` signal."""
    signals = episode.arrays | {"action": np.pad(episode.action, ((1, 0), (0, 0)))}
    if task is None:
        return Experience(
            signals,
            episode.reward[:, 0],
            np.zeros(len(episode)),
            terminated=bool(episode.tags.get("terminated")),
        )
    numbers: Mapping[str, np.ndarray] = {name: x for name, x in signals.items() if x.dtype != np.uint8}
    return experience_of(task, dict(numbers), signals, task.budget)


def recorded_interface(
    store: Store, names: Sequence[str], needed: Sequence[str] = ("action", "reward")
) -> Interface:
    """Of a robot that is known only from its recordings. Its commands stay within their recorded range."""
    for name in needed:
        if name not in store.layout.signals:
            raise InputError(f"{store.root} has no signal {name}, which learning needs; add it to the map")
    actions = [store.read(name, ["action"]).action for name in names]
    low, high = np.concatenate(actions).min(axis=0), np.concatenate(actions).max(axis=0)
    columns = tuple(range(len(low)))
    return Interface(store.layout, columns, low=tuple(low.tolist()), high=tuple(high.tolist()))
