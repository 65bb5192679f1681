"""What a store of the lifting task declares: a two-finger hand that is the same in a mirror."""

from collections.abc import Mapping, Sequence

from vtwm.episodes.signals import Signal
from vtwm.episodes.symmetries import Symmetries

WIDTHS = {"force": 6, "proprio": 9, "action": 7}
NORMALS = (0, 3)
# In a mirror between the fingers: each signal's new order of channels, and their signs.
MIRROR = {
    "force": ([3, 4, 5, 0, 1, 2], [1] * 6),
    "proprio": ([0, 1, 2, 3, 4, 5, 6, 8, 7], [1, -1, 1, 1, 1, 1, 1, -1, -1]),
    "action": (list(range(7)), [1, -1, 1, -1, 1, -1, 1]),
    "peak": ([1, 0], [1, 1]),
    "contact": ([1, 0], [1, 1]),
}
TALLER = [0, 0, 0.012, 0, 0, 0, 0, 0, 0]
WIDER = [0, 0, 0, 0, 0, 0, 0, 0.004, -0.004]
"""m by which proprioception differs on an object of another size."""


def fits(signals: Mapping[str, Signal], normals: Sequence[int]) -> bool:
    """Whether these could be the task's signals. Another robot's could too."""
    widths = {name: signal.width for name, signal in signals.items()}
    return WIDTHS.items() <= widths.items() and tuple(normals) == NORMALS and widths.get("contact", 2) == 2


def symmetries(signals: Mapping[str, Signal]) -> Symmetries:
    mirror = {name: [list(pair) for pair in zip(*MIRROR[name], strict=True)] for name in MIRROR}
    return Symmetries(
        mirror={name: pairs for name, pairs in mirror.items() if name in signals},
        relative={"proprio": [0, 1, 3, 4, 5, 6]},
        shifts=[{"proprio": TALLER}, {"proprio": WIDER}],
    )
