"""What a signal is, and the ones whose names need no declaration."""

import math
import re
from dataclasses import dataclass, replace
from typing import Literal, get_args

from vtwm.errors import InputError

Role = Literal["action", "input", "forecast", "target"]
Kind = Literal["numbers", "camera", "tactile"]
RESERVED = (
    *("name", "tags", "arrays", "episode", "start", "step", "state", "mirrored"),
    *("drop", "familiarity", "trusted", "actions", "past_actions", "file", "allow_pickle"),
    *("loss", "far", "novelty", "plan", "surprise"),
)
"""Fields, arguments, losses and alarms, beside which signals stand under their own names."""
ENDINGS = ("_lower", "_upper", "_margin", "_blind", "_latent", "_scale", "_fallback")


@dataclass(frozen=True)
class Signal:
    """One quantity that is recorded at every step: a vector, a taxel grid or an image."""

    name: str
    shape: tuple[int, ...]
    """At one step. An image is (height, width, 3)."""
    unit: str = ""
    """Of every channel, as pint spells it, or `counts`. Empty where there is none, or several."""
    role: Role = "input"
    """Models read an `input`, read and forecast a `forecast`, and forecast a `target` without reading it."""
    kind: Kind = "numbers"
    channels: tuple[str, ...] = ()
    """Their names, if they have any."""
    threshold: float | None = None
    """Makes a target an event: models forecast the probability that it is above this."""

    def __post_init__(self) -> None:
        where = f"signal {self.name}"
        if not re.fullmatch("[A-Za-z][A-Za-z0-9_]{0,63}", self.name):
            raise InputError(f"{where}: a name is a letter, then up to 63 letters, digits and underscores")
        if self.name in RESERVED or self.name.endswith(ENDINGS):
            raise InputError(f"{where}: episodes or forecasts use that name themselves; choose another")
        for field, choices in (("role", get_args(Role)), ("kind", get_args(Kind))):
            if (value := getattr(self, field)) not in choices:
                raise InputError(f"{where}: the {field} must be one of {', '.join(choices)}, not {value!r}")
        if (self.role == "action") != (self.name == "action"):
            raise InputError(f"{where}: the signal named action has the role action, and no other has")
        if self.is_image and (len(self.shape) != 3 or self.shape[2] != 3 or self.role == "target"):
            raise InputError(f"{where}: an image is height × width × 3, with the role input or forecast")
        if self.channels and len(self.channels) != self.width:
            raise InputError(f"{where} has {self.width} channels, but {len(self.channels)} names for them")
        if self.threshold is not None and self.role != "target":
            raise InputError(f"{where}: only a target can have a threshold")

    @classmethod
    def standard(cls, name: str, shape: tuple[int, ...]) -> "Signal":
        if name not in STANDARD:
            raise InputError(f"signal {name} needs a declaration of its unit and role")
        if not STANDARD[name].is_image and len(shape) != 1:
            raise InputError(f"signal {name} must be a vector at each step, not of shape {shape}")
        return replace(STANDARD[name], shape=shape)

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def is_image(self) -> bool:
        return self.kind != "numbers"

    @property
    def observed(self) -> bool:
        """Whether models and controllers may read it."""
        return self.role != "target"


STANDARD = {
    signal.name: signal
    for signal in (
        Signal("force", (), "N", "forecast"),
        Signal("action", (), role="action"),
        Signal("proprio", ()),
        Signal("image", (64, 64, 3), kind="camera"),
        Signal("peak", (), "N", "target"),
        Signal("height", (), "m", "target"),
        Signal("support", (), role="target", threshold=0.5),
        Signal("contact", (), role="target", threshold=0.5),
        Signal("reward", (), role="target"),
        Signal("slip", (), "m", "target", threshold=2e-4),
        Signal("dropped", (), role="target", threshold=0.5),
    )
}
"""docs/data.md says what each means. Their shapes come from the episodes."""
