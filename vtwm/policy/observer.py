"""From a robot's readings, one at a time, to the state of the default world model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vtwm.control.guard import Reading
from vtwm.datamodules.samples import Signals
from vtwm.episodes.schema import Layout
from vtwm.episodes.signals import Signal
from vtwm.episodes.symmetries import Symmetries
from vtwm.scaling import ChannelStatistics
from vtwm.world import senses
from vtwm.world.encoders import LAGS
from vtwm.world.ensemble import Ensemble
from vtwm.world.images import fitted
from vtwm.world.layers import Linear, normed, squash
from vtwm.world.network import BySignal

CODE, THUMBNAIL, WIDEST = 32, 32, 128
"""Numbers in a code; pixels along the longer side of what an image's is made from; channels without one."""
PRESENT, HISTORY, MEMORY = 3.0, 0.4, 0.35
"""The weights of features. Were they equal, the critics would know their few episodes by their pasts."""
VIEWS = 6
"""Of each channel, in what is recalled."""


class Code(nn.Module):
    """The principal components of an image or a grid. They stay fixed, so that no frame need be kept."""

    mean: Tensor
    axes: Tensor

    def __init__(self, signal: Signal) -> None:
        super().__init__()
        self.size = fitted(signal.shape, THUMBNAIL) if signal.is_image else None
        width = self.size[0] * self.size[1] * 3 if self.size else signal.width
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("axes", torch.zeros(width, CODE))

    def flat(self, values: Tensor) -> Tensor:
        if self.size:
            values = F.interpolate(values.permute(0, 3, 1, 2).float(), self.size, mode="bilinear")
        return values.flatten(1)

    def fit(self, values: Tensor) -> None:
        flat = self.flat(values)
        self.mean.copy_(flat.mean(0))
        _, strengths, axes = torch.svd_lowrank(flat - self.mean, min(2 * CODE, *flat.shape), niter=4)
        kept = axes[:, :CODE] * (strengths[:CODE] > 1e-3 * strengths[0])  # weaker ones are rounding errors
        self.axes.copy_(F.pad(kept, (0, CODE - kept.shape[1])))

    def forward(self, values: Tensor) -> Tensor:
        """(B, ...) → (B, CODE)"""
        return (self.flat(values) - self.mean) @ self.axes


def is_coded(signal: Signal) -> bool:
    return signal.observed and (len(signal.shape) > 1 or signal.width > WIDEST)


def series_layout(layout: Layout) -> Layout:
    """The signals whose history the world model reads, or that it forecasts."""
    kept = {name: signal for name, signal in layout.signals.items() if not is_coded(signal)}
    relative = {name: channels for name, channels in layout.symmetries.relative.items() if name in kept}
    return senses.windowed(
        replace(layout, signals=kept, symmetries=Symmetries(relative=relative)), 0, False, True
    )


