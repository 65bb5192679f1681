"""The guard between a robot and any policy: it tares touch, checks the signals, and limits the squeeze.

The fingers are position servos, so how far they lag behind their target tells their force with no touch
sensor. That second opinion finds touch that is dead or too weak, and bounds the force whatever touch says.
"""

from typing import Literal, NamedTuple, get_args

import torch
from torch import Tensor, nn

from vtwm.control import task
from vtwm.policy.base import TOUCH, Policy, Reading, as_action

Status = Literal["ok", "stale", "invalid", "off_rate", "frozen", "no_touch", "empty"]
STATUSES: tuple[Status, ...] = get_args(Status)
"""In the order of their codes."""

PERIOD, MAX_AGE = 1 / task.RATE_HZ, 0.15
"""s"""
LARGEST = 1e4
"""No signal is this large. Such a reading could overflow the state."""
MAX_HEIGHT, MAX_FINGER = 10.0, 0.25
"""m. Larger positions are in another unit."""
LEAST_NORMAL, MAX_OFFSET = -1.0, 0.6
"""N. A pad cannot pull, and a first normal force over the offset is taken for touch."""
STIFFNESS = 1000.0
"""N/m of a finger's servo, as a Panda's."""
LAG = 2.0
"""Steps by which a free finger follows its target."""
SQUEEZE = 1.1
"""The most that the servo may press, as a share of the budget."""
SHUT = 0.002
"""m under which nothing is left between the fingers."""


class Watch(NamedTuple):
    """What the guard remembers of B robots. Each field is (B, its entry in `WIDTHS`)."""

    steps: Tensor
    """Steps since the fingers began to close, or to touch."""
    touched: Tensor
    """1 once both fingers have."""
    tared: Tensor
    """The readings of free fingers that `offset` is the mean of."""
    offset: Tensor
    noise: Tensor
    """N, their mean distance from it."""
    force: Tensor
    """The latest reading, as it came."""
    fine: Tensor
    """1 once touch has changed by a few mN: a sensor that fine never repeats itself while driven."""
    height: Tensor
    fingers: Tensor
    """m from the middle."""
    widest: Tensor
    target: Tensor
    """m from the middle, where the commands so far have sent each finger."""
    unchanged: Tensor
    """How far each pad, and the hand, have been driven since their readings changed. 1 is too far."""
    numb: Tensor
    """Steps for which each finger has pressed and not felt it."""
    empty: Tensor
    """Steps for which the fingers have been shut on nothing, or have lost the object."""


WIDTHS = (1, 1, 1, 6, 1, 6, 1, 1, 2, 1, 2, 3, 2, 1)


class Guarded(nn.Module):
    """One control step of B robots. The runtime, the ONNX file and evaluation all execute this."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy
        self.sizes = [1, 1, task.ACTION_SIZE, policy.state_size, *WIDTHS]
        """Whether a reading has come, the rate's error, the last action, the policy's state, the `Watch`."""
        self.state_size = sum(self.sizes)

    def forward(
        self,
        state: Tensor,
        force: Tensor,
        proprio: Tensor,
        budget: Tensor,
        age: Tensor,
        period: Tensor,
        image: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The action (B, 7), the status code (B,) and the next state. A zero state begins a grasp.

        `budget` is in N, `age` in s, and `period` the s since the reading before, (B,) each.
        """
        started, pace, last, memory, *fields = state.split(self.sizes, dim=1)
        old, budget, period = Watch(*fields), budget[:, None], period[:, None]
        watch = _watched(old, started > 0, force, proprio, last, budget)
        after = self.policy.observe(memory, Reading(force - watch.offset, proprio, last, image))
        wanted = self.policy.act(after, watch.steps[:, 0] + task.CONTROL_START, budget[:, 0])

        stale = ~((age[:, None] <= MAX_AGE) & (period > 0))
        invalid = ~(_in_range(force, proprio, budget) & _all(wanted.abs() < LARGEST))
        # The mean over ten calls, so that neither jitter nor one long gap counts.
        pace = torch.where(period > 0, pace.lerp((period / PERIOD - 1).clamp(max=1), 0.1), pace)
        off_rate = (pace < -0.22) | (pace > 0.4)
        faults = [stale, invalid, off_rate, _any(watch.unchanged > 1), _any(watch.numb > 3), watch.empty > 20]
        status = torch.zeros_like(stale, dtype=torch.long)
        for code in (6, 5, 4, 3, 1, 2):  # later ones are the more basic causes
            status = torch.where(faults[code - 1], code, status)

        ok, usable = status == 0, ~(stale | invalid)
        action = torch.where(ok, as_action(_limited(wanted.clamp(-1, 1), watch, last, budget)), 0.0)
        watch = _commanded(watch, action, ok)
        kept = torch.where(usable, torch.cat(watch, dim=1), torch.cat(old, dim=1))
        parts = [started.maximum(usable.float()), pace, action, torch.where(ok, after, memory), kept]
        return action, status[:, 0], torch.cat(parts, dim=1)


def _in_range(force: Tensor, proprio: Tensor, budget: Tensor) -> Tensor:
    """Every comparison with a NaN fails."""
    return (
        _all(torch.cat([force, proprio, budget], dim=1).abs() < LARGEST)
        & _all(force.abs() < 5 * budget)
        & _all(force[:, task.NORMALS] > LEAST_NORMAL)
        & _all(proprio[:, task.FINGERS].abs() < MAX_FINGER)
        & (proprio[:, [task.HAND_Z]].abs() < MAX_HEIGHT)
    )


