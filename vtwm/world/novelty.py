"""How unlike the training episodes a state is, and the actions that are planned from it."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from vtwm.datamodules.samples import Signals
from vtwm.episodes.schema import Layout
from vtwm.world.layers import squash

STATES, PLANS, CANDIDATES = 1536, 768, 15_000
"""References of each kind, and the most samples that they are chosen from."""
STEPS = 5
"""The most planned actions that count."""
INPUT_WEIGHT = 4.0
"""A new object moves the fingers by a small part of their travel, while forces vary widely anyway."""


class Novelty(nn.Module):
    """Distances to the nearest of some training samples. Each fold has its own, from the other folds.

    A state is the robot's inputs alone, where it has any: they show a new object before it is touched.
    A plan is all signals, with the actions that follow.
    """

    weights: Tensor
    mean: Tensor
    std: Tensor
    action_std: Tensor
    in_state: Tensor
    state_references: Tensor
    plan_references: Tensor

    def __init__(self, layout: Layout, folds: int, horizon: int) -> None:
        super().__init__()
        self.steps = min(horizon, STEPS)
        signals = [s for s in layout.signals.values() if s.role in ("input", "forecast") and not s.is_image]
        self.names, weights, inputs = [signal.name for signal in signals], [], []
        for signal in signals:
            weight = (INPUT_WEIGHT if signal.role == "input" else 1) / max(signal.width / 9, 1) ** 0.5
            relative = layout.symmetries.relative.get(signal.name, ())
            weights += [weight * (channel not in relative) for channel in range(signal.width)]
            inputs += [signal.role == "input"] * signal.width
        self.states, actions = len(weights), layout.width("action")
        in_state = [i for i, weight in enumerate(weights) if weight and (inputs[i] or not any(inputs))]
        self.register_buffer("in_state", torch.tensor(in_state, dtype=torch.long), persistent=False)
        self.register_buffer("weights", torch.tensor(weights), persistent=False)
        self.register_buffer("mean", torch.zeros(self.states))
        self.register_buffer("std", torch.ones(self.states))
        self.register_buffer("action_std", torch.ones(actions))
        self.register_buffer("state_references", torch.zeros(folds, STATES, len(in_state)))
        self.register_buffer("plan_references", torch.zeros(folds, PLANS, self.states + 2 * actions))

    def _state(self, values: Tensor) -> Tensor:
        return self.weights * ((values - self.mean) / self.std).asinh()

    def _plan(self, actions: Tensor) -> Tensor:
        """(B, T, A) → (B, 2 A): the first action and the mean one, on a scale that resolves small ones."""
        both = torch.cat([actions[:, 0], actions[:, : self.steps].mean(1)], dim=1)
        return squash(10 * both / self.action_std.repeat(2))

    def fit(self, episodes: Sequence[Mapping[str, np.ndarray]], folds: Sequence[int]) -> None:
        """From training episodes as windows carry them, and each one's fold, or −1."""
        every = sum(len(episode["action"]) for episode in episodes) // CANDIDATES + 1
        states, plans, owners = [], [], []
        for index, (episode, fold) in enumerate(zip(episodes, folds, strict=True)):
            length = len(actions := episode["action"])
            rows = np.arange(min(index % every, length - 1), length, every)
            states.append(np.hstack([actions[rows, :0], *(episode[name][rows] for name in self.names)]))
            plans.append(actions[(rows[:, None] + np.arange(1, self.steps + 1)).clip(max=length - 1)])
            owners.append(np.full(len(rows), fold))
        state, plan, owner = (
            torch.from_numpy(np.concatenate(x)).to(self.mean.device) for x in (states, plans, owners)
        )
        self.mean.copy_(state.mean(0))
        for saved, values in ((self.std, state), (self.action_std, plan[:, 0])):
            spread = (values - values.mean(0)).square().mean(0).sqrt()
            saved.copy_(torch.where(spread > 1e-6 * values.abs().mean(0), spread, 1.0))
        samples = torch.cat([self._state(state), self._plan(plan)], dim=1)
        for fold in range(len(self.plan_references)):
            others = samples[owner != fold] if (owner != fold).any() else samples
            self.state_references[fold] = _spread_out(others[:, self.in_state], STATES)
            self.plan_references[fold] = _spread_out(others, PLANS)

    def forward(self, history: Signals, actions: Tensor) -> tuple[Tensor, Tensor]:
        """(folds, B) each: of the state, and of the plan `actions` (B, T, A). One history may serve all B."""
        present = [history[name][:, -1] for name in self.names]
        state = self._state(torch.cat([history["step"][:, 0, :0], *present], dim=1))
        signals, plans = self.plan_references.split([self.states, 2 * actions.shape[2]], dim=2)
        both = _squared_distances(state, signals) + _squared_distances(self._plan(actions), plans)
        own = _squared_distances(state[:, self.in_state], self.state_references)
        return own.amin(2).clamp(min=0).sqrt(), both.amin(2).clamp(min=0).sqrt()


def _squared_distances(points: Tensor, references: Tensor) -> Tensor:
    """(B, D) and (folds, R, D) → (folds, B, R)"""
    lengths = points.square().sum(1)[:, None] + references.square().sum(2)[:, None]
    return lengths.baddbmm_(points.expand(len(references), -1, -1), references.mT, alpha=-2)


def _spread_out(samples: Tensor, count: int) -> Tensor:
    """Each is the farthest from those before it, so that rare states have a reference too."""
    lengths, chosen = samples.square().sum(1), [samples.new_zeros((), dtype=torch.long)]
    nearest = torch.full_like(lengths, torch.inf)
    for _ in range(min(count, len(samples)) - 1):
        last = chosen[-1]
        nearest = nearest.minimum(torch.addmv(lengths + lengths[last], samples, samples[last], alpha=-2))
        chosen.append(nearest.argmax())
    return samples[torch.stack(chosen)][torch.arange(count) % len(chosen)]
