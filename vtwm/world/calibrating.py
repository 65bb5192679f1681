"""Scores a model's calibration episodes: one score a signal and episode, its worst window's."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import torch

from vtwm.calibration import Calibration
from vtwm.datamodules.samples import Window
from vtwm.stats import conformal
from vtwm.world import bands
from vtwm.world.monitor import Monitor

if TYPE_CHECKING:
    from vtwm.world.module import WorldModel

BLIND = "_blind"
"""Ends the names of what a model gives without its cameras, which has its own calibration."""
FALSE_ALARMS = 0.75
"""Of alpha: the share of episodes like the calibration's that lose trust."""


def as_seen(window: Window, model: "WorldModel", view: str) -> Window:
    return replace(window, history=window.history.without(*model.cameras)) if view == BLIND else window


@torch.no_grad()
def calibrate(
    model: "WorldModel",
    windows: Iterable[Window],
    alpha: float,
    stride: int,
    digest: str,
    folds: Sequence[int] | None = None,
    recordings: Sequence[int] | None = None,
) -> Calibration:
    """From `Trajectories`. `folds` has, for each episode, a member that was not trained on it.

    Episodes with one number in `recordings` are pieces of one, and give one score between them.
    A view or a signal that the episodes lack gets no scores, and so an infinite bound.
    """
    worst: dict[str, dict[int, float]] = defaultdict(dict)
    first: dict[int, int] = {}
    for window in windows:
        episode = int(window.episode[0])
        if recordings:  # its first piece stands for it
            episode = first.setdefault(recordings[episode], episode)
        if window.start[0] == 0:
            members = slice(folds[episode], folds[episode] + 1) if folds else None
            monitors = {view: Monitor(model, members) for view in model.views_of(window.history)}
        for view, monitor in monitors.items():
            new, watched = monitor.follow(as_seen(window, model, view))
            if (scored := new.start % stride == 0).any():
                names = [name for name in model.bounded if name in new.outcome]
                for name, values in (
                    bands.scores(watched.predicted, new.outcome, names) | watched.alarms
                ).items():
                    before = worst[name + view].get(episode, -torch.inf)
                    worst[name + view][episode] = float(values[0, scored].max().clamp(min=before))
    episodes = list(next(iter(worst.values())))
    names = [name + view for name in (*model.bounded, *model.alarm_names) for view in model.views]
    # Peak and height share alpha, as in the study, unless that alone would make their bounds infinite.
    enough = len(episodes) >= conformal.episodes_needed(alpha / 2)
    parts = dict.fromkeys(("peak", "height") if enough or model.fixed else (), 0.5)
    parts |= dict.fromkeys(model.alarm_names if enough else (), FALSE_ALARMS)
    shares = {name: parts.get(name.removesuffix(BLIND), 1.0) for name in names}
    scores = {name: list(worst[name].values()) for name in names}
    return Calibration(
        alpha, shares, scores, digest, [folds[each] for each in episodes] if folds else None, stride
    )
