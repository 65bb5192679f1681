"""A camera that needs no OpenGL: it paints the faces of the scene's convex parts from back to front."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image, ImageDraw

from vtwm.sim.rotations import matrices
from vtwm.tasks.lift import spec
from vtwm.tasks.lift.conditions import LiftCondition

LIGHT = np.array([0.25, -0.4, 0.88])
"""Towards the light."""
WALL, TABLE, SHADOW = (74, 84, 100), (208, 204, 196), (160, 157, 152)
OBJECT, FINGER, PALM, WRIST = (214, 56, 44), (52, 56, 64), (244, 246, 250), (150, 160, 176)


@dataclass(frozen=True)
class Prism:
    """A convex outline (N, 2), anticlockwise, drawn out along z to either side of `centre`. In m."""

    outline: np.ndarray
    half_height: float
    colour: tuple[int, int, int]
    centre: tuple[float, float, float] = (0.0, 0.0, 0.0)

    @cached_property
    def corners(self) -> np.ndarray:
        """(2N, 3): the bottom ring, then the top."""
        heights = np.repeat([-self.half_height, self.half_height], len(self.outline))
        return np.column_stack([np.tile(self.outline, (2, 1)), heights]) + self.centre

    @cached_property
    def faces(self) -> list[list[int]]:
        """Corner numbers, anticlockwise from outside."""
        n = len(self.outline)
        sides = [[i, (i + 1) % n, (i + 1) % n + n, i + n] for i in range(n)]
        return [*sides, list(range(n))[::-1], list(range(n, 2 * n))]

    @cached_property
    def normals(self) -> np.ndarray:
        a, b, c = (self.corners[[face[i] for face in self.faces]] for i in range(3))
        normals = np.cross(b - a, c - b)
        return normals / np.linalg.norm(normals, axis=1, keepdims=True)


def _rectangle(x: float, y: float) -> np.ndarray:
    return np.array([[-x, -y], [x, -y], [x, y], [-x, y]])


def _circle(radius: float, sides: int) -> np.ndarray:
    angles = np.arange(sides) * 2 * np.pi / sides
    return radius * np.column_stack([np.cos(angles), np.sin(angles)])


BOX, CYLINDER = Prism(_rectangle(1, 1), 1, OBJECT), Prism(_circle(1, 12), 1, OBJECT)
"""To be scaled by a condition's size."""
NEAR_FINGER = Prism(_rectangle(0.009, 0.006), 0.02, FINGER, (0, 0.0055, -0.0115))
FAR_FINGER = Prism(_rectangle(0.009, 0.006), 0.02, FINGER, (0, -0.0055, -0.0115))
HAND = Prism(_rectangle(0.016, 0.093), 0.025, PALM, (0, 0, -0.0563))
ARM = Prism(_rectangle(0.016, 0.03), 0.09, WRIST, (0, 0, -0.1713))


