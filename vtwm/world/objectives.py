"""The training losses of the world models. Each returns named terms, (B,) each, that add up."""

import copy
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vtwm.control import task
from vtwm.datamodules.samples import HORIZON, History, Outcome, Window
from vtwm.world import hand
from vtwm.world.network import Prediction
from vtwm.world.paper import PaperNetwork
from vtwm.world.residual import ResidualNetwork, squash

Terms = dict[str, Tensor]
SLIDING = 2e-4
"""m a step. Faster than this counts as slip."""


def _mean(values: Tensor) -> Tensor:
    return values.flatten(1).mean(1)


def _huber(predicted: Tensor, true: Tensor) -> Tensor:
    return _mean(F.huber_loss(predicted.float(), true, reduction="none"))


def _entropy(logits: Tensor, true: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits.float(), true, reduction="none")


def _pinball(shortfall: Tensor, level: float) -> Tensor:
    """Least where the share `level` of `shortfall` is negative."""
    return torch.maximum(level * shortfall, (level - 1) * shortfall)


class PaperObjective(nn.Module):
    """Decodes the first state and five unrolled ones, and matches the five to a slow copy of the encoder."""

    def __init__(self, network: PaperNetwork) -> None:
        super().__init__()
        self.target = copy.deepcopy(network.encoder).requires_grad_(False)

    def forward(self, network: PaperNetwork, window: Window) -> Terms:
        """The latent term is for training only."""
        true, statistics = window.outcome, network.statistics
        latents = network.latents(network.encode(window.history), window.actions)
        predicted = network.decode(latents)
        terms = {}
        for signal, weight in {"force": 1, "peak": 1, "height": 1, "reward": 0.5}.items():
            if (values := getattr(true, signal)) is not None:
                scale = getattr(statistics, signal).std
                terms[signal] = weight * _huber(getattr(predicted, signal) / scale, values / scale)
        for signal in ("support", "contact"):
            if (values := getattr(true, signal)) is not None:
                terms[signal] = 0.25 * _mean(_entropy(getattr(predicted, signal), values))
        if true.image is not None:
            terms["image"] = 0.5 * _mean((network.image(latents) - thumbnails(true.image)) ** 2)
        if self.training:
            terms["latent"] = 20 * _mean((latents[:, 1:] - self.targets(network, window)) ** 2)
        return terms

    @torch.no_grad()
    def targets(self, network: PaperNetwork, window: Window) -> Tensor:
        """(B, T, latent) of the future steps. The present needs no target."""
        past, true = window.history, window.outcome

        def joined(before: Tensor, after: Tensor) -> Tensor:
            return torch.cat([before[:, 1:], after], dim=1)

        stretch = History(
            joined(past.force, true.force[:, 1:]),
            joined(past.proprio, true.proprio[:, 1:]),
            joined(past.action, window.actions),
            None if past.image is None or true.image is None else joined(past.image, true.image[:, 1:]),
        )
        return self.target(stretch, network.statistics)

    @torch.no_grad()
    def after_step(self, network: PaperNetwork) -> None:
        for slow, fast in zip(self.target.parameters(), network.encoder.parameters(), strict=True):
            slow.lerp_(fast, 0.01)


def thumbnails(images: Tensor) -> Tensor:
    """(..., 64, 64, 3) uint8 → (..., 16, 16, 3) from 0 to 1. Rows first, as those sums are contiguous."""
    rows = images.unflatten(-3, (16, 4)).sum(-3, dtype=torch.int16)
    return torch.stack(rows.unflatten(-2, (16, 4)).unbind(-2)).sum(0, dtype=torch.int16) / (16 * 255)


class ResidualObjective(nn.Module):
    """Absolute errors, whose best answer is the median, and quantile losses for the scales of the bounds."""

    def __init__(self, novel_objects: float, blind: float, risk: float = 0.05) -> None:
        """`risk` weighs the losses on slips and drops."""
        super().__init__()
        self.novel_objects, self.blind = novel_objects, blind
        self.flags = {"support": 0.01, "contact": 0.01, "slip": risk, "dropped": risk}

    def forward(self, network: ResidualNetwork, window: Window) -> Terms:
        size = len(window.start)
        seeing = mirrored = None
        if self.training:
            draws = torch.rand(3, size, device=window.start.device)
            seeing = draws[0] >= self.blind
            if task.is_standard(network.layout):
                mirrored, novel = draws[1] < 0.5, draws[2] < self.novel_objects
                window = hand.mirror_window(window, mirrored)
                window = hand.resize_object(window, novel)
        latent = network.encode(window.history, seeing, mirrored)
        near = network.unroll(latent, window.history, window.actions[:, :HORIZON])
        terms = self._terms(network, near, window.outcome[:, : HORIZON + 1], slice(None))
        # Long unrolls cost most and matter least, so a quarter of every fourth batch takes them.
        if self.training and window.actions.shape[1] > HORIZON and torch.rand(()) < 0.25 and size >= 4:
            few = size // 4
            far = network.unroll(latent[:few], window.history[:few], window.actions[:few])
            later = self._terms(network, far, window.outcome[:few], slice(HORIZON, None))
            terms["far"] = F.pad(sum(later.values(), latent.new_zeros(few)), (0, size - few)) * 0.5
        return terms

    def _terms(
        self, network: ResidualNetwork, predicted: Prediction, outcome: Outcome, steps: slice
    ) -> Terms:
        true, predicted = outcome[:, 1:][:, steps], predicted[:, steps]
        statistics, newton = network.statistics, 4 / network.unit
        shortfall = true.peak - predicted.peak
        errors = {
            "force": newton * (predicted.force - true.force).abs(),
            "peak": 0.4 * newton * shortfall.abs(),
            "peak_scale": 0.15 * newton * _pinball(shortfall.detach() - predicted.peak_scale, 0.99),
        }
        if predicted.proprio is not None and true.proprio.shape[-1]:
            errors["proprio"] = (
                0.02 * squash((predicted.proprio - true.proprio) / statistics.proprio.step).abs()
            )
        if true.height is not None:
            miss = (predicted.height - true.height).abs()
            errors["height"] = 0.03 * miss / statistics.height.std
            errors["height_scale"] = (
                0.1 * _pinball(miss.detach() - predicted.height_scale, 0.99) / statistics.height.std
            )
        if true.reward is not None:
            errors["reward"] = 0.01 * (predicted.reward - true.reward).abs()
        if true.slip is not None:
            true = replace(true, slip=(true.slip > SLIDING).float())
        for signal, weight in self.flags.items():
            if (values := getattr(true, signal)) is not None:
                errors[signal] = weight * _entropy(getattr(predicted, signal), values)
        return {name: _mean(error * true.recorded[..., None]) for name, error in errors.items()}

    def after_step(self, network: ResidualNetwork) -> None:
        """Nothing here follows the network."""
