"""Follows one episode, and lets the errors seen so far correct its forecasts and raise the alarm.

Where the network's departures from its fallback have not come true, its forecast moves towards that. Where
its errors have been larger than it expected, its scale grows. Calibration episodes get the same treatment.
"""

from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from vtwm.datamodules.samples import Signals, Window
from vtwm.datamodules.windows import sampled_peak
from vtwm.world.heads import higher_sample
from vtwm.world.layers import consensus
from vtwm.world.network import FALLBACK, SCALE

if TYPE_CHECKING:
    from vtwm.world.module import WorldModel

MEMORY = {"came": 0.99, "foreseen": 0.99, "worst": 0.8, "surprise": 0.9, "state": 0.6, "plan": 0.0}
"""For each running mean, the share that a step keeps."""
CREDIT = {True: 0.03, False: 0.007}
"""A forecast has this share of its own change to its credit, so that a large one needs large evidence to
shrink. It has more where actions say what the robot does, and less where the past must hint at that."""
KEPT = 0.9
"""Forecasts stay as they are while this share of their changes comes true."""
ALARMS = ("surprise", "state", "plan")


class Watched(NamedTuple):
    """Forecasts by M networks: the members, each calibrated on its own fold, or else their median."""

    predicted: Signals
    """(M, B, T, channels) each."""
    alarms: Signals
    """(M, B) each. They are larger the less the episode so far, or the plan, is like those in training."""

    def rows(self, index: Tensor | slice) -> "Watched":
        return Watched(self.predicted[:, index], self.alarms[:, index])


