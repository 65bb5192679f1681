"""What a world model takes from its training episodes before training: statistics, latents and references."""

from collections import defaultdict
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from vtwm.errors import InputError

if TYPE_CHECKING:
    from vtwm.world.module import WorldModel

FRAMES, EPISODES = 1500, 100
"""The most frames that an image's latent is made from, and the most episodes that they come from."""
LARGEST = 1e12
"""Squares of larger numbers, and their sums, come near the end of single precision."""


def measure(model: "WorldModel", data: Any, folds: list[int]) -> None:
    """`folds` has the member that leaves out each training episode, or −1."""
    store, names = data.store, data.splits["train"]
    if model.latents:
        _fit_latents(model, store, names[:: len(names) // EPISODES + 1])
    cutter = model.cutter(replace(model.network.window, frames=0))
    row_bytes = 4 * sum(signal.width for signal in model.network.numeric.values())
    # Evenly spread episodes stand for a split whose numbers alone exceed the memory cap.
    every = int(row_bytes * sum(store.entries[name].length for name in names) / (data.memory_mb * 2**20)) + 1
    episodes = []
    for name in names[::every]:
        episodes.append({s: x.numpy() for s, x in cutter.prepare(store.read(name, cutter.signals)).items()})
        for signal, values in episodes[-1].items():
            if (largest := np.abs(values).max(initial=0)) > LARGEST:
                raise InputError(
                    f"episode {name}: {signal} reaches {largest:.3g}, which is no reading in its unit"
                )
    model.network.fit(episodes)
    if not model.format1:
        model.novelty.fit(episodes, folds[::every])


def _fit_latents(model: "WorldModel", store: Any, names: list[str]) -> None:
    parts = defaultdict(list)
    for name in names:
        for image, latent in model.latents.named():
            frames = torch.from_numpy(store.read(name, [image])[image])
            parts[image].append(latent.describe(frames[:: len(frames) * len(names) // FRAMES + 1]))
    for image, latent in model.latents.named():
        latent.fit(*map(torch.cat, zip(*parts[image], strict=True)))
