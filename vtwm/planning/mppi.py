"""Model predictive path integral control (Williams, Aldrich and Theodorou, 2017)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from vtwm.errors import InputError
from vtwm.planning.protocols import Imagine, Rollout

LARGEST = {"samples": 4096, "horizon": 100, "iterations": 100}
PERSISTENCE = 0.6
"""The correlation of one step's noise with the next's. White noise would cancel before it moved anything."""


@dataclass(frozen=True)
class MPPI:
    samples: int = 64
    """Plans in an iteration, beside the best guess so far."""
    horizon: int = 5
    iterations: int = 1
    noise: float = 1.0
    """The standard deviation of the offsets. Iteration n has an n-th of it."""

    def __post_init__(self) -> None:
        for name, most in LARGEST.items():
            if not isinstance(count := getattr(self, name), int) or not 1 <= count <= most:
                raise InputError(
                    f"the planner's {name} must be a whole number from 1 to {most}, not {count!r}"
                )
        if not isinstance(self.noise, int | float) or not 0 < self.noise <= 100:
            raise InputError(f"the planner's noise must be over 0 and at most 100, not {self.noise!r}")

    def solve(
        self, imagine: Imagine, energy: Callable[[Rollout], Tensor], robots: int, commands: int
    ) -> Tensor:
        """Actions (B, T, A): the plans' mean with the weights exp(−energy). NaN if no energy is finite."""
        plan = torch.zeros(robots, 1, self.horizon, commands)
        for iteration in range(self.iterations):
            noise = bank(self.samples, self.horizon, commands, iteration)
            rollout = imagine(plan + self.noise / (1 + iteration) * noise)
            weights = (-energy(rollout)).softmax(1)[..., None, None]
            plan = (weights * rollout.offsets).sum(1, keepdim=True).nan_to_num()
        return (weights * rollout.actions).sum(1)


@cache
def bank(samples: int, horizon: int, commands: int, seed: int) -> Tensor:
    """(plans, T, commands) of standard normal noise, after one plan of none.

    It is the same at every step and for every robot, so a command depends on its own episode alone. It comes
    in opposite pairs, so where all plans are as good, their mean is the prior.
    """
    uniform = torch.quasirandom.SobolEngine(horizon * commands, True, seed).draw((samples + 1) // 2)
    noise = torch.special.ndtri(uniform.clamp(1e-3, 1 - 1e-3)).view(-1, horizon, commands)
    for step in range(1, horizon):
        noise[:, step] = PERSISTENCE * noise[:, step - 1] + (1 - PERSISTENCE**2) ** 0.5 * noise[:, step]
    return torch.cat([torch.zeros_like(noise[:1]), noise, -noise])
