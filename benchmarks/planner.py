"""`plan:RUN` beside its own prior policy under `realistic` sensors, and the time of its step on one core.

vtwm policy fit --task insert --demonstrator script --episodes 300 --run_dir RUN
python benchmarks/planner.py RUN --episodes 100

A world model's run has no policy, so its planner stands beside the task's `script`.
"""

import argparse
import time

import numpy as np
import torch

import vtwm
from vtwm.control.policy import GuardedController
from vtwm.control.runtime import Runtime
from vtwm.envs.runner import run
from vtwm.envs.sensors import TouchErrors
from vtwm.experiments import named
from vtwm.experiments.evaluation import Trial, evaluate
from vtwm.planning.learned import LearnedModel
from vtwm.results import Cell, Table
from vtwm.stats.bootstrap import ratio_interval
from vtwm.tasks.base import Task
from vtwm.tasks.registry import load_task

TIMED = 600
"""Steps"""


def failures(runtime: Runtime, trial: Trial) -> list[Cell]:
    """In %, of the baseline and of the planner; their ratio; and the violations among them."""
    planner, model = runtime.policy, runtime.policy.model
    learned = isinstance(model, LearnedModel)
    baseline = GuardedController(model.networks.agent) if learned else named.controller(trial.task, "script")
    evaluation = evaluate({"baseline": baseline, "planner": GuardedController(planner)}, trial, workers=1)
    theirs, ours = (1 - evaluation.values(name, "success")[0] for name in evaluation.outcomes)
    domains = np.array([condition.domain for condition in evaluation.conditions])
    ratio = "{:.2f} [{:.2f}, {:.2f}]".format(*ratio_interval(ours, theirs, domains))
    worst = [100 * max(each[domains == name].mean() for name in trial.domains) for each in (theirs, ours)]
    violated = [100 * evaluation.values(name, "violated").mean() for name in evaluation.outcomes]
    pairs = [100 * theirs.mean(), 100 * ours.mean()], worst, violated
    return [len(ours), ratio, *("{:.1f} → {:.1f}".format(*pair) for pair in pairs)]


def step_times(runtime: Runtime, task: Task) -> list[Cell]:
    """The median and the 99th percentile, in ms of processor time, on an executed episode's readings."""
    conditions = task.conditions(task.test_domains[0], 1, "tuning")
    (episode,) = run(task, GuardedController(runtime.policy), conditions, camera=runtime.policy.needs_camera)
    seconds: list[float] = []
    while len(seconds) < TIMED:
        runtime.reset()
        for step in task.control:
            observation = {name: episode[name][step] for name in runtime.signals}
            began = time.process_time()
            runtime.step(observation)
            seconds.append(time.process_time() - began)
    return np.percentile(1000 * np.array(seconds), [50, 99]).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", nargs="+", metavar="RUN")
    parser.add_argument("--episodes", type=int, default=100, help="in each test domain")
    parser.add_argument("--stream", choices=("evaluation", "tuning"), default="evaluation")
    args = parser.parse_args()
    torch.set_num_threads(1)
    rows, errors = [], TouchErrors.named("realistic")
    for folder in args.runs:
        runtime = vtwm.load(f"plan:{folder}")
        task = load_task(runtime.policy.interface.layout.task)
        trial = Trial(task=task, episodes=args.episodes, stream=args.stream, errors=errors)
        rows.append([folder, task.name, *failures(runtime, trial), *step_times(runtime, task)])
    columns = [
        "run",
        "task",
        "episodes",
        "ratio of failures",
        "failures, %",
        "in the worst domain",
        "violations, %",
    ]
    print(Table("Baseline → planner", [*columns, "step, median ms", "99th percentile"], rows))


if __name__ == "__main__":
    main()
