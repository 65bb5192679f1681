"""The mechanics of a gel: a linear elastic layer, bonded to glass, under a rigid indenter.

Lengths are in millimetres, forces in newtons and pressures in megapascals. Fields are periodic over
the grid, which must therefore be wider than a contact by a few times the layer's thickness.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import fft

from vtwm.touch.pads import MODULUS, POISSON


@dataclass(frozen=True)
class Gel:
    grid: tuple[int, int] = (96, 80)
    pitch: float = 0.3
    thickness: float = 4.0
    modulus: float = MODULUS
    poisson: float = POISSON

    @cached_property
    def _wavenumber(self) -> np.ndarray:
        rows, columns = fft.fftfreq(self.grid[0], self.pitch), fft.rfftfreq(self.grid[1], self.pitch)
        return np.maximum(2 * np.pi * np.hypot(rows[:, None], columns), 1e-6)

    @cached_property
    def _compliance(self) -> np.ndarray:
        """Depth per pressure at each wavenumber: a half space's, reduced by the glass beneath."""
        q, nu = self._wavenumber, self.poisson
        t = np.minimum(q * self.thickness, 20)
        layer = ((3 - 4 * nu) * np.sinh(2 * t) - 2 * t) / (
            (3 - 4 * nu) * np.cosh(2 * t) + 2 * t**2 + 5 - 12 * nu + 8 * nu**2
        )
        return (2 * (1 - nu**2) / (self.modulus * q) * layer).astype(np.float32)

    def depth(self, pressure: np.ndarray) -> np.ndarray:
        """How far `pressure` (..., *grid) pushes the surface in. It bulges out round a contact."""
        return fft.irfft2(fft.rfft2(pressure) * self._compliance, self.grid)

    def slide(self, traction: np.ndarray) -> np.ndarray:
        """How far `traction` (..., *grid) drags the surface along, treating the layer as in pure shear."""
        q, rigidity = self._wavenumber, self.modulus / (2 * (1 + self.poisson))
        compliance = (np.tanh(q * self.thickness) / (rigidity * q)).astype(np.float32)
        return fft.irfft2(fft.rfft2(traction) * compliance, self.grid)

    def pressure(self, gap: np.ndarray, loads: np.ndarray, iterations: int = 40) -> np.ndarray:
        """(L, *grid) under an indenter that stands `gap` (*grid) above the surface, at `loads` (L,) > 0.

        The true pressure has the least complementary energy of all that are nowhere negative and add
        up to the load. Accelerated projected gradient descent finds it.
        """
        gap, totals = gap.astype(np.float32), (loads / self.pitch**2).astype(np.float32)
        step = 1 / self._compliance.max()
        pressure = ahead = np.zeros((len(loads), *self.grid), np.float32)
        for k in range(iterations):
            before, pressure = pressure, _with_total(ahead - step * (self.depth(ahead) + gap), totals)
            ahead = pressure + k / (k + 3) * (pressure - before)
        return pressure


def _with_total(fields: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """The nearest non-negative fields (L, H, W) that add up to `totals` (L,)."""
    descending = np.sort(fields.reshape(len(fields), -1))[:, ::-1]
    counts = np.arange(1, descending.shape[1] + 1, dtype=np.float32)
    level = ((descending.cumsum(1) - totals[:, None]) / counts).max(1)
    return np.maximum(fields - level[:, None, None], 0)
