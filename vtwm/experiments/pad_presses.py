"""Synthetic presses of a task's gel pads, on which to train the force estimator for that task."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from vtwm.envs.runner import Trace, traces
from vtwm.episodes.presses import cut_splits, press
from vtwm.episodes.schema import Episode
from vtwm.episodes.store import Store, writing
from vtwm.errors import InputError
from vtwm.experiments import named
from vtwm.tasks.base import Task
from vtwm.tasks.conditions import episode_name
from vtwm.touch.gel import GelCameras
from vtwm.touch.pads import PRESS_AXES, Patches

FRAMES, FEWEST = 24, 10


def generate(out: Path, task: Task, count: int = 300, seed: int = 0) -> Store:
    """A press from each of `count` episodes in the task's training domains, as its collectors run them."""
    if count < FEWEST:
        raise InputError(f"a task needs at least {FEWEST} presses, not {count}")
    task, domains = replace(task, touch="force"), list(dict.fromkeys(task.training_domains))
    if not all(map(task.collectors, domains)):
        raise InputError(f"the task {task.name} has no controllers of its own to make presses with")
    shares = np.array_split(range(count), len(domains))
    drawn = {d: task.conditions(d, len(x), "train", seed) for d, x in zip(domains, shares, strict=True)}
    source = {"generator": "pads", "synthetic": True, "task": task.name, "presses": count, "seed": seed}
    with (
        closing(task.simulator()) as simulator,
        writing(out, source, [2], task=named.pads_of(task)) as writer,
    ):
        for domain, conditions in drawn.items():
            for turn, name in enumerate(collectors := task.collectors(domain)):
                missing = [c for c in conditions[turn :: len(collectors)] if episode_name(c) not in writer]
                for trace in traces(task, named.controller(task, name), missing, simulator):
                    writer.add(press_of(trace))
        names = [episode_name(each) for conditions in drawn.values() for each in conditions]
        splits = cut_splits(names, np.random.default_rng(seed))
        return writer.finish({split.removesuffix("_sphere"): members for split, members in splits.items()})


def press_of(trace: Trace) -> Episode:
    """Some frames of one pad, ideal or realistic. Forces count from the episode's first frame."""
    task, rng = trace.task, np.random.default_rng([trace.condition.seed, 6])
    rows = np.array([0, *np.sort(rng.choice(task.control, FRAMES)) + 1])
    loads = task.pads.loads(trace.signals["force"][rows])
    states = {name: values[rows] for name, values in trace.states.items()}
    contacts = task.contacts([trace.condition] * len(rows))(states).packed(loads.shape[:2])
    pad = rng.integers(loads.shape[1])
    forces = (loads[1:, pad] - loads[0, pad]) @ PRESS_AXES
    # Untouched presses of an ideal gel would be one recording in several splits.
    camera = GelCameras([None if forces.any() and rng.integers(2) else rng])
    images = np.concatenate(
        [
            camera(Patches.of(load, contact, task.budget), row / task.steps)
            for row, load, contact in zip(rows, loads[:, pad], contacts[:, pad], strict=True)
        ]
    )
    return press(
        episode_name(trace.condition), images[0], images[1:], forces, {"object": trace.condition.domain}
    )
