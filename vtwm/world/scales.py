"""How large the default network's errors can be: a second, much smaller network for each member.

The forecasting network is large enough to remember when each training episode has its jolts, so its own
errors there are no guide. This one sees noisy features, and learns how far signals can move as well.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vtwm.world.layers import Linear, noisy

WIDTH, NOISE = 32, 0.3
FLOOR = 0.25
"""One score covers a whole episode, so without this the rare surprise in a calm would set every margin."""


class Scales(nn.Module):
    def __init__(self, members: int, features: int, actions: int, channels: int) -> None:
        """`features` describe a history and `actions` a step of a plan. The `channels` get scales."""
        super().__init__()
        self.past, self.ahead = Linear(members, features, WIDTH), Linear(members, actions + 3, WIDTH)
        self.hidden, self.last = Linear(members, WIDTH, WIDTH), Linear(members, WIDTH, channels, gain=0.05)

    def encode(self, features: Tensor) -> Tensor:
        """(B, features) → (M, B, WIDTH)"""
        return self.past(noisy(features, NOISE) if self.training else features)

    def forward(self, encoded: Tensor, plan: Tensor) -> Tensor:
        """(M, B, T, channels) in each signal's `unit`, for a `plan` (B, T, actions). Either B may be 1."""
        steps = torch.arange(1, plan.shape[1] + 1, device=plan.device)[:, None]
        timing = torch.cat([2 / steps, steps.log(), 3 - 12 / (steps + 3)], dim=1).expand(len(plan), -1, -1)
        ahead = self.ahead(torch.cat([plan, timing], dim=2).flatten(0, 1)).unflatten(1, plan.shape[:2])
        hidden = F.silu(encoded[:, :, None] + ahead)
        logarithms = self.last(F.silu(self.hidden(hidden.flatten(1, 2)))).unflatten(1, hidden.shape[1:3])
        return (logarithms.float() + 1).clamp(-8, 7).exp() + FLOOR * (not self.training)
