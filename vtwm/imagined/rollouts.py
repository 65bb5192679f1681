"""A batch of episodes that begin as recorded, and go on as a model imagines them."""

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np
import torch

from vtwm.control.base import Arrays
from vtwm.datamodules.samples import Signals
from vtwm.episodes.store import Store
from vtwm.errors import InputError
from vtwm.imagined.recordings import numbers_of, read
from vtwm.imagined.steppers import Stepper
from vtwm.world import novelty
from vtwm.world.bands import Bands
from vtwm.world.forecaster import Forecaster
from vtwm.world.monitor import Watched


class Rollouts:
    """Its reports have (B, ...) of every signal but the action and the images, targets included."""

    def __init__(self, forecaster: Forecaster, stepper: Stepper, store: Store) -> None:
        self.model, self.stepper, self.store = (model := forecaster.model), stepper, store
        self.layout = numbers_of(model)
        if missing := self.layout.signals.keys() - store.layout.signals.keys() - {"peak"}:
            raise InputError(f"{store.root} lacks {min(missing)}, which the model's episodes begin with")
        self.read = lru_cache(256)(partial(read, model, store))
        self.alarm, self.plan_steps = model.alarm_names[-1], min(model.horizon, novelty.STEPS)
        self.bands = Bands(forecaster.calibration, model.network.members, model.views[-1], [self.alarm])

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

    @torch.inference_mode()
    def reset(self, names: Sequence[str], starts: np.ndarray, rng: np.random.Generator) -> Arrays:
        """Begin at the observations `starts` (B,) of these episodes. Nothing later in them is used."""
        latest = starts[:, None] + np.arange(-max(self.stepper.reach, self.plan_steps), 1)
        rows = self.recorded(names, np.hstack([0 * starts[:, None], latest]))
        self.past = Signals({name: rows[name] for name in self.layout.observed})
        self.time, self.strangest = torch.tensor(starts), torch.zeros(self.bands.members, len(names))
        self.stepper.reset(self.past, rng)
        self._watch()
        return self.report(rows[:, -1])

    @torch.inference_mode()
    def step(self, actions: np.ndarray) -> Arrays:
        action = torch.tensor(actions, dtype=torch.float32)
        now = self.stepper.step(self.past, action, self.time) | {"action": action}
        if not all(now[name].isfinite().all() for name in self.layout.signals):
            raise InputError("the imagined signals overflow: they are far beyond the model's")
        self.past = Signals(
            {name: torch.cat([x[:, :1], x[:, 2:], now[name][:, None]], dim=1) for name, x in self.past.items()}
        )
        self.time = self.time + 1
        self._watch()
        return self.report(now)

    def report(self, now: Signals) -> Arrays:
        shapes = {name: shape for name, shape in self.layout.shapes.items() if name != "action"}
        return {name: now[name].numpy().reshape(-1, *shape).copy() for name, shape in shapes.items()}

    def _watch(self) -> None:
        """As a forecast's plan is judged: a state, with the few actions that followed it."""
        before = self.past[:, [-1 - self.plan_steps]] | {"step": self.time[:, None, None].float()}
        distances = self.model.unfamiliarity(before, self.past["action"][:, -self.plan_steps :])[1]
        distances = distances if self.bands.members > 1 else distances.amin(0, keepdim=True)
        self.strangest = self.strangest.maximum(distances * (self.time >= self.plan_steps))

    def trust(self) -> Arrays:
        """(B,) each: a p-value of the episodes so far, and whether it is high enough."""
        alarms = Signals({self.alarm: self.strangest})
        familiarity = self.bands.familiarity(Watched(alarms, alarms))
        return {"familiarity": familiarity, "familiar": familiarity > self.bands.level}


def masked(info: Arrays) -> Arrays:
    """With the masks by which Gymnasium knows that every environment has each entry."""
    return info | {f"_{name}": np.ones(len(values), bool) for name, values in info.items()}
