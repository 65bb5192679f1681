"""The ways to train a policy, by the names that configs use."""

from vtwm.errors import InputError
from vtwm.policy.actor_critic import ActorCritic
from vtwm.policy.grip_module import GripLearner
from vtwm.policy.module import PolicyModule
from vtwm.policy.offline import IQL
from vtwm.runs import Run
from vtwm.runs.checkpoints import load_module

METHODS: dict[str, type[PolicyModule]] = {"grip": GripLearner, "actor-critic": ActorCritic, "iql": IQL}


def method(name: object) -> type[PolicyModule]:
    if not isinstance(name, str) or name not in METHODS:
        raise InputError(f"method must be one of {', '.join(METHODS)}, not {name}")
    return METHODS[name]


def trained(run: Run) -> PolicyModule:
    return load_module(method(run.settings().get("method")), run.best)
