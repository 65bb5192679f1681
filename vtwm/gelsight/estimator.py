"""A trained, calibrated force estimator that takes images and gives newtons."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from vtwm.calibration import Calibration
from vtwm.episodes.presses import AXES, shrink
from vtwm.errors import InputError
from vtwm.gelsight import envelope
from vtwm.gelsight.module import ForceModel
from vtwm.gelsight.sensor import is_grey
from vtwm.importers.video import read_image
from vtwm.runs import Run
from vtwm.runs.checkpoints import digest, load_module

Picture = np.ndarray | Image.Image | bytes
"""A frame of any size: (height, width, 3) uint8 RGB, a Pillow image, or the bytes of an image file."""


@dataclass(frozen=True)
class Bounds:
    """Each of the two bounds holds throughout a share 1 − α of presses like the calibration presses."""

    upper: np.ndarray
    """(..., faces) N, the envelope: Fn and, with three axes, |shear| − µ·Fn at µ = 0.3 and 0.8."""
    accepted: np.ndarray
    """(...) whether the envelope is within the force limit and the µ = 0.8 cone."""
    error: float
    """N, the box: how far the estimate may be from the truth on any axis."""


class ForceEstimator:
    def __init__(self, model: ForceModel, calibration: Calibration) -> None:
        self.model, self.calibration = model, calibration
        self.axes = AXES[model.layout.width("force")]
        self.needs_rest = model.label != "paper"
        self.promise = envelope.promise(calibration.alpha, calibration.episodes)
        self._margins = {name: calibration.margin(name) for name in calibration.scores}
        self._rest: np.ndarray | None = None

    def tare(self, rest: Picture) -> bool:
        """Take `rest` as the untouched gel, and say whether it looks like the training sensor's."""
        self._rest = self.prepare(rest)
        return self.model.sensor.recognises(self._rest)

    def __call__(self, image: Picture, rest: Picture | None = None) -> np.ndarray:
        """(axes,) N for one frame. Without `rest`, the last one given to `tare` is used."""
        return self.estimate(self.prepare(image)[None], None if rest is None else self.prepare(rest))[0]

    def prepare(self, image: Picture, name: Path | str = "the frame") -> np.ndarray:
        """(64, 48, 3) uint8"""
        small = shrink(read_image(io.BytesIO(image), str(name)) if isinstance(image, bytes) else image, name)
        if self.model.sensor.coloured and is_grey(small):
            raise InputError(f"{name} is greyscale, but the model reads the gel's slopes from its colours")
        return small

    @torch.inference_mode()
    def estimate(self, images: np.ndarray, rest: np.ndarray | None = None) -> np.ndarray:
        """(T, axes) N for prepared `images` (T, 64, 48, 3) of one press, or with a `rest` for each."""
        rest = self._rest if rest is None else rest
        if rest is None and self.needs_rest:
            raise InputError(
                "the model needs a frame of the untouched gel: pass `rest`, or call `tare` first"
            )
        frames = torch.from_numpy(images)
        rests = torch.from_numpy(images[0] if rest is None else rest)
        parts = frames.split(256)
        references = rests.split(256) if rests.ndim == 4 else [rests[None]] * len(parts)
        return torch.cat(list(map(self.model, parts, references))).numpy()

    def bounds(self, force: np.ndarray) -> Bounds:
        """The bounds of estimates `force` (..., axes) N."""
        upper = envelope.faces(force.reshape(-1, len(self.axes))) + self._margins["envelope"]
        accepted = envelope.within_limits(upper, self.model.force_limit)
        leading = force.shape[:-1]
        return Bounds(upper.reshape(*leading, -1), accepted.reshape(leading), self._margins["box"])


def load(run: Run) -> ForceEstimator:
    model = load_module(ForceModel, run.best)
    return ForceEstimator(model, Calibration.load(run.calibration, digest(model)))
