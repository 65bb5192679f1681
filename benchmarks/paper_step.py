"""The `paper` preset's training step, against the same step written the usual PyTorch way.

python benchmarks/paper_step.py [--steps N] [--threads N]

A step is cutting a batch, the losses, the gradients, clipping, AdamW and the target encoder's update.
Both ways hold their episodes in memory, and share the weights' shapes and the optimiser. They take turns.
"""

import argparse
import copy
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset

from vtwm.datamodules.batches import Batches
from vtwm.datamodules.samples import HORIZON
from vtwm.datamodules.windows import WindowSampler
from vtwm.episodes.store import Store
from vtwm.experiments.collection import Recipe, collect
from vtwm.results import Table
from vtwm.world.module import WorldModel
from vtwm.world.paper import HISTORY

BATCH, STRIDE, CLIP = 64, 3, 20.0
Terms = dict[str, Tensor]


class SingleWindows(Dataset):
    """A window at a time: its six histories, with their frames stacked as channels, and its targets."""

    def __init__(self, store: Store) -> None:
        self.episodes = [
            {signal: torch.from_numpy(values) for signal, values in store.read(name).signals().items()}
            for name in store.entries
        ]
        for episode in self.episodes:
            episode["image"] = episode["image"].permute(0, 3, 1, 2).contiguous()
        self.windows = [
            (e, start) for e in self.episodes for start in range(0, len(e["force"]) - HORIZON, STRIDE)
        ]

    def __len__(self) -> int:
        return len(self.windows)

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        episode, start = self.windows[index]
        steps = torch.arange(start, start + HORIZON + 1)
        past = (steps[:, None] + torch.arange(1 - HISTORY, 1)).clamp(min=0)
        window = {s: episode[s][steps] for s in ("force", "peak", "height", "reward", "support", "contact")}
        return window | {
            "frames": episode["image"][past].flatten(1, 2),
            "forces": episode["force"][past],
            "proprios": episode["proprio"][past],
            "actions": episode["action"][steps[:-1]],
        }


def usual_terms(model: Any, batch: dict[str, Tensor]) -> Terms:
    """The study's losses, with none of the preset's own loss or encoding code."""
    network, scales = model.network, model.network.statistics

    def encode(encoder: Any, frames: Tensor, forces: Tensor, proprios: Tensor) -> Tensor:
        parts = [
            encoder.vision.rest(encoder.vision.first(frames)),
            encoder.touch(scales.force.normalise(forces).flatten(1)),
            encoder.proprio(scales.proprio.normalise(proprios).flatten(1)),
        ]
        return encoder.fusion(torch.cat(parts, dim=-1))

    frames = batch["frames"].float() / 255
    histories = (frames - 0.5, batch["forces"], batch["proprios"])
    with torch.no_grad():
        targets = encode(model.objective.target, *(x.flatten(0, 1) for x in histories))
    states = [encode(network.encoder, *(x[:, 0] for x in histories))]
    for action in batch["actions"].unbind(1):
        states.append(network.dynamics(torch.cat([states[-1], action], dim=-1)))
    latents = torch.stack(states, dim=1)
    force, height, support, contact, reward, peak = network.physical(latents).split(network.sizes, dim=-1)
    thumbnails = F.avg_pool2d(frames[:, :, -3:].flatten(0, 1), 4)
    return {
        "force": F.huber_loss(force, scales.force.normalise(batch["force"])),
        "peak": F.huber_loss(peak, scales.peak.normalise(batch["peak"])),
        "height": F.huber_loss(height, scales.height.normalise(batch["height"])),
        "reward": 0.5 * F.huber_loss(reward, scales.reward.normalise(batch["reward"])),
        "support": 0.25 * F.binary_cross_entropy_with_logits(support, batch["support"]),
        "contact": 0.25 * F.binary_cross_entropy_with_logits(contact, batch["contact"]),
        "image": 0.5 * F.mse_loss(network.picture(latents).sigmoid().view_as(thumbnails), thumbnails),
        "latent": 20 * F.mse_loss(latents[:, 1:], targets.view_as(latents)[:, 1:]),
    }


def preset_terms(model: WorldModel, window: Any) -> Terms:
    return {name: term.mean() for name, term in model.objective(model.network, window).items()}


def paper_model(store: Store) -> WorldModel:
    torch.manual_seed(0)
    model = WorldModel(store.layout.to_json(), "paper", lr=3e-4, weight_decay=1e-4, anneal=False)
    model.network.statistics.fit([store.read(name).signals() for name in store.entries])
    return model


def preset_batches(model: WorldModel, store: Store, batch_size: int, shuffle: bool) -> Batches:
    sampler = WindowSampler(store.layout, model.window, STRIDE)
    return Batches(store, list(store.entries), sampler, batch_size, shuffle)


def both_losses(model: WorldModel, store: Store) -> tuple[Terms, Terms]:
    """The preset's losses and the usual way's, on the same batch."""
    window = next(iter(preset_batches(model, store, BATCH, shuffle=False)))
    batch = next(iter(DataLoader(SingleWindows(store), len(window.start))))
    return preset_terms(model, window), usual_terms(model, batch)


def timed_steps(model: WorldModel, batches: Iterable, terms: Callable[[Any, Any], Terms]) -> Iterator[float]:
    """Train for ever, yielding each step's seconds."""
    optimizer = model.configure_optimizers()
    endless = itertools.chain.from_iterable(itertools.repeat(batches))
    while True:
        began = time.perf_counter()
        optimizer.zero_grad()
        torch.stack(list(terms(model, next(endless)).values())).sum().backward()
        nn.utils.clip_grad_norm_(model.network.parameters(), CLIP)
        optimizer.step()
        model.objective.after_step(model.network)
        yield time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description="Time the paper preset's training step.")
    parser.add_argument("--steps", type=int, default=30, metavar="N", help="timed steps of each way")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads(), metavar="N")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    with tempfile.TemporaryDirectory() as folder:
        # 13 episodes of 49 windows: the preset shares them among ten batches, most of 64.
        store = collect(Path(folder) / "store", Recipe(episodes=13))
        preset = paper_model(store)
        usual = copy.deepcopy(preset)
        ours, theirs = both_losses(preset, store)
        torch.testing.assert_close(ours, theirs)
        loader = DataLoader(SingleWindows(store), BATCH, shuffle=True, drop_last=True)
        ways = {
            "usual PyTorch": timed_steps(usual, loader, usual_terms),
            "paper preset": timed_steps(preset, preset_batches(preset, store, BATCH, True), preset_terms),
        }
        rounds = [[next(steps) for steps in ways.values()] for _ in range(3 + args.steps)][3:]
    medians = [1000 * statistics.median(seconds) for seconds in zip(*rounds, strict=True)]
    rows = [[way, ms, medians[0] / ms] for way, ms in zip(ways, medians, strict=True)]
    title = f"Median of {args.steps} training steps of {BATCH} windows, on {args.threads} threads"
    print(Table(title, ["way", "ms", "times as fast"], rows))
    print(f"Their {len(ours)} losses agree to {max((ours[k] - theirs[k]).abs().item() for k in ours):.0e}.")


if __name__ == "__main__":
    main()
