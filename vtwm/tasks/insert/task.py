"""The insertion as a `Task`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from vtwm.control.base import Arrays
from vtwm.episodes.signals import Signal
from vtwm.sim.physics import Physics
from vtwm.tasks import costs
from vtwm.tasks.base import Signals, Task
from vtwm.tasks.insert import conditions, scene
from vtwm.tasks.insert.limiter import InsertLimiter

STOP = 25.0
"""N, past which the robot's protective stop refuses to press harder."""
XYZ = ("x", "y", "z")


@dataclass(frozen=True)
class Insert(Task):
    name = "insert"
    seconds = 3.0
    budget = 10.0
    signals = (
        Signal("force", (3,), "N", "forecast", channels=XYZ),
        Signal("action", (3,), role="action", channels=XYZ),
        Signal("proprio", (3,), "m", channels=XYZ),
        Signal.standard("image", (scene.PIXELS, scene.PIXELS, 3)),
        Signal.standard("peak", (1,)),
        Signal("depth", (1,), "m", "target"),
        Signal("offset", (2,), "m", "target", channels=XYZ[:2]),
    )
    domains = tuple(conditions.DOMAINS)
    training_domains = ("broad",)
    test_domains = ("id", "geometry", "physics", "combined")
    needs_camera = True
    best = "tuned-feedback"
    limiter = InsertLimiter

    @property
    def free_steps(self) -> int:  # type: ignore[override]
        """The readings before the peg, at full speed, can reach the highest fixture."""
        return int(np.ceil(-(scene.SURFACE + conditions.HEIGHT) / scene.SPEED * self.rate_hz))

    def draw(self, domain: str, rng: np.random.Generator) -> dict[str, Any]:
        return conditions.draw(domain, rng)

    def scene(self, condition: Any) -> str:
        return scene.scene(condition)

    def act(self, physics: Physics, actions: np.ndarray) -> None:
        force = -physics.sensor("wrist")[:, -1]
        stopped = (np.linalg.norm(force, axis=1, keepdims=True) > STOP) & (actions * force < 0)
        physics.ctrl[:] = scene.SPEED * np.where(stopped, 0, actions)

    def sense(self, physics: Physics) -> Arrays:
        force = -physics.sensor("wrist")  # what the peg does to the hand
        hand, wrist = physics.qpos[:, :3], physics.qpos[:, 3:]
        tip = hand + wrist - physics.values("hole")
        return {
            "force": force[:, -1],
            "peak": np.linalg.norm(force, axis=2).max(axis=1, keepdims=True),
            "proprio": hand.copy(),
            "depth": -tip[:, 2:],
            "offset": tip[:, :2],
        }

    def controllers(self) -> Mapping[str, Callable[[float], Any]]:
        return {
            "script": lambda budget: self._feedback(tuned=False),
            "tuned-feedback": lambda budget: self._feedback(tuned=True),
            "explore": self._explore,
        }

    def _feedback(self, tuned: bool) -> Any:
        from vtwm.tasks.insert.feedback import SCRIPT, TUNED, Feedback  # torch takes seconds to import

        return Feedback(self.guard(), TUNED if tuned else SCRIPT)

    def _explore(self, budget: float) -> Any:
        from vtwm.tasks.insert.explore import Explore

        return Explore(self.steps, budget)

    def collectors(self, domain: str) -> tuple[str, ...]:
        return ("explore", "script", "explore", "tuned-feedback", "explore", "noisy:tuned-feedback")

    def reward(self, signals: Signals, budget: np.ndarray) -> np.ndarray:
        """Nearing the hole's mouth pays, and depth pays more."""
        depth = signals["depth"][..., 0]
        distance = np.hypot(np.linalg.norm(signals["offset"], axis=2), np.minimum(depth, 0))
        progress = 0.3 * (1 - np.tanh(distance / 0.03)) + 0.5 * np.clip(depth / scene.GOAL, 0, 1)
        return progress + 0.2 * self.achieved(signals) - self.cost(signals, budget)

    def cost(self, signals: Signals, budget: np.ndarray) -> np.ndarray:
        return costs.pressing(signals["peak"][..., 0] / budget)

    def achieved(self, signals: Signals) -> np.ndarray:
        return signals["depth"][..., 0] >= scene.GOAL
