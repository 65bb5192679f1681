"""The guard between a robot and any policy: it tares touch, checks signals, and holds still on a fault."""

import math
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, get_args

import torch
from torch import Tensor, nn

from vtwm.control.flags import ONE, ZERO, constant, every, some
from vtwm.control.interface import Interface
from vtwm.control.watches import CameraWatch, ForceWatch

if TYPE_CHECKING:
    from vtwm.control.policy import Policy

Reading = dict[str, Tensor]
"""Signals by name, (B, ...) each. A policy also gets `action`, the one that led here."""
Status = Literal["ok", "stale", "invalid", "off_rate", "frozen", "no_touch", "empty"]
STATUSES: tuple[Status, ...] = get_args(Status)
"""In the order of their codes."""
CODES = {name: torch.tensor(code) for code, name in enumerate(STATUSES)}
BY_DEPTH: tuple[Status, ...] = ("empty", "no_touch", "frozen", "off_rate", "stale", "invalid")
"""Of several faults, the last is named, as it may cause the others."""

MAX_AGE = 3
"""Steps"""
LARGEST = constant(1e9)
"""No signal is this large. Such a reading could overflow the state."""
FASTEST, SLOWEST = constant(-0.22), constant(0.4)
"""The shares by which the mean period may differ from the policy's own."""
STEERING = 0.01
"""The share of its range by which a command must change to count as another."""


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
    """The checks that hold for any robot, on those signals that it is shown. A task may know more."""

    low: Tensor
    high: Tensor
    hold: Tensor
    """The command on a fault: zero, or the nearest to it in range."""
    steering: Tensor
    columns: Tensor

    def __init__(self, interface: Interface) -> None:
        super().__init__()
        self.interface, layout = interface, interface.layout
        self.period = 1 / (layout.rate_hz or 1)
        """s"""
        self.units: dict[str, tuple[int, float]] = {}
        """Names under which a `Command` gives a column of its action, and the factor to physical units."""
        seen = layout.observed
        self.reads = ["force"] * ("force" in seen and interface.free_steps > 0)
        self.force = ForceWatch(interface) if "force" in seen else None
        cameras = [name for name in seen if layout.signals[name].kind == "camera" and "proprio" in seen]
        watches = [CameraWatch(interface, name) for name in cameras]
        self.cameras: Any = nn.ModuleList(watches)
        self.sizes = [1, layout.width("action"), layout.width("proprio") or 1]
        """The steps, the last action and `proprio`, and then the states of the watches."""
        self.sizes += [sum(self.force.sizes) if self.force else 1, *(sum(c.sizes) for c in watches)]
        self.state_size = sum(self.sizes)

        low, high = (
            torch.tensor(x).float().expand(len(interface.command)) for x in (interface.low, interface.high)
        )
        columns = torch.eye(layout.width("action"))[list(interface.command)]
        buffers = {"low": low, "high": high, "hold": ZERO.clamp(low, high), "columns": columns}
        for name, values in (
            buffers | {"steering": STEERING * (high - low).clamp(max=LARGEST) @ columns}
        ).items():
            self.register_buffer(name, values.clone(), persistent=False)

    def as_action(self, command: Tensor) -> Tensor:
        """(..., commands) → (..., A), with the columns that controllers do not set at zero."""
        return command @ self.columns

    def check(self, state: Tensor, started: Tensor, reading: Reading, budget: Tensor) -> Checked:
        """`started` (B, 1) says whether a usable reading has come before. `budget` is (B, 1) N."""
        steps, action, proprio, touch, *views = state.split_with_sizes(self.sizes, 1)
        faults: dict[Status, Tensor] = {}
        now = reading["proprio"].flatten(1) if "proprio" in reading else proprio
        if self.force and "force" in reading:
            driven = some((reading["action"] - action).abs() > self.steering)
            driven = driven & some(now != proprio) if "proprio" in reading else driven
            touch, felt, faults["invalid"], faults["frozen"] = self.force(
                touch, started, reading["force"], steps, driven, budget
            )
            reading = reading | {"force": felt}
        for index, camera in enumerate(self.cameras):
            if camera.name in reading and "proprio" in reading:
                views[index], frozen = camera(views[index], started, reading[camera.name], now)
                faults["frozen"] = faults.get("frozen", frozen) | frozen
        return Checked(
            torch.cat([steps, reading["action"], now, touch, *views], 1), reading, steps[:, 0], faults
        )

    def limited(self, command: Tensor, checked: Checked, budget: Tensor) -> Tensor:
        """The command (B, commands) that may go out."""
        return command

    def commanded(self, state: Tensor, action: Tensor, ok: Tensor) -> Tensor:
        """The state after an action (B, A) has gone out, under the status `ok` (B, 1) or another."""
        return torch.cat([state[:, :1] + ok.float(), state[:, 1:]], 1)


