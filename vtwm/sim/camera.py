"""Draws any MJCF scene from its `<camera>` elements without OpenGL, by casting one ray for each pixel."""

from collections.abc import Mapping, Sequence

import mujoco
import numpy as np

from vtwm.control.base import Arrays
from vtwm.errors import InputError

LIGHT = np.array([0.36, -0.48, 0.8])
"""Towards the light, which casts no shadows."""
AMBIENT = 0.55
"""The brightness of a face that is edge-on to the light. One that faces it has 1."""
BACKGROUND = (0.29, 0.33, 0.39)
GROUPS = np.array([1, 1, 1, 0, 0, 0], np.uint8)
"""The geom groups that are drawn, as in MuJoCo's viewer."""
UNSET = (0.5, 0.5, 0.5, 1.0)
"""The `rgba` of a geom that takes its material's."""
MAX_SIDE = 4096


class Cameras:
    """Pinhole views of B scenes, in plain colours. A geom is opaque, or absent where its alpha is 0."""

    def __init__(self, scenes: Sequence[str], sizes: Mapping[str, Sequence[int]]) -> None:
        """`scenes` are MJCF texts. `sizes` has the height and width in pixels for each camera to draw."""
        try:
            self.models = [mujoco.MjModel.from_xml_string(scene) for scene in scenes]
        except ValueError as error:
            raise InputError(f"the task's scene is not valid MJCF: {error}") from None
        self.data = mujoco.MjData(self.models[0])
        self.rgba = np.stack([_colours(model) for model in self.models])
        self.views = {name: _View(self.models, name, *size[:2]) for name, size in sizes.items()}

    def __call__(self, report: Arrays) -> Arrays:
        """(B, height, width, 3) uint8 from each camera.

        `report` has `qpos` (B, nq), and may have `geom_rgba` (B, geoms, 4) in place of the scenes' colours.
        """
        rgba = report.get("geom_rgba", self.rgba)
        if rgba.shape != self.rgba.shape:
            raise InputError(f"the task must sense geom_rgba as {self.rgba.shape}, but it is {rgba.shape}")
        # A ray that meets nothing has the geom −1.
        palettes = np.empty((len(rgba), rgba.shape[1] + 1, 3), np.float32)
        palettes[:, :-1], palettes[:, -1] = rgba[..., :3].clip(0, 1), np.divide(BACKGROUND, AMBIENT)
        palettes *= 255
        images = {name: np.empty((len(rgba), *view.shape), np.uint8) for name, view in self.views.items()}
        for index, (model, qpos) in enumerate(zip(self.models, report["qpos"], strict=True)):
            model.geom_rgba[:], self.data.qpos[:] = rgba[index], qpos
            mujoco.mj_kinematics(model, self.data)
            mujoco.mj_comPos(model, self.data)
            mujoco.mj_camlight(model, self.data)
            for name, view in self.views.items():
                images[name][index] = view.draw(model, self.data, palettes[index])
        return images


class _View:
    def __init__(self, models: Sequence[mujoco.MjModel], name: str, height: int, width: int) -> None:
        model = models[0]
        self.camera, self.shape = (
            mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_CAMERA, name),
            (height, width, 3),
        )
        if self.camera < 0:
            names = ", ".join(model.camera(index).name for index in range(model.ncam)) or "none"
            raise InputError(f"the task's scene has no camera named {name}; it has {names}")
        if model.cam_projection[self.camera] != mujoco.mjtProjection.mjPROJ_PERSPECTIVE:
            raise InputError(f"the camera {name} is orthographic, and only perspective ones can be drawn")
        if not (1 <= height <= MAX_SIDE and 1 <= width <= MAX_SIDE):
            raise InputError(f"an image's sides must be from 1 to {MAX_SIDE} pixels, not {height} × {width}")
        down, right = np.indices((height, width)).reshape(2, -1) + 0.5
        self.pixels = np.column_stack([right - width / 2, height / 2 - down, np.full_like(down, -height / 2)])
        """Their centres in the camera's frame, for a field of view of 90°."""
        self.geoms, self.distances = np.empty(len(down), np.int32), np.empty(len(down))
        self.normals = np.empty((len(down), 3))

    def draw(self, model: mujoco.MjModel, data: mujoco.MjData, palette: np.ndarray) -> np.ndarray:
        """(height, width, 3) from 0 to 255, from each geom's colour in `palette`."""
        axes = data.cam_xmat[self.camera].reshape(3, 3).T.copy()
        axes[:2] *= np.tan(np.radians(model.cam_fovy[self.camera]) / 2)
        origin, rays = data.cam_xpos[self.camera], (self.pixels @ axes).ravel()
        results = self.geoms, self.distances, self.normals.ravel()
        mujoco.mj_multiRay(model, data, origin, rays, GROUPS, True, -1, *results, len(self.geoms), np.inf)
        shade = (self.normals @ ((1 - AMBIENT) * LIGHT) + AMBIENT).astype(np.float32)
        return (palette.take(self.geoms, axis=0) * shade[:, None] + 0.5).reshape(self.shape)


def _colours(model: mujoco.MjModel) -> np.ndarray:
    """(geoms, 4). Materials are then taken off the geoms, so that `geom_rgba` alone says which are absent."""
    rgba = model.geom_rgba.copy()
    inherits = (model.geom_matid >= 0) & (rgba == UNSET).all(axis=1)
    rgba[inherits] = model.mat_rgba[model.geom_matid[inherits]]
    model.geom_matid[:] = -1
    return rgba
