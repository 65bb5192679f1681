"""How an episode went."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from vtwm.episodes.schema import Episode
from vtwm.errors import InputError
from vtwm.tasks.lift import spec

PHASES = ("approach", "grasp", "lift", "hold", "lowering")
HEADINGS = {
    "lifted": "lift",
    "dropped": "drop",
    "grip_force": "grip, N",
    "grip_excess": "grip ÷ mg/2µ",
    "needed_force": "mg/2µ, N",
    "time_to_lift": "time to lift, s",
    "slip": "slip, m",
}


@dataclass(frozen=True)
class LiftOutcome:
    lifted: bool
    """Strict lift: 0.10 m up for half a second of observations in a row, before lowering."""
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


def strictly_lifted(height: np.ndarray, loop: spec.Loop = spec.STUDY) -> np.ndarray:
    """(..., T): whether an observation ends a strict lift, from heights (..., T) in m."""
    time = np.arange(height.shape[-1])
    last_low = np.maximum.accumulate(np.where(height >= spec.LIFT_HEIGHT, -1, time), axis=-1)
    return (time - last_low >= loop.at(spec.LIFT_OBSERVATIONS)) & (time <= loop.control.stop)


def outcome(
    episode: Episode | Mapping[str, np.ndarray], budget: float = spec.BUDGET, loop: spec.Loop = spec.STUDY
) -> LiftOutcome:
    """Judge an episode of the lifting task under a force budget in N."""
    if not all(name in episode for name in ("height", "peak", "slip", "dropped")):
        raise InputError("an episode needs height, peak, slip and dropped to be judged")
    height, peak = episode["height"][:, 0], episode["peak"].max(axis=1)
    lifts = np.flatnonzero(strictly_lifted(height, loop)) - (loop.at(spec.LIFT_OBSERVATIONS) - 1)
    violations = np.flatnonzero(peak > budget)
    carrying = episode["force"][height > spec.ALOFT][:, spec.NORMALS]
    lifted, dropped, violated = lifts.size > 0, bool(episode["dropped"].any()), violations.size > 0
    return LiftOutcome(
        lifted=lifted,
        dropped=dropped,
        peak_force=float(peak.max()),
        grip_force=float(carrying.mean()) if carrying.size else math.nan,
        success=lifted and not dropped and not violated,
        violated=violated,
        violation_phase=_phase(height, int(violations[0]), loop.control) if violated else "",
        time_to_lift=float(lifts[0] - loop.control.start) / loop.rate_hz if lifted else math.nan,
        slip=float(episode["slip"].sum()),
    )


def _phase(height: np.ndarray, observation: int, control: range) -> str:
    """The phase of the action that led to `observation`. Controllers keep their own time, so go by height."""
    if observation <= control.start:
        return "approach"
    if observation > control.stop:
        return "lowering"
    highest = height[: observation + 1].max()
    return "grasp" if highest <= spec.ALOFT else "lift" if highest < spec.LIFT_HEIGHT else "hold"
