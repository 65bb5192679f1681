"""A scene as videos show it."""

from collections.abc import Callable, Sequence

import mujoco
import numpy as np
from PIL import Image

from vtwm.control.base import Arrays
from vtwm.sim.camera import BACKGROUND, Cameras

MAX_RAYS = 180_000
"""For one frame. A larger frame is enlarged from as many."""


def overview(scenes: Sequence[str], width: int, height: int) -> Callable[[Arrays], np.ndarray]:
    """A function from a report to (B, height, width, 3) uint8: plain background if no camera has a name."""
    model = mujoco.MjModel.from_xml_string(scenes[0])
    names = [name for index in range(model.ncam) if (name := model.camera(index).name)]
    if not names:
        empty = np.full((len(scenes), height, width, 3), np.multiply(255, BACKGROUND)).astype(np.uint8)
        return lambda report: empty.copy()
    name = "video" if "video" in names else names[0]
    scale = min((MAX_RAYS / (width * height)) ** 0.5, 1)
    cameras = Cameras(scenes, {name: (round(scale * height), round(scale * width))})
    return lambda report: np.stack(
        [np.asarray(Image.fromarray(x).resize((width, height))) for x in cameras(report)[name]]
    )
