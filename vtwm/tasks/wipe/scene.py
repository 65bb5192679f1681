"""A round tool on a compliant arm, over a sloping, springy surface. The tool starts at the origin."""

from pathlib import Path
from typing import Any

import numpy as np

SPEEDS = (0.08, 0.08, 0.04)
"""m/s along x, y and z at a command of 1."""
FREE_TIME = 0.05
"""s in which the tool cannot reach the surface."""
ARM_STIFFNESS, MASS, TOOL_RADIUS = 8000.0, 2.0, 0.008
"""N/m, kg and m"""
RELAXATION = 0.005
"""s, the surface's damping ÷ its stiffness."""
SPOTS, SPACING, SPOT_RADIUS = 24, 0.006, 0.006
"""The stain is a row of overlapping spots. Lengths are in m."""
SPOT_GEOMS = slice(1, 1 + SPOTS)
CAMERA_AHEAD, CAMERA_HEIGHT, VIEW = 0.012, 0.1, 0.064
"""m: the camera's place before the tool and above its tip, and the width that it sees at the tip's level."""
IMAGE_SIZE = 32
TEMPLATE = Path(__file__).with_name("scene.xml").read_text()


def axes(condition: Any) -> np.ndarray:
    """(3, 3): as rows, the surface's x and y axes and its normal. Its x axis is over the world's."""
    lean = -np.sin(condition.slope)
    normal = [lean * np.cos(condition.uphill), lean * np.sin(condition.uphill), np.cos(condition.slope)]
    along = np.array([normal[2], 0, -normal[0]]) / np.hypot(normal[0], normal[2])
    return np.stack([along, np.cross(normal, along), normal])


def stain(condition: Any) -> np.ndarray:
    """(SPOTS, 2) m along the surface's axes. The first spot is under the tool."""
    angle = 2 * np.pi * SPACING * np.arange(SPOTS - 1) / condition.wavelength + condition.phase
    heading = condition.heading + condition.bend * np.sin(angle)
    return np.cumsum([(0, 0), *SPACING * np.stack([np.cos(heading), np.sin(heading)], axis=1)], axis=0)


def mjcf(condition: Any) -> str:
    frame = axes(condition)
    spots = (
        f'<geom name="spot{index}" class="spot" pos="{x} {y} 0"/>'
        for index, (x, y) in enumerate(stain(condition))
    )
    return TEMPLATE.format(
        arm_stiffness=ARM_STIFFNESS,
        mass=MASS,
        tool_radius=TOOL_RADIUS,
        spot_radius=SPOT_RADIUS,
        camera=f"{CAMERA_AHEAD} 0 {CAMERA_HEIGHT - TOOL_RADIUS}",
        fovy=np.degrees(2 * np.arctan(VIEW / 2 / CAMERA_HEIGHT)),
        origin=" ".join(map(str, -(TOOL_RADIUS + condition.gap) * frame[2])),
        axes=" ".join(map(str, frame[:2].flat)),
        spots="".join(spots),
        friction=condition.friction,
        solref=f"{-condition.stiffness / MASS} {-RELAXATION * condition.stiffness / MASS}",
    )
