"""Chooses the settings of a task's hand-written limiter, under realistic sensors and on `tuning` seeds.

python benchmarks/tune_limiters.py insert

The cross-entropy method, from the present settings, around `script` and `noisy:script`, with fresh episodes
for each generation. A violation costs as many successes as in a shield's choice of its margin.
"""

import argparse
from typing import Any

import numpy as np

from vtwm.envs.runner import opened, traces
from vtwm.envs.sensors import TouchErrors
from vtwm.experiments import named
from vtwm.experiments.margins import HARM
from vtwm.tasks.base import Task
from vtwm.tasks.registry import load_task


def score(task: Task, settings: Any, count: int, seed: int) -> tuple[float, str]:
    """Near misses count for a part of a violation, which is too rare to rank by."""
    rows = []
    for index, name in enumerate(("script", "noisy:script")):
        conditions = [
            c for d in task.test_domains for c in task.conditions(d, count, "tuning", 2 * seed + index)
        ]
        limiter = named.controller(task, f"limiter:{name}")
        limiter.settings = settings
        with opened(task, workers=1) as simulator:
            for trace in traces(task, limiter, conditions, simulator, TouchErrors(realistic=True)):
                levels = [
                    (each, trace.signals[each.signal][each.first :]) for each in task.limits(task.budget)
                ]
                room = min(min(each.high - x.max(), x.min() - each.low) for each, x in levels)
                outcome = trace.outcome()
                done = outcome[task.measures.completed] and not outcome[task.measures.failed]
                rows.append((outcome["success"], outcome["violated"], done, 1 / (1 + np.exp(room / 0.15))))
    success, violated, done, near = np.mean(rows, axis=0)
    return done - (1 + HARM) * near, f"success {success:.1%}, violations {violated:.1%} of {len(rows)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task")
    parser.add_argument("--generations", type=int, default=8)
    parser.add_argument("--population", type=int, default=12)
    parser.add_argument(
        "--episodes", type=int, default=8, help="of each domain and controller, for a candidate"
    )
    args = parser.parse_args()

    task, rng = load_task(args.task), np.random.default_rng(0)
    present = named.controller(task, "limiter:still").settings
    kind, mean, spread = type(present), np.log(present), np.where(np.array(present) > 10, 0.03, 0.2)
    for generation in range(1, args.generations + 1):
        half = spread * rng.normal(size=(args.population // 2, len(mean)))
        candidates = mean + np.vstack([half, -half])
        scores = [score(task, kind(*np.exp(each).tolist()), args.episodes, generation) for each in candidates]
        elite = candidates[np.argsort([-total for total, _ in scores])[: max(len(scores) // 4, 2)]]
        mean, spread = elite.mean(axis=0), 0.8 * spread + 0.2 * elite.std(axis=0, ddof=1)
        print(f"generation {generation}: best {max(scores)[1]}", flush=True)
    for settings in (present, kind(*(float(f"{x:.3g}") for x in np.exp(mean)))):
        print(f"{settings}\n  {score(task, settings, 2 * args.episodes, 0)[1]}")


if __name__ == "__main__":
    main()
