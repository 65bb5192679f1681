"""`tuned-feedback`: it learns the surface as it goes, and moves as fast as its knowledge allows.

On a springy plane, the force's magnitude is linear in the motors' position. Two Kalman filters fit that
line, one for a prompt sensor and one for a late one, and count by their likelihoods. The fit gives the
force of this moment, the stiffness by which to divide an error, and the slope to feed forward.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from vtwm.control.guard import Guard, Reading
from vtwm.control.policy import Policy
from vtwm.tasks.wipe import scene
from vtwm.tasks.wipe.steering import Steering
from vtwm.tasks.wipe.task import LEAST_PRESS

TERMS = 5
"""Of the line: N/mm along x, y and z, N that friction adds once the tool slides, and a constant."""
LAGS = (0.0, 1.0)
"""Steps by which the sensor may be late."""
ARM_LAG = 0.025
"""s by which the tool trails its motors."""
SOFTEST, SLIP, FREE_FALL = 0.35, 0.4, 4.0
"""N/mm; mm of travel by which the tool slides; mm that it can always descend in free space."""
TOUCH = 0.6
"""N"""


@dataclass(frozen=True)
class Settings:
    """benchmarks/tune_wipe.py chose these."""

    force: float = 0.515
    """Its aim, as a share of the way up the band."""
    pressed: float = 2.24
    """N at which it sets off."""
    approach: float = 0.95
    """mm a step, down to the surface."""
    gain: float = 0.498
    """The share of the force's error that a step corrects."""
    risk: float = 0.484
    """N, the standard deviation of force that a step along an uncertain slope may bring."""
    stiffness: float = 2.98
    stiffness_spread: float = 1.27
    slope_spread: float = 0.482
    """N/mm: the prior's mean and standard deviations."""
    friction: float = 0.757
    """N, the prior's mean and standard deviation."""
    noise: float = 0.0725
    wander: float = 0.0575
    """N, standard deviations of a reading, and of a step's change in the constant."""
    falloff: float = 0.00824
    """As in `Steering`."""


class TunedFeedback(Policy):
    sizes = (2, 9, 1, 2 * TERMS, 2 * TERMS**2, 2)
    """The stain's direction; the last three positions in mm; whether it has touched; and the filters'
    means and covariances, less the prior's, and log-likelihoods."""
    state_size = sum(sizes)
    stride: Tensor
    """(3,) mm a step at a command of 1."""
    mean: Tensor
    covariance: Tensor
    wander: Tensor
    lagged: Tensor
    """(filters, 3): the weights of the last three positions in the one that a reading reflects."""

    def __init__(self, guard: Guard, settings: Settings | None = None) -> None:
        super().__init__(guard, ["force", "proprio", "image"])
        self.settings = s = settings or Settings()
        self.steering = Steering(s.falloff)
        self.usual = self.interface.budget
        """N. A larger budget is no reason to press harder."""
        spreads = [s.slope_spread, s.slope_spread, s.stiffness_spread, s.friction, 30]
        lags = (torch.tensor(LAGS) + ARM_LAG / guard.period).clamp(max=2)
        constants = {
            "stride": 1000 * guard.period * torch.tensor(scene.SPEEDS),
            "mean": torch.tensor([0, 0, -s.stiffness, s.friction, 0]),
            "covariance": torch.diag(torch.tensor(spreads) ** 2),
            "wander": torch.diag(torch.tensor([0, 0, 0, 0, s.wander**2])),
            "lagged": (1 - (lags[:, None] - torch.arange(3)).abs()).clamp(min=0),
        }
        for name, values in constants.items():
            self.register_buffer(name, values, persistent=False)

    def observe(self, state: Tensor, reading: Reading) -> Tensor:
        _, path, touched, mean, covariance, score = state.split(self.sizes, dim=1)
        force = reading["force"].norm(dim=1, keepdim=True)
        path = torch.cat([1000 * reading["proprio"], path[:, :6]], dim=1)
        mean, covariance = mean.reshape(-1, 2, TERMS), covariance.reshape(-1, 2, TERMS, TERMS)

        terms = _terms(self.lagged @ path.reshape(-1, 3, 3))
        shared = ((covariance + self.covariance) * terms[:, :, None]).sum(3)
        variance = (shared * terms).sum(2).clamp(min=0) + self.settings.noise**2
        error = force - ((mean + self.mean) * terms).sum(2)
        felt = (force > TOUCH).float()
        gain = shared * (felt / variance)[..., None]
        mean = mean + gain * error[..., None]
        covariance = covariance - gain[..., None] * shared[:, :, None] + self.wander
        score = score - felt * (error**2 / variance + variance.log()) / 2

        parts = self.steering(reading["image"]), path, touched.maximum(felt)
        return torch.cat([*parts, mean.flatten(1), covariance.flatten(1), score], dim=1)

    def act(self, state: Tensor, step: Tensor, budget: Tensor) -> Tensor:
        direction, path, touched, mean, covariance, score = state.split(self.sizes, dim=1)
        s, here, weights, budget = self.settings, path[:, :3], score.softmax(1), budget[:, None]
        line = (weights[..., None] * mean.reshape(-1, 2, TERMS)).sum(1) + self.mean
        spread = (weights[..., None, None] * covariance.reshape(-1, 2, TERMS, TERMS)).sum(1) + self.covariance
        force = (line * _terms(here)).sum(1, keepdim=True)
        stiffness = (-line[:, 2:3]).clamp(min=SOFTEST)

        unsure = (direction[:, None] @ spread[:, :2, :2] @ direction[..., None])[:, 0].clamp(min=1e-6).sqrt()
        fastest = self.stride[0] / direction.abs().amax(1, keepdim=True).clamp(min=0.5)
        move = direction * fastest.minimum(s.risk / unsure) * touched * (force > s.pressed)
        there = here + torch.cat([move, torch.zeros_like(force)], dim=1)
        ahead = (line * _terms(there)).sum(1, keepdim=True) - force
        aim = LEAST_PRESS + s.force * (budget.clamp(max=self.usual) - LEAST_PRESS)
        rise = (ahead + s.gain * (force - aim)) / stiffness
        rise = torch.where(_terms(there)[:, 3:4] > 0, rise, rise.clamp(min=-s.approach))
        rise = torch.where(touched > 0, rise, -(here[:, 2:] + FREE_FALL + s.approach).clamp(min=s.approach))
        return torch.cat([move, rise], dim=1) / self.stride


def _terms(position: Tensor) -> Tensor:
    """(..., TERMS), from (..., 3) mm since the start."""
    sliding = (position[..., :2].norm(dim=-1, keepdim=True) / SLIP).clamp(max=1)
    return torch.cat([position, sliding, torch.ones_like(sliding)], dim=-1)
