"""Spreads a pad's load over its taxels, as Hertz's pressure under a rubber skin."""

import numpy as np

from vtwm.touch.pads import MODULUS, POISSON, TAXELS, Patches

PITCH = 4.0
"""mm between taxels."""
SKIN = 3.0
"""mm over which the skin spreads a point load."""
BORDERS = np.array([-np.inf, *PITCH * (np.arange(1, TAXELS[0]) - TAXELS[0] / 2), np.inf], np.float32)
"""The outer taxels also bear what lies beyond them."""


def taxels(loads: np.ndarray, patches: Patches) -> np.ndarray:
    """(..., 4, 4, 3) N that add up to `loads` (..., 3)."""
    pressure = _shares(patches, patches.normal)
    traction = patches.traction(pressure, _shares(patches, patches.stuck * patches.normal))
    shares = np.stack([pressure, traction, traction], axis=-1)
    return shares.reshape(*loads.shape[:-1], *TAXELS) * loads[..., None, None, :]


def _shares(patches: Patches, normal: np.ndarray) -> np.ndarray:
    """(N, 4, 4) of the load `normal` (N,)."""
    half_axes = np.cbrt(0.75 * (1 - POISSON**2) / MODULUS * normal[:, None] / patches.curvature)
    u = np.clip((BORDERS - patches.centre[..., None]) / np.hypot(half_axes, SKIN)[..., None], -1, 1)
    # Summed along either axis, Hertz's pressure is a parabola, whose integral this is.
    strips = np.diff(u * (3 - u * u)) / 4
    return strips[:, 0, :, None] * strips[:, 1, None, :]
