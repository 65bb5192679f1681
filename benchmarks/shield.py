"""A shield beside its task's hand-written limiter, around several controllers, under realistic sensors.

python benchmarks/shield.py RUN script noisy:script runs/clone --unseen explore --safe probe

All meet the same fresh episodes of the task's test domains, and intervals are paired. A task is `done` if it
is completed with no failure such as a drop, whatever the force. With no controllers, it only times a step.
"""

import argparse
import time
from typing import Any

import numpy as np

import vtwm
from vtwm.control.policy import Policy
from vtwm.envs.runner import run
from vtwm.envs.sensors import TouchErrors
from vtwm.experiments import margins, named
from vtwm.experiments.evaluation import Trial
from vtwm.results import Table
from vtwm.shield.controller import Shielded
from vtwm.stats.bootstrap import ratio_interval
from vtwm.stats.risk import upper_bound
from vtwm.tasks.registry import load_task


class GuardAlone(Policy):
    state_size = 0

    def __init__(self, shield: Any) -> None:
        super().__init__(shield.guard, [])
        self.given = shield.given

    def decide(self, state: Any, reading: Any, step: Any, budget: Any) -> Any:
        return state, reading["proposal"]


def interval(*arrays: Any, strata: np.ndarray, style: str) -> str:
    return "{:{s}} [{:{s}}, {:{s}}]".format(*ratio_interval(*arrays, strata=strata), s=style)


def compare(name: str, flags: dict[str, margins.Flags], trial: Trial) -> list[list[Any]]:
    """A row for each way to run one controller."""
    rows, count = [], len(flags["shield"]["success"])
    domains = np.arange(count) // trial.episodes % len(trial.domains)
    for way, own in flags.items():
        violations, success = int(own["violated"].sum()), own["success"].astype(float)
        worst = max(own["violated"][domains == index].mean() for index in range(len(trial.domains)))
        row = [name, way, count, f"{violations / count:.2%}", f"{upper_bound(violations, count, 0.05):.2%}"]
        row += [f"{worst:.1%}", f"{success.mean():.1%}", f"{own['changed'].mean():.1%}" * (way == "shield")]
        row += [interval(own["done"], flags["alone"]["done"], strata=domains, style=".2f")]
        for key in ("success", "violated"):
            paired = way == "shield" and "limiter" in flags
            difference = own[key].astype(float) - flags.get("limiter", own)[key]
            row += [interval(difference, strata=domains, style="+.1%") if paired else ""]
        rows.append(row)
    return rows


def step_times(runtime: Any, trial: Trial) -> np.ndarray:
    """ms of processor time for each call, on recorded readings and random proposals."""
    task, rng, times = trial.task, np.random.default_rng(0), []
    camera = runtime.policy.needs_camera
    for episode in run(task, named.controller(task, "limiter:script"), trial.conditions()[:4], camera=camera):
        runtime.reset()
        for step in task.control:
            reading = {name: episode[name][step] for name in runtime.signals}
            proposal, began = rng.uniform(-1, 1, len(task.command)), time.thread_time()
            runtime.step(reading, proposal)
            times.append(1000 * (time.thread_time() - began))
    return np.array(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("run")
    add("controllers", nargs="*")
    add("--unseen", nargs="*", default=[], help="controllers to run only alone and shielded")
    add("--safe", nargs="*", default=[], help="likewise")
    add("--guard", action="store_true", help="also run the first controller behind the guard alone")
    add("--episodes", type=int, default=200, help="in each domain")
    add("--simulator", default="builtin")
    add("--seed", type=int, default=0)
    args = parser.parse_args()

    runtime = vtwm.load(args.run)
    task = load_task((shield := runtime.policy).interface.layout.task)
    errors = TouchErrors(realistic=True)
    trial = Trial((), args.episodes, args.seed, simulator=args.simulator, errors=errors, task=task)
    rows, compared = [], []
    for name in [*args.controllers, *args.unseen, *args.safe]:
        ways: dict[str, Any] = {"alone": named.controller(task, name)}
        if args.guard and not rows:
            ways["guard"] = Shielded(GuardAlone(shield), named.controller(task, name))
        if name in args.controllers:
            ways["limiter"] = named.controller(task, f"limiter:{name}")
        ways["shield"] = Shielded(shield, named.controller(task, name))
        flags = {way: margins.outcomes(controller, trial) for way, controller in ways.items()}
        compared += [flags] * (name in args.controllers)
        rows += compare(name, flags, trial)
    if len(compared) > 1:
        rows += compare("pooled", {w: margins.pooled([x[w] for x in compared]) for w in compared[1]}, trial)
    columns = ["controller", "", "episodes", "violations", "95% bound", "worst domain", "success", "changed"]
    columns += ["done ÷ alone", "success − limiter's", "violations − limiter's"]
    print(Table(f"{args.simulator} simulator, {trial.setting()}", columns, rows), flush=True)
    median, slow = np.quantile(step_times(runtime, trial), [0.5, 0.99])
    print(f"A step takes {median:.1f} ms, and {slow:.1f} ms at the 99th percentile.")


if __name__ == "__main__":
    main()
