"""Chooses the strong baselines' settings: the lowest grip within half a point of the best success.

python benchmarks/tune_baselines.py tuned-feedback reflex

One pass of coordinate search from the class's defaults, on the built-in simulator's `tuning` stream.
"""

import argparse
from dataclasses import replace
from itertools import product

import numpy as np

from vtwm.envs.runner import run
from vtwm.experiments import named
from vtwm.tasks.lift.conditions import PAPER_DOMAINS, LiftCondition, conditions
from vtwm.tasks.lift.metrics import outcome
from vtwm.tasks.lift.task import Lift
from vtwm.tasks.lift.tuned import TunedFeedback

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


def grips(controller: TunedFeedback, chosen: list[LiftCondition]) -> np.ndarray:
    """N in each episode; NaN where it fails."""
    outcomes = [outcome(episode) for episode in run(Lift(), controller, chosen)]
    return np.array([each.grip_force if each.success else np.nan for each in outcomes])


def failures(results: np.ndarray) -> int:
    return int(np.isnan(results).sum())


def challenge(
    controller: TunedFeedback, chosen: list[LiftCondition], holder: np.ndarray, fewest: int
) -> np.ndarray | None:
    """Its grips if it beats those of the holder. It stops as soon as it cannot, which saves most episodes."""
    slack, results = TOLERANCE * len(chosen), np.empty(0)
    for first in range(0, len(chosen), 40):
        results = np.append(results, grips(controller, chosen[first : first + 40]))
        if failures(results) > fewest + slack:
            return None
        # Only where both succeed, or dropping the heavy objects would look gentle.
        gentler = np.nanmean(holder[: len(results)] - results) > LEAST_GAIN
        if not gentler and failures(results) + slack >= failures(holder):
            return None
    return results


def tune(name: str, chosen: list[LiftCondition]) -> TunedFeedback:
    best = named.controller(Lift(), name)
    holder = grips(best, chosen)
    fewest = failures(holder)
    print(f"{name} begins at {summary(holder)}", flush=True)
    for grid in GRIDS[name]:
        for values in product(*grid.values()):
            changes = dict(zip(grid, values, strict=True))
            rival = replace(best, **changes)
            results = None if rival == best else challenge(rival, chosen, holder, fewest)
            print(f"  {changes}: {'no better' if results is None else summary(results)}", flush=True)
            if results is not None:
                best, holder, fewest = rival, results, min(fewest, failures(results))
    print(f"{best}\nends at {summary(holder)}")
    return best


def summary(results: np.ndarray) -> str:
    return f"{100 * np.isfinite(results).mean():.2f}% success, grip {np.nanmean(results):.3f} N"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="+", choices=GRIDS)
    parser.add_argument("--episodes", type=int, default=150, metavar="N", help="in each domain")
    args = parser.parse_args()
    # Domains take turns, so that the first episodes are a fair sample.
    domains = [conditions(domain, args.episodes, "tuning") for domain in PAPER_DOMAINS]
    chosen = [each for turn in zip(*domains, strict=True) for each in turn]
    print(f"mg/2µ averages {np.mean([each.needed_force for each in chosen]):.3f} N")
    for name in args.names:
        tune(name, chosen)


if __name__ == "__main__":
    main()
