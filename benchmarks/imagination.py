"""Controllers' outcomes in a world model's imagination, against the simulator's from the same starts.

python benchmarks/imagination.py runs/wm/latest

The starts are new episodes of the `evaluation` stream. Choose settings with --stream tuning.
"""

import argparse
import tempfile
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from vtwm.envs.recording import Part, recorded
from vtwm.envs.runner import traces
from vtwm.experiments import named
from vtwm.sim.base import Simulator
from vtwm.tasks.lift.task import Lift

CONTROLLERS = ("script", "explore", "noisy:feedback", "feedback", "tuned-feedback", "reflex", "probe")
SHARES = ("success", "lifted", "dropped", "violated")


def report(source: str, name: str, simulator: Simulator, conditions: Sequence[Any]) -> None:
    """Print the shares of outcomes in %, and medians."""
    task, began = Lift(), time.process_time()
    executed = list(traces(task, named.controller(task, name), conditions, simulator))
    speed = len(conditions) * task.steps / (time.process_time() - began)
    outcomes = [trace.outcome() for trace in executed]
    shares = "".join(f"{100 * np.mean([each[key] for each in outcomes]):9.0f}" for key in SHARES)
    height = np.median([100 * trace.signals["height"].max() for trace in executed])
    peak, grip = (np.nanmedian([each[key] for each in outcomes]) for key in ("peak_force", "grip_force"))
    print(f"{name:15}{shares}{height:9.1f}{peak:9.1f}{grip:9.1f}{speed:9.0f}  {source}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--controllers", nargs="+", default=CONTROLLERS)
    parser.add_argument("--domain", default="id")
    parser.add_argument("--episodes", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--stream", default="evaluation")
    args, task = parser.parse_args(), Lift()
    conditions = task.conditions(args.domain, args.episodes, args.stream, args.seed)
    with tempfile.TemporaryDirectory() as folder, closing(task.simulator(workers=1)) as real:
        starts = Part("script", named.controller(task, "script"), conditions)
        data = recorded(Path(folder, "starts"), task, [starts], real).root
        simulators = {"simulator": real}
        for run in args.runs:
            env: Any = gymnasium.make_vec("vtwm/Imagined-v0", run=run, data=data, split="all")
            simulators[str(run)] = env.unwrapped.simulator
        headings = *SHARES, "top, cm", "peak, N", "grip, N", "steps/s"
        print(f"{'controller':15}" + "".join(f"{heading:>9}" for heading in headings))
        for name in args.controllers:
            for source, simulator in simulators.items():
                report(source, name, simulator, conditions)


if __name__ == "__main__":
    main()
