"""What users get: a calibrated model's forecasts as named arrays."""

from collections.abc import Iterable, Iterator
from types import SimpleNamespace
from typing import TYPE_CHECKING

import numpy as np

from vtwm.calibration import Calibration
from vtwm.datamodules.samples import Window
from vtwm.datamodules.windows import LATENT
from vtwm.errors import InputError
from vtwm.world.bands import ONE_SIDED, Bands
from vtwm.world.layers import consensus
from vtwm.world.monitor import Monitor, Watched

if TYPE_CHECKING:
    from vtwm.world.module import WorldModel


class Forecast(SimpleNamespace):
    """What follows each of T actions, as arrays in the store's units. docs/forecasts.md lists them.

    For a signal with a band: `NAME`, `NAME_lower` and `NAME_upper`, (T, *shape) each. For an event: its
    probability. `familiarity` and `trusted` have one value. Several plans or windows add a first axis.
    """

    def __getitem__(self, name: str) -> np.ndarray:
        return vars(self)[name]


def joined(parts: list[Forecast]) -> Forecast:
    return Forecast(**{name: np.concatenate([part[name] for part in parts]) for name in vars(parts[0])})


def rows(forecast: Forecast, index: int | np.ndarray) -> Forecast:
    return Forecast(**{name: values[index] for name, values in vars(forecast).items()})


class Calibrated:
    """A model with its bands, for episodes with its cameras or else for those without."""

    def __init__(self, model: "WorldModel", calibration: Calibration, view: str) -> None:
        self.model, self.calibration = model, calibration
        self.bands = Bands(calibration, model.network.members, view, model.alarm_names)

    def monitor(self) -> Monitor:
        """For a new episode."""
        return Monitor(self.model, slice(None) if self.calibration.folds else None)

    def follow(self, windows: Iterable[Window]) -> Iterator[tuple[Window, Forecast]]:
        """Forecasts at every start of some `Trajectories`."""
        for window in windows:
            if window.start[0] == 0:
                monitor = self.monitor()
            new, watched = monitor.follow(window)
            yield new, self.forecast(watched)

    def forecast(self, watched: Watched) -> Forecast:
        model, predicted, arrays = self.model, watched.predicted, {}
        for name in (*model.bounded, *model.events):
            event = name in model.events
            value = consensus(predicted[name].sigmoid() if event else predicted[name]).float().cpu().numpy()
            if not np.isfinite(value).all():
                raise InputError(f"the forecast of {name} overflows: the readings are far beyond the model's")
            found = {"": value}
            if not event:
                found["_lower"], found["_upper"] = self.bands.around(name, predicted)
                found["_lower"][:, model.horizon :], found["_upper"][:, model.horizon :] = -np.inf, np.inf
            shape = () if name in SCALARS else model.network.layout.signals[name].shape
            for ending in found.keys() - {"_lower" if name in ONE_SIDED else None}:
                arrays[array_name(name) + ending] = found[ending].reshape(*value.shape[:2], *shape)
        if "force" in arrays:  # what a two-finger lift has is always there, if only as NaN
            missing = np.full(arrays["force"].shape[:2], np.nan, np.float32)
            margin = missing
            if "height" in arrays:
                margin = np.maximum(
                    arrays["height_upper"] - arrays["height"], arrays["height"] - arrays["height_lower"]
                )
            arrays = {"height": missing, "slip": missing, "drop": missing, "height_margin": margin} | arrays
        familiarity = self.bands.familiarity(watched)
        arrays |= {"familiarity": familiarity, "trusted": familiarity > self.bands.level}
        return Forecast(**dict(sorted(arrays.items())))


SCALARS = ("height", "slip", "dropped")
"""Signals whose arrays have no axis of channels."""


def array_name(signal: str) -> str:
    return "drop" if signal == "dropped" else signal.removesuffix(LATENT)
