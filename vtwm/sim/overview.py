"""A scene as videos show it."""

from collections.abc import Callable, Sequence

import mujoco
import numpy as np

from vtwm.control.base import Arrays
from vtwm.sim.camera import BACKGROUND, Cameras


def overview(scenes: Sequence[str], width: int, height: int) -> Callable[[Arrays], np.ndarray]:
    """A function from a report to (B, height, width, 3) uint8: plain background if no camera has a name."""
    model = mujoco.MjModel.from_xml_string(scenes[0])
    names = [name for index in range(model.ncam) if (name := model.camera(index).name)]
    if not names:
        empty = np.full((len(scenes), height, width, 3), np.multiply(255, BACKGROUND)).astype(np.uint8)
        return lambda report: empty.copy()
    name = "video" if "video" in names else names[0]
    cameras = Cameras(scenes, {name: (height, width)})
    return lambda report: cameras(report)[name]
