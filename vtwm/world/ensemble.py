"""The default network: a few small members that forecast every signal's change from its measured value."""

from collections.abc import Sequence

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from vtwm.datamodules.samples import FIRST, Signals, WindowShape
from vtwm.datamodules.windows import sampled_peak
from vtwm.episodes.schema import Layout
from vtwm.episodes.signals import Signal
from vtwm.world import encoders, heads, scales
from vtwm.world.layers import GRU, Block, Linear, consensus, normed
from vtwm.world.network import FALLBACK, SCALE, BySignal, Dynamics

PAST_ACTIONS = 6


class Ensemble(Dynamics):
    def __init__(
        self, layout: Layout, members: int, width: int, latent: int, estimated: Sequence[str] = ()
    ) -> None:
        """Each camera learns to estimate the present values of the `estimated` targets."""
        super().__init__(layout)
        self.estimated = estimated
        self.members, self.latent_size = members, members * (latent + scales.WIDTH)
        # Without actions, how far an episode has come is the best hint of what the robot does next.
        self.since_start = "action" not in layout.signals
        sizes = {name: signal.shape[:2] for name, signal in layout.signals.items() if signal.is_image}
        lags = (FIRST,) * self.since_start + encoders.LAGS
        self.window = WindowShape(lags, frames=int(bool(sizes)), sizes=sizes)  # type: ignore[arg-type]
        relative = layout.symmetries.relative
        self.series = BySignal(
            {
                name: encoders.SeriesEncoder(signal, relative.get(name, ()), self.since_start)
                for name, signal in self.numeric.items()
                if signal.role in ("input", "forecast")
            }
        )
        channels = {"camera": sum(map(layout.width, estimated)), "tactile": 0}
        self.images = BySignal(
            {
                name: encoders.ImageEncoder(members, size, width, channels[layout.signals[name].kind])
                for name, size in self.window.sizes.items()
            }
        )
        actions = 2 * layout.width("action")
        others = len(encoders.CLOCKS) if self.since_start else PAST_ACTIONS * actions
        features = sum(each.size for _, each in self.series.named()) + others + 1
        self.feature_size, self.first = features, Linear(members, features, width)
        self.blocks = nn.Sequential(Block(members, width), Block(members, width))
        self.summary = Linear(members, width, latent)
        self.dynamics = GRU(members, actions or 1, latent)
        self.hidden = Linear(members, latent, latent)
        self.heads = BySignal({name: self._head(s) for name, s in self.numeric.items() if name != "action"})
        # With actions, an extrapolation that ignores them would be no better than holding a signal.
        extrapolated = [name for name, s in self.numeric.items() if s.role == "forecast" and self.since_start]
        self.fallbacks = BySignal({name: heads.Extrapolation(members) for name in extrapolated})
        self.sizes = [head.size for _, head in self.heads.named()]
        self.last = Linear(members, latent, sum(self.sizes), gain=0.02)  # training begins at persistence
        self.scaled = {s.name: s.width for s in self.outputs() if s.threshold is None}
        self.scales = scales.Scales(members, features, 2 * actions, sum(self.scaled.values()))

    def _head(self, signal: Signal) -> nn.Module:
        if signal.role == "forecast":
            return heads.ForecastHead(signal, self.members, self.since_start)
        if signal.role == "input":
            return heads.DriftHead(signal)
        felt = signal.name == "peak" and self.layout.signals["force"].observed
        return heads.PeakHead(signal) if felt else heads.TargetHead(signal)

    def hidden_layers(self) -> list[nn.Parameter]:
        layers = [self.first, *self.blocks.modules(), self.summary, self.dynamics.recurrent, self.hidden]
        return [layer.weight for layer in layers if isinstance(layer, Linear)]

    def features(self, history: Signals) -> Tensor:
        """(B, features) of the numbers in a history. They take no weights, so they can be kept.

        Training says in `mirrored` (B, 1) which samples it mirrored, so that a robot that is not quite
        symmetric does not mislead it.
        """
        step = history["step"][:, 0]
        parts = [encoder(history[name], self.statistics[name]) for name, encoder in self.series.named()]
        if self.since_start:
            parts.append(encoders.clock_features(step))
        else:
            recent = history.action[:, -PAST_ACTIONS:]
            parts.append(encoders.action_features(recent, self.statistics["action"]).flatten(1))
        return torch.cat([*parts, history.get("mirrored", 0 * step)], dim=1)

    def state(self, features: Tensor, added: Tensor | float = 0.0) -> Tensor:
        """(M, B, latent). `added` (M, B, width) is what else is known, such as a camera's view."""
        return self.summary(normed(self.blocks(self.first(features) + added)))

    def advance(self, state: Tensor, actions: Tensor) -> Tensor:
        """(M, B, T, latent): the states that `actions` (B, T, A) lead to."""
        return self.dynamics(state, encoders.action_features(actions, self.statistics["action"]))

    def latent(self, state: Tensor, features: Tensor) -> Tensor:
        """(B, latent_size), as `unroll` takes it."""
        return rearrange(torch.cat([state, self.scales.encode(features)], dim=2), "m b d -> b (m d)")

    def encode(self, history: Signals) -> Tensor:
        return self.perceive(history)[0]

    def perceive(self, history: Signals) -> tuple[Tensor, list[Tensor]]:
        """An absent camera adds nothing, and one with fewer rows than the rest serves the first of them."""
        features = self.features(history)
        sights = [encoder(history[name][:, -1]) for name, encoder in self.images.named() if name in history]
        added = sum(F.pad(sight, (0, 0, 0, len(features) - sight.shape[1])) for sight, _ in sights)
        estimates = [estimate for _, estimate in sights if estimate is not None]
        return self.latent(self.state(features, added), features), estimates

    def unroll_members(self, latent: Tensor, history: Signals, actions: Tensor) -> Signals:
        latent = rearrange(latent, "b (m d) -> m b d", m=self.members)
        driving, plan = actions.new_ones(1, actions.shape[1], 1), actions[:1]
        if not self.since_start:
            driving, summed = (
                encoders.action_features(x, self.statistics["action"])
                for x in (actions, actions.cumsum(1) / 3)
            )
            plan = torch.cat([driving, summed], dim=2)
        states = self.dynamics(latent[..., : -scales.WIDTH], driving)
        outputs = self.last(F.silu(self.hidden(normed(states.flatten(1, 2))))).float()
        outputs = outputs.unflatten(1, states.shape[1:3]).expand(-1, len(actions), -1, -1)
        predicted = Signals()
        for (name, head), own in zip(self.heads.named(), outputs.split(self.sizes, dim=-1), strict=True):
            past = history.get(name)
            if isinstance(head, heads.PeakHead):
                past = heads.higher_sample(history.force[:, -1:], predicted.force, self.layout)
            with torch.autocast(own.device.type, enabled=False):
                predicted[name] = head(own, past, self.statistics[name])
        for name, fallback in self.fallbacks.named():
            with torch.autocast(latent.device.type, enabled=False):
                plain = fallback(history[name], self.statistics[name], actions.shape[1])
            predicted[name + FALLBACK] = plain.expand_as(predicted[name])
        sizes = self.scales(latent[..., -scales.WIDTH :], plan).expand(-1, len(actions), -1, -1)
        for name, size in zip(self.scaled, sizes.split([*self.scaled.values()], dim=3), strict=True):
            predicted[name + SCALE] = size * self.unit(name)
        return predicted if self.training else self._finished(predicted)

    def _finished(self, predicted: Signals) -> Signals:
        """What would cut off gradients in training."""
        if "force" in predicted:
            least = self.statistics["force"].low.clamp(max=0)
            pushing = torch.full_like(least, -torch.inf)
            for channel in self.layout.normals:  # fingers cannot pull
                pushing[channel] = least[channel]
            for name in predicted.keys() & {"force", "force" + FALLBACK}:
                predicted[name] = predicted[name].maximum(pushing)
            predicted["peak"] = predicted.peak.maximum(sampled_peak(predicted.force, self.layout))
        return predicted

    def unroll(self, latent: Tensor, history: Signals, actions: Tensor) -> Signals:
        return self.unroll_members(latent, history, actions).map(consensus)
