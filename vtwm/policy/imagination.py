"""Stepping a frozen world model under a policy's actions."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from vtwm.control import task
from vtwm.datamodules.samples import History, WindowShape
from vtwm.episodes.schema import Layout
from vtwm.world.network import Network, Prediction
from vtwm.world.paper import PaperNetwork
from vtwm.world.residual import ResidualNetwork


def every_step(window: WindowShape) -> tuple[int, ...]:
    """The lags from which a network's own can be picked, also after further steps."""
    return tuple(range(max(window.lags), -1, -1))


def at_lags(history: History, window: WindowShape) -> History:
    """A history of `every_step`, cut down to the steps that a network reads."""
    rows = [-1 - lag for lag in window.lags]
    return replace(
        history,
        force=history.force[:, rows],
        proprio=history.proprio[:, rows],
        action=history.action[:, rows],
    )


@contextmanager
def frozen(network: Network) -> Iterator[None]:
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


class Dream:
    """A batch of imagined episodes.

    The default network reads its own prediction as the next observation. Only its first predicted step is
    used, so it cannot take a later action as a hint of what must have happened before it.
    """

    def __init__(self, network: Network, history: History, latent: Tensor | None = None) -> None:
        """`history` has `every_step`."""
        self.network, self.history = network, history
        self.latent = self._encoded() if latent is None else latent

    def _encoded(self) -> Tensor:
        return self.network.encode(at_lags(self.history, self.network.window))

    def step(self, action: Tensor) -> Prediction:
        """What follows `action` (B, 7), with no axis of time."""
        if isinstance(self.network, PaperNetwork):
            self.latent = self.network.next(self.latent, action)
            return self.network.decode(self.latent)
        predicted = self.network.unroll(self.latent, self.history, action[:, None])
        assert predicted.proprio is not None
        newest = {"force": predicted.force, "proprio": predicted.proprio, "action": action[:, None]}
        pushed = {
            s: torch.cat([getattr(self.history, s)[:, 1:], value], dim=1) for s, value in newest.items()
        }
        self.history = replace(self.history, **pushed)
        self.latent = self._encoded()
        return predicted[:, 0]


def imagined_success(steps: list[Prediction], budget: float, risks: bool) -> Tensor:
    """(B,) the chance of a strict lift within the budget, and with no drop where the model knows `risks`."""
    high = torch.cat([step.height for step in steps], dim=1) >= task.LIFT_HEIGHT
    lifted = high.unfold(1, task.LIFT_OBSERVATIONS, 1).all(2).any(1)
    success = (lifted & (torch.cat([step.peak for step in steps], dim=1).amax(1) <= budget)).float()
    drops = [step.dropped for step in steps if risks and step.dropped is not None]
    return success * (1 - torch.cat(drops, dim=1).amax(1).sigmoid()) if drops else success


@dataclass
class Remembered(History):
    friction: Tensor | None = None
    """(B,) the least that the friction coefficient can be, from all touch so far."""


class RememberingNetwork(ResidualNetwork):
    """The default network, also told what the whole grasp has shown of friction. Its history is too short."""

    def __init__(self, layout: Layout, camera: bool, width: int, latent_size: int) -> None:
        super().__init__(layout, camera, True, width, latent_size, horizon=1)
        self.memory = nn.Linear(5, width, bias=False)
        nn.init.zeros_(self.memory.weight)

    def recalled(self, history: History) -> Tensor:
        assert isinstance(history, Remembered) and history.friction is not None
        force = history.force[:, -1]
        needed = (force[:, task.SHEARS_UP].mean(1).clamp(min=0.02) / history.friction).log()
        reserve = force[:, task.NORMALS].mean(1).clamp(min=0.02).log() - needed
        cues = [history.friction.log(), needed, *(torch.tanh(gain * reserve) for gain in (3, 12, 40))]
        return self.memory(3 * torch.stack(cues, dim=1))
