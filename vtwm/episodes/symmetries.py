"""Changes to an episode that leave its physics as it is. A store declares them; nothing guesses them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from vtwm.episodes.signals import Signal
from vtwm.errors import InputError


@dataclass(frozen=True)
class Symmetries:
    """Channels count from 0, through a grid row by row. A signal that is not named stays as it is."""

    mirror: dict[str, list[list[int]]] = field(default_factory=dict)
    """For each channel of a signal, the channel that takes its place in a mirror, and that one's sign."""
    relative: dict[str, list[int]] = field(default_factory=dict)
    """Channels of which only changes matter, such as where on a table the hand is."""
    shifts: list[dict[str, list[float]]] = field(default_factory=list)
    """Constant offsets that another object would cause, one standard deviation of each, for every channel."""

    def check(self, signals: Mapping[str, Signal]) -> None:
        offsets = [item for shift in self.shifts for item in shift.items()]
        for name in (*self.mirror, *self.relative, *dict(offsets)):
            if name not in signals or signals[name].is_image:
                raise InputError(f"a symmetry names {name}, which is no signal of numbers here")
        for name, pairs in self.mirror.items():
            width = signals[name].width
            if sorted(source for source, _ in pairs) != list(range(width)) or any(
                abs(sign) != 1 or list(pairs[source]) != [channel, sign]
                for channel, (source, sign) in enumerate(pairs)
            ):
                raise InputError(
                    f"the mirror of {name} must list each of its {width} channels once, and undo itself"
                )
        for name, channels in self.relative.items():
            if not set(channels) <= set(range(signals[name].width)):
                raise InputError(f"the relative channels of {name} must be some of its {signals[name].width}")
        for name, values in offsets:
            if len(values) != signals[name].width:
                raise InputError(f"a shift of {name} needs {signals[name].width} numbers, not {len(values)}")
