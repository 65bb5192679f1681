"""What the world-model networks share."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor, nn

from vtwm.datamodules.samples import History, Tensors, WindowShape
from vtwm.episodes.schema import Layout
from vtwm.scaling import ChannelStatistics


@dataclass
class Prediction(Tensors):
    """(B, T, ...) each, after each action."""

    force: Tensor
    """(B, T, C) N"""
    peak: Tensor
    """(B, T, fingers) N"""
    peak_scale: Tensor
    """(B, T, fingers) the calibrated margin times this is the peak's bound."""
    height: Tensor
    """(B, T, 1) m"""
    height_scale: Tensor
    support: Tensor
    """(B, T, 1) logit"""
    contact: Tensor
    """(B, T, fingers) logits"""
    reward: Tensor
    proprio: Tensor | None = None
    slip: Tensor | None = None
    """(B, T, 1) logit that the object is sliding in the hand."""
    dropped: Tensor | None = None
    """(B, T, 1) logit"""


class Statistics(nn.Module):
    """Of the training episodes only."""

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.force = ChannelStatistics(layout.width("force"), floor=0.01)
        self.peak = ChannelStatistics(len(layout.normals), floor=0.01)
        self.proprio = ChannelStatistics(layout.width("proprio"), floor=0.005)
        self.action = ChannelStatistics(layout.width("action"), floor=0.05)
        self.height = ChannelStatistics(1, floor=0.001)

    def fit(self, episodes: Sequence[dict[str, np.ndarray]]) -> None:
        """Measure episodes given as signal name → (T, channels)."""
        for signal, statistics in self.named_children():
            if signal in episodes[0]:
                statistics.fit(episode[signal] for episode in episodes)  # type: ignore[operator]


class Network(nn.Module):
    """Encodes a history into a latent, and unrolls that under actions."""

    window: WindowShape
    latent_size: int

    def __init__(self, layout: Layout, touch: bool) -> None:
        super().__init__()
        self.layout, self.touch = layout, touch
        self.normals = list(layout.normals)
        self.statistics = Statistics(layout)

    def encode(self, history: History) -> Tensor:
        """(B, latent_size)"""
        raise NotImplementedError

    def unroll(self, latent: Tensor, history: History, actions: Tensor) -> Prediction:
        """What follows each of `actions` (B, T, A). Step k depends on the first k actions only."""
        raise NotImplementedError

    def forward(self, history: History, actions: Tensor) -> Prediction:
        return self.unroll(self.encode(history), history, actions)
