"""The ways to train a policy, by the names that configs use, and the policy that a run hands over."""

from typing import Any

from vtwm.control.policy import Policy
from vtwm.control.runtime import Runtime
from vtwm.errors import InputError
from vtwm.policy.learner import Learner
from vtwm.policy.paper.actor_critic import ActorCritic
from vtwm.policy.paper.offline import IQL
from vtwm.runs import Run
from vtwm.runs.checkpoints import load_module, load_weights, read_checkpoint
from vtwm.tasks.lift.reserve import LearnedReserve

METHODS: dict[str, Any] = {"imagination": Learner, "actor-critic": ActorCritic, "iql": IQL}


def method(name: object) -> Any:
    if not isinstance(name, str) or name not in METHODS:
        raise InputError(f"method must be one of {', '.join(METHODS)}, not {name}")
    return METHODS[name]


def saved_policy(run: Run) -> Policy | str:
    """Or the name of the demonstrator, where learning gained nothing over one that it could only copy."""
    if (name := run.settings().get("method")) == "grip":
        return _with_reserve(run)
    module = load_module(method(name), run.best)
    if not isinstance(module, Learner) or module.gained:
        return module.policy
    return module.policy.demonstrator or str(run.settings().get("demonstrator"))


def _with_reserve(run: Run) -> Policy:
    """Runs of the method `grip` hold `probe` with a learned reserve."""
    policy, saved = LearnedReserve(), read_checkpoint(run.best).get("state_dict", {})
    own = {name.removeprefix("policy."): x for name, x in saved.items() if name.startswith("policy.")}
    load_weights(policy, {"state_dict": own}, run.best)
    return policy.eval().requires_grad_(False)


def load(run: Run) -> Runtime:
    if isinstance(policy := saved_policy(run), str):
        raise InputError(f"{run.root} gained nothing over {policy}, so it has no policy of its own to deploy")
    return Runtime(policy)
