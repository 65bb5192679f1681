"""The two networks that can step an imagined episode."""

import logging
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from vtwm.datamodules.batches import Pack
from vtwm.datamodules.samples import FIRST, Signals
from vtwm.episodes.store import Store
from vtwm.errors import InputError
from vtwm.files import atomic
from vtwm.imagined import fitting
from vtwm.imagined.recordings import numbers_of, read
from vtwm.imagined.transition import PAST, Transition
from vtwm.runs import Run
from vtwm.runs.checkpoints import digest, load_weights, read_checkpoint
from vtwm.world.module import WorldModel

SAVED = "imagination.ckpt"
"""In the run's folder."""
MAX_EPISODES, MAX_NUMBERS = 1000, 2**26
"""The most that a transition network is fitted to."""
log = logging.getLogger(__name__)


class Stepper(Protocol):
    """`past` has (B, 1 + reach + 1, channels) of each observed signal and of the actions that led to them:
    an episode's first row, and then its latest ones."""

    reach: int

    def reset(self, past: Signals, rng: np.random.Generator) -> None:
        """Begin B episodes."""

    def step(self, past: Signals, action: Tensor, time: Tensor) -> Signals:
        """(B, channels) of every signal after `action` (B, A), which is taken at the steps `time` (B,)."""


class TransitionStepper:
    reach = PAST

    def __init__(self, network: Transition) -> None:
        self.network = network

    def reset(self, past: Signals, rng: np.random.Generator) -> None:
        self.code = self.network.draw_codes(self.network.state.joined(past[:, -1]), rng)

    def step(self, past: Signals, action: Tensor, time: Tensor) -> Signals:
        return self.network.step(past, action, self.code)


class ForecastStepper:
    """The run's own network, which reads its first forecast step as the next observation."""

    def __init__(self, model: WorldModel) -> None:
        self.network = model.network
        self.reach = max((lag for lag in self.network.window.lags if lag != FIRST), default=0)

    def reset(self, past: Signals, rng: np.random.Generator) -> None:
        pass

    def step(self, past: Signals, action: Tensor, time: Tensor) -> Signals:
        rows = (past["action"].shape[1] - 1 - torch.tensor(self.network.window.lags)).clamp(min=0)
        forecast = self.network(past[:, rows] | {"step": time[:, None, None].float()}, action[:, None])[:, 0]
        for name, signal in self.network.numeric.items():
            if name not in forecast and name != "action":
                raise InputError(f"the run's network does not forecast {name}: use dynamics='transition'")
            if signal.threshold is not None:  # it says only on which side of the threshold an event lies
                forecast[name] = 2 * signal.threshold * (forecast[name] > 0)
        return forecast


def transition_of(run: Run, model: WorldModel, store: Store, updates: int | None) -> Transition:
    """The one that the run keeps. It is fitted first if there is none, or none of these `updates`."""
    path, layout, owner = run.root / SAVED, numbers_of(model), digest(model)
    saved = read_checkpoint(path) if path.exists() else {}
    if saved.get("model") == owner and updates in (None, saved.get("updates")):
        network = Transition(layout, len(saved["state_dict"]["codes"]))
        load_weights(network, saved, path)
        return network.requires_grad_(False)
    pack, updates = _training_episodes(run, model, store), updates or fitting.UPDATES
    log.warning("Fitting the transition network of %s, once. It takes about a minute.", run.root)
    network = fitting.fit(layout, pack, updates)
    try:
        with atomic(path) as scratch, scratch.open("wb") as file:
            torch.save({"model": owner, "updates": updates, "state_dict": network.state_dict()}, file)
    except OSError as error:  # a run may be read-only
        log.warning("It will be fitted again next time, as it could not be saved: %s", error)
    return network


def _training_episodes(run: Run, model: WorldModel, store: Store) -> Pack:
    """From `store` if it has them all, and else from the store that the run names."""
    wanted = run.fingerprints("train")
    if not wanted <= _names(store).keys() and Path(root := run.settings()["data"]["root"]).is_dir():
        store = Store(root)
    if not wanted <= (names := _names(store)).keys():
        raise InputError(
            f"{run.root} has no transition network yet, and the episodes to fit it to are not all in "
            f"{store.root}: give the store that it was trained on as `data`, once"
        )
    episodes, numbers = [], 0
    for fingerprint in sorted(wanted)[:MAX_EPISODES]:  # digests, so their order is a random one
        episodes.append(read(model, store, names[fingerprint]))
        if (numbers := numbers + sum(x.numel() for x in episodes[-1].values())) > MAX_NUMBERS:
            break
    return Pack.of(episodes)


def _names(store: Store) -> dict[str, str]:
    return {entry.fingerprint: name for name, entry in store.entries.items()}
