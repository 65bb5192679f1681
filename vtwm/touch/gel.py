"""Images of gel pads, fast enough for every step of an episode.

The elastic contact is solved once, for a table of loads and of ellipses. The fields are even about the
patch's centre, so they are kept as cosine series: small to interpolate, and exact to move anywhere.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from vtwm.touch import optics
from vtwm.touch.elastic import Gel
from vtwm.touch.optics import COLUMNS, MARKER_COLUMNS, MARKER_ROWS, ROWS, Lights
from vtwm.touch.pads import Patches

GEL = Gel((48, 40), 0.6)
SIZES = np.linspace(1, 9, 17)
"""∛(load ÷ mean curvature), in N and mm. Patches that share it differ only in scale of pressure."""
ASPECTS = np.linspace(-3, 3, 7)
"""log₂ of the ratio of the two curvatures."""
WAVES = [(2 * np.pi * fft.rfftfreq(size, GEL.pitch)[:-1]).astype(np.float32) for size in GEL.grid]
CHUNK = 16
"""Frames that fit the processor's cache."""
SHAPE = (3, len(ROWS), len(COLUMNS))


class GelCameras:
    """The cameras of N pads. One with an `rng` has its own lights, which drift, and noise."""

    def __init__(self, rngs: Sequence[np.random.Generator | None]) -> None:
        self.rngs = rngs
        self.lights = Lights(*(np.array(x, np.float32) for x in zip(*map(Lights.drawn, rngs), strict=True)))
        flat, still = np.zeros((len(rngs), *SHAPE[1:]), np.float32), np.zeros((1, 9, 7), np.float32)
        self.untouched = optics.shade((flat, flat), (still, still), self.lights)

    def __call__(self, patches: Patches, elapsed: float) -> np.ndarray:
        """(N, 64, 48, 3) uint8, when the share `elapsed` of the recording is over."""
        touched = (patches.normal > 1e-3) | patches.drag.any(axis=1)
        strength = self.lights.strength * (1 + elapsed * self.lights.drift)
        images = []
        for first in range(0, len(touched), CHUNK):
            part = np.s_[first : first + CHUNK]
            colour = self.untouched[part].copy()
            if len(some := first + np.flatnonzero(touched[part])):
                deformed = deformation(Patches(*(x[some] for x in patches)))
                colour[some - first] = optics.shade(*deformed, Lights(*(x[some] for x in self.lights)))
            colour *= strength[part]
            for frame, rng in zip(colour, self.rngs[part], strict=True):
                if rng:
                    frame += _noise()[rng.integers(len(_noise()))].reshape(SHAPE)
            images.append(optics.frames(colour))
        return np.concatenate(images)


def deformation(patches: Patches) -> tuple[tuple[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]:
    """The gel's slopes and its markers' shifts, as `optics.shade` takes them."""
    depths, slides = _tables()
    depth = patches.normal[:, None, None] * _looked_up(depths, patches, patches.normal)
    slide = patches.traction(
        *(_looked_up(slides, patches, share * patches.normal) for share in (1, patches.stuck))
    )
    y = (ROWS - patches.centre[:, :1])[:, :, None] * WAVES[0]
    x = (COLUMNS - patches.centre[:, 1:])[:, None] * WAVES[1][:, None]
    cos_y, cos_x = np.cos(y), np.cos(x)
    slope_y = np.sin(y) @ (-WAVES[0][:, None] * depth @ cos_x)
    slope_x = cos_y @ (-WAVES[1] * depth @ np.sin(x))
    moved = cos_y[:, MARKER_ROWS] @ slide @ cos_x[..., MARKER_COLUMNS]
    return (slope_y, slope_x), (moved * patches.drag[:, :1, None], moved * patches.drag[:, 1:, None])


def _looked_up(table: np.ndarray, patches: Patches, normal: np.ndarray) -> np.ndarray:
    """(N, waves, waves) under the loads `normal` (N,). Past the table's ends, a patch keeps its shape."""
    along_y, along_x = patches.curvature.T
    row, down = _between(ASPECTS, np.log2(along_y / along_x))
    column, right = _between(SIZES, np.cbrt(normal / np.sqrt(along_y * along_x)))
    corners = table[row[:, None] + [0, 0, 1, 1], column[:, None] + [0, 1, 0, 1]]
    weights = np.stack([(1 - down) * (1 - right), (1 - down) * right, down * (1 - right), down * right], 1)
    return np.einsum("nc,ncij->nij", weights, corners)


def _between(levels: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The level below each value, and the share of the way to the next."""
    places = np.interp(values, levels, np.arange(len(levels)))
    below = np.minimum(places.astype(int), len(levels) - 2)
    return below, (places - below).astype(np.float32)


@cache
def _tables() -> tuple[np.ndarray, np.ndarray]:
    """(aspects, sizes, waves, waves) mm per N: the depth under each pressure, and the slide under as much
    traction."""
    y, x = (fft.fftfreq(size) * size * GEL.pitch for size in GEL.grid)
    # A pad's usual curvature, at which the solver takes as many steps as for a press.
    curvature, stretches = 0.05, 2 ** (ASPECTS / 2)
    loads = curvature * SIZES**3
    gaps = [curvature * (stretch * y[:, None] ** 2 + x**2 / stretch) / 2 for stretch in stretches]
    pressures = np.stack([GEL.pressure(gap, loads) for gap in gaps]) / loads[:, None, None]
    twice = np.outer(*(1 + (waves > 0) for waves in WAVES))
    depths, slides = (
        (twice * fft.rfft2(field, norm="forward").real[..., : len(twice), :-1]).astype(np.float32)
        for field in (GEL.depth(pressures), GEL.slide(pressures))
    )
    return depths, slides


@cache
def _noise() -> np.ndarray:
    """Overlapping frames of noise, as drawing it afresh would take as long as the rest of a frame."""
    values = optics.PIXEL_NOISE * np.random.default_rng(0).standard_normal(2**18, np.float32)
    return sliding_window_view(values, int(np.prod(SHAPE)))
