"""What a camera sees of a marker gel under three coloured lights. Lengths are in millimetres."""

from typing import NamedTuple

import numpy as np

from vtwm.episodes.presses import HEIGHT, WIDTH

PIXEL = 0.3
ROWS, COLUMNS = (((np.arange(size) - (size - 1) / 2) * PIXEL).astype(np.float32) for size in (HEIGHT, WIDTH))
"""y and x of the pixels, from the image's centre."""
MARKER_ROWS, MARKER_COLUMNS = np.s_[4:HEIGHT:7], np.s_[3:WIDTH:7]
MARKER_SIZE = 0.3
"""The standard deviation of a marker's blurred dot."""
PIXEL_NOISE = 1.5
"""A real camera's, in levels of 255."""


class Lights(NamedTuple):
    """Red, green and blue. Each field may lead with an axis of frames."""

    towards: np.ndarray
    """(3 lights, 3) unit vectors: x, y, and out of the gel."""
    reach: np.ndarray
    """(3, 64, 48) the brightness of a surface that faces each."""
    strength: np.ndarray
    """(3, 1, 1)"""
    drift: np.ndarray
    """(3, 1, 1) the share by which the strength has changed at the end of a recording."""

    @classmethod
    def drawn(cls, rng: np.random.Generator | None) -> "Lights":
        """One sensor's on one day, or without `rng` those of its design."""
        turn, tilt, drift = (rng.normal(0, spread, 3) if rng else np.zeros(3) for spread in (4, 2, 0.02))
        strength = rng.uniform(0.8, 1.2, 3) if rng else np.ones(3)
        azimuth, elevation = np.radians(turn + np.array([90, 210, 330])), np.radians(35 + tilt)
        level = np.column_stack([np.cos(azimuth), np.sin(azimuth)])
        x, y = COLUMNS, ROWS[:, None]
        falloff = np.exp(0.03 * (x * level[:, :1, None] + y * level[:, 1:, None]) - 0.002 * (x**2 + y**2))
        towards = np.column_stack([np.cos(elevation)[:, None] * level, np.sin(elevation)])
        return cls(towards, 130 * falloff, strength[:, None, None], drift[:, None, None])


def shade(
    slopes: tuple[np.ndarray, np.ndarray], shifts: tuple[np.ndarray, np.ndarray], lights: Lights
) -> np.ndarray:
    """(T, 3, 64, 48) brightness at unit strength, as precise as `lights`.

    `slopes` (T, 64, 48) are the depth's, and `shifts` (T, 9, 7) the markers', each along y and then x.
    """
    slope_y, slope_x = slopes
    normals = np.stack([slope_x, slope_y, np.ones_like(slope_x)], axis=1)
    colour = (lights.towards @ normals.reshape(len(normals), 3, -1)).reshape(normals.shape)
    np.maximum(colour, 0, out=colour)
    colour /= np.sqrt(1 + slope_x**2 + slope_y**2)[:, None]
    colour *= lights.reach
    colour += 35
    colour *= 1 - 0.75 * _markers(*shifts)[:, None]
    return colour


def _markers(down: np.ndarray, right: np.ndarray) -> np.ndarray:
    """(T, 64, 48) how far dots that move with the surface cover each pixel, from 0 to 1."""
    to_rows = ROWS - ROWS[MARKER_ROWS, None, None] - down[..., None]
    to_columns = COLUMNS - COLUMNS[MARKER_COLUMNS, None] - right[..., None]
    rows, columns = (
        np.exp(np.maximum(d * d * (-0.5 / MARKER_SIZE**2), -30)).reshape(len(d), -1, d.shape[-1])
        for d in (to_rows, to_columns)
    )
    return np.minimum(rows.transpose(0, 2, 1) @ columns, 1)


def frames(colour: np.ndarray) -> np.ndarray:
    """(T, 64, 48, 3) uint8 from `colour` (T, 3, 64, 48)."""
    return np.stack(list(colour.round().clip(0, 255).astype(np.uint8).swapaxes(0, 1)), axis=-1)
