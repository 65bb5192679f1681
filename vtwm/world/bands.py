"""Bands around forecasts, and whether to trust them, from a calibration.

With cross-fitting they are CV+ (Barber, Candès, Ramdas and Tibshirani, 2021): each episode's score is laid
around the forecast of the member that did not see it. With one forecaster, that is split conformal.
"""

import math

import numpy as np
import torch
from torch import Tensor

from vtwm.calibration import Calibration
from vtwm.datamodules.samples import Signals
from vtwm.stats import conformal
from vtwm.world.layers import consensus
from vtwm.world.monitor import Watched
from vtwm.world.network import SCALE

ONE_SIDED = ("peak",)


def scale_of(predicted: Signals, name: str) -> Tensor:
    """A network that gives none has a constant margin."""
    return (
        predicted[name + SCALE].clamp(min=1e-12)
        if name + SCALE in predicted
        else torch.ones_like(predicted[name])
    )


def scores(predicted: Signals, outcome: Signals, names: list[str]) -> Signals:
    """(M, B) each: the largest error of a window, in units of its scale. `outcome` is (B, 1 + T, ...)."""
    found = Signals()
    for name in names:
        miss = (outcome[name][:, 1:] - predicted[name]) / scale_of(predicted, name)
        found[name] = (miss if name in ONE_SIDED else miss.abs()).flatten(2).amax(2)
    return found


class Bands:
    def __init__(self, calibration: Calibration, members: int, view: str, alarms: list[str]) -> None:
        """`view` ends the names of the scores that apply."""
        self.calibration, self.view = calibration, view
        self.folds = np.array(calibration.folds or [0] * calibration.episodes)
        self.members = members if calibration.folds else 1
        self.largest = {key: self._largest(key) for key in calibration.scores if key.endswith(view)}
        known = {name: calibration.scores.get(name + view, calibration.scores.get(name)) for name in alarms}
        self.alarms = {name: np.array(values) for name, values in known.items() if values}
        # Alarms join on a common scale, on which a usual episode's largest is 0 and an unusual one's 1.
        self.usual = {name: np.quantile(values, [0.5, 0.95]) for name, values in self.alarms.items()}
        self.level = calibration.alpha * min((calibration.shares[name] for name in self.alarms), default=1)
        joined = self._joined(self.alarms) if self.alarms else np.zeros(len(self.folds))
        self.joined = [joined[self.folds == fold] for fold in range(self.members)]

    def around(self, name: str, predicted: Signals) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper end of a signal's band, (B, T, channels) each."""
        value = _array(predicted[name])
        scale = _array(scale_of(predicted, name))
        if (largest := self.largest.get(name + self.view)) is None:
            return np.full_like(value[0], -np.inf), np.full_like(value[0], np.inf)
        # Every score's end, member's value + score × member's scale, as one product.
        members, count = largest.shape
        own = np.eye(members, dtype=np.float32).repeat(count, axis=1)
        facts = np.concatenate([value, scale]).reshape(2 * members, -1).T
        sides, middle = [], _array(consensus(predicted[name]))
        for sign in (-1, 1):
            ends = facts @ np.concatenate([sign * own, own * largest.ravel()])
            ends.sort()
            sides.append(np.maximum(ends[:, -count].reshape(middle.shape), sign * middle))
        return -sides[0], sides[1]

    def _largest(self, key: str) -> np.ndarray | None:
        """(M, count): of each fold, the scores that can set the band's end. None where it is infinite."""
        calibration = self.calibration
        if math.isinf(calibration.margin(key)):
            return None
        found = np.array(calibration.scores[key], np.float32).clip(min=0)
        count = len(found) + 1 - conformal.rank(len(found), calibration.miss_rate(key))
        table = np.full((self.members, count), -1e20, np.float32)  # where a fold has fewer
        for fold, row in enumerate(table):
            own = np.sort(found[self.folds == fold])[::-1][:count]
            row[: len(own)] = own
        return table if self.members > 1 else table[:, -1:]

    def _joined(self, alarms: dict[str, np.ndarray]) -> np.ndarray:
        standard = [
            (alarms[name].astype(float) - usual) / max(high - usual, 0.3 * abs(high), 1e-6)
            for name, (usual, high) in self.usual.items()
        ]
        return np.max(standard, axis=0)

    def familiarity(self, watched: Watched) -> np.ndarray:
        """(B,) a p-value: the share of calibration episodes that at some time were at least as unusual."""
        if not self.alarms:
            return np.ones(next(iter(watched.predicted.values())).shape[1])
        joined = self._joined({name: _array(watched.alarms[name]) for name in self.alarms})
        return conformal.p_values(self.joined, joined)


def _array(values: Tensor) -> np.ndarray:
    return values.float().cpu().numpy()
