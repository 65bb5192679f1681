"""Gymnasium wrappers that pass every action through a shield."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from vtwm.control.guard import STATUSES, Guarded
from vtwm.control.limits import require_budget
from vtwm.errors import InputError
from vtwm.runs import Run
from vtwm.shield.runtime import Decision, load
from vtwm.shield.shield import REASONS


def _named(observation: Any) -> Mapping[str, Any]:
    return observation if isinstance(observation, Mapping) else {"observation": observation}


class ShieldedEnv(gymnasium.Wrapper):
    """`info["shield"]` is the step's `Decision`. The limit is `budget`, or the one in `reset`'s info."""

    def __init__(self, env: gymnasium.Env, run: Path | str, budget: float | None = None) -> None:
        super().__init__(env)
        self.shield, self.budget = load(Run.open(run, "shield")), budget

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self.observation, info = self.env.reset(seed=seed, options=options)
        self.shield.reset(info.get("budget") if self.budget is None else self.budget)
        return self.observation, info

    def step(self, action: Any) -> Any:
        decision: Decision = self.shield.step(_named(self.observation), action)
        whole = np.shape(action) == decision.action.shape
        executed = decision.action if whole else decision.action[list(self.shield.policy.interface.command)]
        self.observation, *others, info = self.env.step(executed)
        return self.observation, *others, info | {"shield": decision}


class ShieldedVectorEnv(VectorWrapper):
    """`info["shield"]` has the executed `action`, `status`, `reason`, `bound` and `unshielded` of each."""

    def __init__(self, env: VectorEnv, run: Path | str, budget: float | None = None) -> None:
        super().__init__(env)
        self.shield = load(Run.open(run, "shield")).policy
        self.guarded, self.given = Guarded(self.shield), budget
        self.shape = (self.num_envs, len(self.shield.interface.command))
        if self.action_space.shape != self.shape:
            raise InputError(
                f"the shield's commands are {self.shape}, but the actions {self.action_space.shape}"
            )
        if budget is not None:
            require_budget(budget)
        self.state = torch.zeros(self.num_envs, self.guarded.state_size)
        self.budget = torch.full((self.num_envs,), budget or self.shield.interface.budget or 1.0)
        self.ended = np.zeros(self.num_envs, bool)

    def _restart(self, which: np.ndarray, info: dict[str, Any]) -> None:
        chosen = torch.tensor(which)
        self.state = torch.where(chosen[:, None], self.shield.restarted(self.guarded, self.state), self.state)
        if self.given is None and "budget" in info:
            self.budget = torch.where(chosen, torch.tensor(info["budget"]).float(), self.budget)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        which = np.asarray((options or {}).get("reset_mask", np.ones(self.num_envs)), bool)
        self.observation, info = self.env.reset(seed=seed, options=options)
        self._restart(which, info)
        self.ended &= ~which
        return self.observation, info

    @torch.no_grad()
    def step(self, actions: Any) -> Any:
        given, reading = {**_named(self.observation), "proposal": actions}, {}
        for name, signal in self.shield.inputs().items():
            if np.shape(given.get(name, ())) != (shape := (self.num_envs, *signal.shape)):
                found = np.shape(given[name]) if name in given else "absent"
                raise InputError(f"the shield reads {name} as {shape}, but it is {found}")
            reading[name] = torch.from_numpy(np.array(given[name], None if signal.is_image else np.float32))
        age, period = torch.zeros(self.num_envs), torch.full((self.num_envs,), self.shield.guard.period)
        action, status, self.state = self.guarded(self.state, reading, self.budget, age, period)
        report = {name: x.numpy() for name, x in self.guarded.report(action, status, self.state).items()}
        report |= {
            "reason": np.array(REASONS)[report["reason"]],
            "status": np.array(STATUSES)[status.numpy()],
        }
        report["action"] = action[:, self.shield.interface.command].numpy()

        self.observation, reward, terminated, truncated, info = self.env.step(report["action"])
        mode, ended = self.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP), terminated | truncated
        if mode != AutoresetMode.DISABLED:
            self._restart(ended if mode == AutoresetMode.SAME_STEP else self.ended, info)
        self.ended, every = ended, np.ones(self.num_envs, bool)
        report |= {f"_{name}": every for name in report}
        return self.observation, reward, terminated, truncated, info | {"shield": report, "_shield": every}
