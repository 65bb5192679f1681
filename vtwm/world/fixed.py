"""What networks of a fixed set of signals share: the study's, and the default of format 1."""

from collections.abc import Mapping, Sequence

import numpy as np
from torch import Tensor, nn

from vtwm.datamodules.samples import Signals
from vtwm.episodes.schema import Layout
from vtwm.episodes.signals import Signal
from vtwm.scaling import ChannelStatistics
from vtwm.world.network import Dynamics


class Statistics(nn.Module):
    """Of the study's signals, in the training episodes only."""

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.force = ChannelStatistics(layout.width("force"), floor=0.01)
        self.peak = ChannelStatistics(len(layout.normals) or 1, floor=0.01)
        self.proprio = ChannelStatistics(layout.width("proprio"), floor=0.005)
        self.action = ChannelStatistics(layout.width("action"), floor=0.05)
        self.height = ChannelStatistics(1, floor=0.001)

    def fit(self, episodes: Sequence[Mapping[str, np.ndarray]]) -> None:
        """Measure episodes given as signal name → (T, channels)."""
        for signal, statistics in self.named_children():
            if signal in episodes[0]:
                statistics.fit(episode[signal] for episode in episodes)  # type: ignore[operator]


class FixedDynamics(Dynamics):
    """A network of the study's own signals: force, proprioception, actions and one camera."""

    statistics: Statistics
    forecasts: tuple[str, ...] = ("force", "peak", "height", "support", "contact", "reward")

    def __init__(self, layout: Layout, touch: bool) -> None:
        super().__init__(layout)
        self.touch, self.normals = touch, list(layout.normals)
        self.statistics = Statistics(layout)

    def fit(self, episodes: Sequence[Mapping[str, np.ndarray]]) -> None:
        self.statistics.fit(episodes)

    def outputs(self) -> list[Signal]:
        return [signal for signal in super().outputs() if signal.name in self.forecasts]

    def unit(self, name: str) -> Tensor:
        if name == "proprio":
            return self.statistics.proprio.step
        return self.statistics.height.std if name == "height" else self.statistics.force.std.mean() / 4


def proprioception(history: Signals) -> Tensor:
    """(B, H, P), with no channels where the episodes have none."""
    return history.get("proprio", history.force[..., :0])
