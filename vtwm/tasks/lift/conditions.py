"""What differs between episodes: the object, the hand and the script. A seed decides all of it."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, fields
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from vtwm.errors import InputError
from vtwm.tasks.conditions import episode_seeds
from vtwm.tasks.lift import spec
from vtwm.tasks.lift.scripted import Script

BOXES = {
    "cube": (0.0212, 0.0217, 0.0206),
    "squat": (0.026, 0.020, 0.014),
    "tall": (0.018, 0.018, 0.030),
    "wide": (0.030, 0.015, 0.018),
    "narrow": (0.014, 0.020, 0.038),
}
"""The study's boxes, as half sizes in m. The fingers close along the second."""


@dataclass(frozen=True)
class Hand:
    """The built-in hand's dynamics. The defaults are those of robosuite's Panda under OSC."""

    finger_gain: float = 1000.0
    """N/m"""
    finger_damping: float = 100.0
    """N s/m"""
    finger_friction: float = 1.0
    """N of dry friction."""
    pad_time: float = 0.015
    """s, the time constant of a pad's contact: longer is softer."""
    pad_damping: float = 1.06
    """The damping ratio of a pad's contact."""
    arm_gain: float = 150.0
    """1/s², critically damped."""
    arm_mass: float = 1.0
    """The arm's inertia, as a multiple of the Panda's."""
    arm_coupling: float = 1.0
    """How far a load pulls the hand sideways, as a multiple of the Panda's."""
    tilt: float = 0.131
    """rad by which the fingers point forwards."""
    roll: float = 0.0
    """rad by which one finger is lower than the other."""
    yaw: float = 0.0
    """rad"""


@dataclass(frozen=True)
class LiftCondition:
    seed: int
    domain: str
    box: str
    """A name in `BOXES`, `box` for any other size, or `cylinder`, which stands upright."""
    size: tuple[float, float, float]
    """Half sizes, m."""
    mass: float
    """kg"""
    friction: float
    cap: float
    """N, the most that a finger's motor gives."""
    xy: tuple[float, float] = (0.0, 0.0)
    """m, where the object stands."""
    offset: tuple[float, float] = (0.0, 0.0)
    """m, by which the approach misses it."""
    grip_rate: float = 0.35
    probe: float = 0.006
    lift: float = 0.15
    variant: int = 0
    hand: Hand = field(default_factory=Hand)

    def __post_init__(self) -> None:
        if self.box not in (shapes := (*BOXES, "box", "cylinder")):
            raise InputError(f"there is no shape {self.box!r}; choose from {', '.join(shapes)}")

    @property
    def start(self) -> tuple[float, float, float]:
        """m, the object's centre at first: it falls 1 mm to the table."""
        return (*self.xy, spec.TABLE_Z + self.size[2] + 0.001)

    @property
    def needed_force(self) -> float:
        """mg/2µ: the normal force in N under which the object slips."""
        return self.mass * spec.GRAVITY / (2 * self.friction)

    def script(self, loop: spec.Loop = spec.STUDY) -> Script:
        x, y, z = self.start
        point = (x + self.offset[0], y + self.offset[1], z + 0.002)
        return Script(self.seed, point, self.grip_rate, self.probe, self.lift, self.variant, loop)

    def tags(self) -> dict[str, Any]:
        """Flat JSON, from which `from_tags` rebuilds the condition."""
        tags = {
            name: list(value) if isinstance(value, tuple) else value for name, value in vars(self).items()
        }
        del tags["hand"]
        return tags | asdict(self.hand)

    @classmethod
    def from_tags(cls, tags: Mapping[str, Any]) -> "LiftCondition":
        """Read `tags()`, or the `condition` attribute of a robosuite recording."""
        known = {name: tuple(value) if isinstance(value, list) else value for name, value in tags.items()}
        known.setdefault("size", BOXES.get(tags["box"]))

        def pick(kind: type) -> dict[str, Any]:
            return {entry.name: known[entry.name] for entry in fields(kind) if entry.name in known}

        return cls(**pick(cls), hand=Hand(**pick(Hand)))


def feasible(mass: float, friction: float, cap: float, reserve: float = 1.5) -> bool:
    """Whether friction can carry `reserve` times the weight, within the study's budget and the cap."""
    return 2 * friction * min(spec.BUDGET, cap) >= reserve * mass * spec.GRAVITY


def _pick(rng: np.random.Generator, options: Any) -> Any:
    return options[rng.integers(len(options))]


