"""What is known of the standard two-finger hand: its symmetry, and how an object's size shows in it."""

from dataclasses import replace
from typing import TypeVar

import torch
from torch import Tensor

from vtwm.control.task import FINGERS, HAND_Z, is_standard
from vtwm.datamodules.samples import History, Outcome, Window
from vtwm.episodes.schema import Layout
from vtwm.world.network import Prediction

T = TypeVar("T", History, Outcome, Prediction)

SIZE_SPREAD = (0.012, 0.004)
"""m: standard deviations of an imagined object's grasp height and half width about the real one's."""

# Seen in a mirror between the fingers: each signal's new order of channels, and their signs.
MIRROR = {
    "force": ([3, 4, 5, 0, 1, 2], [1] * 6),
    "proprio": ([0, 1, 2, 3, 4, 5, 6, 8, 7], [1, -1, 1, 1, 1, 1, 1, -1, -1]),
    "action": (list(range(7)), [1, -1, 1, -1, 1, -1, 1]),
    "peak": ([1, 0], [1, 1]),
    "peak_scale": ([1, 0], [1, 1]),
    "contact": ([1, 0], [1, 1]),
}


def posture(layout: Layout) -> list[int]:
    """The channels whose absolute value matters. Where on the table a hand is only tells episodes apart."""
    return [HAND_Z, *FINGERS] if is_standard(layout) else list(range(layout.width("proprio")))


def _mirror(signal: str, values: Tensor, rows: Tensor) -> Tensor:
    order, signs = MIRROR[signal]
    matrix = torch.eye(len(order), device=values.device)[:, order] * values.new_tensor(signs)
    with torch.autocast(values.device.type, enabled=False):
        return torch.where(rows[:, None, None], values @ matrix, values)


def mirror(signals: T, rows: Tensor) -> T:
    """`signals` with its `rows` (B,) mirrored. The camera is left as it is."""
    found = {name: values for name in MIRROR if (values := getattr(signals, name, None)) is not None}
    return replace(signals, **{name: _mirror(name, values, rows) for name, values in found.items()})


def mirror_window(window: Window, rows: Tensor) -> Window:
    history, outcome = mirror(window.history, rows), mirror(window.outcome, rows)
    return replace(window, history=history, outcome=outcome, actions=_mirror("action", window.actions, rows))


def resize_object(window: Window, rows: Tensor) -> Window:
    """Make `rows` (B,) look like grasps of objects of other sizes.

    A model trained on a few objects learns where each one's sides are, and predicts a contact there
    whatever it holds. This teaches it to wait for the touch when the object is not one that it knows.
    """
    height, width = (torch.randn(len(rows), device=rows.device) * spread * rows for spread in SIZE_SPREAD)
    shift = torch.zeros_like(window.history.proprio[:, :1])
    shift[:, 0, HAND_Z], shift[:, 0, FINGERS[0]], shift[:, 0, FINGERS[1]] = height, width, -width
    return replace(
        window,
        history=replace(window.history, proprio=window.history.proprio + shift),
        outcome=replace(window.outcome, proprio=window.outcome.proprio + shift),
    )
