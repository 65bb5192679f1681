"""What an episode is, and what all episodes of a store share."""

import hashlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from vtwm.episodes import lift
from vtwm.episodes.signals import STANDARD, Signal
from vtwm.episodes.symmetries import Symmetries
from vtwm.errors import InputError

ROLES = ("train", "valid", "calibration", "test")
SPELLINGS = {"training": "train", "val": "valid", "validation": "valid", "calib": "calibration"}


def role_of(split: str) -> str | None:
    """The name that training uses for a split; None for one that it ignores, such as `20_percent`."""
    role = SPELLINGS.get(split.lower(), split.lower())
    return role if role in ROLES or role.startswith("test") else None


@dataclass(init=False, eq=False)
class Episode:
    """Named signals at T observations, with T − 1 actions: `action[t]` leads from row t to row t + 1.

    `episode["torque"]` and `episode.torque` are the same array. A standard signal that is absent is None.
    """

    name: str
    arrays: dict[str, np.ndarray]
    """(T, ...) float32 each, or (T, height, width, 3) uint8 for an image."""
    tags: dict[str, Any]
    """JSON facts such as conditions, object or day: for splits and replay, never for models."""

    def __init__(
        self,
        name: str,
        *ordered: Any,
        arrays: Mapping[str, Any] | None = None,
        tags: dict[str, Any] | None = None,
        **signals: Any,
    ) -> None:
        """Signals go by name, or in the order of the standard ones: force, action, proprio and so on."""
        self.name, self.tags = name, tags or {}
        given = {**(arrays or {}), **dict(zip(STANDARD, ordered, strict=False)), **signals}
        self.arrays = {s: self._checked(s, np.asarray(x)) for s, x in given.items() if x is not None}
        if not self.arrays or len(self) == 0:
            raise InputError(f"episode {name} is empty")
        for signal, values in self.arrays.items():
            if len(values) != (rows := len(self) - (signal == "action")):
                raise InputError(f"episode {name}: {signal} has {len(values)} rows, expected {rows}")

    def _checked(self, signal: str, values: np.ndarray) -> np.ndarray:
        where = f"episode {self.name}: {signal}"
        if values.ndim == 4 and values.shape[3] == 3 and values.dtype == np.uint8:
            return values
        if signal == "image":
            raise InputError(f"{where} must be (T, H, W, 3) uint8, not {values.shape} {values.dtype}")
        if values.ndim < 2 or 0 in values.shape[1:] or values.dtype.kind not in "biuf":
            raise InputError(f"{where} must be (T, channels) numbers, not {values.shape} {values.dtype}")
        with np.errstate(over="ignore"):
            values = values.astype(np.float32, copy=False)
        if not np.isfinite(values).all():
            raise InputError(f"{where} is not finite at step {np.argwhere(~np.isfinite(values))[0, 0]}")
        return values

    def __len__(self) -> int:
        """The number of observations."""
        lengths = [len(values) for signal, values in self.arrays.items() if signal != "action"]
        return lengths[0] if lengths else len(self["action"]) + 1

    def __getitem__(self, signal: str) -> np.ndarray:
        return self.arrays[signal]

    def __contains__(self, signal: str) -> bool:
        return signal in self.arrays

    def __getattr__(self, signal: str) -> Any:
        arrays = vars(self).get("arrays", {})
        if signal not in arrays and signal not in STANDARD:
            raise AttributeError(f"the episode has no signal {signal}")
        return arrays.get(signal)

    def __setattr__(self, signal: str, values: Any) -> None:
        if signal in STANDARD or signal in vars(self).get("arrays", {}):
            signal, values = "arrays", Episode(self.name, arrays=self.arrays | {signal: values}).arrays
        super().__setattr__(signal, values)

    def signals(self) -> dict[str, np.ndarray]:
        return dict(self.arrays)

    def fingerprint(self, signals: Collection[str] | None = None) -> str:
        """A digest of the recording, or of some of its `signals`, which a renamed copy shares.

        It leaves out the standard targets, and images where the numbers tell episodes apart, so that a copy
        without its cameras, or with smaller frames, matches too.
        """
        names = ("force", "proprio", "action", "image", *sorted(self.arrays.keys() - STANDARD.keys()))
        names = tuple(name for name in names if name in self and (signals is None or name in signals))
        numbers = [name for name in names if self[name].dtype != np.uint8]
        still = all((self[name] == self[name][:1]).all() for name in numbers)
        digest = hashlib.sha256()
        for name in names:
            if name in numbers or ("action" not in self and (still or name == "image")):
                digest.update(np.ascontiguousarray(self[name]).data)
        return digest.hexdigest()[:32]


