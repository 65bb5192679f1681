"""What a model remembers of the sensor that it was trained on."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from vtwm.episodes.presses import HEIGHT, WIDTH

TOLERANCE = 2.0
"""How many times further from the usual look than any training press a gel may be."""
LEAST_SPREAD = 0.03
"""Keeps one sitting's nearly equal rest frames from making every later sitting unfamiliar."""


def is_grey(images: np.ndarray) -> bool:
    """Whether the channels of `images` (..., 3) uint8 are equal, but for a codec's rounding."""
    return all(np.abs(images[..., c].astype(np.int16) - images[..., 1]).max() <= 2 for c in (0, 2))


def _look(rest: Tensor) -> Tensor:
    """`rest` (..., 64, 48, 3) without the strength of each light."""
    return rest / rest.float().mean((-3, -2), keepdim=True).clamp(min=1)


class Sensor(nn.Module):
    look: Tensor
    """(64, 48, 3) the mean look of the gel at rest."""
    spread: Tensor
    """The furthest that a training press's gel was from `look`."""
    coloured: Tensor
    synthetic: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("look", torch.ones(HEIGHT, WIDTH, 3))
        self.register_buffer("spread", torch.tensor(LEAST_SPREAD))
        self.register_buffer("coloured", torch.tensor(True))
        self.register_buffer("synthetic", torch.tensor(False))

    def fit(self, rests: Sequence[np.ndarray], synthetic: bool) -> None:
        """Learn from the training presses' rest frames, (64, 48, 3) uint8 each."""
        self.look.copy_(sum(_look(torch.from_numpy(rest)) / len(rests) for rest in rests))  # type: ignore[arg-type]
        self.spread.fill_(max(LEAST_SPREAD, *map(self._distance, rests)))
        self.coloured.fill_(not all(map(is_grey, rests)))
        self.synthetic.fill_(synthetic)

    def _distance(self, rest: np.ndarray) -> float:
        return float((_look(torch.from_numpy(rest)) - self.look).abs().mean())

    def recognises(self, rest: np.ndarray) -> bool:
        return self._distance(rest) <= TOLERANCE * float(self.spread)
