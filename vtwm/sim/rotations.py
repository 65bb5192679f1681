"""Quaternions (x, y, z, w) and rotation matrices. SciPy has these, but takes half a second to import."""

import numpy as np


def matrices(quaternions: np.ndarray) -> np.ndarray:
    """(..., 4) unit quaternions as (..., 3, 3) matrices, whose columns are the rotated axes."""
    x, y, z, w = np.moveaxis(quaternions, -1, 0)
    rows = [
        [0.5 - y * y - z * z, x * y - z * w, x * z + y * w],
        [x * y + z * w, 0.5 - x * x - z * z, y * z - x * w],
        [x * z - y * w, y * z + x * w, 0.5 - x * x - y * y],
    ]
    return 2 * np.moveaxis(np.array(rows), (0, 1), (-2, -1))
