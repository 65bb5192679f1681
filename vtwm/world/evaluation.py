"""A calibrated model's figures on one split."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torchmetrics.classification import BinaryAUROC

from vtwm.calibration import Calibration
from vtwm.datamodules.samples import Signals, Window
from vtwm.world import bands, metrics
from vtwm.world.calibrating import BLIND, as_seen
from vtwm.world.forecast import Calibrated, Forecast, array_name
from vtwm.world.layers import consensus

if TYPE_CHECKING:
    from vtwm.world.module import WorldModel


class ForecastEvaluation:
    """Takes `Trajectories`. Errors are at every `stride`-th start, and coverage at all that count."""

    def __init__(
        self,
        model: "WorldModel",
        calibration: Calibration,
        recordings: Sequence[int],
        stride: int,
        ablations: bool = False,
    ) -> None:
        """`recordings` has each episode's. With `ablations`, it also scores the model without its cameras,
        and on another episode's touch."""
        self.model, self.calibration, self.stride, self.ablations = model, calibration, stride, ablations
        self.errors: metrics.HorizonMAE | None = None
        self.coverage = {name: metrics.Coverage(recordings) for name in model.bounded}
        self.events = {name: BinaryAUROC(sync_on_compute=False, validate_args=False) for name in model.events}
        self.scores = np.full(len(recordings), np.nan)
        """Each episode's largest score of the model's `headline` signal."""
        self.totals = np.zeros(len(recordings))
        """And its summed error."""
        self.views: dict[str, Calibrated] = {}

    def update(self, window: Window) -> tuple[Window, Forecast]:
        """Returns the rows that are new, and their forecast."""
        model = self.model
        if not self.views:
            views = model.views_of(window.history)[: 1 + self.ablations]
            self.views = {view: Calibrated(model, self.calibration, view) for view in views}
        if window.start[0] == 0:
            self.monitors = {view: calibrated.monitor() for view, calibrated in self.views.items()}
        followed = [monitor.follow(as_seen(window, model, view)) for view, monitor in self.monitors.items()]
        (new, watched), calibrated = followed[0], next(iter(self.views.values()))
        names = [name for name in model.bounded if name in new.outcome]
        means = [each.predicted.map(consensus) for _, each in followed]
        forecast = calibrated.forecast(watched)
        self._add_errors(new, dict(zip(("", BLIND), means, strict=False)), names)
        self._add_coverage(new, forecast, names)
        episode, headline = int(new.episode[0]), model.headline
        if headline in names:
            score = bands.scores(means[0][None], new.outcome, [headline])[headline].max()
            self.scores[episode] = np.fmax(self.scores[episode], float(score))
            self.totals[episode] += float((means[0][headline] - new.outcome[headline][:, 1:]).abs().sum())
        return new, forecast

    def _add_errors(self, window: Window, means: dict[str, Signals], names: list[str]) -> None:
        model, rows = self.model, window.start % self.stride == 0
        window, forecasts = window[rows], {suffix: each[rows] for suffix, each in means.items()}
        if not len(window.start):
            return
        for name, area in self.events.items():
            if name in window.outcome:
                happened = window.outcome[name][:, 1:] > model.layout.signals[name].threshold
                area.update(forecasts[""][name].sigmoid().flatten().cpu(), happened.flatten().cpu())
        forecasts["_persistence"] = metrics.held(window, model.layout, names)
        if self.ablations:
            sensed = model.sensed(window)
            swapped = model.with_other_touch(replace(sensed, other=window.other))
            forecasts["_shuffled_touch"] = model(swapped.history, swapped.actions)
        errors: dict[str, torch.Tensor] = {}
        for suffix, predicted in forecasts.items():
            scored = Signals({name: predicted[name] for name in names if name in predicted})
            errors |= metrics.errors(scored, window, model.layout, suffix)
        if not errors:  # a store without the targets that are all that the model forecasts
            return
        if self.errors is None:
            self.errors = metrics.HorizonMAE(list(errors), model.horizon, shared=False).to(model.device)
        self.errors.update(errors, metrics.touching(window, self.model.layout)[:, 1:])

    def _add_coverage(self, window: Window, forecast: Forecast, names: list[str]) -> None:
        counted = (window.start % self.calibration.stride == 0).cpu()
        episode, contact = window.episode.cpu(), metrics.touching(window, self.model.layout).any(1).cpu()
        for name in names:
            true, key = window.outcome[name][:, 1:].flatten(1).cpu(), array_name(name)
            value, upper = (torch.from_numpy(forecast[key + end]).flatten(1) for end in ("", "_upper"))
            missed, margin = true > upper, upper - value
            if name not in bands.ONE_SIDED:
                lower = torch.from_numpy(forecast[key + "_lower"]).flatten(1)
                missed, margin = missed | (true < lower), (upper - lower) / 2
            facts = episode, missed.any(1), margin.mean(1), contact, torch.from_numpy(forecast.trusted)
            self.coverage[name].update(*(values[counted] for values in facts))

    def compute(self) -> dict[str, float]:
        values = dict(self.errors.compute()) if self.errors else {}
        for name, coverage in self.coverage.items():
            if coverage.update_called:
                found = dict(coverage.compute())
                values["unfamiliar"] = found.pop("unfamiliar")
                values |= {f"{name}_{fact}": value for fact, value in found.items()}
        for name, area in self.events.items():
            if area.update_called and 0 < torch.cat(area.target).float().mean() < 1:
                values[f"{name}_auroc"] = area.compute()
        return {name: float(value) for name, value in values.items()}