class Monitor:
    def __init__(self, model: "WorldModel", members: slice | None) -> None:
        """`members` picks those that stay apart. With None, their median is the one forecaster."""
        self.model, self.members = model, members
        self.followed = 0
        """Observations so far."""
        self.means: dict[tuple[str, str], Tensor] = {}
        """(M, rows), at the rows of the last call."""
        self.alarms = Signals()
        """(M, rows) each, the largest so far: an episode that has been unfamiliar stays so."""

    def follow(self, window: Window) -> tuple[Window, Watched]:
        """The rows that are new, and their forecasts.

        `window` has an episode's starts in order: all that are new, after up to a horizon of earlier ones.
        Nothing after a row's start enters its forecast, other than its own actions.
        """
        new = slice(self.followed - int(window.start[0]), None)
        sensed = self.model.sensed(window)
        latent = self.model.network.encode(sensed.history)
        predicted = self._unrolled(latent, sensed.history, sensed.actions)
        state, plan = self._novelty(window.history, window.actions)
        evidence = self._evidence(window, predicted) | {("state", ""): state}
        if "plan" in self.model.alarm_names:  # a plan leaves a lasting mark once it has been carried out
            evidence["plan", ""] = F.pad(plan, (self.model.novelty.steps, 0))[:, : plan.shape[1]]
        self.means = {key: self._running(key, values[:, new]) for key, values in evidence.items()}
        for alarm in ALARMS:
            if means := [values for (kind, _), values in self.means.items() if kind == alarm]:
                highest = torch.stack(means).mean(0).cummax(1).values
                self.alarms[alarm] = highest.maximum(self.alarms.get(alarm, highest[:, :1])[:, -1:])
        self.followed = int(window.start[-1]) + 1
        self.latent, self.history, self.sensed = latent[-1:], window.history[-1:], sensed.history[-1:]
        watched = self._corrected(predicted[:, new], window.history[new], plan[:, new], slice(None))
        return window[new], watched

    def plan(self, actions: Tensor) -> Watched:
        """Forecasts for `actions` (K, T, A) from the last start that was followed."""
        predicted = self._unrolled(self.latent, self.sensed, actions)
        return self._corrected(
            predicted, self.history, self._novelty(self.history, actions)[1], slice(-1, None)
        )

    def _unrolled(self, latent: Tensor, history: Signals, actions: Tensor) -> Signals:
        predicted = self.model.network.unroll_members(latent, history, actions)
        return predicted[self.members] if self.members else predicted.map(consensus)[None]

    def _novelty(self, history: Signals, actions: Tensor) -> tuple[Tensor, Tensor]:
        state, plan = self.model.unfamiliarity(history, actions)
        if self.members:
            return state[self.members], plan[self.members]
        return state.amin(0, keepdim=True), plan.amin(0, keepdim=True)

    def _evidence(self, window: Window, predicted: Signals) -> dict[tuple[str, str], Tensor]:
        """(M, rows) each: what each row's observation shows of the forecasts that were made for it."""
        evidence: dict[tuple[str, str], Tensor] = {}
        for name in self.model.watched:
            unit, base = (
                self.model.network.unit(name),
                predicted.get(name + FALLBACK, window.outcome[name][:, :1]),
            )
            true, change = (window.outcome[name][:, 1:] - base) / unit, (predicted[name] - base) / unit
            size, miss = change.abs(), (true - change).abs() * unit / predicted.get(name + SCALE, unit)
            # How much of a forecast change came true, limited so that one jolt does not decide.
            came = (true * change.sign()).clamp(-size, 2 * size)
            found = {"came": came.mean(3), "foreseen": size.mean(3), "worst": miss.amax(3)}
            found["surprise"] = (20 * miss).log1p().mean(3)
            evidence |= {(kind, name): _arrived(values) for kind, values in found.items()}
        return evidence

    def _running(self, key: tuple[str, str], values: Tensor) -> Tensor:
        """The running mean of `values` (M, rows), continued from the last call."""
        kept, steps = MEMORY[key[0]], torch.arange(values.shape[1], device=values.device)
        means = (1 - kept) * values @ (kept ** (steps - steps[:, None]).clamp(min=0)).triu()
        return means + self.means[key][:, -1:] * kept ** (steps + 1) if key in self.means else means

    def _corrected(self, predicted: Signals, history: Signals, plan: Tensor, rows: slice) -> Watched:
        for name in self.model.watched * self.model.adapts:
            now = history[name][:, -1:]
            corrected = {name: self._shrunk(name, predicted[name], predicted.get(name + FALLBACK, now), rows)}
            if name == "force" and "peak" in predicted:
                corrected["peak"] = self._peak(now, corrected[name], predicted)
            growth = (2 * self.means["worst", name][:, rows, None, None]).clamp(min=1)
            scales = predicted.keys() & {signal + SCALE for signal in corrected}
            predicted = predicted | corrected | {key: growth * predicted[key] for key in scales}
        alarms = self.alarms[:, rows].map(lambda values: values.expand_as(plan))
        return Watched(predicted, self.model.alarms(alarms, plan))

    def _shrunk(self, name: str, forecast: Tensor, base: Tensor, rows: slice) -> Tensor:
        came, foreseen = (self.means[kind, name][:, rows, None, None] for kind in ("came", "foreseen"))
        size = ((forecast - base) / self.model.network.unit(name)).abs().mean(3, keepdim=True)
        credit = CREDIT["action" in self.model.layout.signals] * (size + 0.1)
        return base + (forecast - base) * ((came + credit) / (foreseen + credit) / KEPT).clamp(0, 1)

    def _peak(self, now: Tensor, force: Tensor, predicted: Signals) -> Tensor:
        """The network's overshoot, above the corrected `force`."""
        before, after = (higher_sample(now, x, self.model.layout) for x in (predicted.force, force))
        return (predicted.peak + after - before).maximum(sampled_peak(force, self.model.layout))


def _arrived(values: Tensor) -> Tensor:
    """(M, rows, T) by start and horizon → (M, rows), the mean over the forecasts that end at each row."""
    total = torch.zeros_like(values[..., 0])
    for ahead in range(1, min(values.shape[2] + 1, values.shape[1])):
        total[:, ahead:] += values[:, :-ahead, ahead - 1]
    return total / values.shape[2]
