"""A small network for one step at a time, which stays true when it reads its own output for whole episodes.

The forecasting network gives the median of the next few steps after a long recorded history. Fed back, its
medians make soft impacts and its errors add up. This one reads three steps, is trained on its own rollouts,
and is told which episode it is in by a code, which holds what no reading shows yet, such as a mass.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from vtwm.datamodules.batches import PackedEpisodes
from vtwm.datamodules.samples import Signals
from vtwm.datamodules.windows import sampled_peak
from vtwm.episodes.schema import Layout
from vtwm.episodes.signals import Signal
from vtwm.scaling import SignalStatistics
from vtwm.world.layers import Block, Linear, normed, squash, stretch

PAST, WIDTH, CODE = 3, 96, 6
"""Earlier steps that it reads, hidden units, and numbers in an episode's code."""
LANDMARKS, NEIGHBOURS = 32, 16
"""States kept of each training episode, and the episodes whose codes a new start may get."""
STOP_SHARE = 0.01
"""A channel with this share of its readings at an extreme cannot pass it: a finger's force stops at zero."""
SWAP_SHARE = 0.15
"""Of samples whose targets are read out with another's touch, and with another's code. Imagined touch strays,
and a code may give away how its own episode ended, so what the inputs can tell must not hang on them."""


class Channels(nn.Module):
    """Some signals side by side, with each channel's statistics."""

    FACTS = ("mean", "std", "step", "change", "unit", "low", "high")
    mean: Tensor
    std: Tensor
    step: Tensor
    change: Tensor
    unit: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, signals: Sequence[Signal]) -> None:
        super().__init__()
        self.signals, self.width = signals, sum(signal.width for signal in signals)
        for fact in self.FACTS:
            self.register_buffer(fact, torch.ones(self.width))

    def fit(self, packed: PackedEpisodes) -> None:
        for signal, span in self.spans().items():
            statistics = SignalStatistics(signal)
            statistics.fit([x.numpy() for x in packed.signals[signal.name].split(packed.length.tolist())])
            for fact in self.FACTS:
                getattr(self, fact)[span] = getattr(statistics, fact)

    def spans(self) -> dict[Signal, slice]:
        ends = np.cumsum([signal.width for signal in self.signals]).tolist()
        return {s: slice(end - s.width, end) for s, end in zip(self.signals, ends, strict=True)}

    def joined(self, signals: dict[str, Tensor]) -> Tensor:
        empty = next(iter(signals.values()))[..., :0]  # there may be no such signals
        return torch.cat([empty, *(signals[s.name] for s in self.signals)], dim=-1)

    def named(self, values: Tensor) -> Signals:
        return Signals({signal.name: values[..., span] for signal, span in self.spans().items()})


