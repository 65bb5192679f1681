"""The study's training loss: named terms, (B,) each, that add up."""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vtwm.datamodules.samples import Signals, Window
from vtwm.world.objectives import Terms
from vtwm.world.paper import PaperNetwork


def _mean(values: Tensor) -> Tensor:
    return values.flatten(1).mean(1)


def _huber(predicted: Tensor, true: Tensor) -> Tensor:
    return _mean(F.huber_loss(predicted.float(), true, reduction="none"))


def _entropy(logits: Tensor, true: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits.float(), true, reduction="none")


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
        senses = [name for name in ("force", "proprio", "image") if name in past]
        stretch = Signals({name: torch.cat([past[name][:, 1:], true[name][:, 1:]], dim=1) for name in senses})
        return self.target(stretch, network.statistics)

    @torch.no_grad()
    def after_step(self, network: PaperNetwork) -> None:
        for slow, fast in zip(self.target.parameters(), network.encoder.parameters(), strict=True):
            slow.lerp_(fast, 0.01)


def thumbnails(images: Tensor) -> Tensor:
    """(..., 64, 64, 3) uint8 → (..., 16, 16, 3) from 0 to 1. Rows first, as those sums are contiguous."""
    rows = images.unflatten(-3, (16, 4)).sum(-3, dtype=torch.int16)
    return torch.stack(rows.unflatten(-2, (16, 4)).unbind(-2)).sum(0, dtype=torch.int16) / (16 * 255)
