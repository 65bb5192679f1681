"""How an episode went."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vtwm.control import task
from vtwm.episodes.schema import Episode
from vtwm.errors import InputError

PHASES = ("approach", "grasp", "lift", "hold", "lowering")


@dataclass(frozen=True)
class Outcome:
    lifted: bool
    """Strict lift: 0.10 m up at ten observations in a row, before lowering."""
    dropped: bool
    peak_force: float
    """N, the largest normal force on either finger at any physics step."""
    grip_force: float
    """N, the mean normal force of a finger while the object is over 2 cm up; NaN if it never is."""
    success: bool
    """Lifted, not dropped and never over the budget."""
    violated: bool
    violation_phase: str
    """Where the budget was first exceeded: one of `PHASES`, or empty."""
    time_to_lift: float
    """s from the controller's first action to the start of the strict lift; NaN with none."""
    slip: float
    """m that the object slid down between the fingers, in all."""


def outcome(episode: Episode, budget: float = task.BUDGET) -> Outcome:
    """Judge an episode of the lifting task under a force budget in N."""
    if episode.height is None or episode.peak is None or episode.dropped is None or episode.slip is None:
        raise InputError(f"episode {episode.name} needs height, peak, slip and dropped to be judged")
    height, peak = episode.height[:, 0], episode.peak.max(axis=1)
    high = height[: task.CONTROL_END + 1] >= task.LIFT_HEIGHT
    lifts = np.flatnonzero(sliding_window_view(high, task.LIFT_OBSERVATIONS).all(axis=1))
    violations = np.flatnonzero(peak > budget)
    carrying = episode.force[height > task.ALOFT][:, task.NORMALS]
    lifted, dropped, violated = lifts.size > 0, bool(episode.dropped.any()), violations.size > 0
    return Outcome(
        lifted=lifted,
        dropped=dropped,
        peak_force=float(peak.max()),
        grip_force=float(carrying.mean()) if carrying.size else math.nan,
        success=lifted and not dropped and not violated,
        violated=violated,
        violation_phase=_phase(height, int(violations[0])) if violated else "",
        time_to_lift=float(lifts[0] - task.CONTROL_START) / task.RATE_HZ if lifted else math.nan,
        slip=float(episode.slip.sum()),
    )


def _phase(height: np.ndarray, observation: int) -> str:
    """The phase of the action that led to `observation`. Controllers keep their own time, so go by height."""
    if observation <= task.CONTROL_START:
        return "approach"
    if observation > task.CONTROL_END:
        return "lowering"
    highest = height[: observation + 1].max()
    return "grasp" if highest <= task.ALOFT else "lift" if highest < task.LIFT_HEIGHT else "hold"
