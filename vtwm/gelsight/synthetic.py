"""Synthetic presses on a marker gel: elastic contact, partial slip, and shading by three coloured lights."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from scipy.interpolate import make_interp_spline

from vtwm.datamodules.splits import ENOUGH_EPISODES, MIN_CALIBRATION
from vtwm.episodes.presses import HEIGHT, WIDTH, cut_splits, press
from vtwm.episodes.schema import Episode
from vtwm.episodes.store import Store, writing
from vtwm.errors import InputError
from vtwm.parallel import threaded
from vtwm.touch import optics
from vtwm.touch.elastic import Gel
from vtwm.touch.pads import FRICTION

GEL = Gel(pitch=optics.PIXEL)
FRAMES = 20
MAX_PRESSES = 100_000

Y, X = ((np.indices(GEL.grid).T - (np.array([HEIGHT, WIDTH]) - 1) / 2).T * GEL.pitch).astype(np.float32)
"""mm from the image's centre. The image is the grid's top left corner."""
VIEW = np.s_[..., :HEIGHT, :WIDTH]

Profile = Callable[[np.ndarray, np.ndarray, float], np.ndarray]
SHAPES: dict[str, Profile] = {
    "sphere": lambda x, y, size: (x**2 + y**2) / (2 * (3 + 3 * size)),
    "flat": lambda x, y, size: np.maximum(np.hypot(x, y) - (1.5 + 1.5 * size), 0) ** 2 / (2 * 0.3),
    "sharp": lambda x, y, size: (0.6 + 0.4 * size) * (np.sqrt(x**2 + y**2 + 0.2**2) - 0.2),
    "ridge": lambda x, y, size: x**2 / (2 * (1 + size)) + y**2 / (2 * 12),
    "ring": lambda x, y, size: (np.hypot(x, y) - (1.5 + size)) ** 2 / (2 * 0.8),
}
"""An indenter's height above its tip, mm, for a size from 0 to 1: a ball of radius 3 to 6 mm, a punch
of radius 1.5 to 3 mm with a rounded edge, a cone of slope 0.6 to 1, a long ellipsoid and a torus."""


def loading(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, float]:
    """Press in, drag sideways short of sliding, and ease off: normal and shear (T,) N, and shear's angle."""
    time = np.linspace(0, 1, FRAMES)
    pressed, dragged = rng.uniform(0.25, 0.45), rng.uniform(0.7, 0.85)
    normal = rng.uniform(0.6, 2) * np.interp(
        time, [0, pressed, dragged, 1], [0.03, 1, 1, rng.uniform(0.2, 1)]
    )
    ratio = FRICTION * rng.uniform(0.2, 0.98) * np.interp(time, [pressed, dragged], [0, 1])
    return normal, ratio * normal, rng.uniform(0, 2 * np.pi)


def deform(gap: np.ndarray, normal: np.ndarray, shear: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The surface's depth and slide, (T, *grid) mm each, under `normal` and `shear` (T,) N."""
    loads = normal.max() * np.linspace(0, 1, 7) ** 2
    solved = np.pad(GEL.pressure(gap, loads[1:]), ((1, 0), (0, 0), (0, 0)))
    pressure = make_interp_spline(loads, solved, k=1)
    # Ciavarella and Jäger: in partial slip, traction is µ times the difference of two pressures.
    traction = FRICTION * (pressure(normal) - pressure(normal - shear / FRICTION))
    return GEL.depth(pressure(normal).astype(np.float32)), GEL.slide(traction.astype(np.float32))


def render(depth: np.ndarray, slide: np.ndarray, angle: float, rng: np.random.Generator) -> np.ndarray:
    """(T, 64, 48, 3) uint8. The lights' strength and direction differ by press, and drift within one."""
    lights = optics.Lights.drawn(rng)
    slope_y, slope_x = (slope[VIEW] for slope in np.gradient(depth, GEL.pitch, axis=(1, 2)))
    moved = slide[:, optics.MARKER_ROWS, optics.MARKER_COLUMNS]
    colour = optics.shade((slope_y, slope_x), (moved * np.sin(angle), moved * np.cos(angle)), lights)
    colour *= lights.strength * (1 + np.linspace(0, 1, len(depth))[:, None, None, None] * lights.drift)
    noise = optics.PIXEL_NOISE * rng.standard_normal((len(depth), HEIGHT, WIDTH, 3), np.float32)
    return optics.frames(colour + noise.transpose(0, 3, 1, 2))


def make_press(shape: str, number: int, seed: int) -> Episode:
    rng = np.random.default_rng([seed, list(SHAPES).index(shape), number])
    x, y, turn = X - rng.uniform(-3, 3), Y - rng.uniform(-5, 5), rng.uniform(0, np.pi)
    gap = SHAPES[shape](
        x * np.cos(turn) + y * np.sin(turn), y * np.cos(turn) - x * np.sin(turn), rng.random()
    )
    normal, shear, angle = loading(rng)
    depth, slide = (np.pad(field, ((1, 0), (0, 0), (0, 0))) for field in deform(gap, normal, shear))
    images = render(depth, slide, angle, rng)
    forces = np.stack([shear * np.cos(angle), shear * np.sin(angle), normal], axis=1)
    return press(f"{shape}_{number}", images[0], images[1:], forces, {"object": shape})


def generate(
    out: Path, spheres: int = 300, others: int = 40, shapes: Sequence[str] = ("flat", "sharp"), seed: int = 0
) -> Store:
    """`spheres` presses for training, calibration and testing, and `others` of each of `shapes` to test."""
    if not (10 <= spheres <= MAX_PRESSES and 0 <= others <= MAX_PRESSES and seed >= 0):
        raise InputError(
            f"spheres must be from 10 to {MAX_PRESSES}, others from 0 to {MAX_PRESSES}, "
            "and the seed at least 0"
        )
    counts = dict.fromkeys(shapes, others) | {"sphere": spheres}
    names = {shape: [f"{shape}_{number}" for number in range(count)] for shape, count in counts.items()}
    with writing(
        out, {"generator": "gelsight", "synthetic": True, "presses": counts, "seed": seed}, [2]
    ) as writer:
        missing = [(shape, n) for shape in names for n, name in enumerate(names[shape]) if name not in writer]
        for episode in threaded(lambda place: make_press(place[0], place[1], seed), missing):
            writer.add(episode)
        splits = cut_splits(names.pop("sphere"), np.random.default_rng(seed))
        while spheres >= ENOUGH_EPISODES and len(splits["calibration"]) < MIN_CALIBRATION:
            splits["calibration"].append(splits["train"].pop())
        return writer.finish(splits | {f"test_{shape}": members for shape, members in names.items()})
