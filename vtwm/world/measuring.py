"""What a world model takes from its training episodes before training: statistics, latents and references."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch

if TYPE_CHECKING:
    from vtwm.world.module import WorldModel

FRAMES, EPISODES = 1500, 100
"""The most frames that an image's latent is made from, and the most episodes that they come from."""


def measure(model: "WorldModel", data: Any, folds: list[int]) -> None:
    """`folds` has the member that leaves out each training episode, or −1."""
    store, names = data.store, data.splits["train"]
    if model.latents:
        model.scratch.clear()
        _fit_latents(model, store, names[:: len(names) // EPISODES + 1])
    # A latent needs its frames decoded, and then they may as well be shrunk for later.
    sampler = model.sampler(
        model.network.window if model.latents else replace(model.network.window, frames=0)
    )
    row_bytes = 4 * sum(signal.width for signal in model.network.numeric.values())
    # Evenly spread episodes stand for a split whose numbers alone exceed the memory cap.
    every = int(row_bytes * sum(store.entries[name].length for name in names) / (data.memory_mb * 2**20)) + 1
    episodes = [
        {signal: x.numpy() for signal, x in sampler.read(store, name).items() if x.is_floating_point()}
        for name in names[::every]
    ]
    model.network.fit(episodes)
    if not model.format1:
        model.novelty.fit(episodes, folds[::every])


def _fit_latents(model: "WorldModel", store: Any, names: list[str]) -> None:
    for image, latent in model.latents.named():
        parts = []
        for name in names:
            every, first = store.entries[name].length * len(names) // FRAMES + 1, 0
            for frames in store.frames(name, image):
                if len(chosen := frames[-first % every :: every]):
                    parts.append(latent.describe(torch.from_numpy(chosen)))
                first += len(frames)
        latent.fit(*map(torch.cat, zip(*parts, strict=True)))
