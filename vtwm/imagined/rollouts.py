"""A batch of episodes that begin as recorded, and go on as a transition network imagines them."""

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np
import torch

from vtwm.control.base import Arrays
from vtwm.datamodules.samples import Signals
from vtwm.episodes.store import Store
from vtwm.errors import InputError
from vtwm.imagined.recordings import Recordings
from vtwm.imagined.transition import PAST, Transition


class Rollouts:
    """Its reports have (B, ...) of every signal but the action and the images, targets included."""

    def __init__(self, network: Transition, recordings: Recordings, store: Store) -> None:
        self.network, self.layout, self.store = network, network.layout, store
        self.read = lru_cache(1024)(partial(recordings.read, store))

    def named(self, names: str | Sequence[str]) -> list[str]:
        """Refuse names that the store lacks."""
        names = [names] if isinstance(names, str) else list(names)
        if unknown := [name for name in names if name not in self.store.entries]:
            raise InputError(f"{self.store.root} has no episode {unknown[0]} to begin from")
        return names

    def recorded(self, names: Sequence[str], steps: np.ndarray) -> Signals:
        """(B, K, channels) each, at `steps` (B, K). Before an episode's start, that repeats."""
        rows = [Signals(self.read(name))[own] for name, own in zip(names, steps.clip(min=0), strict=True)]
        return Signals({name: torch.stack([each[name] for each in rows]) for name in rows[0]})

    def reset(self, names: Sequence[str], starts: np.ndarray, rng: np.random.Generator) -> Arrays:
        """Begin at the observations `starts` (B,) of these episodes."""
        rows = self.recorded(names, starts[:, None] + np.arange(-PAST, 1))
        self.states, self.actions = self.network.state.joined(rows), rows["action"]
        self.code = self.network.draw_codes(self.states[:, -1], rng)
        return self.report(rows[:, -1])

    def step(self, actions: np.ndarray) -> Arrays:
        action = torch.tensor(actions, dtype=torch.float32)
        self.actions = torch.cat([self.actions[:, 1:], action[:, None]], dim=1)
        now = self.network.step(self.states, self.actions, self.code)
        self.states = torch.cat([self.states[:, 1:], self.network.state.joined(now)[:, None]], dim=1)
        return self.report(now)

    def report(self, now: Signals) -> Arrays:
        shapes = {name: shape for name, shape in self.layout.shapes.items() if name != "action"}
        return {name: now[name].numpy().reshape(-1, *shape).copy() for name, shape in shapes.items()}
