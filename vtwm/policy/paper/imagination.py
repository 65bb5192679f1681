"""Stepping a frozen world model under a policy's actions."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from vtwm.datamodules.samples import Signals, WindowShape
from vtwm.tasks.lift import spec
from vtwm.world.network import Dynamics
from vtwm.world.paper import PaperNetwork

FED_BACK = ("force", "proprio", "action")


def every_step(window: WindowShape) -> tuple[int, ...]:
    """The lags from which a network's own can be picked, also after further steps."""
    return tuple(range(max(window.lags), -1, -1))


def at_lags(history: Signals, window: WindowShape) -> Signals:
    """A history of `every_step`, cut down to the steps that a network reads."""
    return history | {
        name: torch.stack([history[name][:, -1 - lag] for lag in window.lags], dim=1) for name in FED_BACK
    }


@contextmanager
def frozen(network: Dynamics) -> Iterator[None]:
    """Gradients pass through the network to its inputs, and not to its weights."""
    weights, training = [each for each in network.parameters() if each.requires_grad], network.training
    network.eval().requires_grad_(False)
    network.get_submodule("dynamics").train()  # cuDNN differentiates a GRU only in this mode
    try:
        yield
    finally:
        network.train(training)
        for each in weights:
            each.requires_grad_(True)


class ImaginedRollout:
    """A batch of imagined episodes.

    The default network reads its own prediction as the next observation. Only its first predicted step is
    used, so it cannot take a later action as a hint of what must have happened before it.
    """

    def __init__(self, network: Dynamics, history: Signals, latent: Tensor | None = None) -> None:
        """`history` has `every_step`."""
        self.network, self.history = network, history
        self.read = at_lags(history, network.window)
        self.latent = network.encode(self.read) if latent is None else latent

    def step(self, action: Tensor) -> Signals:
        """What follows `action` (B, 7), with no axis of time."""
        if isinstance(self.network, PaperNetwork):
            self.latent = self.network.next(self.latent, action)
            return self.network.decode(self.latent)
        predicted = Signals(self.network.unroll(self.latent, self.read, action[:, None]))
        newest = predicted | {"action": action[:, None]}
        pushed = {name: torch.cat([self.history[name][:, 1:], newest[name]], dim=1) for name in FED_BACK}
        self.history = self.history | pushed
        self.read = at_lags(self.history, self.network.window)
        self.latent = self.network.encode(self.read)
        return predicted[:, 0]


def imagined_success(steps: list[Signals], budget: float, risks: bool) -> Tensor:
    """(B,) the chance of a strict lift within the budget, and with no drop where the model knows `risks`."""
    high = torch.cat([step.height for step in steps], dim=1) >= spec.LIFT_HEIGHT
    lifted = high.unfold(1, spec.LIFT_OBSERVATIONS, 1).all(2).any(1)
    success = (lifted & (torch.cat([step.peak for step in steps], dim=1).amax(1) <= budget)).float()
    drops = [step.dropped for step in steps if risks and step.dropped is not None]
    return success * (1 - torch.cat(drops, dim=1).amax(1).sigmoid()) if drops else success
