"""Forecasts in a control loop, at a cost that does not grow with the episode."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from vtwm.datamodules.batches import PackedEpisodes
from vtwm.datamodules.samples import FIRST
from vtwm.datamodules.windows import LARGEST
from vtwm.episodes.schema import Episode
from vtwm.errors import InputError
from vtwm.world.calibrating import BLIND
from vtwm.world.forecast import Forecast, joined, rows

if TYPE_CHECKING:
    from vtwm.world.forecaster import Forecaster

MAX_STEPS, MAX_PLANNED = 1000, 10**6
"""The most steps in a plan, and in all plans of a call."""
CHUNK = 256


def as_array(name: str, values: ArrayLike) -> np.ndarray:
    try:
        return np.array(values)
    except ValueError:
        raise InputError(f"the rows of {name} differ in length") from None


def _shapes(arrays: Mapping[str, np.ndarray]) -> dict[str, tuple[int, ...]]:
    return {name: values.shape[1:] for name, values in arrays.items()}


class Stream:
    """One episode as it happens: `observe` every step, and `forecast` whenever there are plans to weigh."""

    def __init__(self, forecaster: "Forecaster") -> None:
        self.forecaster, self.model = forecaster, (model := forecaster.model)
        shape = replace(model.network.window, horizon=model.horizon, future_frames=False)
        self.sampler = model.sampler(shape)
        self.reach = max((lag for lag in shape.lags if lag != FIRST), default=0) + model.horizon
        self.rows: dict[str, torch.Tensor] = {}
        """The episode's first observation and its latest ones."""
        self.steps = 0

    def observe(self, observation: Mapping[str, Any], action: ArrayLike | None = None) -> None:
        """Add one reading of each signal, by name. `action` is the one that was executed since the last."""
        acted = bool(self.steps and self.model.layout.width("action"))
        if acted and action is None:
            raise InputError("every observation after the first needs the action that led to it")
        given = {name: x for name, x in observation.items() if x is not None and name != "action"}
        arrays = {name: as_array(name, x)[None] for name, x in given.items() if self._reads(name)}
        self.model.check_shapes(
            {"action": self.model.layout.shapes.get("action", ())} | _shapes(arrays), "this call"
        )
        # An episode holds an action only between two observations.
        arrays = {name: values.repeat(1 + acted, axis=0) for name, values in arrays.items()}
        if width := self.model.layout.width("action"):
            arrays["action"] = as_array("action", action)[None] if acted else np.zeros((0, width))  # type: ignore[arg-type]
        self._add(self._prepared(Episode("so far", arrays=arrays)), skip=acted)

    def replay(self, episode: Episode) -> None:
        """Begin with an episode so far."""
        if self.steps:
            raise InputError("only a new stream can replay an episode")
        self._add(self._prepared(episode), skip=0)

    def _reads(self, name: str) -> bool:
        return name in self.sampler.signals and self.model.layout.signals[name].observed

    def _prepared(self, episode: Episode) -> dict[str, torch.Tensor]:
        arrays = {name: values for name, values in episode.arrays.items() if self._reads(name)}
        self.model.check_shapes(_shapes(arrays), "this call")
        for name, values in arrays.items():
            if self.model.layout.signals[name].is_image != (values.dtype == np.uint8):
                raise InputError(f"{name} must be uint8 just where it is an image")
        if self.model.views_of(arrays) == [BLIND]:
            arrays = {name: values for name, values in arrays.items() if name not in self.model.cameras}
        signals = self.sampler.prepare(Episode(episode.name, arrays=arrays))
        if self.rows and (changed := signals.keys() ^ self.rows.keys()):
            raise InputError(f"{min(changed)} must be in all of an episode's observations, or in none")
        return signals

    @torch.inference_mode()
    def _add(self, signals: dict[str, torch.Tensor], skip: int) -> None:
        if not self.steps:
            self.calibrated = self.forecaster.calibrated(self.model.views_of(signals)[0])
            self.monitor = self.calibrated.monitor()
        for first in range(skip, len(signals["action"]), CHUNK):
            new = {name: values[first : first + CHUNK] for name, values in signals.items()}
            held = {name: torch.cat([self.rows.get(name, x[:0]), x]) for name, x in new.items()}
            count, steps = len(held["action"]), self.steps + len(new["action"])
            start = torch.arange(max(self.steps - self.model.horizon, 0), steps)
            packed = PackedEpisodes.of([held])
            window = self.sampler.sample(packed, 0 * start, start - (steps - count), torch.ones(len(start)))
            history = window.history | {"step": start[:, None, None].float()}
            self.monitor.follow(self.model.on_device(replace(window, history=history, start=start)))
            kept = [0, *range(max(count - self.reach, 1), count)]
            self.rows, self.steps = {name: values[kept] for name, values in held.items()}, steps

    @torch.inference_mode()
    def forecast(self, actions: ArrayLike | None = None) -> Forecast:
        """For one plan (T, A) or many (K, T, A). A model of data with no actions forecasts its horizon."""
        if not self.steps:
            raise InputError("a forecast needs an observation first")
        width = self.model.layout.width("action")
        planned = np.zeros((self.model.horizon, 0)) if actions is None else as_array("actions", actions)
        if (
            planned.ndim not in (2, 3)
            or planned.dtype.kind not in "biuf"
            or planned.shape[-1] != width
            or not 0 < planned.shape[-2] <= MAX_STEPS
            or not 0 < np.prod(planned.shape[:-1]) <= MAX_PLANNED
            or not (np.abs(planned) <= LARGEST).all()
        ):
            raise InputError(
                f"actions must be finite numbers, (1 to {MAX_STEPS}, {width}) or several such plans, "
                f"{MAX_PLANNED:,} steps at most; these are {'missing' if actions is None else planned.shape}"
            )
        plans = (
            torch.from_numpy(planned if planned.ndim == 3 else planned[None]).float().to(self.model.device)
        )
        parts = plans.split(max(8192 // plans.shape[1], 1))
        forecast = joined([self.calibrated.forecast(self.monitor.plan(part)) for part in parts])
        return forecast if planned.ndim == 3 else rows(forecast, 0)
