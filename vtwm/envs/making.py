"""What `gymnasium.make` and `make_vec` build."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from vtwm.control.limits import require_budget
from vtwm.envs.phases import ControlledSteps, Scripted
from vtwm.envs.sensors import SensorErrors, TouchErrors
from vtwm.envs.vector import TaskEnv
from vtwm.sim.base import require_workers
from vtwm.tasks.base import Task
from vtwm.tasks.registry import load_task


def make_vec(
    task: str | Task = "lift",
    num_envs: int = 1,
    sensors: str = "ideal",
    camera: bool | None = None,
    domains: Sequence[str] | None = None,
    budget: float | None = None,
    simulator: str = "builtin",
    workers: int | None = None,
    render_mode: str | None = None,
    **settings: Any,
) -> VectorEnv:
    """`settings` are the task's, such as `touch`. There is a camera by default where the task needs one."""
    task = load_task(task, **settings) if isinstance(task, str) else replace(task, **settings)
    require_workers(workers)
    errors = TouchErrors.named(sensors)
    require_budget(task.budget if budget is None else budget)
    camera = task.needs_camera if camera is None else camera
    env = TaskEnv(task, num_envs, task.simulator(simulator, workers), camera, domains, budget, render_mode)
    return ControlledSteps(Scripted(SensorErrors(env, errors)))


class OneEnv(gymnasium.Env):
    """A vector environment of one, without the batch axis."""

    def __init__(self, vector: VectorEnv) -> None:
        self.vector, self.render_mode = vector, vector.render_mode
        self.metadata = {name: vector.metadata[name] for name in ("render_modes", "render_fps")}
        self.observation_space, self.action_space = (
            vector.single_observation_space,
            vector.single_action_space,
        )

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        super().reset(seed=seed)
        self.vector.np_random = self.np_random
        return tuple(map(_first, self.vector.reset(options=options)))

    def step(self, action: Any) -> Any:
        observation, reward, ended, truncated, info = self.vector.step([action])
        return _first(observation), float(reward[0]), bool(ended[0]), bool(truncated[0]), _first(info)

    def render(self) -> Any:
        frames = self.vector.render()
        return frames[0] if frames else None

    def close(self) -> None:
        self.vector.close()


def _first(batch: dict[str, Any]) -> dict[str, Any]:
    return {name: values[0] for name, values in batch.items() if not name.startswith("_")}


def make(task: str | Task = "lift", **options: Any) -> OneEnv:
    return OneEnv(make_vec(task, 1, **options))
