"""The lift as a `Task`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from vtwm.control.base import Arrays
from vtwm.episodes.signals import Signal
from vtwm.errors import InputError
from vtwm.sim.base import Simulator
from vtwm.tasks import costs
from vtwm.tasks.base import Signals, Task
from vtwm.tasks.lift import metrics, spec
from vtwm.tasks.lift.camera import LiftCamera
from vtwm.tasks.lift.conditions import DOMAINS, PAPER_DOMAINS, LiftCondition, condition
from vtwm.tasks.lift.contacts import LiftContacts
from vtwm.tasks.lift.explore import Explore, Nudged
from vtwm.tasks.lift.limiter import LiftLimiter
from vtwm.tasks.lift.scripted import Feedback, ScriptController, move_towards
from vtwm.tasks.lift.simulators import LiftSimulator
from vtwm.tasks.lift.tuned import Reflex, TunedFeedback
from vtwm.tasks.measures import Measures

if TYPE_CHECKING:
    from vtwm.control.guard import Guard

CAMERA = LiftCamera()
WIDTHS = {"force": 6, "action": 7, "proprio": 9, "peak": 2, "contact": 2}
WIDTHS |= dict.fromkeys(("height", "support", "reward", "slip", "dropped"), 1)


@dataclass(frozen=True)
class Lift(Task):
    lowering: str = "hold"
    stiffness: float = spec.STIFFNESS
    """N/m of a finger's servo."""

    name = "lift"
    seconds = spec.STEPS / spec.RATE_HZ
    budget = spec.BUDGET
    signals = (
        *(Signal.standard(name, (width,)) for name, width in WIDTHS.items()),
        Signal.standard("image", (spec.IMAGE_SIZE, spec.IMAGE_SIZE, 3)),
    )
    normals = spec.NORMALS
    domains = tuple(DOMAINS)
    training_domains = ("broad", "physics", "broad", "combined")
    test_domains = PAPER_DOMAINS
    best = "probe"
    limiter = LiftLimiter
    numb_collectors = ("script", "noisy:script")
    measures = Measures("lifted", "dropped", "grip_force", "needed_force", metrics.PHASES, metrics.HEADINGS)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lowering not in spec.LOWERINGS:
            raise InputError(f"lowering must be {' or '.join(spec.LOWERINGS)}, not {self.lowering!r}")
        spec.Loop(self.rate_hz, self.stiffness)  # refuses what the hand cannot do

    @cached_property
    def loop(self) -> spec.Loop:
        return spec.Loop(self.rate_hz, self.stiffness)

    def condition(self, domain: str, seed: int) -> LiftCondition:
        return condition(domain, seed)

    def simulator(self, name: str = "builtin", workers: int | None = None) -> Simulator:
        return LiftSimulator(name, workers, self.loop)

    def camera(self, conditions: Sequence[LiftCondition]) -> Callable[[Arrays], Arrays]:
        return lambda state: {"image": CAMERA.render(conditions, state["proprio"], state["object_pose"])}

    def contacts(self, conditions: Sequence[LiftCondition]) -> LiftContacts:
        return LiftContacts(conditions)

    @property
    def control(self) -> range:
        return self.loop.control

    @property
    def command(self) -> tuple[int, ...]:
        return spec.COMMAND

    def script(self, conditions: Sequence[LiftCondition]) -> Callable[[int, Arrays], np.ndarray]:
        scripts = [condition.script(self.loop) for condition in conditions]
        targets = np.stack([script.targets for script in scripts])
        rates = np.stack([script.rates for script in scripts])
        if self.lowering == "hold":
            rates[:, self.control.stop :] = 0

        def actions(step: int, state: Arrays) -> np.ndarray:
            moves = move_towards(targets[:, step], state["proprio"][:, :3])
            return np.hstack([moves, np.zeros_like(moves), rates[:, [step]]])

        return actions

    def controllers(self) -> Mapping[str, Callable[[float], Any]]:
        return {
            "script": lambda budget: ScriptController(self.loop),
            "feedback": partial(Feedback, loop=self.loop),
            "tuned-feedback": partial(TunedFeedback, loop=self.loop),
            "reflex": partial(Reflex, loop=self.loop),
            "probe": self._probe,
            "nudged": partial(Nudged, loop=self.loop),
            "explore": lambda budget: Explore(self.loop),
        }

    def brief(self, controller: Any, conditions: Sequence[LiftCondition]) -> None:
        """The study's scripts know where their approach ends."""
        super().brief(controller, conditions)
        if hasattr(controller, "follow"):
            controller.follow([condition.script() for condition in conditions])

    def collectors(self, domain: str) -> tuple[str, ...]:
        return ("explore",) if domain == "broad" else ("script", "feedback")

    def _probe(self, budget: float) -> Any:
        from vtwm.tasks.lift.guard import LiftGuard  # torch takes seconds to import
        from vtwm.tasks.lift.probe import Probe

        return Probe(LiftGuard(replace(self, touch="force").interface, self.stiffness))

    def guard(self) -> "Guard":
        from vtwm.tasks.lift.guard import LiftGuard

        return LiftGuard(self.interface, self.stiffness)

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"lowering": self.lowering}

    def facts(self, condition: LiftCondition) -> dict[str, Any]:
        return {name: getattr(condition, name) for name in ("needed_force", "box", "mass", "friction", "cap")}

    def caption(self, condition: LiftCondition) -> str:
        size = " × ".join(f"{2000 * half:.0f}" for half in condition.size)
        return f"{size} mm, {1000 * condition.mass:.0f} g, friction {condition.friction:.2f}"

    def view(self, conditions: Sequence[Any], width: int, height: int) -> Callable[[Arrays], np.ndarray]:
        camera = LiftCamera(width, height, eye=(0.6, -0.24, 1.17), target=(0, 0, 0.92), fovy=29, samples=2)
        return lambda state: camera.render(conditions, state["proprio"], state["object_pose"])

    def reward(self, signals: Signals, budget: np.ndarray) -> np.ndarray:
        """Closing round the object, holding it and its height pay."""
        height, proprio = signals["height"][..., 0], signals["proprio"]
        depth = proprio[..., spec.HAND_Z] - height
        near = 1 - np.tanh(np.abs(depth - depth[:, : self.control.start + 1][:, -1:]) / 0.03)
        closed = np.clip(2 - np.abs(proprio[..., spec.FINGERS]).mean(axis=2) / 0.02, 0, 1)
        raised = 0.3 * np.tanh(height.clip(0) / 0.015) + 0.7 * np.clip(
            height / (1.4 * spec.LIFT_HEIGHT), 0, 1
        )
        raised += 0.3 * np.clip((height - 0.9 * spec.LIFT_HEIGHT) / 0.03, 0, 1)  # or it may stall just short
        raised -= np.clip((height - 1.8 * spec.LIFT_HEIGHT) / 0.15, 0, 1)  # or the hand never stops rising
        gains = 0.1 * near * (1 + closed) + signals["contact"].min(axis=2) * (0.2 + raised)
        return gains - self.cost(signals, budget)

    def cost(self, signals: Signals, budget: np.ndarray) -> np.ndarray:
        """Of the grip on a raised object, of nearing the budget, of slipping, and of a drop."""
        grip, load = self.strain(signals), signals["force"][..., spec.SHEARS_UP].mean(axis=2).clip(0)
        # Only a grip far above the load costs, so that thrift with light objects does not drop heavy ones.
        gripping = np.minimum(0.6 * np.maximum(grip - 4 * load - 0.8, 0) / spec.BUDGET, 0.7)
        slipping = np.minimum(signals["slip"][..., 0] / 0.0007, 1)
        pressing = costs.pressing(signals["peak"].max(axis=2) / budget)
        return gripping + slipping + pressing + costs.onsets(self.failed(signals))

    def strain(self, signals: Signals) -> np.ndarray:
        """N of grip on a raised object."""
        return (signals["height"][..., 0] > spec.ALOFT) * signals["force"][..., spec.NORMALS].mean(axis=2)

    def achieved(self, signals: Signals) -> np.ndarray:
        return metrics.strictly_lifted(signals["height"][..., 0], self.loop)

    def failed(self, signals: Signals) -> np.ndarray:
        return signals["dropped"][..., 0] > 0

    def outcome(self, signals: Mapping[str, np.ndarray], budget: float) -> dict[str, Any]:
        return asdict(metrics.outcome(signals, budget, self.loop))
