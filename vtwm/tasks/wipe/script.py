"""The flawed demonstrator: one speed, and one weak gain on the vertical force, whatever the slope."""

import torch
from torch import Tensor

from vtwm.control.guard import Guard, Reading
from vtwm.control.policy import Policy
from vtwm.tasks.wipe.steering import Steering

FORCE, PRESSED = 0.48, 0.3
"""Shares of the budget: the vertical force to aim at, and the one at which it sets off."""
GAIN, SPEED = 0.055, 0.85
"""The vertical command for each N of error, and the horizontal command."""


class Script(Policy):
    state_size = 4
    """The stain's direction, the vertical force, and the largest so far."""

    def __init__(self, guard: Guard) -> None:
        super().__init__(guard, ["force", "image"])
        self.steering = Steering(falloff=0.006)

    def observe(self, state: Tensor, reading: Reading) -> Tensor:
        force = reading["force"][:, 2:]
        return torch.cat([self.steering(reading["image"]), force, force.maximum(state[:, 3:])], dim=1)

    def act(self, state: Tensor, step: Tensor, budget: Tensor) -> Tensor:
        direction, force, largest = state.split([2, 1, 1], dim=1)
        moving = largest > PRESSED * budget[:, None]
        return torch.cat([SPEED * moving * direction, GAIN * (force - FORCE * budget[:, None])], dim=1)
