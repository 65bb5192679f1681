"""What the guard can tell of any robot's force sensor and cameras, knowing nothing of the robot."""

import math

import torch
from torch import Tensor, nn

from vtwm.control.flags import ONE, ZERO, constant, counted, every, some
from vtwm.control.interface import Interface

MAX_FORCE, LEAST_NORMAL = constant(5), -0.25
"""Budgets. A pad cannot pull."""
MAX_OFFSET, FINE = 0.075, 0.001
"""Of the robot's usual budget: the largest offset, and a change that only a fine sensor shows."""
USUAL_BUDGET = 8.0
"""N, where the robot states none."""
FARTHER, FAMILIAR = constant(4), constant(10)
"""A camera is frozen if the robot moves this many times as far as ever changed its picture, once it has
changed so often."""


def _readings(interface: Interface, seconds: float) -> Tensor:
    """At least three, as a slow sensor repeats itself. With no rate, no time is ever too long."""
    return constant(max(3, seconds * (interface.layout.rate_hz or math.inf)))


class ForceWatch:
    """Tares force, and finds it out of range or frozen."""

    def __init__(self, interface: Interface) -> None:
        layout, usual = interface.layout, interface.budget or USUAL_BUDGET
        self.ranged = interface.budget is not None and layout.signals["force"].unit == "N"
        self.normals, self.least_normal = list(layout.normals), constant(LEAST_NORMAL * usual)
        self.free_steps, self.max_offset = constant(interface.free_steps), constant(MAX_OFFSET * usual)
        self.fine, self.patience = (
            constant(FINE * usual),
            (_readings(interface, 0.2), _readings(interface, 1)),
        )
        self.sizes = [1, layout.width("force"), layout.width("force"), 1, 1, 1]
        """The readings in the offset, the offset, the last reading, `noisy`, `fine` and the repeats."""

    def __call__(
        self, state: Tensor, started: Tensor, force: Tensor, steps: Tensor, driven: Tensor, budget: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The next state, the tared force, and the flags `invalid` and `frozen`."""
        tared, offset, previous, noisy, fine, repeats = state.split_with_sizes(self.sizes, 1)
        # A reading beyond any offset is contact, which the policy must feel.
        free = (steps < self.free_steps) & every(force.abs() < self.max_offset)
        tared = tared + free.float()
        offset = offset.lerp(force, free.float() / tared.clamp(min=1))
        felt, change = force - offset, torch.where(started, force - previous, ZERO).abs()
        size, changed = felt.abs(), change.bool()

        # A sensor that flickers with nothing to feel never repeats itself. An exact one does: in free
        # space, and under a steady command.
        noisy, fine = (
            noisy.bool() | (free & every(changed)),
            fine.bool() | some(changed & (change < self.fine)),
        )
        suspect = noisy | (driven & some(size > self.max_offset))
        repeats = torch.where(some(changed), ZERO, repeats + suspect.float())
        frozen = repeats > torch.where(fine, *self.patience)

        invalid = some(size > MAX_FORCE * budget) if self.ranged else torch.zeros_like(frozen)
        if self.ranged and self.normals:
            invalid = invalid | some(felt[:, self.normals] < self.least_normal)
        return (
            torch.cat([tared, offset, force, noisy.float(), fine.float(), repeats], 1),
            felt,
            invalid,
            frozen,
        )


class CameraWatch(nn.Module):
    """Finds a picture that stays the same while the robot moves. It learns how far it may move unseen."""

    weights: Tensor

    def __init__(self, interface: Interface, name: str) -> None:
        super().__init__()
        self.name, self.patience = name, _readings(interface, 0.5)
        weights = torch.arange(interface.layout.width(name)).sin()
        self.register_buffer("weights", weights, persistent=False)
        self.sizes = [1, interface.layout.width("proprio"), 1, 1, 1]
        """A checksum, `proprio` at the last change, the farthest move to a change, changes, and repeats."""

    def forward(
        self, state: Tensor, started: Tensor, image: Tensor, proprio: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The next state, and the flag `frozen`."""
        previous, anchor, farthest, changes, repeats = state.split_with_sizes(self.sizes, 1)
        checksum = (image.flatten(1).float() * self.weights).sum(1, keepdim=True)
        same = started & (checksum == previous)
        moved = torch.where(started, proprio - anchor, ZERO).abs().amax(1, keepdim=True)
        repeats = counted(repeats, same)
        frozen = (repeats > self.patience) & (changes > FAMILIAR) & (moved > FARTHER * farthest)
        renewed = torch.cat([proprio, farthest.maximum(moved), changes + ONE], 1)
        kept = torch.where(same, torch.cat([anchor, farthest, changes], 1), renewed)
        return torch.cat([checksum, kept, repeats], 1), frozen
