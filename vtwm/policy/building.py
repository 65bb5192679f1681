"""Builds the agent that a learner's settings describe, and gives it a trained world model's weights."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from vtwm.control.guard import Guard
from vtwm.control.interface import Interface
from vtwm.errors import InputError
from vtwm.policy.agent import Agent
from vtwm.policy.observer import HISTORY
from vtwm.tasks.registry import BUILT_IN, load_task
from vtwm.world.ensemble import Ensemble
from vtwm.world.module import WorldModel


def build_agent(
    interface: Interface,
    task: dict[str, Any] | None,
    corrects: str | None,
    without: Sequence[str],
    **sizes: int,
) -> Agent:
    """The arguments are a `Learner`'s."""
    layout, guard, demonstrator = interface.layout, Guard(interface), None
    signals = dict(layout.signals)
    for name in set(without):
        if name == "action" or name not in layout.observed:
            raise InputError(f"model.without: {name} is none of the signals that a policy reads")
        if signals[name].is_image:
            del signals[name]
        else:
            signals[name] = replace(signals[name], role="target")
    if (layout := replace(layout, signals=signals)).observed == ["action"]:
        raise InputError("a policy needs a signal to read")
    if task:
        if task["name"] not in BUILT_IN:  # it may have come from a file
            raise InputError(f"there is no built-in task {task['name']}")
        loaded = load_task(**task)
        guard = loaded.guard()
        demonstrator = loaded.controllers()[corrects](loaded.budget) if corrects else None
    return Agent(guard, layout, demonstrator, **sizes)


@torch.no_grad()
def adopt(agent: Agent, world: WorldModel, source: str) -> None:
    """Take the weights of a default world model. Its cameras stay behind."""
    own, network = agent.observer.world, world.network
    if not isinstance(network, Ensemble) or world.senses not in ("both", "touch"):
        raise InputError(
            f"{source} must be a default world model with touch; for the study's, add --config paper/policy"
        )
    ours, theirs = (
        ", ".join(f"{name} {each.numeric[name].shape}" for name, _ in each.series.named())
        for each in (own, network)
    )
    if ours != theirs or own.feature_size != network.feature_size:
        raise InputError(f"{source} reads {theirs}, but the learner's model {ours}; leave out --world_model")
    world.check_layout(agent.interface.layout, "the task")
    shapes = {name: weights.shape for name, weights in own.state_dict().items()}
    own.load_state_dict(
        {n: x for n, x in network.state_dict().items() if shapes.get(n) == x.shape}, strict=False
    )
    own.first.weight.div_(HISTORY)
    agent.observer.recall.weight.zero_()