class Guarded(nn.Module):
    """One control step of B robots. The runtime, the ONNX file and evaluation all execute this."""

    def __init__(self, policy: "Policy") -> None:
        super().__init__()
        self.policy, guard, layout = policy, policy.guard, policy.interface.layout
        self.sizes = [1, 1, layout.width("action"), policy.state_size, guard.state_size]
        """Whether a reading has come, the rate's error, the last action, the policy's state, the guard's."""
        self.state_size = sum(self.sizes)
        self.start, self.period = constant(policy.interface.start), constant(guard.period)
        self.max_age = constant(MAX_AGE * guard.period if layout.rate_hz else math.inf)

    def forward(
        self, state: Tensor, reading: Reading, budget: Tensor, age: Tensor, period: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The action (B, A), the status code (B,) and the next state. A zero state begins an episode.

        `budget` is in N, `age` in s, and `period` the s since the reading before, (B,) each.
        """
        policy = self.policy
        guard, limit, period = policy.guard, budget.unsqueeze(1), period.unsqueeze(1)
        started, pace, last, memory, watched = state.split_with_sizes(self.sizes, 1)
        started = started.bool()
        checked = guard.check(watched, started, reading | {"action": last}, limit)
        after, wanted = policy.decide(memory, checked.reading, checked.steps + self.start, budget)

        # Every comparison with a NaN fails.
        later = period > ZERO
        fresh = later & (age.unsqueeze(1) <= self.max_age)
        numbers = [values.flatten(1) for values in reading.values() if values.is_floating_point()]
        invalid = ~every(torch.cat([*numbers, limit, wanted], 1).abs() < LARGEST)
        if "invalid" in checked.faults:
            invalid = invalid | checked.faults["invalid"]
        faults = checked.faults | {"stale": ~fresh, "invalid": invalid}
        if policy.interface.layout.rate_hz:
            # The mean over ten calls, so that neither jitter nor one long gap counts.
            pace = torch.where(later, pace.lerp((period / self.period - ONE).clamp(max=1), 0.1), pace)
            faults["off_rate"] = (pace < FASTEST) | (pace > SLOWEST)
        status = CODES["ok"]
        for name in BY_DEPTH:
            if name in faults:
                status = torch.where(faults[name], CODES[name], status)

        ok, usable = status == CODES["ok"], fresh & ~invalid
        command = guard.limited(wanted.clamp(guard.low, guard.high), checked, limit)
        action = guard.as_action(torch.where(ok, command, guard.hold))
        kept = torch.where(usable, guard.commanded(checked.state, action, ok), watched)
        parts = [(started | usable).float(), pace, action, torch.where(ok, after, memory), kept]
        return action, status.squeeze(1), torch.cat(parts, 1)

    def memory(self, state: Tensor) -> Tensor:
        """The policy's own part of a state, as a view."""
        return state.split_with_sizes(self.sizes, 1)[3]

    def report(self, action: Tensor, status: Tensor, state: Tensor) -> dict[str, Tensor]:
        """The policy's, on what `forward` returned."""
        return self.policy.report(self.memory(state), action, status)
