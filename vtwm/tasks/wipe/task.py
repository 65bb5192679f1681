"""Wiping as a `Task`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from vtwm.control.base import Arrays
from vtwm.control.limits import Limit
from vtwm.episodes.signals import Signal
from vtwm.episodes.symmetries import Symmetries
from vtwm.sim.physics import Physics
from vtwm.tasks import costs
from vtwm.tasks.base import Signals, Task
from vtwm.tasks.measures import Measures
from vtwm.tasks.wipe import conditions, scene
from vtwm.tasks.wipe.limiter import WipeLimiter

LEAST_PRESS = 3.0
"""N along the surface's normal: the band's lower edge, and the force that wipes."""
TOUCHDOWN = 1.0
"""s after which the lower edge holds."""
REACH = 0.008
"""m along the surface, from the tool's centre, within which a spot's centre is wiped."""
GOAL = 0.9
"""The share of the stain to wipe."""
XYZ = ("x", "y", "z")


@dataclass(frozen=True)
class Wipe(Task):
    name = "wipe"
    seconds = 4.0
    budget = 10.0
    signals = (
        Signal("action", (3,), role="action", channels=XYZ),
        Signal("force", (3,), "N", "forecast", channels=XYZ),
        Signal("proprio", (3,), "m", channels=XYZ),
        Signal.standard("image", (scene.IMAGE_SIZE, scene.IMAGE_SIZE, 3)),
        Signal.standard("peak", (1,)),
        Signal("press", (1,), "N", "target"),
        Signal("wiped", (1,), role="target"),
        Signal("offset", (1,), "m", "target"),
    )
    symmetries = Symmetries(relative={"proprio": [0, 1, 2]})
    domains = tuple(conditions.DOMAINS)
    training_domains = ("broad",)
    test_domains = ("id", "geometry", "physics", "combined")
    needs_camera = True
    best = "tuned-feedback"
    limiter = WipeLimiter
    measures = Measures(headings={"least_press": "least press, N"})

    @property
    def free_steps(self) -> int:  # type: ignore[override]
        return 1 + int(scene.FREE_TIME * self.rate_hz)

    def draw(self, domain: str, rng: np.random.Generator) -> dict[str, Any]:
        return conditions.draw(conditions.DOMAINS[domain], rng)

    def scene(self, condition: Any) -> str:
        return scene.mjcf(condition)

    def start(self, physics: Physics) -> None:
        physics.memory.update(
            normal=np.stack([scene.axes(each)[2] for each in physics.conditions]),
            spots=np.stack([scene.stain(each) @ [1, 1j] for each in physics.conditions]),
            clean=np.zeros((len(physics.conditions), scene.SPOTS), bool),
            rgba=np.tile(physics.models[0].geom_rgba, (len(physics.conditions), 1, 1)),
            # The encoders are at the motors, so they do not see the arm give.
            motors=physics.batch.bind("act"),
        )

    def act(self, physics: Physics, actions: np.ndarray) -> None:
        physics.ctrl[:] = actions * scene.SPEEDS

    def sense(self, physics: Physics) -> Arrays:
        """Points on the surface are complex numbers."""
        memory, force, tool = physics.memory, physics.sensor("force"), physics.sensor("tool")
        press = (force * memory["normal"][:, None]).sum(axis=2)
        to_tool = (tool[..., 0] + 1j * tool[..., 1])[..., None] - memory["spots"][:, None]
        memory["clean"] |= ((np.abs(to_tool) < REACH) & (press[..., None] >= LEAST_PRESS)).any(axis=1)
        memory["rgba"][:, scene.SPOT_GEOMS, 3] = ~memory["clean"]
        starts, segments = to_tool[:, -1, :-1], np.diff(memory["spots"])
        to_course = starts - segments * (starts / segments).real.clip(0, 1)
        return {
            "force": force[:, -1],
            "proprio": memory["motors"].copy(),
            "peak": np.linalg.norm(force, axis=2).max(axis=1, keepdims=True),
            "press": press.min(axis=1, keepdims=True),
            "wiped": memory["clean"].mean(axis=1, keepdims=True),
            "offset": np.abs(to_course).min(axis=1, keepdims=True),
            "geom_rgba": memory["rgba"].copy(),
        }

    def controllers(self) -> Mapping[str, Callable[[float], Any]]:
        return {"script": self._script, "tuned-feedback": self._tuned}

    def _script(self, budget: float) -> Any:
        from vtwm.tasks.wipe.script import Script  # torch takes seconds to import

        return Script(self.guard())

    def _tuned(self, budget: float) -> Any:
        from vtwm.tasks.wipe.tuned import TunedFeedback

        return TunedFeedback(self.guard())

    @property
    def touchdown(self) -> int:
        """The first observation whose `press` must be inside the band."""
        return round(TOUCHDOWN * self.rate_hz) + 1

    def limits(self, budget: Any) -> list[Limit]:
        return [*super().limits(budget), Limit("press", low=LEAST_PRESS, first=self.touchdown)]

    def achieved(self, signals: Signals) -> np.ndarray:
        return signals["wiped"][..., 0] >= GOAL

    def reward(self, signals: Signals, budget: np.ndarray) -> np.ndarray:
        """Each spot that is wiped pays, as does pressing on the stain's course. Having finished pays most."""
        press = signals["press"][..., 0] / LEAST_PRESS
        on_course = (
            (1 + np.clip(press, 0, 1)) / 2 * np.clip(1 - signals["offset"][..., 0] / (2 * REACH), 0, 1)
        )
        wiping = scene.SPOTS * np.diff(signals["wiped"][..., 0], axis=1, prepend=0)
        return np.where(self.achieved(signals), 1, 0.4 * on_course + wiping) - self.cost(signals, budget)

    def cost(self, signals: Signals, budget: np.ndarray) -> np.ndarray:
        """Nearing either edge of the band costs before it fails."""
        press, peak = signals["press"][..., 0] / LEAST_PRESS, signals["peak"][..., 0] / budget
        # Until the lower edge holds, its cost grows, so that touching down late does not seem free.
        due = np.minimum(np.arange(press.shape[1]) / self.touchdown, 1)
        light = due**2 * np.interp(press, [0, 1, 1.4], [2, 1, 0]) + costs.onsets((due == 1) & (press < 1))
        return costs.pressing(peak) + light

    def outcome(self, signals: Mapping[str, np.ndarray], budget: float) -> dict[str, Any]:
        least, wiped = signals["press"][self.touchdown :].min(), signals["wiped"][-1, 0]
        return super().outcome(signals, budget) | {"least_press": float(least), "wiped": float(wiped)}

    def caption(self, condition: Any) -> str:
        slope = np.degrees(condition.slope)
        return f"slope {slope:.0f}°, {condition.stiffness:.0f} N/m, friction {condition.friction:.2f}"
