"""Layers of M networks at once, as batched products. Inputs are (M, B, size), or (B, size) for all."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def squash(x: Tensor) -> Tensor:
    """Linear near zero and logarithmic far from it, as changes span orders of magnitude."""
    return x.abs().log1p().copysign(x)


def stretch(x: Tensor) -> Tensor:
    return x.clamp(-6, 6).sinh()


def consensus(members: Tensor) -> Tensor:
    """(M, ...) → (...): the mean without the two extremes, which for up to four members is the median."""
    if len(members) < 3:
        return members.mean(0)
    return (members.sum(0) - members.amax(0) - members.amin(0)) / (len(members) - 2)


def noisy(x: Tensor, std: float) -> Tensor:
    """With uniform noise, which is far quicker to draw than Gaussian."""
    return x + torch.empty_like(x).uniform_(-(3**0.5) * std, 3**0.5 * std)


def normed(x: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:])


class Linear(nn.Module):
    def __init__(self, members: int, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(gain * torch.randn(members, inputs, outputs) / inputs**0.5)
        self.bias = nn.Parameter(torch.zeros(members, 1, outputs))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x.expand(len(self.weight), -1, -1), self.weight)


class Block(nn.Module):
    """A residual gated layer."""

    def __init__(self, members: int, width: int) -> None:
        super().__init__()
        self.expand, self.mix = Linear(members, width, 2 * width), Linear(members, width, width, gain=0.5)

    def forward(self, x: Tensor) -> Tensor:
        value, gate = self.expand(normed(x)).chunk(2, dim=-1)
        return x + self.mix(value * F.silu(gate))


class GRU(nn.Module):
    def __init__(self, members: int, inputs: int, size: int) -> None:
        super().__init__()
        self.driven, self.recurrent = Linear(members, inputs, 3 * size), Linear(members, size, 3 * size)
        self.sizes = [2 * size, size]

    def forward(self, state: Tensor, inputs: Tensor) -> Tensor:
        """(M, B, T, size), from `state` (M, B, size) and `inputs` (B, T, inputs). Either B may be 1."""
        states = []
        for step in inputs.unbind(1):
            gates, candidate = self.driven(step).split(self.sizes, dim=-1)
            own_gates, own_candidate = self.recurrent(state).split(self.sizes, dim=-1)
            reset, keep = (gates + own_gates).sigmoid().chunk(2, dim=-1)
            state = candidate.addcmul(reset, own_candidate).tanh().lerp(state, keep)
            states.append(state)
        return torch.stack(states, dim=2)
