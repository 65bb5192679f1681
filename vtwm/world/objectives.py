"""The training loss of any network: named terms, (members, B) each, that add up."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vtwm.datamodules.samples import Signals, Window
from vtwm.episodes.schema import Layout
from vtwm.episodes.signals import Signal
from vtwm.world.augmentation import Augmentation
from vtwm.world.layers import squash
from vtwm.world.network import FALLBACK, SCALE, Dynamics

Terms = dict[str, Tensor]
LEVEL = 0.9999
"""The quantile of its error that a scale learns."""
WEIGHTS = {"force": 1.0, "peak": 0.7, "forecast": 0.4, "target": 0.01, "input": 0.02}
"""By a signal's name, or else by its role."""
SCALE_WEIGHT = 0.03
"""Small, so that the scales' rare large gradients do not get all others clipped."""
ESTIMATE_WEIGHT = 0.6
"""Of a camera's estimates. The forecast's own loss reaches its convolutions too weakly to train them."""


def pinball(shortfall: Tensor, level: float) -> Tensor:
    """Least where the share `level` of `shortfall` is negative."""
    return torch.maximum(level * shortfall, (level - 1) * shortfall)


def cameras(layout: Layout) -> list[str]:
    """The images that a model can do without."""
    return [name for name, s in layout.signals.items() if s.kind == "camera" and s.role == "input"]


class ForecastLoss(nn.Module):
    """Absolute errors, whose best answer is the median, and quantile losses for the scales of the bands."""

    def __init__(
        self, layout: Layout, horizon: int, shifted: float = 0, blind: float = 0, risk: float = 0.05
    ):
        """`blind` is the share of samples that lose their cameras, and `risk` weighs the losses on events."""
        super().__init__()
        self.horizon, self.blind, self.risk, self.cameras = horizon, blind, risk, cameras(layout)
        self.augmentation = Augmentation(layout, shifted)

    def forward(self, network: Dynamics, window: Window) -> Terms:
        return self.terms(network, self.augmentation(window) if self.training else window)

    def terms(self, network: Dynamics, window: Window) -> Terms:
        size = len(window.start)
        history = window.history.without(*self.cameras)
        latent, estimates = network.perceive(self._partly_blind(window.history))
        near = network.unroll_members(latent, history, window.actions[:, : self.horizon])
        terms = self.scored(network, near, window, slice(self.horizon))
        if self.training and estimates:
            terms["estimates"] = self._estimate_error(network, estimates, window)
        # Long unrolls cost most and matter least, so an eighth of every fourth batch takes them.
        if self.training and window.actions.shape[1] > self.horizon and torch.rand(()) < 0.25 and size >= 8:
            few = replace(window, history=history)[: size // 8]
            far = network.unroll_members(latent[: size // 8], few.history, few.actions)
            later = self.scored(network, far, few, slice(self.horizon, None))
            terms["far"] = F.pad(0.3 * torch.stack(list(later.values())).sum(0), (0, size - size // 8))
        return terms

    def _estimate_error(self, network: Dynamics, estimates: list[Tensor], window: Window) -> Tensor:
        now = [network.statistics[name].normalise(window.outcome[name][:, 0]) for name in network.estimated]
        true = torch.cat(now, dim=1)
        errors = [(each - true[: each.shape[1]]).abs().mean(2) for each in estimates]
        padded = [F.pad(error, (0, len(true) - error.shape[1])) for error in errors]
        return ESTIMATE_WEIGHT * torch.stack(padded).mean(0)

    def _partly_blind(self, history: Signals) -> Signals:
        """Batches are shuffled, so their last rows are as good as any."""
        if not (self.training and self.blind):
            return history
        seeing = max(round(len(history["step"]) * (1 - self.blind)), 1)
        return history | {name: history[name][:seeing] for name in self.cameras if name in history}

    def scored(self, network: Dynamics, predicted: Signals, window: Window, steps: slice) -> Terms:
        """Of the members' forecasts for some of the window's `steps`."""
        recorded = window.recorded[:, 1:][:, steps]
        errors: Terms = {}
        for name, signal in network.numeric.items():
            if name in predicted and name in window.outcome:
                true, unit = window.outcome[name][:, 1:][:, steps], network.unit(name)
                own = {
                    key: predicted[key][:, :, steps].float()
                    for key in (name, name + FALLBACK, name + SCALE)
                    if key in predicted
                }
                if (scale := own.pop(name + SCALE, None)) is not None:
                    now = window.outcome[name][:, :1] if signal.observed or name == "peak" else true
                    errors[name + SCALE] = (
                        self._scale_error(name, true - own[name].detach(), true - now, scale) / unit
                    )
                errors |= {key: self._error(signal, value, true, unit) for key, value in own.items()}
        return {name: (error.mean(3) * recorded).mean(2) for name, error in errors.items()}

    def _scale_error(self, name: str, miss: Tensor, move: Tensor, scale: Tensor) -> Tensor:
        """In training the network knows too well what comes, so a scale must cover any `move` as well."""
        beyond = miss.maximum(move) if name == "peak" else miss.abs().maximum(move.abs())
        return SCALE_WEIGHT * pinball(beyond - scale, LEVEL)

    def _error(self, signal: Signal, value: Tensor, true: Tensor, unit: Tensor) -> Tensor:
        if signal.threshold is not None:
            happened = (true > signal.threshold).float().expand_as(value)
            return self.risk * F.binary_cross_entropy_with_logits(value, happened, reduction="none")
        miss = (true - value) / unit
        return (
            WEIGHTS.get(signal.name, WEIGHTS[signal.role])
            * (squash(miss) if signal.role == "input" else miss).abs()
        )

    def after_step(self, network: Dynamics) -> None:
        """Nothing here follows the network."""
