"""Where the object touches the lift's pads, from poses alone, so that it serves both simulators."""

from collections.abc import Sequence

import numpy as np

from vtwm.control.base import Arrays
from vtwm.sim.rotations import matrices
from vtwm.tasks.lift import spec
from vtwm.tasks.lift.builtin import touch_axes
from vtwm.tasks.lift.conditions import LiftCondition
from vtwm.touch.pads import DOME, Contacts

PAD_Z = -0.0036
"""m from the hand's origin to the middle of its pads, along the fingers."""
REACH, SLIVER = 0.006, 0.001
"""m: half the width of a firm grip's patch, and of the narrowest that an edge leaves of it."""


class LiftContacts:
    def __init__(self, conditions: Sequence[LiftCondition]) -> None:
        self.size = np.array([each.size for each in conditions])[:, None]
        self.round = np.array([each.box == "cylinder" for each in conditions])[:, None, None]
        self.friction = np.array([[each.friction] for each in conditions])
        self.bend = self.round * np.array([0, 1]) / self.size[..., :1]
        """(B, 1, 2) 1/m, up and across."""
        self.edges = np.where(self.round, [np.inf, np.inf, 1], [1, np.inf, 1]) * self.size

    def __call__(self, state: Arrays) -> Contacts:
        proprio, pose = state["proprio"], state["object_pose"]
        hand, item = matrices(proprio[:, 3:7]), matrices(pose[:, 3:])
        middle = proprio[:, :3] + PAD_Z * hand[..., 2] - pose[:, :3]
        # In the object's frame: the pads' middles (B, 2, 3), and their up and across (B, 3, 2).
        pads = (middle[:, None] + proprio[:, spec.FINGERS, None] * hand[:, None, :, 1]) @ item
        axes = item.transpose(0, 2, 1) @ touch_axes(proprio[:, 3:7])[:, 0, :, 1:]
        inwards = -pads * np.where(self.round, [1, 1, 0], [0, 1, 0])
        inwards /= np.maximum(np.linalg.norm(inwards, axis=2, keepdims=True), 1e-9)
        # A domed pad touches where it is parallel to the surface.
        nearest = pads + (inwards @ axes / (self.bend + 1 / DOME)) @ axes.transpose(0, 2, 1)
        # The face's edges cut the patch short, as a more curved object would.
        low = np.clip(nearest - REACH, -self.edges, self.edges - 2 * SLIVER)
        high = np.clip(nearest + REACH, 2 * SLIVER - self.edges, self.edges)
        cut = (2 * REACH / (high - low) - 1) @ axes**2
        return Contacts(
            ((low + high) / 2 - pads) @ axes, self.bend + ((1 + cut) ** 2 - 1) / DOME, self.friction
        )
