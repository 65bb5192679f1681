"""What an episode is."""

import hashlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vtwm.errors import InputError

UNITS = {
    "force": "N",
    "action": "controller units",
    "proprio": "m, and unit quaternions",
    "image": "RGB, 0 to 255",
    "peak": "N",
    "height": "m",
    "support": "0 or 1",
    "contact": "0 or 1",
    "reward": "none",
    "slip": "m",
    "dropped": "0 or 1",
}
OBSERVED = ("force", "action", "proprio", "image")
"""What models and controllers may read. Every other signal is a training target only."""

ROLES = ("train", "valid", "calibration", "test")
SPELLINGS = {"training": "train", "val": "valid", "validation": "valid", "calib": "calibration"}


def role_of(split: str) -> str | None:
    """The name that training uses for a split; None for one that it ignores, such as `20_percent`."""
    role = SPELLINGS.get(split.lower(), split.lower())
    return role if role in ROLES or role.startswith("test") else None


@dataclass
class Episode:
    """T observations and the T − 1 actions between them: `action[t]` leads from row t to row t + 1."""

    name: str
    force: np.ndarray
    """(T, C) N. `Layout.normals` says which channels are normal forces."""
    action: np.ndarray | None = None
    """(T − 1, A)"""
    proprio: np.ndarray | None = None
    """(T, P)"""
    image: np.ndarray | None = None
    """(T, H, W, 3) uint8"""
    peak: np.ndarray | None = None
    """(T, fingers) N, the largest normal force since the observation before."""
    height: np.ndarray | None = None
    """(T, 1) m, the object above its start."""
    support: np.ndarray | None = None
    """(T, 1) whether the table carries the object."""
    contact: np.ndarray | None = None
    """(T, fingers) whether each finger touches the object."""
    reward: np.ndarray | None = None
    """(T, 1) earned on arriving at the observation."""
    slip: np.ndarray | None = None
    """(T, 1) m that the gripped object slid down in the hand since the observation before."""
    dropped: np.ndarray | None = None
    """(T, 1) whether the object has been dropped by now."""
    tags: dict[str, Any] = field(default_factory=dict)
    """JSON facts such as conditions, object or day: for splits and replay, never for models."""

    def __post_init__(self) -> None:
        for signal, values in self.signals().items():
            setattr(self, signal, self._checked(signal, np.asarray(values)))
        for signal, values in self.signals().items():
            rows = len(self) - (signal == "action")
            if len(values) != rows:
                raise InputError(f"episode {self.name}: {signal} has {len(values)} rows, expected {rows}")
        if len(self) == 0:
            raise InputError(f"episode {self.name} is empty")

    def _checked(self, signal: str, values: np.ndarray) -> np.ndarray:
        where = f"episode {self.name}: {signal}"
        if signal == "image":
            if values.ndim != 4 or values.shape[3] != 3 or values.dtype != np.uint8:
                raise InputError(f"{where} must be (T, H, W, 3) uint8, not {values.shape} {values.dtype}")
            return values
        if values.ndim != 2 or values.shape[1] == 0 or values.dtype.kind not in "biuf":
            raise InputError(f"{where} must be (T, channels) numbers, not {values.shape} {values.dtype}")
        with np.errstate(over="ignore"):
            values = values.astype(np.float32, copy=False)
        if not np.isfinite(values).all():
            raise InputError(f"{where} is not finite at step {np.argwhere(~np.isfinite(values))[0, 0]}")
        return values

    def __len__(self) -> int:
        return len(self.force)

    def signals(self) -> dict[str, np.ndarray]:
        """The signals that are present."""
        return {signal: values for signal in UNITS if (values := getattr(self, signal)) is not None}

    def fingerprint(self) -> str:
        """A digest of the recording, which a renamed copy shares.

        Images count only where there are no actions, so that a copy without its camera matches too.
        """
        digest = hashlib.sha256()
        for values in (self.force, self.proprio, self.image if self.action is None else self.action):
            if values is not None:
                digest.update(np.ascontiguousarray(values).data)
        return digest.hexdigest()[:32]


@dataclass(frozen=True)
class Layout:
    """What all episodes of a store have in common."""

    shapes: dict[str, tuple[int, ...]]
    """Each signal's shape at one step."""
    normals: tuple[int, ...]
    """The force channels that are normal forces, one a finger, compression positive."""
    rate_hz: float | None = None

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> "Layout":
        shapes = {signal: tuple(shape) for signal, shape in value["shapes"].items()}
        return cls(shapes, tuple(value["normals"]), value["rate_hz"])

    def to_json(self) -> dict[str, Any]:
        shapes = {signal: list(shape) for signal, shape in self.shapes.items()}
        return {"shapes": shapes, "normals": list(self.normals), "rate_hz": self.rate_hz}

    def width(self, signal: str) -> int:
        """A vector signal's number of channels; 0 where it is absent."""
        return self.shapes.get(signal, (0,))[0]

    def check(self, episode: Episode) -> None:
        found = {signal: values.shape[1:] for signal, values in episode.signals().items()}
        for signal in UNITS:
            if found.get(signal) != self.shapes.get(signal):
                raise InputError(
                    f"episode {episode.name}: {signal} is {found.get(signal, 'absent')} a step, "
                    f"but {self.shapes.get(signal, 'absent')} in the other episodes"
                )
        fingers = len(self.normals)
        if not fingers or not all(0 <= channel < self.width("force") for channel in self.normals):
            raise InputError(
                f"episode {episode.name}: normals {list(self.normals)} must name some of "
                f"the {self.width('force')} force channels, counting from 0"
            )
        widths = {"peak": fingers, "height": 1, "support": 1, "reward": 1, "slip": 1, "dropped": 1}
        for signal, width in widths.items():
            if self.width(signal) not in (0, width):
                raise InputError(
                    f"episode {episode.name}: {signal} has {self.width(signal)} channels, expected {width}"
                )