@dataclass(frozen=True)
class LiftCamera:
    """The default is the study's view. Any other must also look from above the table, from y < 0."""

    width: int = spec.IMAGE_SIZE
    height: int = spec.IMAGE_SIZE
    eye: tuple[float, float, float] = (0.48, -0.48, 1.24)
    target: tuple[float, float, float] = (0.0, 0.0, 0.9)
    fovy: float = 45.0
    samples: int = 3
    """Samples along a pixel's side. A default pixel spans 1 cm, so only its shade can tell sizes apart."""

    def project(self, points: np.ndarray) -> np.ndarray:
        """(..., 3) m to (..., 2) pixels, right and down from the top left corner."""
        local = (points - self.eye) @ self._axes
        focal = self.height / 2 / np.tan(np.radians(self.fovy) / 2)
        return local[..., :2] / local[..., 2:] * focal + (self.width / 2, self.height / 2)

    def render(
        self, conditions: Sequence[LiftCondition], proprio: np.ndarray, pose: np.ndarray
    ) -> np.ndarray:
        """(N, height, width, 3) uint8, from N conditions, proprioception (N, 9) and object poses (N, 7)."""
        hand, turn = proprio[:, :3], matrices(proprio[:, 3:7])
        sizes = np.array([condition.size for condition in conditions])
        cylinder = np.array([condition.box == "cylinder" for condition in conditions])
        item = pose[:, :3], matrices(pose[:, 3:]), sizes[:, None]
        sketch = Sketch(self, len(proprio))
        sketch.add(BOX, *item, shown=~cylinder, shadow=True)
        sketch.add(CYLINDER, *item, shown=cylinder, shadow=True)
        sketch.add(FAR_FINGER, hand + turn[..., 1] * proprio[:, 8:9], turn)
        sketch.add(BOX, *item, shown=~cylinder)
        sketch.add(CYLINDER, *item, shown=cylinder)
        sketch.add(NEAR_FINGER, hand + turn[..., 1] * proprio[:, 7:8], turn)
        sketch.add(HAND, hand, turn)
        sketch.add(ARM, hand, turn)

        frames = np.repeat(self._empty[None], len(proprio), axis=0)
        canvas = self._background.copy()
        draw = ImageDraw.Draw(canvas)
        for frame, polygons, (left, top, right, bottom) in zip(
            frames, sketch.polygons, sketch.bounds(), strict=True
        ):
            for outline, ink in polygons:
                draw.polygon(outline, fill=ink)
            # Most of a frame is background, so only what was painted is averaged down and wiped.
            box = (left * self.samples, top * self.samples, right * self.samples, bottom * self.samples)
            frame[top:bottom, left:right] = canvas.reduce(self.samples, box)
            canvas.paste(self._background.crop(box), box)
        return frames

    @cached_property
    def _axes(self) -> np.ndarray:
        """Right, down and forwards, in columns."""
        forwards = np.subtract(self.target, self.eye)
        right = np.cross(forwards, [0, 0, 1])
        axes = np.column_stack([right, np.cross(forwards, right), forwards])
        return axes / np.linalg.norm(axes, axis=0)

    @cached_property
    def _background(self) -> Image.Image:
        image = Image.new("RGB", (self.width * self.samples, self.height * self.samples), WALL)
        table = np.array([[-0.4, -0.3], [0.2, -0.3], [0.4, 0], [0.4, 0.4], [-0.4, 0.4]])
        outline = self.project(np.column_stack([table, np.full(5, spec.TABLE_Z)])) * self.samples
        ImageDraw.Draw(image).polygon(outline.ravel().tolist(), fill=TABLE)
        return image

    @cached_property
    def _empty(self) -> np.ndarray:
        return np.asarray(self._background.reduce(self.samples))


class Sketch:
    """The polygons of N frames, in the order in which to paint them."""

    def __init__(self, camera: LiftCamera, frames: int) -> None:
        self.camera = camera
        self.polygons: list[list[tuple[list[int], int]]] = [[] for _ in range(frames)]
        self.low, self.high = np.full((frames, 2), np.inf), np.full((frames, 2), -np.inf)

    def add(
        self,
        prism: Prism,
        position: np.ndarray,
        turn: np.ndarray,
        scale: np.ndarray | float = 1.0,
        shown: np.ndarray | bool = True,
        shadow: bool = False,
    ) -> None:
        """Add the faces that the camera sees, or the shadows of those that the light does."""
        if not np.any(shown):
            return
        corners = (prism.corners * scale) @ turn.mT + position[:, None]
        normals = prism.normals @ turn.mT
        if shadow:
            visible = normals @ LIGHT > 0
            corners = corners - (corners[..., 2:] - spec.TABLE_Z) / LIGHT[2] * LIGHT
            colours = np.broadcast_to(SHADOW, normals.shape)
        else:
            sight = self.camera.eye - corners[:, [face[0] for face in prism.faces]]
            visible = (normals * sight).sum(axis=2) > 0
            colours = (0.62 + 0.38 * normals @ LIGHT)[..., None] * prism.colour
        inks = colours.astype(int) @ [1, 1 << 8, 1 << 16]
        pixels = self.camera.project(corners)
        self.low, self.high = (
            np.minimum(self.low, pixels.min(axis=1)),
            np.maximum(self.high, pixels.max(axis=1)),
        )
        points = (pixels * self.camera.samples).astype(int)
        for number, face in enumerate(prism.faces):
            frames = np.flatnonzero(visible[:, number] & shown)
            outlines = points[frames][:, face].reshape(len(frames), 2 * len(face)).tolist()
            for frame, outline, ink in zip(
                frames.tolist(), outlines, inks[frames, number].tolist(), strict=True
            ):
                self.polygons[frame].append((outline, ink))

    def bounds(self) -> list[list[int]]:
        """For each frame the left, top, right and bottom of some pixels that hold all its polygons."""
        size = np.array([self.camera.width, self.camera.height])
        low = np.clip(self.low - 1, 0, size - 1).astype(int)
        return np.hstack([low, np.clip(self.high + 2, low + 1, size).astype(int)]).tolist()
