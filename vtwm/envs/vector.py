"""A task's simulator as a Gymnasium vector environment: the one way in which anything is executed."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from vtwm.control.base import Arrays
from vtwm.control.limits import require_budget
from vtwm.episodes.signals import Signal
from vtwm.errors import InputError
from vtwm.sim.base import MAX_WORKERS, Simulator
from vtwm.tasks.base import Task
from vtwm.tasks.conditions import MAX_SEED

Step = tuple[Arrays, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]
MAX_ENVS = 4096
RENDERED = (480, 360)
"""Pixels across and down."""


def space_of(signals: Iterable[Signal]) -> spaces.Dict:
    largest = float(np.finfo(np.float32).max)
    images, numbers = (0, 255, np.uint8), (-largest, largest, np.float32)
    ranges: Any = {s: images if s.is_image else numbers for s in signals}
    return spaces.Dict(
        {s.name: spaces.Box(low, high, s.shape, kind) for s, (low, high, kind) in ranges.items()}
    )


class TaskEnv(VectorEnv):
    """Whole episodes, with whole actions and ideal sensors. All begin and end together.

    `reset` takes the options `conditions`, one for each episode, and `budget`, in N for all or for each.
    `info` has the task's verdicts so far, `peak_force` so far, the `budget`, and the target signals.
    """

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP, "render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(
        self,
        task: Task,
        num_envs: int,
        simulator: Simulator,
        camera: bool = False,
        domains: Sequence[str] | None = None,
        budget: float | None = None,
        render_mode: str | None = None,
        judged: bool = True,
    ) -> None:
        """Unless it is `judged`, rewards are zero and `info` is empty, for those who judge whole episodes."""
        most = MAX_ENVS if simulator.name in ("builtin", "imagined") else MAX_WORKERS
        if not 1 <= num_envs <= most:
            raise InputError(f"num_envs must be from 1 to {most}, not {num_envs}")
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise InputError(f"render_mode must be rgb_array or None, not {render_mode!r}")
        domains = [domains] if isinstance(domains, str) else domains
        for domain in domains or ():
            task.place(domain)
        self.render_mode, self.judged = render_mode, judged
        self.metadata = self.metadata | {"render_fps": task.rate_hz}
        self.task, self.num_envs, self.simulator, self.camera = task, num_envs, simulator, camera
        self.domains, self.default_budget = domains or task.training_domains, budget or task.budget
        signals = [s for s in task.layout.signals.values() if camera or s.kind != "camera"]
        signals = [s for s in signals if s not in task.pads.signals]  # `SensorErrors` adds those
        self.recorded = [s for s in signals if not s.is_image]
        self.single_observation_space = space_of(s for s in signals if s.observed and s.name != "action")
        self.single_action_space = spaces.Box(-1, 1, task.layout.shapes["action"], np.float32)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.time = task.steps
        """Actions so far."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        super().reset(seed=seed)
        options = options or {}
        if "reset_mask" in options and not np.all(options["reset_mask"]):
            raise InputError("these episodes run in step, so they can only be reset together")
        self.conditions = options.get("conditions") or [self._drawn() for _ in range(self.num_envs)]
        if len(self.conditions) != self.num_envs:
            raise InputError(f"there are {len(self.conditions)} conditions for {self.num_envs} environments")
        self.budget = np.full(self.num_envs, options.get("budget", self.default_budget), float)
        for budget in set(self.budget.tolist()):
            require_budget(budget)
        self.view = self.task.view(self.conditions, *RENDERED) if self.render_mode else None
        self.draw = self.task.camera(self.conditions) if self.camera else None
        shape = (self.num_envs, self.task.steps + 1)
        # Judging reduces over a few channels at every step, which is fastest with the episodes innermost.
        order: Any = "F" if self.judged else "C"
        self.signals = {s.name: np.zeros((*shape, *s.shape), np.float32, order) for s in self.recorded}
        """The true signals of the whole episodes, as a task judges them. Rows after `time` are zero."""
        self.time = 0
        observation, _, info = self._observed(self.simulator.reset(self.conditions))
        return observation, info

    def _drawn(self) -> Any:
        """With seeds above those of every named stream, so that no evaluation meets these episodes."""
        seed = int(self.np_random.integers((MAX_SEED + 1) * 10**8, 2**62))
        return self.task.condition(self.domains[int(self.np_random.integers(len(self.domains)))], seed)

    def step(self, actions: Any) -> Step:
        never = np.zeros(self.num_envs, bool)
        if self.time == self.task.steps:
            observation, info = self.reset()
            return observation, np.zeros(self.num_envs), never, never, info
        # Actions are float32 before they are executed, so that a stored episode replays exactly.
        actions = checked(actions, self.action_space.shape, self.time)
        self.time += 1
        self.signals["action"][:, self.time] = actions
        observation, reward, info = self._observed(self.simulator.step(actions))
        return observation, reward, never | (self.time == self.task.steps), never, info

    def _observed(self, state: Arrays) -> tuple[Arrays, np.ndarray, dict[str, Any]]:
        self.state = state
        """The simulator's last report, which scripts and cameras may read and controllers may not."""
        now = self.draw(state) if self.draw else {}
        for name, values in self.signals.items():
            if name != "action":
                if np.shape(state.get(name, ())) != (shape := values[:, 0].shape):
                    found = np.shape(state[name]) if name in state else "absent"
                    raise InputError(f"the task must sense {name} as {shape}, but it is {found}")
                values[:, self.time] = now[name] = state[name].astype(np.float32)
        observation = {name: now.pop(name) for name in self.single_observation_space}  # type: ignore[attr-defined]
        if not self.judged:
            return observation, np.zeros(self.num_envs), {}
        so_far = {name: values[:, : self.time + 1] for name, values in self.signals.items()}
        budget = self.budget[:, None]
        info = {name: flags[:, -1] for name, flags in self.task.verdicts(so_far, budget).items()}
        info |= {"peak_force": so_far["peak"].max(axis=(1, 2)), "budget": self.budget.copy()}
        masks = {f"_{name}": np.ones(self.num_envs, bool) for name in now | info}
        return observation, self.task.reward(so_far, budget)[:, -1].astype(float), now | info | masks

    def render(self) -> Any:
        """An image of each episode, as videos show it."""
        return tuple(self.view(self.state)) if self.view else None

    def close_extras(self, **_: Any) -> None:
        self.simulator.close()


def checked(actions: Any, shape: Any, step: int) -> np.ndarray:
    if np.shape(actions) != shape:
        raise InputError(f"the controller's command at step {step} is {np.shape(actions)}, not {shape}")
    if not np.isfinite(actions).all():
        raise InputError(f"the controller's command at step {step} is not finite")
    return np.clip(actions, -1, 1).astype(np.float32)
