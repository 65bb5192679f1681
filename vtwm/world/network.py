"""What a world model's network is. Subclass `Dynamics` to plug in your own."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from vtwm.datamodules.samples import Signals, WindowShape
from vtwm.episodes.schema import Layout
from vtwm.episodes.signals import Signal
from vtwm.errors import InputError
from vtwm.scaling import SignalStatistics

SCALE = "_scale"
"""Ends the name under which a prediction has the size of a signal's error."""
FALLBACK = "_fallback"
"""Likewise, a plainer forecast to move towards when the network errs. By default it holds the signal."""


class BySignal(nn.ModuleDict):
    """A module for each signal, whatever the signal is called."""

    def __init__(self, modules: Mapping[str, nn.Module]) -> None:
        # A dictionary of modules takes no key that is one of its attributes, such as `type`.
        taken = dir(nn.ModuleDict())
        keys = {name: name + "-" * (name in taken) for name in modules}
        super().__init__({keys[name]: module for name, module in modules.items()})

    def __getitem__(self, name: str) -> Any:
        return super().__getitem__(name if name in self else name + "-")

    def named(self) -> list[tuple[str, Any]]:
        return [(key.removesuffix("-"), module) for key, module in self.items()]


class Dynamics(nn.Module):
    """Encodes a history into a latent, and unrolls that under actions.

    A prediction has (B, T, channels) under each signal's name, in the signal's unit, or a logit for an event.
    Under `NAME_scale` it may have the size of that error, which the band then follows.
    """

    window = WindowShape(lags=(0,))
    """The past steps and frames that it reads."""
    latent_size: int
    members = 1
    estimated: Sequence[str] = ()
    """The targets whose present values its cameras estimate."""
    statistics: Any

    def __init__(self, layout: Layout) -> None:
        """`layout` has the signals as windows carry them: a `peak` with any force, and images' latents."""
        super().__init__()
        self.layout = layout
        self.numeric = {name: signal for name, signal in layout.signals.items() if not signal.is_image}
        self.statistics = BySignal({name: SignalStatistics(signal) for name, signal in self.numeric.items()})

    def fit(self, episodes: Sequence[Mapping[str, np.ndarray]]) -> None:
        """Measure the training episodes, given as signal name → (T, channels), before training."""
        for name, statistics in self.statistics.named():
            statistics.fit([episode[name] for episode in episodes])

    def unit(self, name: str) -> Tensor:
        """A typical error of a signal, by which losses on different signals can be added."""
        return self.statistics[name].unit

    def outputs(self) -> list[Signal]:
        """The signals that a prediction has. By default, all whose role is forecast or target."""
        return [signal for signal in self.numeric.values() if signal.role in ("forecast", "target")]

    def hidden_layers(self) -> list[nn.Parameter]:
        """Weights (members, inputs, outputs) to train with Muon, in place of AdamW."""
        return []

    def encode(self, history: Signals) -> Tensor:
        """(B, latent_size), from a `Window.history`."""
        raise NotImplementedError

    def perceive(self, history: Signals) -> tuple[Tensor, list[Tensor]]:
        """The latent, and from each camera the `estimated` targets, normalised: (members, B, channels)."""
        return self.encode(history), []

    def unroll(self, latent: Tensor, history: Signals, actions: Tensor) -> Mapping[str, Tensor]:
        """The prediction for `actions` (B, T, A). Step k depends on the first k actions only."""
        raise NotImplementedError

    def unroll_members(self, latent: Tensor, history: Signals, actions: Tensor) -> Signals:
        """(members, B, T, channels) each. One latent and history may serve all B plans."""
        rows = torch.arange(len(latent), device=latent.device).expand(len(actions))
        predicted = Signals(self.unroll(latent[rows], history[rows], actions))
        for signal in self.outputs():
            found = tuple(predicted[signal.name].shape) if signal.name in predicted else "absent"
            if found != (shape := (*actions.shape[:2], signal.width)):
                raise InputError(
                    f"{type(self).__name__}.unroll: {signal.name} must be {shape}, but is {found}"
                )
        return predicted[None]

    def forward(self, history: Signals, actions: Tensor) -> Signals:
        return Signals(self.unroll(self.encode(history), history, actions))

    def rollout(self, history: Signals, plans: Tensor) -> Signals:
        """(B, K, T, channels) each, for K `plans` (B, K, T, A) from each history, which is encoded once."""
        latent = self.encode(history)
        rows = torch.arange(len(latent), device=latent.device).repeat_interleave(plans.shape[1])
        predicted = self.unroll(latent[rows], history[rows], plans.flatten(0, 1))
        return Signals(predicted).map(lambda values: values.unflatten(0, plans.shape[:2]))
