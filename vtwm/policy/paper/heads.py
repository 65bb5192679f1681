"""The small networks of the study's learned controllers."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from vtwm.episodes.store import Store
from vtwm.scaling import ChannelStatistics
from vtwm.tasks.lift import spec


def head(inputs: int, outputs: int, width: int = 128) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, width), nn.ELU(), nn.Linear(width, width), nn.ELU(), nn.Linear(width, outputs)
    )


class Actor(nn.Module):
    """A latent (B, inputs) to a command (B, 2) within the range of the training commands."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.layers, self.commands = head(inputs, 2), ChannelStatistics(2, floor=0.01)

    def fit(self, store: Store, names: Sequence[str]) -> None:
        actions = (store.read(name, ["action"]).signals()["action"] for name in names)
        self.commands.fit(each[spec.CONTROL_START : spec.CONTROL_END, spec.COMMAND] for each in actions)

    def forward(self, latent: Tensor) -> Tensor:
        share = (self.layers(latent).float().tanh() + 1) / 2
        return self.commands.low + share * (self.commands.high - self.commands.low)

    def scaled(self, command: Tensor) -> Tensor:
        """`command` (B, 2), with the range of the training commands as ±1."""
        low, high = self.commands.low, self.commands.high
        return (2 * command - low - high) / (high - low).clamp(min=1e-6)


@torch.no_grad()
def follow(slow: nn.Module, fast: nn.Module, rate: float) -> None:
    """One step of an exponential moving average of weights."""
    torch._foreach_lerp_(list(slow.parameters()), list(fast.parameters()), rate)
