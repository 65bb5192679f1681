"""A policy is a pure function of its state, so one definition serves execution, imagination and export."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from vtwm.control.base import Observation
from vtwm.control.guard import Guard, Guarded, Reading
from vtwm.episodes.signals import Signal
from vtwm.errors import InputError

TAKEN = ("state", "budget", "age", "time", "period", "status", "next_state")
"""Names that stand beside the signals, in an observation or an ONNX file."""


class Policy(nn.Module):
    state_size: int
    """A state is (B, state_size) float32, and zero before the first reading."""
    given: tuple[Signal, ...] = ()
    """What a reading has beside the robot's signals, such as the action that is proposed to a shield."""

    def __init__(self, guard: Guard, reads: Sequence[str]) -> None:
        """`guard` is its robot's, and `reads` names the signals that it needs."""
        super().__init__()
        self.guard, self.interface = guard, guard.interface
        self.reads = tuple(name for name in dict.fromkeys([*guard.reads, *reads]) if name != "action")
        for name in self.reads:
            if name in TAKEN:
                raise InputError(
                    f"a policy cannot read a signal named {name}, as its runtime uses that name; rename it"
                )
            if name not in (observed := self.interface.layout.observed):
                raise InputError(f"the policy reads {name}, but its robot gives only {', '.join(observed)}")
        self.needs_camera = any(self.interface.layout.signals[name].kind == "camera" for name in self.reads)

    def observe(self, state: Tensor, reading: Reading) -> Tensor:
        """The state after a reading."""
        raise NotImplementedError

    def act(self, state: Tensor, step: Tensor, budget: Tensor) -> Tensor:
        """(B, commands), under `budget` (B,) N. `step` (B,) counts on from the interface's `start`."""
        raise NotImplementedError

    def decide(self, state: Tensor, reading: Reading, step: Tensor, budget: Tensor) -> tuple[Tensor, Tensor]:
        """The next state and the command. A policy that remembers what it decided overrides this."""
        state = self.observe(state, reading)
        return state, self.act(state, step, budget)

    def report(self, state: Tensor, action: Tensor, status: Tensor) -> dict[str, Tensor]:
        """What else it tells of the step that left this state, after which its guard gave `action` (B, A)."""
        return {}

    def inputs(self) -> dict[str, Signal]:
        """All that a reading has, but the last action."""
        signals = [*(self.interface.layout.signals[name] for name in self.reads), *self.given]
        return {signal.name: signal for signal in signals}


def reading_of(observation: Observation, policy: Policy) -> Reading:
    return {name: torch.from_numpy(observation[name]) for name in policy.inputs()}


class GuardedController:
    """A policy as it is deployed, as the `Controller` of a batch of episodes."""

    def __init__(self, policy: Policy, budget: float | np.ndarray | None = None) -> None:
        """`budget` is in N, one for all episodes or one for each."""
        self.policy, self.needs_camera, self.guarded = policy, policy.needs_camera, Guarded(policy)
        self.rate_hz = policy.interface.layout.rate_hz
        self.budget = (policy.interface.budget or 1.0) if budget is None else budget

    def reset(self, batch_size: int) -> None:
        self.state = torch.zeros(batch_size, self.guarded.state_size)

    @torch.inference_mode()
    def step(self, observation: Observation) -> np.ndarray:
        size, interface = len(self.state), self.policy.interface
        if not interface.controls(observation.step):
            return np.zeros((size, len(interface.command)), np.float32)
        timing = self.budget, 0.0, self.policy.guard.period
        budget, age, period = (torch.tensor(x, dtype=torch.float32).expand(size) for x in timing)
        reading = reading_of(observation, self.policy)
        action, status, self.state = self.guarded(self.state, reading, budget, age, period)
        self.report = self.guarded.report(action, status, self.state)
        return action[:, interface.command].numpy()
