"""A controller that reads `force`, on a robot that has only gels."""

from typing import Any

import numpy as np

from vtwm.control.base import Controller, Observation
from vtwm.gelsight.estimator import ForceEstimator
from vtwm.touch.pads import PRESS_AXES, Pads


class Estimated:
    """Gives a controller the force that an estimator sees. An episode's first frames are its tare."""

    def __init__(self, controller: Controller, estimator: ForceEstimator, pads: Pads) -> None:
        self.controller, self.estimator, self.pads = controller, estimator, pads
        self.needs_camera = controller.needs_camera

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("controller"), name)

    def reset(self, batch_size: int) -> None:
        self.rests: np.ndarray | None = None
        self.controller.reset(batch_size)

    def step(self, observation: Observation) -> np.ndarray:
        force = self.force(np.stack([observation[signal.name] for signal in self.pads.signals], axis=1))
        signals = observation.signals | {"force": force}
        return self.controller.step(Observation(observation.action, observation.step, **signals))

    def force(self, images: np.ndarray) -> np.ndarray:
        """(B, channels) N from the pads' next `images` (B, P, 64, 48, 3)."""
        frames = images.reshape(-1, *images.shape[2:])
        self.rests = frames if self.rests is None else self.rests
        estimates = self.estimator.estimate(frames, self.rests).reshape(*images.shape[:2], 3)
        return self.pads.force(estimates @ PRESS_AXES.T)
