"""Hand-written insertion: aim by the camera, descend under a force target, and yield to sideways force."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from vtwm.control.guard import Guard, Reading
from vtwm.control.policy import Policy
from vtwm.tasks.insert import scene

FOCAL = scene.PIXELS / 2 / math.tan(math.radians(scene.FIELD_OF_VIEW / 2))
"""Pixels"""


class Gains(NamedTuple):
    """Lengths are in mm, speeds are commands, and forces are shares of the budget."""

    aim: float = 0.12
    """The sideways speed for each mm from where the camera puts the hole."""
    funnel: float = 2.0
    """How far above `seat` to stay for each mm that is still to go sideways."""
    landing: float = 0.3
    """The speed at which the chamfer is met."""
    slow_from: float = 0.0
    """The depth by which the peg has slowed to that."""
    bore: float = 8.0
    """The depth past which it must be in the bore."""
    sinking: float = 0.3
    """The speed there."""
    seat: float = 22.0
    """The depth at which to stop."""
    press: float = 1.5
    """The force at which descent stops."""
    ease: float = 0.5
    """The downward speed for each unit of force below that."""
    retreat: float = 0.0
    """The fastest upward speed above it."""
    lead: float = 0.0
    """The steps by which the force's rise is extrapolated."""
    foresight: float = 0.0
    """The force that the last downward command is taken to add, since a late sensor has not shown it."""
    touch: float = 0.08
    """The force that counts as contact."""
    comply: float = 0.14
    """The sideways speed for each unit of sideways force, on the chamfer."""
    bore_comply: float = 0.14
    """The same in the bore."""
    slide: float = 0.0
    """More of that speed for each unit of axial force: friction hides how steep a chamfer is."""
    follow: float = 0.0
    """And for each unit of downward speed, to run along the chamfer."""
    dead: float = 0.03
    """The sideways force below which its direction is not trusted."""
    momentum: float = 0.0
    """The share of the last sideways command that is kept on the chamfer."""
    bore_momentum: float = 0.0
    """The same in the bore. Below zero, it keeps a late sensor from causing the same move twice."""


SCRIPT = Gains()
"""It trusts the camera, and yields too little."""
TUNED = Gains(
    aim=0.208,
    funnel=1.283,
    landing=0.285,
    slow_from=2.54,
    bore=9.405,
    sinking=0.925,
    seat=21.784,
    press=0.617,
    ease=1.105,
    retreat=0.14,
    lead=0.363,
    foresight=0.211,
    touch=0.063,
    comply=0.425,
    bore_comply=0.495,
    slide=0.282,
    follow=0.376,
    dead=0.053,
    momentum=-0.036,
    bore_momentum=-0.154,
)
"""From benchmarks/tune_insert.py."""


def locate(image: Tensor) -> Tensor:
    """(B, 3) mm from the peg's tip to the hole's mouth, if the camera were exactly in its place."""
    image = image.float()
    mark = (image[..., 0] - image[..., 2] > 64).float()
    area = mark.sum((1, 2)).clamp(min=1)
    centres = torch.arange(scene.PIXELS) - (scene.PIXELS - 1) / 2
    right, up = mark.sum(1) @ centres / area, -(mark.sum(2) @ centres) / area
    pixel = scene.MARK / (area / math.pi).sqrt()
    return 1000 * torch.stack([right * pixel, up * pixel, scene.CAMERA[2] - FOCAL * pixel], dim=1)


class Feedback(Policy):
    gains: Tensor
    sizes = (1, 1, 3, 3, 3, 3, 3)
    """Images so far, the largest force, the hole, the hand, two forces and the last action."""
    state_size = sum(sizes)

    def __init__(self, guard: Guard, gains: Gains) -> None:
        super().__init__(guard, ["force", "proprio", "image"])
        self.register_buffer("gains", torch.tensor(gains))

    def observe(self, state: Tensor, reading: Reading) -> Tensor:
        seen, loaded, hole, _, force, _, _ = state.split(self.sizes, dim=1)
        hand = 1000 * reading["proprio"]
        # Later images are nearer, and so finer.
        hole = hole.lerp(hand + locate(reading["image"]), 2 / (seen + 2))
        loaded = loaded.maximum(reading["force"].norm(dim=1, keepdim=True))
        return torch.cat([seen + 1, loaded, hole, hand, reading["force"], force, reading["action"]], dim=1)

    def act(self, state: Tensor, step: Tensor, budget: Tensor) -> Tensor:
        _, loaded, hole, hand, force, before, last = state.split(self.sizes, dim=1)
        g: Any = Gains(*self.gains.unbind())  # type: ignore[arg-type]
        budget = budget[:, None]
        force, before, touched = force / budget, before / budget, loaded / budget > g.touch
        away, depth = (hole - hand)[:, :2], (hole - hand)[:, 2:]
        side, axial, load = force[:, :2], force[:, 2:].clamp(min=0), force.norm(dim=1, keepdim=True)
        stride = 1000 * scene.SPEED * self.guard.period  # mm a step at full speed

        inside = depth > g.bore
        speed = torch.where(inside, g.sinking, ((g.slow_from - depth) / stride).maximum(g.landing))
        astray = ~touched * g.funnel * away.norm(dim=1, keepdim=True)
        speed = speed.minimum((g.seat - astray - depth) / stride).clamp(0, 1)
        rise = (load - before.norm(dim=1, keepdim=True)).clamp(min=0)
        spare = g.press - (load + g.lead * rise - g.foresight * last[:, 2:])
        speed = torch.where(load > g.touch, speed.minimum(g.ease * spare).maximum(-g.retreat), speed)

        downhill = side / side.norm(dim=1, keepdim=True).maximum(g.dead)
        sliding = g.comply * side + (g.slide * axial + g.follow * speed) * downhill + g.momentum * last[:, :2]
        yielding = torch.where(inside, g.bore_comply * side + g.bore_momentum * last[:, :2], sliding)
        return torch.cat([torch.where(touched, yielding, g.aim * away), -speed], dim=1).clamp(-1, 1)
