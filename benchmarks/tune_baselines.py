"""Chooses the strong baselines' settings: the lowest grip within half a point of the best success.

python benchmarks/tune_baselines.py tuned-feedback reflex
python benchmarks/tune_baselines.py tuned-feedback reflex probe --sensors realistic --episodes 75

One pass of coordinate search from the class's defaults, on the built-in simulator's `tuning` stream.
Under realistic sensors it changes only what acts on noisy touch: the factors `where_noisy`, or `probe`'s own.
"""

import argparse
from dataclasses import replace
from itertools import product

import numpy as np

from vtwm.control.base import Controller
from vtwm.control.policy import GuardedController
from vtwm.envs.runner import run
from vtwm.envs.sensors import TouchErrors
from vtwm.experiments import named
from vtwm.tasks.lift.conditions import PAPER_DOMAINS, LiftCondition, conditions
from vtwm.tasks.lift.metrics import outcome
from vtwm.tasks.lift.probe import Probe, Settings
from vtwm.tasks.lift.task import Lift

TOLERANCE = 0.005
"""Of success."""
LEAST_GAIN = 0.005
"""N of grip, under which a change is not worth having."""
GRIDS = {
    "tuned-feedback": [
        {"force": (4.9, 4.95, 4.98, 5.01, 5.05), "shift": (-0.004, -0.002, 0.0), "lift_steps": (65, 55)},
    ],
    "reflex": [
        {"margin": (0.99, 1.0, 1.01, 1.02), "extra": (0.02, 0.04)},
        {"damping": (0.1, 0.25), "gain": (0.15, 0.25)},
        {"slide": (0.04, 0.09)},
        {"slide_steps": (4, 7)},
        {"force": (4.4, 5.1)},
        {"easing": (0.18, 0.4)},
        {"pause": (10, 18), "lift_steps": (36, 48)},
        {"sensitivity": (0.04, 0.15)},
    ],
}
"""Each grid's settings change together, and the others stay as chosen so far."""
NOISY_GRIDS = {
    "tuned-feedback": [{"force": (1.08, 1.15)}],
    "reflex": [{"margin": (1.07, 1.2)}, {"force": (1.12,)}, {"sensitivity": (4,)}, {"gain": (0.6,)}],
    "probe": [{"wary": (0, 4)}, {"discount": (2, 5)}],
}


def made(name: str, sensors: str, changes: dict[str, float]) -> Controller:
    if name == "probe":
        return GuardedController(Probe(Lift().guard(), Settings(**changes)))
    controller = named.controller(Lift(), name)
    if sensors == "ideal":
        return replace(controller, **changes)
    controller.where_noisy = controller.where_noisy | changes
    return controller


def grips(controller: Controller, chosen: list[LiftCondition], sensors: str) -> np.ndarray:
    """N in each episode; NaN where it fails."""
    outcomes = [outcome(each) for each in run(Lift(), controller, chosen, errors=TouchErrors.named(sensors))]
    return np.array([each.grip_force if each.success else np.nan for each in outcomes])


def failures(results: np.ndarray) -> int:
    return int(np.isnan(results).sum())


def challenge(
    controller: Controller, chosen: list[LiftCondition], sensors: str, holder: np.ndarray, fewest: int
) -> np.ndarray | None:
    """Its grips if it beats those of the holder. It stops as soon as it cannot, which saves most episodes."""
    slack, results = TOLERANCE * len(chosen), np.empty(0)
    for first in range(0, len(chosen), 40):
        results = np.append(results, grips(controller, chosen[first : first + 40], sensors))
        if failures(results) > fewest + slack:
            return None
        # Only where both succeed, or dropping the heavy objects would look gentle.
        gentler = np.nanmean(holder[: len(results)] - results) > LEAST_GAIN
        if not gentler and failures(results) + slack >= failures(holder):
            return None
    return results


def tune(name: str, chosen: list[LiftCondition], sensors: str) -> None:
    best: dict[str, float] = {}
    holder = grips(made(name, sensors, best), chosen, sensors)
    fewest = failures(holder)
    print(f"{name} begins at {summary(holder)}", flush=True)
    for grid in (GRIDS if sensors == "ideal" else NOISY_GRIDS).get(name, []):
        for values in product(*grid.values()):
            changes = dict(zip(grid, values, strict=True))
            results = challenge(made(name, sensors, best | changes), chosen, sensors, holder, fewest)
            print(f"  {changes}: {'no better' if results is None else summary(results)}", flush=True)
            if results is not None:
                best, holder, fewest = best | changes, results, min(fewest, failures(results))
    print(f"With {best}, it ends at {summary(holder)}")


def summary(results: np.ndarray) -> str:
    return f"{100 * np.isfinite(results).mean():.2f}% success, grip {np.nanmean(results):.3f} N"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="+", choices=NOISY_GRIDS)
    parser.add_argument("--sensors", choices=("ideal", "realistic"), default="ideal")
    parser.add_argument("--episodes", type=int, default=150, metavar="N", help="in each domain")
    args = parser.parse_args()
    # Domains take turns, so that the first episodes are a fair sample.
    domains = [conditions(domain, args.episodes, "tuning") for domain in PAPER_DOMAINS]
    chosen = [each for turn in zip(*domains, strict=True) for each in turn]
    print(f"mg/2µ averages {np.mean([each.needed_force for each in chosen]):.3f} N")
    for name in args.names:
        tune(name, chosen, args.sensors)


if __name__ == "__main__":
    main()
