"""Milliseconds an episode for each kind of touch: python benchmarks/touch.py [TASK] [EPISODES]"""

import sys
import time
from contextlib import closing

import numpy as np

from vtwm.control.base import Observation
from vtwm.envs.runner import traces
from vtwm.envs.sensors import TouchErrors
from vtwm.tasks.registry import load_task


class Replay:
    """Repeats recorded commands (B, T, C), so that every kind of touch meets the same contacts."""

    needs_camera = False

    def __init__(self, commands: np.ndarray) -> None:
        self.commands = commands

    def reset(self, batch_size: int) -> None:
        pass

    def step(self, observation: Observation) -> np.ndarray:
        return self.commands[:, observation.step]


def main(name: str = "lift", episodes: str = "64") -> None:
    task = load_task(name)
    conditions = task.conditions(task.test_domains[0], int(episodes), "tuning")
    with closing(task.simulator()) as simulator:
        controller = task.controllers()["tuned-feedback"](task.budget)
        actions = np.stack(
            [each.signals["action"] for each in traces(task, controller, conditions, simulator)]
        )
        replay = Replay(actions[:, 1:, task.command])
        print("touch   sensors    camera  wall ms  CPU ms")
        for touch, camera in (("force", False), ("taxels", False), ("gel", False), ("gel", True)):
            for sensors in ("ideal", "realistic"):
                felt, errors = load_task(name, touch=touch), TouchErrors.named(sensors)
                start = np.array([time.perf_counter(), time.process_time()])
                for _ in traces(felt, replay, conditions, simulator, errors, camera):
                    pass
                wall, cpu = (
                    1000 * (np.array([time.perf_counter(), time.process_time()]) - start) / len(actions)
                )
                print(f"{touch:7} {sensors:10} {camera!s:6} {wall:8.1f} {cpu:7.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