class Transition(nn.Module):
    """A state is all observed signals side by side, S channels in their own units. Targets are never read."""

    absolute: Tensor
    touch: Tensor
    floor: Tensor
    ceiling: Tensor
    thresholds: Tensor
    event_values: Tensor
    landmarks: Tensor

    def __init__(self, layout: Layout, episodes: int) -> None:
        """`layout` has the numbers of a model's windows. `episodes` counts those that it is fitted to."""
        super().__init__()
        self.layout, signals = layout, layout.signals.values()
        self.state = Channels([s for s in signals if s.role in ("input", "forecast")])
        self.action = Channels([layout.signals["action"]])
        self.targets = Channels([s for s in signals if not s.observed and s.threshold is None])
        self.events = Channels([s for s in signals if s.threshold is not None])
        relative = layout.symmetries.relative
        absolute = [i not in relative.get(s.name, ()) for s in self.state.signals for i in range(s.width)]
        touch = [s.role == "forecast" for s in self.state.signals for _ in range(s.width)]
        thresholds = [s.threshold for s in self.events.signals for _ in range(s.width)]
        states, actions = self.state.width, self.action.width
        self.register_buffer("absolute", torch.tensor(absolute).float(), persistent=False)
        self.register_buffer("touch", torch.tensor(touch), persistent=False)
        self.register_buffer("thresholds", torch.tensor(thresholds), persistent=False)
        self.register_buffer("floor", torch.zeros(states))
        self.register_buffer("ceiling", torch.zeros(states))
        self.register_buffer("event_values", torch.zeros(2, self.events.width))
        self.register_buffer("landmarks", torch.zeros(episodes, LANDMARKS, states))
        self.codes = nn.Parameter(torch.zeros(episodes, CODE))
        motion = PAST * states + (PAST + 1) * actions
        self.linear = Linear(1, motion, states, gain=0)
        self.hidden = nn.Sequential(
            Linear(1, 2 * states + 2 * motion + CODE, WIDTH), Block(1, WIDTH), Block(1, WIDTH)
        )
        self.last = Linear(1, WIDTH, states, gain=0.05)
        self.readout = nn.Sequential(
            Linear(1, 3 * states + actions + CODE, WIDTH // 2),
            Block(1, WIDTH // 2),
            Linear(1, WIDTH // 2, self.targets.width + self.events.width, gain=0.05),
        )

    def measure(self, packed: PackedEpisodes) -> None:
        """Take statistics, bounds and landmarks from the training episodes."""
        for channels in (self.state, self.action, self.targets, self.events):
            channels.fit(packed)
        states, spread = self.state.joined(packed.signals), self.state.high - self.state.low
        for bound, extreme, outwards in (
            (self.floor, self.state.low, -1),
            (self.ceiling, self.state.high, 1),
        ):
            stops = ((states - extreme).abs() <= 1e-3 * spread).float().mean(0) >= STOP_SHARE
            bound.copy_(extreme + outwards * spread * ~stops)
        events = self.events.joined(packed.signals)
        sides = torch.stack([events <= self.thresholds, events > self.thresholds])
        self.event_values.copy_((events * sides).sum(1) / sides.sum(1).clamp(min=1))
        steps = (torch.linspace(0, 1, LANDMARKS) * (packed.length[:, None] - 1)).round().long()
        self.landmarks.copy_(self._level(states[packed.first[:, None] + steps]))

    def draw_codes(self, state: Tensor, rng: np.random.Generator) -> Tensor:
        """(B, CODE): for each state (B, S), the code of a training episode that passed near it."""
        level = self._level(state)
        nearest = np.stack([torch.cdist(level, each).amin(1).numpy() for each in self.landmarks], axis=1)
        ranked = (nearest + 0.05 * rng.random(nearest.shape)).argsort(1)  # equal starts must not always tie
        choices = np.clip(len(self.codes) // 8, 1, NEIGHBOURS)
        return self.codes[ranked[np.arange(len(state)), rng.integers(choices, size=len(state))]]

    def _level(self, state: Tensor) -> Tensor:
        return 2 * self.absolute * (state - self.state.mean) / self.state.std

    def _place(self, state: Tensor) -> list[Tensor]:
        """Levels, and signs, as zero is where contact begins."""
        return [self._level(state), self.absolute * state / (state.abs() + self.state.std / 25)]

    def _scaled(self, actions: Tensor) -> Tensor:
        """About zero for a rate, and about its mean for an absolute position."""
        mean, std = self.action.mean, self.action.std
        return (actions - mean * (mean.abs() > std)) / std

    def forward(self, states: Tensor, actions: Tensor, code: Tensor) -> Tensor:
        """The next state (B, S), not yet `bounded`, after `states` (B, PAST + 1, S) and an action each."""
        changes, scaled = states.diff(dim=1), self._scaled(actions).flatten(1)
        motion = torch.cat([(changes / self.state.step).flatten(1), scaled], dim=1)
        fine = squash(torch.cat([(changes * (2 / self.state.change)).flatten(1), 10 * scaled], dim=1)) / 2
        hidden = self.hidden(torch.cat([*self._place(states[:, -1]), motion.clamp(-5, 5), fine, code], dim=1))
        change = self.linear(motion) + 0.3 * stretch(self.last(normed(hidden)))
        return states[:, -1] + self.state.step * change[0]

    def bounded(self, state: Tensor, before: Tensor) -> Tensor:
        """A start outside the bounds does not jump to them."""
        return state.clamp(self.floor.minimum(before.detach()), self.ceiling.maximum(before.detach()))

    def read_out(self, before: Tensor, action: Tensor, state: Tensor, code: Tensor) -> tuple[Tensor, Tensor]:
        """The targets (B, channels) of a step from `before` to `state`, and its events' logits."""
        seen = torch.stack([*self._place(state), 0.3 * squash((state - before) / self.state.step)])
        if self.training:
            swapped = torch.rand(2, len(state), 1) < SWAP_SHARE
            seen = torch.where(swapped[0] & self.touch, seen.flip(1), seen)
            code = torch.where(swapped[1], code.flip(0), code)
        outputs = self.readout(torch.cat([*seen, 0.3 * squash(self._scaled(action)), code], dim=1))[0]
        outputs, logits = outputs.split([self.targets.width, self.events.width], dim=1)
        targets = self.targets.mean + self.targets.std * outputs
        if "force" in self.layout.observed:  # the peak, by how far it lies above the step's two ends
            ends = [sampled_peak(self.state.named(x)["force"], self.layout) for x in (before, state)]
            span = self.targets.spans()[self.layout.signals["peak"]]
            targets[:, span] = torch.maximum(*ends) + (self.targets.unit * outputs)[:, span]
        return targets, logits

    def step(self, states: Tensor, actions: Tensor, code: Tensor) -> Signals:
        """(B, channels) of every signal at the next step, from the arguments of `forward`."""
        state = self.bounded(self(states, actions, code), states[:, -1])
        targets, logits = self.read_out(states[:, -1], actions[:, -1], state, code)
        events = torch.where(logits > 0, self.event_values[1], self.event_values[0])
        return self.state.named(state) | self.targets.named(targets) | self.events.named(events)
