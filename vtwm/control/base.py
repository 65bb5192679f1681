"""What every controller sees and does, whether it is written by hand or learned."""

from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np

from vtwm.errors import InputError

Arrays = dict[str, np.ndarray]
"""Signals by name, each with a first axis of B episodes."""


class MissingSignal(InputError, AttributeError):
    """A controller asked for a signal that its robot does not give."""


def remedy(missing: str, given: Iterable[str]) -> str:
    """The end of a message about a signal that is missing."""
    gels = missing == "force" and any(name.endswith("_gel") for name in given)
    return "; with gel images, --estimator RUN gives it the force that a trained estimator sees" * gels


class Observation:
    """One moment of B episodes that run in step. `observation.force` is `observation["force"]`.

    Each signal is (B, ...) float32, or uint8 for an image. `image` is None unless the controller
    `needs_camera`. `action` is the executed one that led here, and `step` the number of actions so far.
    """

    def __init__(self, action: np.ndarray, step: int, **signals: np.ndarray) -> None:
        self.action, self.step, self.signals = action, step, signals

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in (signals := vars(self).get("signals", {})):
            raise MissingSignal(
                f"the controller reads {name}, but it is given only {', '.join(signals)}"
                + remedy(name, signals)
            )
        return signals[name]

    def __getattr__(self, name: str) -> Any:
        return self.signals.get(name) if name == "image" else self[name]


class Controller(Protocol):
    """A stateful controller of B episodes at once.

    It is shown every observation but the last in order, so that it can keep a history. Its commands are
    executed during the task's `control` steps, clipped to [−1, 1], and ignored at the others.
    """

    needs_camera: bool

    def reset(self, batch_size: int) -> None:
        """Forget everything: `batch_size` new episodes begin."""

    def step(self, observation: Observation) -> np.ndarray:
        """(B, commands): the columns of an action that the task's `command` names."""
