"""Chooses the gains of insert's `tuned-feedback`, under realistic sensors and on `tuning` seeds.

python benchmarks/tune_insert.py

An evolution strategy, from the present gains, with fresh episodes for each generation.
"""

import argparse
from typing import Any

import numpy as np

from vtwm.control.policy import GuardedController
from vtwm.envs.runner import traces
from vtwm.envs.sensors import TouchErrors
from vtwm.tasks.insert.feedback import TUNED, Feedback, Gains
from vtwm.tasks.insert.task import Insert

TASK = Insert()
DOMAINS = ("broad", "combined")
"""The ones in which it fails most."""
WIDE = {
    "funnel": 0.4,
    "slow_from": 0.8,
    "bore": 0.7,
    "seat": 0.3,
    "ease": 0.25,
    "lead": 0.15,
    "sinking": 0.12,
}
NARROW = {"aim": 0.03, "touch": 0.012, "dead": 0.012, "landing": 0.06, "press": 0.06}
SPREAD = np.array([(WIDE | NARROW).get(name, 0.08) for name in Gains._fields])
LEAST = np.array([-np.inf if name.endswith(("momentum", "slow_from")) else 0.001 for name in Gains._fields])


def cost(gains: Gains, conditions: list[Any]) -> tuple[float, str]:
    """A failure counts as 10 s. Failures are too rare to rank by, so near misses count for a part of that."""
    controller, errors = GuardedController(Feedback(TASK.guard(), gains)), TouchErrors(realistic=True)
    outcomes = [
        each.outcome() for each in traces(TASK, controller, conditions, TASK.simulator(workers=1), errors)
    ]
    success, time, peak = (
        np.array([each[key] for each in outcomes]) for key in ("success", "time", "peak_force")
    )
    time = np.nan_to_num(time, nan=TASK.seconds)
    risk = np.exp((peak - TASK.budget) / 0.6) + np.exp((time - TASK.seconds) / 0.25)
    total = np.mean(time + 10 * risk.clip(max=1))
    return total, f"cost {total:.3f}: {np.sum(~success)} of {len(success)} fail, {time.mean():.2f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--generations", type=int, default=20)
    parser.add_argument("--population", type=int, default=20)
    parser.add_argument("--episodes", type=int, default=20, help="in each domain, for each candidate")
    parser.add_argument("--spread", type=float, default=1.0, help="scales the first steps")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    def fresh(count: int, generation: int) -> list[Any]:
        seed = 1000 * args.seed + generation
        return [each for domain in DOMAINS for each in TASK.conditions(domain, count, "tuning", seed)]

    rng, mean, half = np.random.default_rng(args.seed), np.array(TUNED), args.population // 2
    weights = np.log(half + 0.5) - np.log(np.arange(1, half + 1))
    for generation in range(1, args.generations + 1):
        steps = (
            args.spread * 0.5 ** (generation / args.generations) * SPREAD * rng.normal(size=(half, len(mean)))
        )
        candidates = np.maximum(mean + np.vstack([steps, -steps]), LEAST)
        conditions = fresh(args.episodes, generation)
        costs = [cost(Gains(*each.tolist()), conditions) for each in candidates]
        ranks = np.argsort([total for total, _ in costs])
        mean = np.average(candidates[ranks[:half]], axis=0, weights=weights)
        print(f"generation {generation}: median {costs[ranks[half]][1]}", flush=True)
    for gains in (TUNED, Gains(*(round(x, 3) for x in mean.tolist()))):
        print(f"{gains}\n  {cost(gains, fresh(10 * args.episodes, 0))[1]}")


if __name__ == "__main__":
    main()