def _grid(
    boxes: tuple[str, ...], physics: tuple[tuple[float, ...], ...], version: int, rng: np.random.Generator
) -> dict[str, Any]:
    box = _pick(rng, boxes)
    cap = _pick(rng, (3.0, 6.0, 12.0, 20.0) if version == 1 else (6.0, 12.0, 20.0))
    mass, friction = _pick(rng, [(m, f) for m, f in product(*physics) if version == 1 or feasible(m, f, cap)])
    return {"box": box, "size": BOXES[box], "mass": mass, "friction": friction, "cap": cap}


def _continuous_physics(rng: np.random.Generator, reserve: float) -> dict[str, Any]:
    while True:
        mass, friction, cap = 0.04 * 15 ** rng.random(), 0.25 * 4 ** rng.random(), rng.uniform(5, 22)
        if feasible(mass, friction, cap, reserve):
            return {"mass": mass, "friction": friction, "cap": cap}


HAND_RANGES = {
    "finger_gain": (800, 1250),
    "finger_damping": (75, 130),
    "finger_friction": (0.5, 1.5),
    "pad_time": (0.011, 0.020),
    "pad_damping": (0.8, 1.35),
    "arm_gain": (115, 190),
    "arm_mass": (0.7, 1.4),
    "arm_coupling": (0.0, 1.6),
    "tilt": (0.10, 0.19),
    "roll": (-0.008, 0.008),
    "yaw": (-0.01, 0.01),
}


def _broad(rng: np.random.Generator) -> dict[str, Any]:
    size = tuple(rng.uniform([0.012, 0.013, 0.012], [0.032, 0.024, 0.040]).tolist())
    hand = Hand(**{name: rng.uniform(*limits) for name, limits in HAND_RANGES.items()})
    return {"box": "box", "size": size, "hand": hand} | _continuous_physics(rng, reserve=1.35)


def _cylinder(rng: np.random.Generator) -> dict[str, Any]:
    radius, half_height = rng.uniform(0.015, 0.024), rng.uniform(0.016, 0.032)
    return {"box": "cylinder", "size": (radius, radius, half_height)} | _continuous_physics(rng, reserve=1.5)


_SEEN, _HELD_OUT = ("cube", "squat", "tall"), ("wide", "narrow")
_USUAL, _SHIFTED = ((0.06, 0.12, 0.25), (0.6, 0.75, 0.9)), ((0.3, 0.4, 0.5), (0.3, 0.4, 0.5))
DOMAINS: dict[str, Callable[[np.random.Generator], dict[str, Any]]] = {
    "id": partial(_grid, _SEEN, _USUAL, 2),
    "geometry": partial(_grid, _HELD_OUT, _USUAL, 2),
    "physics": partial(_grid, _SEEN, _SHIFTED, 2),
    "combined": partial(_grid, _HELD_OUT, _SHIFTED, 2),
    "broad": _broad,
    "cylinder": _cylinder,
    "v1_id": partial(_grid, ("cube",), ((0.06, 0.12, 0.25, 0.4), (0.35, 0.6, 0.9)), 1),
    "v1_ood": partial(_grid, ("cube",), ((0.65, 0.9), (0.12, 0.22)), 1),
}
"""Add new domains at the end: a domain's place is part of its seeds."""
PAPER_DOMAINS = ("id", "geometry", "physics", "combined")


def condition(domain: str, seed: int) -> LiftCondition:
    """The one condition that an episode's seed stands for in a domain."""
    rng = np.random.default_rng([seed, 0, _place(domain)])
    xy, offset = rng.uniform(-0.018, 0.018, 2).tolist(), rng.uniform(-0.0035, 0.0035, 2).tolist()
    return LiftCondition(
        seed,
        domain,
        xy=(xy[0], xy[1]),
        offset=(offset[0], offset[1]),
        grip_rate=_pick(rng, (0.15, 0.35, 0.65, 1.0)),
        probe=rng.uniform(0.003, 0.012),
        lift=rng.uniform(0.12, 0.18),
        variant=int(rng.integers(4)),
        **DOMAINS[domain](rng),
    )


def conditions(domain: str, count: int, stream: str, seed: int = 0) -> list[LiftCondition]:
    """The first `count` conditions of a domain, for one of the uses in `STREAMS`."""
    return [condition(domain, each) for each in episode_seeds(_place(domain), count, stream, seed)]


def _place(domain: str) -> int:
    if domain not in DOMAINS:
        raise InputError(f"there is no domain {domain!r}; choose from {', '.join(DOMAINS)}")
    return list(DOMAINS).index(domain)
