"""The guard between a robot and any policy: it tares touch, checks signals, and holds still on a fault."""

from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

import torch
from torch import Tensor, nn

from vtwm.control.interface import Interface

if TYPE_CHECKING:
    from vtwm.control.policy import Policy

Reading = dict[str, Tensor]
"""Signals by name, (B, ...) each. A policy also gets `action`, the one that led here."""
Status = Literal["ok", "stale", "invalid", "off_rate", "frozen", "no_touch", "empty"]
STATUSES: tuple[Status, ...] = get_args(Status)
"""In the order of their codes."""

MAX_AGE = 3
"""Steps"""
LARGEST = 1e9
"""No signal is this large. Such a reading could overflow the state."""


class Checked(NamedTuple):
    """What a guard makes of a reading of B robots."""

    state: Tensor
    reading: Reading
    """As the policy is to see it."""
    steps: Tensor
    """(B,) since control began."""
    faults: dict[Status, Tensor]
    """(B, 1) bool each. `invalid` readings leave the guard's state as it was."""


class Guard(nn.Module):
    """The checks that hold for any robot. A task that knows more of its own subclasses it."""

    low: Tensor
    high: Tensor
    columns: Tensor

    def __init__(self, interface: Interface) -> None:
        super().__init__()
        self.interface, layout = interface, interface.layout
        self.period = 1 / (layout.rate_hz or 1)
        """s"""
        self.reads = ["force"] * ("force" in layout.observed and interface.free_steps > 0)
        self.state_size = 1 + len(self.reads) * layout.width("force")
        for name in ("low", "high"):
            bound = torch.tensor(getattr(interface, name)).expand(len(interface.command))
            self.register_buffer(name, bound.clone(), persistent=False)
        columns = torch.eye(layout.width("action"))[list(interface.command)]
        self.register_buffer("columns", columns, persistent=False)

    def as_action(self, command: Tensor) -> Tensor:
        """(..., commands) → (..., A), with the columns that controllers do not set at zero."""
        return command @ self.columns

    def check(self, state: Tensor, started: Tensor, reading: Reading, budget: Tensor) -> Checked:
        """`started` (B, 1) says whether a usable reading has come before. `budget` is (B, 1) N."""
        steps, offset = state[:, :1], state[:, 1:]
        if self.reads:
            offset = offset.lerp(reading["force"], (steps < self.interface.free_steps) / (steps + 1))
            reading = reading | {"force": reading["force"] - offset}
        return Checked(torch.cat([steps, offset], dim=1), reading, steps[:, 0], {})

    def limited(self, command: Tensor, checked: Checked, budget: Tensor) -> Tensor:
        """The command (B, commands) that may go out."""
        return command

    def commanded(self, state: Tensor, action: Tensor, ok: Tensor) -> Tensor:
        """The state after an action (B, A) has gone out, under the status `ok` (B, 1) or another."""
        return torch.cat([state[:, :1] + ok, state[:, 1:]], dim=1)


class Guarded(nn.Module):
    """One control step of B robots. The runtime, the ONNX file and evaluation all execute this."""

    def __init__(self, policy: "Policy") -> None:
        super().__init__()
        self.policy = policy
        self.sizes = [
            1,
            1,
            policy.interface.layout.width("action"),
            policy.state_size,
            policy.guard.state_size,
        ]
        """Whether a reading has come, the rate's error, the last action, the policy's state, the guard's."""
        self.state_size = sum(self.sizes)

    def forward(
        self, state: Tensor, reading: Reading, budget: Tensor, age: Tensor, period: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The action (B, A), the status code (B,) and the next state. A zero state begins an episode.

        `budget` is in N, `age` in s, and `period` the s since the reading before, (B,) each.
        """
        policy, guard = self.policy, self.policy.guard
        started, pace, last, memory, watched = state.split(self.sizes, dim=1)
        checked = guard.check(watched, started > 0, reading | {"action": last}, budget[:, None])
        after = policy.observe(memory, checked.reading)
        wanted = policy.act(after, checked.steps + policy.interface.start, budget)

        period = period[:, None]
        stale = ~((age[:, None] <= MAX_AGE * guard.period) & (period > 0))
        numbers = [values.flatten(1) for values in reading.values() if values.is_floating_point()]
        # Every comparison with a NaN fails.
        invalid = ~(torch.cat([*numbers, budget[:, None], wanted], dim=1).abs() < LARGEST).all(
            1, keepdim=True
        )
        if "invalid" in checked.faults:
            invalid = invalid | checked.faults["invalid"]
        # The mean over ten calls, so that neither jitter nor one long gap counts.
        pace = torch.where(period > 0, pace.lerp((period / guard.period - 1).clamp(max=1), 0.1), pace)
        faults = checked.faults | {
            "stale": stale,
            "invalid": invalid,
            "off_rate": (pace < -0.22) | (pace > 0.4),
        }
        status = torch.zeros_like(stale, dtype=torch.long)
        for code in (6, 5, 4, 3, 1, 2):  # later ones are the more basic causes
            if STATUSES[code] in faults:
                status = torch.where(faults[STATUSES[code]], code, status)

        ok, usable = status == 0, ~(stale | invalid)
        command = guard.limited(wanted.clamp(guard.low, guard.high), checked, budget[:, None])
        action = guard.as_action(torch.where(ok, command, 0.0))
        kept = torch.where(usable, guard.commanded(checked.state, action, ok), watched)
        parts = [started.maximum(usable.float()), pace, action, torch.where(ok, after, memory), kept]
        return action, status[:, 0], torch.cat(parts, dim=1)
