"""Chooses the settings of wipe's `tuned-feedback`, under realistic sensors and on `tuning` seeds.

python benchmarks/tune_wipe.py

The cross-entropy method, from the present settings, with fresh episodes for each generation.
"""

import argparse
from dataclasses import astuple
from typing import Any

import numpy as np

from vtwm.control.policy import GuardedController
from vtwm.envs.runner import traces
from vtwm.envs.sensors import TouchErrors
from vtwm.tasks.wipe.task import LEAST_PRESS, Wipe
from vtwm.tasks.wipe.tuned import Settings, TunedFeedback

TASK = Wipe()
SPREAD = np.array([0.1] + [0.2] * (len(astuple(Settings())) - 1))
"""Of each setting's logarithm, at first. The force has little room."""


def cost(settings: Settings, conditions: list[Any]) -> tuple[float, str]:
    """A failure counts as 30 s. Failures are too rare to rank by, so near misses count for a part of that."""
    controller = GuardedController(TunedFeedback(TASK.guard(), settings))
    rows = []
    for trace in traces(TASK, controller, conditions, TASK.simulator(workers=1), TouchErrors(realistic=True)):
        outcome = trace.outcome()
        margin = min(TASK.budget - outcome["peak_force"], outcome["least_press"] - LEAST_PRESS)
        rows.append((not outcome["success"], np.nan_to_num(outcome["time"], nan=TASK.seconds), margin))
    failed, time, margin = np.array(rows).T
    total = np.mean(time + 30 * np.where(failed, 1, np.exp(-margin.clip(min=0) / 0.4)))
    return total, f"cost {total:.3f}: {failed.sum():.0f} of {len(rows)} fail, {time.mean():.2f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--generations", type=int, default=10)
    parser.add_argument("--population", type=int, default=16)
    parser.add_argument("--episodes", type=int, default=32, help="of each kind, for each candidate")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    def fresh(count: int, generation: int) -> list[Any]:
        """Half are the stiffest surfaces of `combined`, which leave the least room."""
        seed = 1000 * args.seed + generation
        usual, more = (
            TASK.conditions(d, n * count, "tuning", seed) for d, n in (("broad", 1), ("combined", 8))
        )
        return usual + sorted(more, key=lambda each: each.stiffness * np.hypot(1, each.friction))[-count:]

    rng, mean, spread = np.random.default_rng(args.seed), np.log(astuple(Settings())), SPREAD
    for generation in range(1, args.generations + 1):
        half = spread * rng.normal(size=(args.population // 2, len(mean)))
        candidates, conditions = mean + np.vstack([half, -half]), fresh(args.episodes, generation)
        costs = [cost(Settings(*np.exp(each).tolist()), conditions) for each in candidates]
        elite = candidates[np.argsort([total for total, _ in costs])[: max(len(costs) // 4, 2)]]
        mean, spread = elite.mean(axis=0), 0.75 * spread + 0.25 * elite.std(axis=0, ddof=1)
        print(f"generation {generation}: best {min(costs)[1]}", flush=True)
    for settings in (Settings(), Settings(*(float(f"{x:.3g}") for x in np.exp(mean)))):
        print(f"{settings}\n  {cost(settings, fresh(8 * args.episodes, 0))[1]}")


if __name__ == "__main__":
    main()
