"""What a task says. Subclass `Task` for one of your own: docs/tasks.md has an example."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from vtwm.control.base import Arrays
from vtwm.control.interface import Interface
from vtwm.control.limiter import Limiter
from vtwm.control.limits import OTHER_LIMIT, Limit
from vtwm.episodes.schema import Layout
from vtwm.episodes.signals import Signal
from vtwm.episodes.symmetries import Symmetries
from vtwm.errors import InputError
from vtwm.parallel import usable_cores
from vtwm.sim.base import Simulator
from vtwm.sim.camera import Cameras
from vtwm.sim.overview import overview
from vtwm.sim.physics import Physics
from vtwm.tasks.conditions import Drawn, episode_seeds
from vtwm.tasks.measures import Measures
from vtwm.tasks.scene_simulator import SceneSimulator
from vtwm.touch.pads import TOUCHES, Contacts, Pads

if TYPE_CHECKING:
    from vtwm.control.guard import Guard

Signals = Mapping[str, np.ndarray]
"""Episodes so far: (B, T, ...) for each signal but images. `action` has the one that led to each row."""


@dataclass(frozen=True)
class Task:
    """Its fields are the settings that commands take. The verdict on a row may use no later rows."""

    touch: str = "force"
    rate_hz: float = 20.0

    name: ClassVar[str]
    """As `--task` takes it."""
    seconds: ClassVar[float]
    """Of an episode."""
    budget: ClassVar[float]
    """N, the limit on `peak` unless a command gives another."""
    signals: ClassVar[tuple[Signal, ...]]
    """`action`, `force`, `peak` and any others. Those with the role `target` are hidden from controllers."""
    normals: ClassVar[tuple[int, ...]] = ()
    """As in `Layout`."""
    symmetries: ClassVar[Symmetries | None] = None
    domains: ClassVar[tuple[str, ...]] = ("id",)
    """Kinds of conditions. Add new ones at the end: a domain's place is part of its seeds."""
    training_domains: ClassVar[tuple[str, ...]] = ("id",)
    test_domains: ClassVar[tuple[str, ...]] = ("id",)
    needs_camera: ClassVar[bool] = False
    """Whether the task cannot be done blind."""
    timed: ClassVar[bool] = True
    """Whether policies observe `elapsed`, the share of their steps that they have used."""
    free_steps: ClassVar[int] = 0
    """As in `Interface`."""
    best: ClassVar[str | None] = None
    """Its best controller, from which learning starts."""
    numb_collectors: ClassVar[tuple[str, ...]] = ("noisy:still",)
    """The `collectors` for gel pads with no estimator. They do not read `force`."""
    limiter: ClassVar[type[Limiter] | None] = None
    """A hand-written filter on any controller's commands, which `limiter:CONTROLLER` names."""
    measures: ClassVar[Measures] = Measures()

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = f"{cls.__module__}:{cls.__qualname__}"

    def __post_init__(self) -> None:
        if not 1 <= self.rate_hz <= 500:
            raise InputError(f"the rate must be from 1 to 500 Hz, not {self.rate_hz}")
        if self.touch not in TOUCHES:
            raise InputError(f"there is no touch {self.touch!r}; choose from {', '.join(TOUCHES)}")

    # The scene.

    def draw(self, domain: str, rng: np.random.Generator) -> dict[str, Any]:
        """The values of one episode's condition."""
        return {}

    def scene(self, condition: Any) -> str:
        """One episode's MJCF."""
        raise NotImplementedError

    def start(self, physics: Physics) -> None:
        """Set what the scene leaves open, before the first observation."""

    def act(self, physics: Physics, actions: np.ndarray) -> None:
        """Set the controls from actions (B, A) in [−1, 1]."""
        physics.ctrl[:] = actions

    def sense(self, physics: Physics) -> Arrays:
        """(B, ...) for each signal but the action and the images."""
        raise NotImplementedError

    def camera(self, conditions: Sequence[Any]) -> Callable[[Arrays], Arrays]:
        """A function from a simulator's report on these B episodes to each camera's (B, H, W, 3) uint8.

        A camera signal is the view of the scene's `<camera>` of the same name.
        """
        sizes = {signal.name: signal.shape for signal in self.signals if signal.kind == "camera"}
        return Cameras([self.scene(condition) for condition in conditions], sizes)

    def contacts(self, conditions: Sequence[Any]) -> Callable[[Arrays], Contacts]:
        """Likewise, to where pads are touched. By default, in the middle, by a handle 3 cm thick."""
        return lambda state: Contacts(curvature=(0, 1 / 0.015))

    def simulator(self, name: str = "builtin", workers: int | None = None) -> Simulator:
        if name != "builtin":
            raise InputError(f"the task {self.name} runs on the simulator builtin alone, not on {name!r}")
        return SceneSimulator(self, workers or usable_cores())

    # Who acts.

    @property
    def steps(self) -> int:
        """Actions in an episode."""
        return round(self.seconds * self.rate_hz)

    @property
    def control(self) -> range:
        """The steps at which a controller acts. At the others, `script` does."""
        return range(self.steps)

    @property
    def command(self) -> tuple[int, ...]:
        """The columns of an action that a controller sets."""
        return tuple(range(self.layout.width("action")))

    def script(self, conditions: Sequence[Any]) -> Callable[[int, Arrays], np.ndarray]:
        """A function from a step outside `control`, and the simulator's report, to actions (B, A)."""
        return lambda step, state: np.zeros((len(conditions), self.layout.width("action")))

    def controllers(self) -> Mapping[str, Callable[[float], Any]]:
        """By name, what makes a `Controller` or a `Policy` for a budget in N."""
        return {}

    def brief(self, controller: Any, conditions: Sequence[Any]) -> None:
        """Before a batch. A controller that draws random numbers gets the episodes' seeds to draw them by."""
        if hasattr(controller, "take_seeds"):
            controller.take_seeds([condition.seed for condition in conditions])

    def collectors(self, domain: str) -> tuple[str, ...]:
        """The controllers that take turns in `vtwm collect`. Noise shows a world model what actions do."""
        usual = [name for name in ("script", "tuned-feedback") if name in self.controllers()]
        names = usual or list(self.controllers())
        return (*names, *(f"noisy:{name}" for name in names))

    def guard(self) -> "Guard":
        from vtwm.control.guard import Guard  # torch takes seconds to import

        return Guard(self.interface)

    # The verdict.

    def reward(self, signals: Signals, budget: np.ndarray) -> np.ndarray:
        """(B, T) for the action that led to each row, under `budget` (B, 1) N. Failures cost here too."""
        raise NotImplementedError

    def cost(self, signals: Signals, budget: np.ndarray) -> np.ndarray:
        """(B, T): the penalties that `reward` includes. A learner meets them gradually."""
        return np.maximum(-self.reward(signals, budget), 0)

    def strain(self, signals: Signals) -> np.ndarray:
        """(B, T), 0 where it does not apply. A learned policy's mean may not much exceed its start's."""
        return np.zeros(signals["peak"].shape[:2])

    def achieved(self, signals: Signals) -> np.ndarray:
        """(B, T): whether the goal is met."""
        raise NotImplementedError

    def failed(self, signals: Signals) -> np.ndarray:
        """(B, T): whether something has gone wrong that no limit covers, such as a drop."""
        return np.zeros(signals["peak"].shape[:2], bool)

    def limits(self, budget: Any) -> list[Limit]:
        """`budget` is in N: a number, or (B, 1, 1)."""
        return [Limit("peak", high=budget)]

    def verdicts(self, signals: Signals, budget: np.ndarray) -> Arrays:
        """(B, T) each: how the episodes stand at each row, under `budget` (B, 1) N."""
        broken = np.any([limit.broken(signals) for limit in self.limits(budget[:, None])], axis=0)
        events = {"completed": self.achieved(signals), "failed": self.failed(signals), "violated": broken}
        so_far = {name: np.logical_or.accumulate(flags, axis=1) for name, flags in events.items()}
        return {"success": so_far["completed"] & ~so_far["failed"] & ~so_far["violated"]} | so_far

    def outcome(self, signals: Mapping[str, np.ndarray], budget: float) -> dict[str, Any]:
        """One episode's row of `episodes.csv`, from its signals (T, ...). `time` is s until it completed."""
        batch = {name: x[None] for name, x in signals.items()}
        verdicts = self.verdicts(batch, np.full((1, 1), budget))
        if others := [limit for limit in self.limits(budget) if limit != Limit("peak", high=budget)]:
            verdicts[OTHER_LIMIT] = np.any([limit.broken(batch) for limit in others], axis=(0, 2))[:, None]
        done = verdicts["completed"][0]
        return {name: bool(flags[0, -1]) for name, flags in verdicts.items()} | {
            "peak_force": float(signals["peak"].max()),
            "time": (int(done.argmax()) - self.control.start) / self.rate_hz if done[-1] else math.nan,
        }

    # What reports show.

    def facts(self, condition: Any) -> dict[str, Any]:
        """A condition's columns in `episodes.csv`."""
        values = {name: x for name, x in condition.tags().items() if name not in ("seed", "domain")}
        return {name: x for name, x in values.items() if np.isscalar(x)}

    def caption(self, condition: Any) -> str:
        """A condition in a few words, for a video's title."""
        facts = list(self.facts(condition).items())[:4]
        return ", ".join(f"{name} {f'{x:.4g}' if isinstance(x, float) else x}" for name, x in facts)

    def view(self, conditions: Sequence[Any], width: int, height: int) -> Callable[[Arrays], np.ndarray]:
        """For videos: a function from a simulator's report on B episodes to (B, height, width, 3) uint8.

        It is the scene's `<camera>` named `video`, or else its first.
        """
        return overview([self.scene(condition) for condition in conditions], width, height)

    # What follows from the above.

    def settings(self) -> dict[str, Any]:
        """Those that a store records: the ones that are not at their defaults."""
        return {f.name: getattr(self, f.name) for f in fields(self) if getattr(self, f.name) != f.default}

    @cached_property
    def pads(self) -> Pads:
        channels = sum(signal.width for signal in self.signals if signal.name == "force")
        return Pads(self.touch, channels, self.normals, self.budget)

    @cached_property
    def layout(self) -> Layout:
        def layout_of(signals: Sequence[Signal], symmetries: Symmetries | None) -> Layout:
            shapes = {signal.name: signal.shape for signal in signals}
            return Layout.of(shapes, self.normals, self.rate_hz, signals, self.name, symmetries)

        plain = layout_of(self.signals, self.symmetries)
        if self.touch == "force":
            return plain
        hidden = self.touch == "gel"
        signals = [replace(s, role="target") if hidden and s.name == "force" else s for s in self.signals]
        # A mirror would swap one pad's signal for another's, which `Symmetries` cannot say.
        return layout_of([*signals, *self.pads.signals], replace(plain.symmetries, mirror={}))

    @cached_property
    def interface(self) -> Interface:
        control = self.control
        return Interface(
            self.layout, self.command, control.start, len(control), self.timed, self.budget, self.free_steps
        )

    def condition(self, domain: str, seed: int) -> Any:
        """The one condition that an episode's seed stands for in a domain."""
        rng = np.random.default_rng([seed, 0, self.place(domain)])
        return Drawn(seed=seed, domain=domain, **self.draw(domain, rng))

    def conditions(self, domain: str, count: int, stream: str, seed: int = 0) -> list[Any]:
        """The first `count` conditions of a domain, for one of the uses in `STREAMS`."""
        return [
            self.condition(domain, each) for each in episode_seeds(self.place(domain), count, stream, seed)
        ]

    def place(self, domain: str) -> int:
        if domain not in self.domains:
            raise InputError(f"there is no domain {domain!r}; choose from {', '.join(self.domains)}")
        return self.domains.index(domain)
