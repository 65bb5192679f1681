"""The surfaces and stains of each domain."""

from typing import Any, NamedTuple

import numpy as np

Range = tuple[float, float]


class Domain(NamedTuple):
    slope: Range
    """Degrees from level, rising in any direction."""
    bend: Range
    """rad by which the stain's course swings to either side."""
    stiffness: tuple[Range, ...]
    """N/m of the surface, log-uniform in one of these ranges."""
    friction: Range


USUAL, SOFT_OR_HARD = ((800, 2500),), ((500, 800), (2500, 4000))
DOMAINS = {
    "id": Domain((0, 12), (0.2, 0.6), USUAL, (0.2, 0.6)),
    "geometry": Domain((12, 18), (0.6, 0.9), USUAL, (0.2, 0.6)),
    "physics": Domain((0, 12), (0.2, 0.6), SOFT_OR_HARD, (0.6, 0.8)),
    "combined": Domain((12, 18), (0.6, 0.9), SOFT_OR_HARD, (0.6, 0.8)),
    "broad": Domain((0, 20), (0, 1), ((450, 4500),), (0.15, 0.85)),
}


def draw(domain: Domain, rng: np.random.Generator) -> dict[str, Any]:
    """Angles are in rad, and lengths in m."""
    stiffness = domain.stiffness[rng.integers(len(domain.stiffness))]
    return {
        "slope": np.radians(rng.uniform(*domain.slope)),
        "uphill": rng.uniform(-np.pi, np.pi),
        "stiffness": np.exp(rng.uniform(*np.log(stiffness))),
        "friction": rng.uniform(*domain.friction),
        # More than the tool can close in `FREE_TIME`.
        "gap": rng.uniform(0.0045, 0.0065),
        "heading": rng.uniform(-0.3, 0.3),
        "bend": rng.uniform(*domain.bend),
        "wavelength": rng.uniform(0.12, 0.2),
        "phase": rng.uniform(-np.pi, np.pi),
    }
