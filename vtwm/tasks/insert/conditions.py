"""What differs between insertions. Lengths are in m."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vtwm.tasks.insert.scene import SHAPES, SURFACE

Range = tuple[float, float]
PLACE, HEIGHT = 0.02, 0.012
"""The most by which the hole is off its usual place: along x and y, and along z."""
MOUNT_ERROR, MOUNT_HEIGHT = (0.0015, 0.004), 0.001
"""How far the camera is off its place sideways, which is more than any clearance, and at most along z."""


@dataclass(frozen=True)
class Domain:
    width: Range = (0.014, 0.018)
    """Of the peg."""
    clearance: Range = (0.0008, 0.0012)
    """The hole's width less the peg's."""
    slope: Range = (50, 60)
    """Degrees from the surface to the chamfer."""
    yaw: Range = (0, 0)
    """Degrees by which peg and hole are both turned."""
    friction: Range = (0.15, 0.4)
    stiffness: Range = (0.85, 1.15)
    """Of the wrist, as a multiple of the usual."""


GEOMETRY = Domain(width=(0.01, 0.014), clearance=(0.0005, 0.0008), slope=(42, 50), yaw=(15, 75))
PHYSICS: dict[str, Any] = {"friction": (0.4, 0.65), "stiffness": (1.15, 1.5)}
DOMAINS = {
    "id": Domain(),
    "geometry": GEOMETRY,
    "physics": Domain(**PHYSICS),
    "combined": replace(GEOMETRY, **PHYSICS),
    "broad": Domain((0.01, 0.02), (0.0004, 0.0014), (40, 62), (0, 90), (0.1, 0.7), (0.8, 1.6)),
}


def draw(domain: str, rng: np.random.Generator) -> dict[str, Any]:
    values = {name: rng.uniform(*bounds) for name, bounds in vars(DOMAINS[domain]).items()}
    error, direction = rng.uniform(*MOUNT_ERROR), rng.uniform(0, 2 * math.pi)
    x, y, z, mount_z = rng.uniform(-1, 1, 4).tolist()
    return values | {
        "slope": math.radians(values["slope"]),
        "yaw": math.radians(values["yaw"]),
        "shape": SHAPES[rng.integers(len(SHAPES))],
        "hole": (PLACE * x, PLACE * y, SURFACE + HEIGHT * z),
        "mount_error": (error * math.cos(direction), error * math.sin(direction), MOUNT_HEIGHT * mount_z),
    }
