"""Fits a `Transition` to a run's training episodes, on rollouts of its own under the recorded actions."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from vtwm.datamodules.batches import PackedEpisodes
from vtwm.episodes.schema import Layout
from vtwm.imagined.transition import PAST, Transition
from vtwm.world.layers import Linear, noisy
from vtwm.world.muon import Muon

BATCH, UNROLL, LR = 128, 8, 4e-3
NOISE = 0.3
"""On a rollout's first, recorded states, in usual changes. Without it, long rollouts oscillate."""
CODE_NOISE, CODE_COST = 0.3, 0.005
"""These keep a code to what helps over a whole episode."""


@torch.inference_mode(False)
@torch.enable_grad()
def fit(layout: Layout, packed: PackedEpisodes, updates: int, seed: int = 0) -> Transition:
    torch.default_generator.manual_seed(seed)
    network = Transition(layout, len(packed.length))
    network.measure(packed)
    parts = network.state, network.action, network.targets, network.events
    recorded = [channels.joined(packed.signals) for channels in parts]
    episodes = torch.repeat_interleave(packed.length)
    priority = _priority(network, recorded[0], episodes)
    optimizer = _optimizer(network)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / 50, 1 - step / updates)
    )
    for starts in torch.multinomial(priority, updates * BATCH, replacement=True).view(updates, BATCH):
        episode = episodes[starts]
        steps = (starts - packed.first[episode])[:, None] + torch.arange(-PAST, UNROLL + 1)
        rows, code = packed.rows(episode, steps), network.codes[episode]
        states, actions, targets, events = (values[rows] for values in recorded)
        errors = _errors(network, states, actions, targets, events, noisy(code, CODE_NOISE))
        inside = steps[:, PAST + 1 :] < packed.length[episode, None]
        losses = (errors * inside).mean(1) + CODE_COST * code.square().sum(1)
        optimizer.zero_grad()
        (losses * priority.mean() / priority[starts]).mean().backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        schedule.step()
    return network.eval().requires_grad_(False)


def _priority(network: Transition, states: Tensor, episodes: Tensor) -> Tensor:
    """(rows,) how often to start at each row: more often before a change, and then with less weight."""
    changes = (states.diff(dim=0).abs() / network.state.change).mean(1) * (episodes.diff() == 0)
    return (F.pad(changes, (0, UNROLL)).unfold(0, UNROLL, 1).mean(1) + 0.5).clamp(max=6)


def _optimizer(network: Transition) -> Muon:
    hidden = [layer.weight for layer in network.hidden.modules() if isinstance(layer, Linear)]
    others = [x for x in network.parameters() if x not in {*hidden, network.codes}]
    groups: list[dict[str, Any]] = [
        {"params": others},
        {"params": hidden, "orthogonal": True, "lr": 4 * LR},
        {"params": [network.codes], "lr": 12 * LR, "weight_decay": 0},
    ]
    return Muon(groups, LR, betas=(0.9, 0.98), weight_decay=0.1, fused=True)


def _errors(
    network: Transition, states: Tensor, actions: Tensor, targets: Tensor, events: Tensor, code: Tensor
) -> Tensor:
    """(B, UNROLL), from recorded rows (B, PAST + 1 + UNROLL, channels) with the action that led to each."""
    known, future = states[:, : PAST + 1], slice(PAST + 1, None)
    size = network.state.change * (network.ceiling > network.floor) * torch.rand(len(states), 1, 1)
    rolled, raw = list((known + NOISE * size * torch.randn_like(known)).unbind(1)), []
    for step in range(UNROLL):
        raw.append(network(torch.stack(rolled[step:], dim=1), actions[:, step + 1 : step + PAST + 2], code))
        rolled.append(network.bounded(raw[-1], states[:, PAST]))
    imagined, true = torch.stack(rolled[PAST:], dim=1).detach(), states[:, future]
    # A state that is wrongly held at a bound still gets its gradient.
    misses = (torch.stack(raw, dim=1) - true) * (imagined[:, 1:] != true) / network.state.change
    steps = imagined[:, :-1], actions[:, future], imagined[:, 1:], code[:, None].expand(-1, UNROLL, -1)
    read = network.read_out(*(x.flatten(0, 1) for x in steps))
    values, logits = (x.unflatten(0, true.shape[:2]) for x in read)
    happened = (events[:, future] > network.thresholds).float()
    return (
        misses.abs().sum(2)
        + ((values - targets[:, future]).abs() / (3 * network.targets.unit)).sum(2)
        + F.binary_cross_entropy_with_logits(logits, happened, reduction="none").sum(2)
    )