class Observer(nn.Module):
    """Its state holds the world model's history, and a memory of the whole episode in running statistics.

    The first reading shows a sensor's offset. The extremes since then show what touch has found out, such
    as how much shear a surface bore.
    """

    present: Tensor
    rows: Tensor

    def __init__(self, layout: Layout, context: int, members: int, width: int, latent: int) -> None:
        """`context` counts the numbers that come beside the signals, such as a force limit."""
        super().__init__()
        self.world = Ensemble(series_layout(layout), members, width, latent)
        self.codes = BySignal({name: Code(s) for name, s in layout.signals.items() if is_coded(s)})
        self.series = {name: s.width for name, s in self.world.numeric.items() if s.observed}
        self.remembered = [name for name in layout.observed if name != "action"]
        channels = sum(self.series.get(name, CODE) for name in self.remembered)
        self.scaling = ChannelStatistics(channels, floor=1e-6)
        placed = torch.cat([self._absolute(name) for name in self.remembered])
        self.register_buffer("present", PRESENT * placed, persistent=False)
        self.sizes = [1, (max(LAGS) + 1) * sum(self.series.values()), *[channels] * 6]
        self.state_size = sum(self.sizes)
        self.feature_sizes = [self.world.feature_size, VIEWS * channels + context]
        self.description_size = 2 * sum(signal.width for signal in self.world.numeric.values())
        self.recall = Linear(members, self.feature_sizes[1], width)
        self.register_buffer("rows", torch.tensor([max(LAGS) - lag for lag in LAGS]), persistent=False)

    def _absolute(self, name: str) -> Tensor:
        """(channels,) 0 where only changes matter. Such a level would only tell the episodes apart."""
        weights = torch.ones(self.world.layout.width(name) or CODE)
        weights[self.world.layout.symmetries.relative.get(name, [])] = 0
        return weights

    def coded(self, reading: Reading) -> Reading:
        """With a code in place of each image or grid."""
        return reading | {name: code(reading[name]) for name, code in self.codes.named()}

    def fit(self, episodes: Sequence[Mapping[str, Tensor]], world: bool = True) -> None:
        """Measure coded episodes, (T, channels) for each signal. A trained `world` keeps its statistics."""
        self.scaling.fit(self._channels(episode).numpy() for episode in episodes)
        if world:
            self.world.fit([{name: x.numpy() for name, x in episode.items()} for episode in episodes])

    def _channels(self, reading: Mapping[str, Tensor]) -> Tensor:
        return torch.cat([reading[name] for name in self.remembered], dim=1)

    def observe(self, state: Tensor, reading: Reading) -> Tensor:
        """The state after a coded reading. The first stands in for those before it."""
        begun, past, _, first, fast, slow, high, low = state.split(self.sizes, dim=1)
        row, now = torch.cat([reading[name] for name in self.series], dim=1), self._channels(reading)
        later = torch.cat([past[:, row.shape[1] :], row], dim=1)
        running = [now, first, fast.lerp(now, 0.4), slow.lerp(now, 0.08), high.maximum(now), low.minimum(now)]
        initial = [torch.ones_like(begun), row.repeat(1, max(LAGS) + 1), now.repeat(1, 6)]
        return torch.where(begun > 0, torch.cat([begun, later, *running], dim=1), torch.cat(initial, dim=1))

    def history(self, state: Tensor) -> Signals:
        """As a `Window` has it."""
        past = state[:, 1 : 1 + self.sizes[1]].unflatten(1, (max(LAGS) + 1, -1)).index_select(1, self.rows)
        series = past.split(list(self.series.values()), dim=2)
        return Signals(zip(self.series, series, strict=True), step=state[:, :1, None])

    def features(self, state: Tensor, context: Tensor) -> Tensor:
        """(B, features). They take no weights, so training works them out once."""
        now, first, fast, *others = state.split(self.sizes, dim=1)[2:]
        scaling = self.scaling
        since = (torch.stack([now, *others], dim=1) - first[:, None]) / scaling.std
        recalled = [
            self.present * scaling.normalise(now).clamp(-8, 8),
            squash(2 * (now - fast) / scaling.step),
        ]
        recalled += [MEMORY * squash(2 * since).flatten(1), context]
        return torch.cat([self.world.features(self.history(state)), *recalled], dim=1)

    def described(self, episode: Mapping[str, Tensor]) -> Tensor:
        """(T, `description_size`): each signal's level and last change, which a state must tell."""
        parts = []
        for name, signal in self.world.numeric.items():
            values = episode.get(name, torch.zeros(len(episode["action"]), signal.width))
            statistics = self.world.statistics[name]
            change = values.diff(dim=0, prepend=values[:1]) / statistics.step
            parts += [squash(2 * statistics.normalise(values)) * self._absolute(name), squash(3 * change)]
        return torch.cat(parts, dim=1)

    def forward(self, features: Tensor) -> Tensor:
        """(M, B, latent): the world model's state."""
        own, recalled = features.split(self.feature_sizes, dim=1)
        # Left free, it grows until the recurrent cell cannot move it, and then actions seem to do nothing.
        return 0.4 * normed(self.world.state(HISTORY * own, self.recall(recalled)))

    def forecast(self, state: Tensor, features: Tensor, history: Signals, actions: Tensor) -> Signals:
        """(M, B, T, channels) each, from the world model's `state` and the `features` that it came from."""
        latent = self.world.latent(state, features[:, : self.feature_sizes[0]])
        return self.world.unroll_members(latent, history, actions)
