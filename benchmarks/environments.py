"""What the tasks cost to execute, and their steps a second beside robosuite's.

python benchmarks/environments.py [--episodes 64] [--tasks lift wipe]

Episodes hold the commands that the task's `tuned-feedback` gave, so they have its contacts without its cost.
They run through `make_vec` with realistic sensors, resets included. robosuite runs its Panda without cameras,
in a process for each core, after `make robosuite`. Its steps are timed without its start and its resets.
"""

import argparse
import os
import subprocess
import time

import numpy as np

from vtwm.envs import make_vec
from vtwm.envs.runner import run
from vtwm.errors import InputError
from vtwm.experiments import named
from vtwm.parallel import usable_cores
from vtwm.results import Cell, Table
from vtwm.tasks.lift.panda import interpreter
from vtwm.tasks.registry import BUILT_IN, load_task

SENSES = {
    "force": {"touch": "force", "camera": False},
    "taxels": {"touch": "taxels", "camera": False},
    "force and camera": {"touch": "force", "camera": True},
    "gel and camera": {"touch": "gel", "camera": True},
}
ROBOSUITE = """
import sys, time, numpy as np, robosuite
env = robosuite.make(sys.argv[1], robots="Panda", has_renderer=False, has_offscreen_renderer=False,
                     use_camera_obs=False, control_freq=20, ignore_done=True)
env.reset()
actions = np.random.default_rng(0).uniform(-0.3, 0.3, (int(sys.argv[2]), env.action_dim))
env.step(actions[0])
began = time.perf_counter(), time.process_time()
for action in actions:
    env.step(action)
print(time.perf_counter() - began[0], time.process_time() - began[1])
"""


def seconds(name: str, episodes: int) -> dict[str, np.ndarray]:
    """For each of `SENSES`, an episode's wall time and CPU time."""
    task = load_task(name)
    chosen = task.conditions("id", episodes, "tuning")
    recorded = run(task, named.controller(task, "tuned-feedback"), chosen)
    commands = np.stack([each.action[task.control][:, task.command] for each in recorded], axis=1)
    found = {}
    for senses, options in SENSES.items():
        envs = make_vec(name, episodes, sensors="realistic", **options)
        began = np.array([time.perf_counter(), time.process_time()])
        envs.reset(options={"conditions": chosen})
        for command in commands:
            envs.step(command)
        found[senses] = ([time.perf_counter(), time.process_time()] - began) / episodes
        envs.close()
    return found


def robosuite_rates(name: str, steps: int) -> np.ndarray:
    """Steps a second of wall time over all cores, and of one process's CPU time."""
    command = [interpreter(), "-I", "-c", ROBOSUITE, name.capitalize(), str(steps)]
    settings = os.environ | {"MUJOCO_GL": "disable", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen(command, env=settings, **pipes) for _ in range(usable_cores())]
    outputs = [process.communicate() for process in processes]
    if any(process.returncode for process in processes):
        raise SystemExit(f"robosuite's {name} failed:\n{outputs[0][1]}")
    rates = steps / np.array([printed.split()[-2:] for printed, _ in outputs], float)
    return np.array([rates[:, 0].sum(), rates[:, 1].mean()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tasks", nargs="+", choices=BUILT_IN, default=list(BUILT_IN))
    parser.add_argument("--episodes", type=int, default=64, metavar="N", help="at once")
    parser.add_argument("--robosuite-steps", type=int, default=300, metavar="N", help="0 leaves it out")
    args = parser.parse_args()
    times = {name: seconds(name, args.episodes) for name in args.tasks}
    rows: list[list[Cell]] = [
        [name, *(f"{1000 * wall:.1f} ({1000 * cpu:.1f})" for wall, cpu in found.values())]
        for name, found in times.items()
    ]
    print(Table(f"ms an episode on {usable_cores()} cores (and of CPU time)", ["task", *SENSES], rows))

    rows = []
    for name in [name for name in ("lift", "wipe") if name in times and args.robosuite_steps]:
        try:
            theirs = robosuite_rates(name, args.robosuite_steps)
        except InputError as error:
            raise SystemExit(error) from None
        task = load_task(name)
        for counted, steps in {"all": task.steps, "the controller's": len(task.control)}.items():
            ours = steps / times[name]["force"]
            pairs = (f"{wall:.0f} ({cpu:.0f})" for wall, cpu in (ours, theirs, ours / theirs))
            rows.append([name, counted, *pairs])
    columns = ["task", "steps counted", "make_vec", "robosuite", "ratio"]
    print("", Table("Steps a second, with force alone (and a second of CPU time)", columns, rows), sep="\n")


if __name__ == "__main__":
    main()
