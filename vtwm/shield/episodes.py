"""Executed or recorded episodes, as a shield learns from them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from vtwm.control.base import Arrays
from vtwm.control.experience import Experience
from vtwm.datamodules.samples import Signals
from vtwm.envs.runner import Trace
from vtwm.episodes.schema import Episode
from vtwm.policy import replaying
from vtwm.shield.shield import Shield
from vtwm.tasks.base import Task


@dataclass
class Seen:
    """A controller's part of an episode."""

    experience: Experience
    true: Arrays
    """The signals without the sensors' errors. Any further rows are of the scripted steps that followed."""

    @classmethod
    def of(cls, signals: Arrays, true: Arrays, budget: float) -> "Seen":
        nothing = np.zeros(len(signals["action"]))
        return cls(Experience(signals, nothing, nothing, budget), true)

    @classmethod
    def executed(cls, trace: Trace, budget: float) -> "Seen":
        start, stop = trace.task.control.start, trace.task.control.stop
        signals = {name: x[start : stop + 1] for name, x in (trace.signals | trace.sensed).items()}
        return cls.of(signals, {name: x[start:] for name, x in trace.signals.items()}, budget)

    @classmethod
    def recorded(cls, episode: Episode, task: Task | None, budget: float) -> "Seen":
        """Only a whole episode of a `task` is known to have scripted steps."""
        whole = task and len(episode) == task.steps + 1
        rows = slice(task.control.start, task.control.stop + 1) if task and whole else slice(None)
        signals = episode.arrays | {"action": np.pad(episode.action, ((1, 0), (0, 0)))}
        return cls.of(own := {name: x[rows] for name, x in signals.items()}, own, budget)

    def tensors(self) -> Signals:
        return Signals({name: torch.from_numpy(x) for name, x in self.true.items()})


def measure(shield: Shield, episodes: Sequence[Seen]) -> None:
    """Take the codes and all scales from the first episodes."""
    replaying.fit_codes(shield, experiences := [each.experience for each in episodes])
    shield.observer.fit(replaying.replayed(shield, experiences))
    shield.sides.fit([each.tensors() for each in episodes])


def replayed(shield: Shield, episodes: Sequence[Seen]) -> list[Signals]:
    """With the true `/excess` and the `/measured` one. The last row answers for all that followed it."""
    found = []
    for rows, episode in zip(
        replaying.replayed(shield, [e.experience for e in episodes]), episodes, strict=True
    ):
        excess, last = shield.sides.excess(episode.tensors()), len(rows.action) - 1
        excess = torch.cat([excess[:last], excess[last:].amax(0, keepdim=True)])
        found.append(rows | {"/excess": excess, "/measured": shield.sides.measured(rows)})
    return found