def _watched(
    old: Watch, started: Tensor, force: Tensor, proprio: Tensor, last: Tensor, budget: Tensor
) -> Watch:
    """The `Watch` after a reading."""
    watch = _tared(old, started, force)
    normals = (force - watch.offset)[:, task.NORMALS]
    fingers, height = proprio[:, task.FINGERS].abs(), proprio[:, [task.HAND_Z]]
    touching, opening = normals > TOUCH, fingers.mean(1, keepdim=True)
    touched = old.touched.maximum(_all(touching).float())

    # Until the fingers follow, the robot may be busy with something else, or be placing them itself.
    moved, closing = old.fingers - fingers, _closing(last).clamp(min=0)
    placed = ~started | ((touched == 0) & _all((moved < -0.0004) | (moved > task.FINGER_STEP)))
    widest = torch.where(placed, opening, old.widest.maximum(opening))
    begun = (touched > 0) | (~placed & ((old.steps > 0) | (widest - opening > 0.001)))
    target = torch.where(placed, fingers - normals / STIFFNESS, old.target)
    # Free fingers that follow press on nothing, which cancels their friction and any commands left out.
    following = moved > 0.2 * closing + 0.00005
    lag = (fingers - target).maximum(LAG * moved).minimum(LAG * closing)
    target = torch.where(_all(following & ~touching), fingers - lag, target).clamp(min=0)

    pressing = STIFFNESS * (fingers - target)
    blocked = ~following & (pressing > (budget / 2).clamp(max=2))
    # A weak motor gives less than its servo asks for, so expect no more than 6 N of it.
    numb = begun & blocked & (normals < 0.3 * pressing.clamp(max=6))
    change = (force - old.force).abs()
    same = [(change[:, task.NORMALS] == 0) & touching, (height == old.height) & (touched > 0)]
    return watch._replace(
        steps=begun * old.steps.clamp(min=1),
        touched=touched,
        force=force,
        fine=old.fine.maximum(_any((change > 0) & (change < 0.004)).float()),
        height=height,
        fingers=fingers,
        widest=widest,
        target=target,
        unchanged=torch.cat(same, dim=1) * old.unchanged,
        numb=numb * (old.numb + 1),
        empty=_all(((fingers < SHUT) | (touched > 0)) & ~touching) * (old.empty + 1),
    )


def _tared(old: Watch, started: Tensor, force: Tensor) -> Watch:
    """Averages the readings of free fingers. One that stands out from those before is a finger's touch."""
    distance = (force - old.offset).abs()
    alike = _all(distance < MAX_OFFSET / old.tared.clamp(min=1) + 5 * old.noise)
    free = (old.touched == 0) & ((started & alike) | (~started & _all(force[:, task.NORMALS] < MAX_OFFSET)))
    tared = (old.tared + free).clamp(max=20)  # so that a long wait follows a drift
    noise = old.noise.lerp(distance.mean(1, keepdim=True), (free & started) / (tared - 1).clamp(min=1))
    return old._replace(tared=tared, offset=old.offset.lerp(force, free / tared.clamp(min=1)), noise=noise)


def _limited(command: Tensor, watch: Watch, last: Tensor, budget: Tensor) -> Tensor:
    """The command (B, 2), closing no further than the budget allows by the servo's stiffness."""
    vertical, rate = command.split(1, dim=1)
    pressing, step = STIFFNESS * (watch.fingers - watch.target), STIFFNESS * task.FINGER_STEP
    pressing = pressing.amax(1, keepdim=True)
    # A numb finger may only be late, so wait for it.
    limited = rate.minimum(_all(watch.numb == 0) * (SQUEEZE * budget - pressing).clamp(min=0) / step)
    # Fingers that never moved may be ignoring the commands, or be blocked: back off, and try again.
    backing = (pressing > 3 + 0.5 * budget) | ((_closing(last) < 0) & (pressing > 0.1))
    waiting = torch.where(backing, (-pressing / step).clamp(min=-1), rate)
    return torch.cat([vertical, torch.where(watch.steps > 0, limited, waiting)], dim=1)


def _commanded(watch: Watch, action: Tensor, ok: Tensor) -> Watch:
    """The `Watch` after an action."""
    target = (watch.target - _closing(action)).clamp(min=0)
    # A held load needs a small vertical command that moves nothing.
    lifting = (action[:, [task.COMMAND[0]]].abs() - 0.15).clamp(min=0) * task.ARM_STEP
    driven = torch.cat([(target - watch.target).abs(), lifting], dim=1)
    # 2 mm must change a coarse reading, and 0.01 mm a fine one. A slow sensor may repeat itself three times.
    driven = torch.where(watch.fine > 0, 200 * (driven + lifting), driven)
    unchanged = watch.unchanged + (driven / 0.002).clamp(max=0.3)
    return watch._replace(steps=watch.steps + (ok & (watch.steps > 0)), target=target, unchanged=unchanged)


def _closing(action: Tensor) -> Tensor:
    """(B, 1) m"""
    return action[:, [task.COMMAND[1]]] * task.FINGER_STEP


def _all(flags: Tensor) -> Tensor:
    return flags.all(1, keepdim=True)


def _any(flags: Tensor) -> Tensor:
    return flags.any(1, keepdim=True)
