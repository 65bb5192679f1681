"""How unlike the training data an observed state is."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from vtwm.datamodules.samples import History
from vtwm.episodes.schema import Layout
from vtwm.world import hand
from vtwm.world.network import Statistics

REFERENCES = 3000
POSTURE_WEIGHT = 4.0
"""A new object moves the fingers by a small part of their travel, while forces vary widely anyway."""


class Novelty(nn.Module):
    """The distance from a state, its posture and force, to the nearest of a sample of training states.

    A history scores its least distance: a transient passes, while a new object or load persists.
    """

    references: Tensor

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.posture = hand.posture(layout)
        self.register_buffer("references", torch.zeros(REFERENCES, len(self.posture) + layout.width("force")))

    def _states(self, force: Tensor, proprio: Tensor, statistics: Statistics) -> Tensor:
        posture = statistics.proprio.normalise(proprio)[..., self.posture]
        return torch.cat([POSTURE_WEIGHT * posture, torch.asinh(force / statistics.force.std)], dim=-1)

    def fit(self, episodes: Sequence[dict[str, np.ndarray]], statistics: Statistics) -> None:
        """Sample the training episodes, given as signal name → (T, channels)."""
        rng = np.random.default_rng(0)
        rows = []
        for index in np.linspace(0, len(episodes), REFERENCES, endpoint=False).astype(int):
            force = episodes[index]["force"]
            step = rng.integers(len(force))
            rows.append(np.concatenate([force[step], episodes[index].get("proprio", force[:, :0])[step]]))
        sample = torch.from_numpy(np.stack(rows)).to(self.references.device)
        channels = force.shape[1]
        self.references.copy_(self._states(sample[:, :channels], sample[:, channels:], statistics))

    def forward(self, history: History, statistics: Statistics) -> Tensor:
        """(B,)"""
        states = self._states(history.force, history.proprio, statistics)
        with torch.autocast(states.device.type, enabled=False):
            nearest = [torch.cdist(rows, self.references).amin(1) for rows in states.flatten(0, 1).split(256)]
        return torch.cat(nearest).view(states.shape[:2]).amin(1)
