"""How a press is kept as an episode: row 0 shows the gel at rest, and each later row is a labelled frame."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from vtwm.episodes.schema import Episode, Layout
from vtwm.errors import InputError

HEIGHT, WIDTH = 64, 48
AXES = {1: ("fn",), 3: ("fx", "fy", "fn")}
"""The force channels, by their number. The normal force comes last, with compression positive."""


def check_presses(layout: Layout, source: Path | str) -> None:
    if layout.shapes.get("image") != (HEIGHT, WIDTH, 3) or layout.width("force") not in AXES:
        raise InputError(
            f"{source} holds no GelSight presses; "
            "`vtwm gelsight import`, `download` or `synthetic` makes them"
        )


def shrink(image: Image.Image | np.ndarray, name: Path | str = "the frame") -> np.ndarray:
    """A frame of any size as (64, 48, 3) uint8. A landscape frame is turned clockwise."""
    if isinstance(image, np.ndarray):
        if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (1,), (3,), (4,)):
            raise InputError(f"{name} must be (height, width, 3) uint8, not {image.shape} {image.dtype}")
        image = Image.fromarray(image[..., 0] if image.shape[2:] == (1,) else image)
    if min(image.size) < WIDTH // 2:
        raise InputError(f"{name} has {image.width}×{image.height} pixels, too small to show a contact")
    image = image.convert("RGB")
    if image.width > image.height:
        return np.rot90(np.asarray(image.resize((HEIGHT, WIDTH), Image.Resampling.BILINEAR)), -1).copy()
    return np.array(image.resize((WIDTH, HEIGHT), Image.Resampling.BILINEAR))


def press(
    name: str,
    rest: np.ndarray,
    images: np.ndarray,
    forces: np.ndarray,
    tags: dict[str, Any],
    skipped: Sequence[int] = (),
) -> Episode:
    """An episode from `rest` (64, 48, 3), `images` (T, 64, 48, 3) and `forces` (T, 1 or 3) N.

    The frames numbered in `skipped` have no usable label, and are left out.
    """
    images, forces = np.delete(images, list(skipped), axis=0), np.delete(forces, list(skipped), axis=0)
    return Episode(
        name,
        np.pad(forces, ((1, 0), (0, 0))),
        image=np.concatenate([rest[None], images]),
        tags=tags | ({"skipped": [int(frame) for frame in skipped]} if len(skipped) else {}),
    )


def frame_numbers(episode: Episode) -> np.ndarray:
    """(rows,) each row's frame in the recording, counting from 0; −1 for the rest frame."""
    skipped = episode.tags.get("skipped", [])
    return np.append(-1, np.delete(np.arange(len(episode) - 1 + len(skipped)), skipped))


def cut_splits(names: Sequence[str], rng: np.random.Generator) -> dict[str, list[str]]:
    """The study's division of sphere presses: 60%, 10%, 15% and 15% of a permutation."""
    cuts = [int(share * len(names)) for share in (0.60, 0.70, 0.85)]
    parts = np.split(rng.permutation(len(names)), cuts)
    splits = ("train", "valid", "calibration", "test_sphere")
    return {split: [names[i] for i in part] for split, part in zip(splits, parts, strict=True)}
