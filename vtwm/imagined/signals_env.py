"""A model of any store as an environment, with no task: whole actions, and the user's reward."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from vtwm.control.base import Arrays
from vtwm.envs.phases import restarted
from vtwm.envs.vector import Step, space_of
from vtwm.errors import InputError
from vtwm.imagined.rollouts import Rollouts

Reward = Callable[[Arrays], np.ndarray]
"""From (B, ...) of every signal after a step, and its `action`, to (B,)."""


class ImaginedEnv(VectorEnv):
    """Episodes of `steps` actions, which are then truncated. `reset` takes `episodes`, their names."""

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP, "render_modes": []}  # noqa: RUF012

    def __init__(
        self,
        num_envs: int,
        rollouts: Rollouts,
        names: Sequence[str],
        steps: int,
        start: int | None,
        reward: Reward | None,
    ) -> None:
        """`start` is the observation at which episodes begin; with None, any."""
        network, self.names = rollouts.network, names
        self.metadata = self.metadata | {"render_fps": network.layout.rate_hz}
        self.num_envs, self.rollouts, self.steps, self.start = num_envs, rollouts, steps, start
        self.reward = reward or (lambda signals: signals["reward"].reshape(-1))
        self.single_observation_space = space_of(network.state.signals)
        self.low, self.high = network.action.low.numpy(), network.action.high.numpy()
        self.single_action_space = spaces.Box(self.low, self.high)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.time = steps

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        super().reset(seed=seed)
        options, rng = options or {}, self.np_random
        if not np.all(options.get("reset_mask", True)):
            raise InputError("these episodes run in step, so they can only be reset together")
        drawn = [self.names[index] for index in rng.integers(len(self.names), size=self.num_envs)]
        names = self.rollouts.named(options.get("episodes", drawn))
        if len(names) != self.num_envs:
            raise InputError(f"there are {len(names)} episodes for {self.num_envs} environments")
        lengths = np.array([self.rollouts.store.entries[name].length for name in names])
        starts = rng.integers(lengths) if self.start is None else np.full(self.num_envs, self.start)
        if (starts >= lengths).any():
            raise InputError(f"episode {names[lengths.argmin()]} has no observation {self.start}")
        self.time = 0
        return self._observed(self.rollouts.reset(names, starts, rng))

    def step(self, actions: Any) -> Step:
        if self.time == self.steps:
            return restarted(self)
        if np.shape(actions) != self.action_space.shape or not np.isfinite(actions).all():
            raise InputError(f"actions must be finite and {self.action_space.shape}, not {np.shape(actions)}")
        action = np.clip(actions, self.low, self.high).astype(np.float32)
        signals = self.rollouts.step(action)
        self.time += 1
        reward = np.array(self.reward(signals | {"action": action}), float)
        if reward.shape != (self.num_envs,):
            raise InputError(
                f"`reward` must give ({self.num_envs},), one for each episode, not {reward.shape}"
            )
        (observation, info), never = self._observed(signals), np.zeros(self.num_envs, bool)
        return observation, reward, never, never | (self.time == self.steps), info

    def _observed(self, signals: Arrays) -> tuple[Arrays, dict[str, Any]]:
        observation = {name: signals.pop(name) for name in self.single_observation_space}  # type: ignore[attr-defined]
        return observation, signals | {f"_{name}": np.ones(self.num_envs, bool) for name in signals}
