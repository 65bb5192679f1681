"""A task's touch pads: their signals, their loads, and where they are touched.

A pad's axes are its normal, up and across. In its grid or image, rows run down and columns across.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from vtwm.episodes.presses import HEIGHT, WIDTH
from vtwm.episodes.signals import Signal
from vtwm.errors import InputError

TOUCHES = ("force", "taxels", "gel")
TAXELS = (4, 4, 3)
DOME = 0.02
"""m, the radius of a pad's surface. A flat object so touches a round patch, which grows with the load."""
MODULUS, POISSON, BUDGET = 0.3, 0.48, 8.0
"""A pad's rubber in MPa, for a budget of 8 N. A task with a larger budget has stiffer pads."""
FRICTION = 0.9
PRESS_AXES = np.array([[0, 0, 1], [0, 1, 0], [-1, 0, 0]], np.float32)
"""Turns a pad's load into the force on its gel, as presses have it: to the right, down, and in."""


class Contacts(NamedTuple):
    """Where P pads are touched in B episodes. Each field is broadcast to its shape."""

    centre: np.ndarray | Sequence[float] = (0.0, 0.0)
    """(B, P, 2) m up and across, from the pad's middle to the patch's."""
    curvature: np.ndarray | Sequence[float] = (0.0, 0.0)
    """(B, P, 2) 1/m of the object's surface, upwards and across: 0 where it is flat."""
    friction: np.ndarray | float = FRICTION
    """(B, P). The nearer the shear is to its limit, the more of the patch slips."""

    def packed(self, shape: tuple[int, ...]) -> np.ndarray:
        """(*shape, 5) float32: the fields side by side."""
        packed = np.empty((*shape, 5), np.float32)
        packed[..., :2], packed[..., 2:4], packed[..., 4] = self
        return packed


class Patches(NamedTuple):
    """N contacts as the mechanics take them, in N and mm, along the rows' y and then the columns' x."""

    normal: np.ndarray
    """(N,) above zero, on rubber of the modulus `MODULUS`."""
    drag: np.ndarray
    """(N, 2) likewise, the shear on the pad."""
    centre: np.ndarray
    """(N, 2) m up and across, from the pad's middle to the patch's."""
    curvature: np.ndarray
    """(N, 2) of the gap between pad and object."""
    stuck: np.ndarray
    """(N,) the share of the load that would press a patch as large as the part that does not slip."""

    @classmethod
    def of(cls, loads: np.ndarray, contacts: np.ndarray, budget: float) -> "Patches":
        """From `loads` (..., 3) and packed `contacts` (..., 5), on the pads of a task with this `budget`."""
        loads, contacts = loads.reshape(-1, 3) * (BUDGET / budget), contacts.reshape(-1, 5)
        normal, drag = np.maximum(loads[:, 0], 1e-6), loads @ PRESS_AXES[:, 1::-1]
        stuck = np.clip(1 - np.hypot(*drag.T) / (np.maximum(contacts[:, 4], 1e-3) * normal), 0, 0.95)
        curvature = np.maximum(contacts[:, 2:4] + 1 / DOME, 1) / 1000
        return cls(normal, drag, contacts[:, :2] * np.array([-1000, 1000], np.float32), curvature, stuck)

    def traction(self, pressure: np.ndarray, inner: np.ndarray) -> np.ndarray:
        """Per N of shear, from fields (N, h, w) per N of load: under `normal`, and under its `stuck` share.

        Ciavarella and Jäger: in partial slip, traction is µ times the difference of two pressures.
        """
        stuck = self.stuck[:, None, None]
        return (pressure - stuck * inner) / (1 - stuck)


@dataclass(frozen=True)
class Pads:
    """A pad for each finger that has a normal force, or else two that hold the tool of a wrist sensor."""

    touch: str
    channels: int
    """Of `force`."""
    normals: tuple[int, ...]
    budget: float
    """N. The pads hold a tool with this preload."""

    @property
    def signals(self) -> list[Signal]:
        if self.touch == "force":
            return []
        count = len(self.shares[0])
        names = ("left", "right") if count == 2 else [f"pad{number}" for number in range(count)]
        if self.touch == "gel":
            return [Signal(f"{name}_gel", (HEIGHT, WIDTH, 3), "", "forecast", "tactile") for name in names]
        return [Signal(f"{name}_taxels", TAXELS, "N", "forecast") for name in names]

    @cached_property
    def shares(self) -> np.ndarray:
        """(channels, P, 3) of each force channel in each pad's load."""
        each, odd = divmod(self.channels, len(self.normals) or 1)
        if odd or each > 3 or any(normal // each != pad for pad, normal in enumerate(self.normals)):
            raise InputError(
                f"touch {self.touch} needs a force of up to three channels, or as many for each finger in "
                f"turn, not {self.channels} with normals {list(self.normals)}"
            )
        if not self.normals:  # the pads close along x, and z is up
            x, y, z = [[1, 0, 0], [-1, 0, 0]], [[0, 0, 1]] * 2, [[0, 1, 0]] * 2
            return np.array([*[x, y][: each - 1], z], np.float32) / 2
        shares = np.zeros((self.channels, len(self.normals), 3), np.float32)
        for pad, normal in enumerate(self.normals):
            shears = [channel for channel in range(pad * each, (pad + 1) * each) if channel != normal]
            shares[[normal, *shears], pad, range(each)] = 1
        return shares

    @property
    def preload(self) -> float:
        """N"""
        return 0.0 if self.normals else self.budget

    def loads(self, force: np.ndarray) -> np.ndarray:
        """(..., P, 3) N with which each pad presses, lifts and pushes across, for `force` (..., channels)."""
        loads = np.einsum("...c,cpa->...pa", force, self.shares)
        if self.preload:  # a pad cannot pull: once it is free, the other one bears it all
            loads[..., 0] += np.maximum(self.preload, -loads[..., 0].min(axis=-1, keepdims=True))
        return loads

    def force(self, loads: np.ndarray) -> np.ndarray:
        """The inverse of `loads`, in which any preload cancels."""
        return np.einsum("...pa,cpa->...c", loads, self.shares) / np.square(self.shares).sum(axis=(1, 2))
