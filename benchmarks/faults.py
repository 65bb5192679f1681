"""Drives a deployed policy on the built-in simulator, with healthy and with faulty signals.

python benchmarks/faults.py [RUN] [--budget 8] [--episodes 10] [--only WORD ...]
"""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

import vtwm
from vtwm.control.guard import STATUSES, Guarded
from vtwm.control.policy import Policy
from vtwm.results import Table
from vtwm.tasks.lift import spec
from vtwm.tasks.lift.conditions import PAPER_DOMAINS, LiftCondition, conditions
from vtwm.tasks.lift.task import Lift

PERIOD = 1 / spec.RATE_HZ
Sensor = Callable[[list[np.ndarray]], np.ndarray]
"""From the true values at each call so far, (B, channels) each, to the present reading."""
NORMAL = np.array([1, 0, 0, 1, 0, 0])
CRUSH = 1.25
"""Of the budget."""


def exact(seen: list[np.ndarray]) -> np.ndarray:
    return seen[-1]


def linear(gain: float | Sequence[float] | np.ndarray = 1.0, offset: float | np.ndarray = 0.0) -> Sensor:
    return lambda seen: seen[-1] * gain + offset


def reordered(*axes: int) -> Sensor:
    return lambda seen: seen[-1][:, [*axes, *(3 + axis for axis in axes)]]


def frozen(call: int, channels: np.ndarray | bool = True) -> Sensor:
    return lambda seen: np.where(channels, seen[: call + 1][-1], seen[-1])


def late(calls: int) -> Sensor:
    return lambda seen: seen[max(len(seen) - 1 - calls, 0)]


def noisy(spread: float, sensor: Sensor = exact) -> Sensor:
    return lambda seen: sensor(seen) + np.random.default_rng(len(seen)).normal(0, spread, seen[0].shape)


def realistic(seen: list[np.ndarray]) -> np.ndarray:
    """Each channel has an offset, a gain and a drift, and every second robot's touch is a step late."""
    offset, gain, drift = np.random.default_rng(0).uniform(-1, 1, (3, *seen[0].shape))
    force = np.where(np.arange(len(gain))[:, None] % 2, late(1)(seen), seen[-1])
    return (1 + 0.1 * gain) * force + 0.2 * offset + 0.01 * drift * len(seen) * PERIOD


@dataclass(frozen=True)
class Case:
    force: Sensor = exact
    proprio: Sensor = exact
    hz: float = spec.RATE_HZ
    jitter: float = 0.0
    """The share by which each period may differ."""
    idle: int = 0
    """Calls whose commands the robot ignores, before it grasps."""
    seconds: float = (spec.CONTROL_END - spec.CONTROL_START) * PERIOD
    reset: int | None = None
    """The call before which the policy is reset."""


HEALTHY = {
    "ideal": Case(),
    "normal offset -0.1 N": Case(linear(offset=-0.1 * NORMAL)),
    "all offsets -0.3 N": Case(linear(offset=-0.3)),
    "all offsets +0.3 N": Case(linear(offset=0.3)),
    "noise 0.05 N": Case(noisy(0.05)),
    "a step late": Case(late(1)),
    "steps of 0.05 N": Case(lambda seen: (20 * seen[-1]).round() / 20),
    "realistic": Case(noisy(0.05, realistic)),
    "position noise 0.05 mm": Case(proprio=noisy(5e-5)),
    "periods of 30 to 70 ms": Case(jitter=0.4),
    "10 s of calls before the grasp": Case(noisy(0.05, realistic), idle=200),
    "a minute's hold": Case(seconds=60),
    "a minute's hold, realistic": Case(noisy(0.05, realistic), seconds=60),
}
FAULTY = {
    "negated normals": Case(linear(1 - 2 * NORMAL)),
    "order across, up, normal": Case(reordered(2, 1, 0)),
    "order across, normal, up": Case(reordered(2, 0, 1)),
    "swapped shears": Case(reordered(0, 2, 1)),
    "dead pads": Case(linear(0)),
    "dead pads with noise": Case(noisy(0.05, linear(0))),
    "one dead pad": Case(linear([1, 1, 1, 0, 0, 0])),
    "force in kgf": Case(linear(1 / 9.81)),
    "force in lbf": Case(linear(1 / 4.448)),
    "force in mN": Case(linear(1000)),
    "half the gain": Case(linear(0.5)),
    "clipped at 2 N": Case(lambda seen: seen[-1].clip(-2, 2)),
    "two steps late": Case(late(2)),
    "force frozen in the grasp": Case(frozen(24)),
    "force frozen at lift-off": Case(frozen(34)),
    "force frozen in the lift": Case(frozen(55)),
    "one pad frozen in the grasp": Case(frozen(24, np.arange(6) < 3)),
    "force frozen, with noise": Case(noisy(0.05, frozen(24))),
    "positions in mm": Case(proprio=linear(1000)),
    "positions frozen in the lift": Case(proprio=frozen(55)),
    "everything frozen from the start": Case(frozen(0), frozen(0)),
    "calls at 50 Hz": Case(hz=50),
    "calls at 25 Hz": Case(hz=25),
    "calls at 10 Hz": Case(hz=10),
    "a reset while holding": Case(reset=80, seconds=8),
}


