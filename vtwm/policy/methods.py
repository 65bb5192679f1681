"""The ways to train a policy, by the names that configs use, and the policy that a run hands over."""

from vtwm.control.policy import Policy
from vtwm.control.runtime import Runtime
from vtwm.errors import InputError
from vtwm.policy.paper.actor_critic import ActorCritic
from vtwm.policy.paper.module import PolicyModule
from vtwm.policy.paper.offline import IQL
from vtwm.runs import Run
from vtwm.runs.checkpoints import load_module, load_weights, read_checkpoint
from vtwm.tasks.lift.task import Lift

METHODS: dict[str, type[PolicyModule]] = {"actor-critic": ActorCritic, "iql": IQL}


def method(name: object) -> type[PolicyModule]:
    if not isinstance(name, str) or name not in METHODS:
        raise InputError(f"method must be one of {', '.join(METHODS)}, not {name}")
    return METHODS[name]


def saved_policy(run: Run) -> Policy:
    if (name := run.settings().get("method")) == "grip":
        return _with_reserve(run)
    return load_module(method(name), run.best).policy


def _with_reserve(run: Run) -> Policy:
    """Runs of the method `grip` hold `probe` with a learned reserve."""
    policy, saved = (
        Lift().controllers()["probe"](Lift.budget),
        read_checkpoint(run.best).get("state_dict", {}),
    )
    own = {name.removeprefix("policy."): x for name, x in saved.items() if name.startswith("policy.")}
    load_weights(policy, {"state_dict": own}, run.best)
    return policy.eval().requires_grad_(False)


def load(run: Run) -> Runtime:
    return Runtime(saved_policy(run))
