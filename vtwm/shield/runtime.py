"""A shield in a robot's control loop, as `vtwm.load` returns it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from vtwm.control.guard import Status
from vtwm.control.runtime import Runtime
from vtwm.errors import InputError
from vtwm.files import read_json
from vtwm.runs import Run
from vtwm.runs.checkpoints import load_module
from vtwm.shield.module import ShieldModule
from vtwm.shield.preview import preview
from vtwm.shield.shield import REASONS, Reason, Shield

CERTIFICATE = "certificate.json"
MAX_CHUNK = 1000


@dataclass(frozen=True)
class Decision:
    """All but `action` is about the present step, also for a chunk."""

    action: np.ndarray
    """(A,), or (T, A) for a chunk, with zeros in the columns that controllers do not set."""
    status: Status
    """The guard's."""
    reason: Reason
    bound: dict[str, float]
    """For each side of a limit, the worst that its signal is forecast to reach, with the margin."""
    unshielded: dict[str, float]
    """The same, had the proposal been executed."""

    @property
    def changed(self) -> bool:
        return self.reason != "safe"


class ShieldRuntime(Runtime):
    policy: Shield

    def __init__(self, shield: Shield, certificate: dict[str, Any]) -> None:
        self.certificate, self.limits = certificate, [side.name for side in shield.sides.each]
        super().__init__(shield)

    @property
    def widening(self) -> dict[str, float]:
        """What misses have added to each side's margin, in its signal's unit."""
        shares = self.policy.memory(self.guarded.memory(self._state)).widening[0]
        return dict(zip(self.limits, (shares * self.policy.sides.scale).tolist(), strict=True))

    def reset(self, budget: float | None = None) -> None:
        """Begin an episode, with nothing touching. The `widening` stays, as does a `budget` in N."""
        before = getattr(self, "_state", None)
        super().reset(budget)
        if before is not None:
            self._state = self.policy.restarted(self.guarded, before)

    def step(self, observation: Mapping[str, Any], action: Any) -> Decision:  # type: ignore[override]
        """The nearest safe action to `action`: (A,) or (commands,), or a chunk of T of those.

        Call it at every step. It takes a chunk's first action to be the one that is executed.
        """
        chunk, single = self._commands(action)
        given = {**observation, "proposal": chunk[0]} if isinstance(observation, Mapping) else observation
        first, report = super().step(given), self._report
        actions = np.tile(first.action, (len(chunk), 1))
        if len(chunk) > 1 and first.status == "ok":
            state, budget = self.guarded.memory(self._state), torch.tensor([self._budget])
            actions[1:] = preview(
                self.policy, state, torch.tensor(actions[:1]), torch.tensor(chunk[1:]), budget
            )
        bounds = (dict(zip(self.limits, report[x][0].tolist(), strict=True)) for x in ("bound", "unshielded"))
        return Decision(
            actions[0] if single else actions, first.status, REASONS[int(report["reason"])], *bounds
        )

    def _commands(self, action: Any) -> tuple[np.ndarray, bool]:
        """(T, commands), and whether it was a single action."""
        columns, width = list(self.policy.interface.command), self.policy.interface.layout.width("action")
        try:
            values = np.array(action, np.float32)
        except (TypeError, ValueError) as error:
            raise InputError(f"the action must be an array of numbers: {error}") from None
        chunk = np.atleast_2d(values)
        if chunk.ndim > 2 or chunk.shape[1] not in (width, len(columns)) or not 1 <= len(chunk) <= MAX_CHUNK:
            widths = " or ".join(map(str, dict.fromkeys([width, len(columns)])))
            raise InputError(
                f"an action has {widths} numbers, and a chunk up to {MAX_CHUNK} rows; not {values.shape}"
            )
        return chunk[:, columns] if chunk.shape[1] == width else chunk, values.ndim < 2


def saved_shield(run: Run) -> Shield:
    return load_module(ShieldModule, run.best).shield


def load(run: Run) -> ShieldRuntime:
    return ShieldRuntime(saved_shield(run), read_json(run.root / CERTIFICATE))