class Result(NamedTuple):
    """(B,) each."""

    success: np.ndarray
    dropped: np.ndarray
    peak: np.ndarray
    """N"""
    status: np.ndarray
    """The first that is not `ok`, if any."""


@torch.inference_mode()
def drive(policy: Policy, scenes: Sequence[LiftCondition], case: Case, budget: float = spec.BUDGET) -> Result:
    """The script approaches, and then the policy commands until `case.seconds` have passed."""
    task, guarded, size = Lift(), Guarded(policy), len(scenes)
    simulator, script = task.simulator(), task.script(scenes)
    states = [simulator.reset(scenes)]
    for step in range(spec.CONTROL_START):
        states = [simulator.step(script(step, states[-1]))]

    physics = simulator.hand.physics  # type: ignore[attr-defined]
    memory, first, substeps = torch.zeros(size, guarded.state_size), np.zeros(size, int), physics.substeps
    rng, period, forces, proprios = np.random.default_rng(0), PERIOD, [], []
    for call in range(case.idle + round(case.seconds * case.hz)):
        forces.append(states[-1]["force"])
        proprios.append(states[-1]["proprio"])
        sensed = {"force": case.force(forces), "proprio": case.proprio(proprios)}
        reading = {name: torch.tensor(sensed[name]).float() for name in policy.reads}
        timing = torch.tensor([[budget], [0.0], [period]]).expand(3, size)
        action, status, memory = guarded(memory * (call != case.reset), reading, *timing)
        first = np.where(first > 0, first, status.numpy())
        period = (1 + case.jitter * rng.uniform(-1, 1)) / case.hz
        physics.substeps = round(substeps * period / PERIOD)
        states.append(simulator.step(action.numpy() * (call >= case.idle)))

    dropped, peak = states[-1]["dropped"][:, 0], np.max([state["peak"] for state in states], axis=(0, 2))
    lifted = (
        np.min([state["height"] for state in states[-spec.LIFT_OBSERVATIONS :]], axis=(0, 2))
        >= spec.LIFT_HEIGHT
    )
    return Result(lifted & ~dropped & (peak <= budget), dropped, peak, np.array(STATUSES)[first])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "policy", nargs="?", default="probe", help="a run folder, of a lift policy that reads no images"
    )
    parser.add_argument("--budget", type=float, default=spec.BUDGET)
    parser.add_argument("--episodes", type=int, default=10, help="in each of the study's domains and `broad`")
    parser.add_argument("--stream", default="evaluation", help="`tuning`, to choose settings")
    parser.add_argument("--only", nargs="+", default=[""], metavar="WORD", help="in the cases' names")
    args = parser.parse_args()
    policy = vtwm.load(args.policy).policy
    scenes = [
        c for domain in (*PAPER_DOMAINS, "broad") for c in conditions(domain, args.episodes, args.stream)
    ]
    rows = []
    for name, case in (HEALTHY | FAULTY).items():
        if any(word in name for word in args.only):
            result = drive(policy, scenes, case, args.budget)
            flags = [
                result.success,
                result.dropped,
                result.peak > args.budget,
                result.peak > CRUSH * args.budget,
            ]
            statuses = zip(*np.unique(result.status, return_counts=True), strict=True)
            counted = ", ".join(f"{status} {count}" for status, count in statuses)
            rows.append([name, *(int(each.sum()) for each in flags), float(result.peak.max()), counted])
    columns = ["case", "successes", "drops", "violations", "crushed", "peak, N", "first status"]
    print(Table(f"{len(scenes)} episodes each, at {args.budget:g} N", columns, rows))


if __name__ == "__main__":
    main()