@dataclass(frozen=True)
class Layout:
    """What all episodes of a store have in common."""

    signals: dict[str, Signal]
    normals: tuple[int, ...] = ()
    """The channels of `force` that are normal forces, one a finger, compression positive. `peak` is each
    one's largest since the row before. With none, `force` is one sensor, and `peak` its largest magnitude."""
    rate_hz: float | None = None
    task: str | None = None
    """The task whose robot, signals and conventions the episodes have, if any."""
    symmetries: Symmetries = field(default_factory=Symmetries)

    def __post_init__(self) -> None:
        if not all(0 <= channel < self.width("force") for channel in self.normals):
            raise InputError(
                f"normals {list(self.normals)} must name some of the {self.width('force')} force channels, "
                "counting from 0"
            )
        if "peak" in self.signals and "force" not in self.signals:
            raise InputError("peak is the largest force since the row before, so it needs the signal force")
        widths = {"peak": len(self.normals) or 1} | dict.fromkeys(
            ("height", "support", "reward", "slip", "dropped"), 1
        )
        for signal, width in widths.items():
            if self.width(signal) not in (0, width):
                raise InputError(f"{signal} has {self.width(signal)} channels, expected {width}")
        if self.task == "lift" and not lift.fits(self.signals, self.normals):
            needs = ", ".join(f"{width} of {name}" for name, width in lift.WIDTHS.items())
            raise InputError(
                f"the task lift needs these channels: {needs}, with normals {list(lift.NORMALS)}"
            )
        self.symmetries.check(self.signals)

    @classmethod
    def of(
        cls,
        shapes: Mapping[str, Sequence[int]],
        normals: Sequence[int] = (),
        rate_hz: float | None = None,
        declared: Iterable[Signal] = (),
        task: str | None = None,
        symmetries: Symmetries | None = None,
    ) -> "Layout":
        """Signals of these `shapes`, standard ones first. Others are `declared`. A task has symmetries."""
        known = {signal.name: signal for signal in declared}
        names = [*(name for name in STANDARD if name in shapes), *sorted(shapes.keys() - STANDARD.keys())]
        signals = {name: known.get(name) or Signal.standard(name, tuple(shapes[name])) for name in names}
        # A signal that the task does not know would stay as it is in the task's mirror, wrongly.
        standard = all(name in STANDARD or signal.kind == "camera" for name, signal in signals.items())
        symmetries = symmetries or (lift.symmetries(signals) if task == "lift" and standard else Symmetries())
        return cls(signals, tuple(normals), rate_hz, task, symmetries)

    @classmethod
    def from_json(cls, value: dict[str, Any], lifting: bool = True) -> "Layout":
        """Format 1 declares no task. Its layouts are the lift's where they fit it, and `lifting` holds."""
        if "shapes" in value:
            facts = value["shapes"], value["normals"], value["rate_hz"]
            layout = cls.of(*facts)
            return cls.of(*facts, task="lift") if lifting and lift.fits(layout.signals, facts[1]) else layout
        signals = {
            each["name"]: Signal(**each | {key: tuple(each[key]) for key in ("shape", "channels")})
            for each in value["signals"]
        }
        symmetries = Symmetries(**value["symmetries"])
        return cls(signals, tuple(value["normals"]), value["rate_hz"], value["task"], symmetries)

    def to_json(self) -> dict[str, Any]:
        signals = [
            asdict(signal) | {"shape": list(signal.shape), "channels": list(signal.channels)}
            for signal in self.signals.values()
        ]
        return asdict(self) | {"signals": signals, "normals": list(self.normals)}

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Each signal's shape at one step."""
        return {name: signal.shape for name, signal in self.signals.items()}

    @property
    def observed(self) -> list[str]:
        """The signals that models may read, by which a recording is also known."""
        return [name for name, signal in self.signals.items() if signal.observed]

    def width(self, signal: str) -> int:
        """A signal's number of channels; 0 where it is absent."""
        return self.signals[signal].width if signal in self.signals else 0

    def check(self, episode: Episode, signals: Collection[str] | None = None) -> None:
        """Require that an episode has these signals and no others, or just some `signals` of them."""
        wanted = {name: shape for name, shape in self.shapes.items() if signals is None or name in signals}
        found = {name: values.shape[1:] for name, values in episode.arrays.items()}
        for name in wanted | found:
            if found.get(name) != wanted.get(name):
                raise InputError(
                    f"episode {episode.name}: {name} is {found.get(name, 'absent')} a step, "
                    f"but {wanted.get(name, 'absent')} in the other episodes"
                )
            if self.signals[name].is_image != (episode[name].dtype == np.uint8):
                raise InputError(f"episode {episode.name}: {name} must be uint8 just where it is an image")
