"""The lift's guard: it tares touch while the fingers are free, checks it, and limits the squeeze.

The fingers are position servos, so how far they lag behind their target tells their force with no touch
sensor. That second opinion finds touch that is dead or too weak, and bounds the force whatever touch says.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from vtwm.control.guard import Checked, Guard, Reading, Status
from vtwm.control.interface import Interface
from vtwm.tasks.lift import spec

TOUCH = 0.3
"""N over which a finger touches."""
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


class LiftGuard(Guard):
    def __init__(self, interface: Interface) -> None:
        super().__init__(interface)
        self.reads, self.state_size = ["force", "proprio"], sum(WIDTHS)

    def check(self, state: Tensor, started: Tensor, reading: Reading, budget: Tensor) -> Checked:
        force, proprio = reading["force"], reading["proprio"]
        watch = _watched(
            Watch(*state.split(WIDTHS, dim=1)), started, force, proprio, reading["action"], budget
        )
        faults: dict[Status, Tensor] = {
            "invalid": ~_in_range(force, proprio, budget),
            "frozen": _any(watch.unchanged > 1),
            "no_touch": _any(watch.numb > 3),
            "empty": watch.empty > 20,
        }
        tared = reading | {"force": force - watch.offset}
        return Checked(torch.cat(watch, dim=1), tared, watch.steps[:, 0], faults)

    def limited(self, command: Tensor, checked: Checked, budget: Tensor) -> Tensor:
        return _limited(
            command, Watch(*checked.state.split(WIDTHS, dim=1)), checked.reading["action"], budget
        )

    def commanded(self, state: Tensor, action: Tensor, ok: Tensor) -> Tensor:
        return torch.cat(_commanded(Watch(*state.split(WIDTHS, dim=1)), action, ok), dim=1)


def _in_range(force: Tensor, proprio: Tensor, budget: Tensor) -> Tensor:
    """Every comparison with a NaN fails."""
    return (
        _all(torch.cat([force, proprio, budget], dim=1).abs() < LARGEST)
        & _all(force.abs() < 5 * budget)
        & _all(force[:, spec.NORMALS] > LEAST_NORMAL)
        & _all(proprio[:, spec.FINGERS].abs() < MAX_FINGER)
        & (proprio[:, [spec.HAND_Z]].abs() < MAX_HEIGHT)
    )


def _watched(
    old: Watch, started: Tensor, force: Tensor, proprio: Tensor, last: Tensor, budget: Tensor
) -> Watch:
    """The `Watch` after a reading."""
    watch = _tared(old, started, force)
    normals = (force - watch.offset)[:, spec.NORMALS]
    fingers, height = proprio[:, spec.FINGERS].abs(), proprio[:, [spec.HAND_Z]]
    touching, opening = normals > TOUCH, fingers.mean(1, keepdim=True)
    touched = old.touched.maximum(_all(touching).float())

    # Until the fingers follow, the robot may be busy with something else, or be placing them itself.
    moved, closing = old.fingers - fingers, _closing(last).clamp(min=0)
    placed = ~started | ((touched == 0) & _all((moved < -0.0004) | (moved > spec.FINGER_STEP)))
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
    same = [(change[:, spec.NORMALS] == 0) & touching, (height == old.height) & (touched > 0)]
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
    free = (old.touched == 0) & ((started & alike) | (~started & _all(force[:, spec.NORMALS] < MAX_OFFSET)))
    tared = (old.tared + free).clamp(max=20)  # so that a long wait follows a drift
    noise = old.noise.lerp(distance.mean(1, keepdim=True), (free & started) / (tared - 1).clamp(min=1))
    return old._replace(tared=tared, offset=old.offset.lerp(force, free / tared.clamp(min=1)), noise=noise)


def _limited(command: Tensor, watch: Watch, last: Tensor, budget: Tensor) -> Tensor:
    """The command (B, 2), closing no further than the budget allows by the servo's stiffness."""
    vertical, rate = command.split(1, dim=1)
    pressing, step = STIFFNESS * (watch.fingers - watch.target), STIFFNESS * spec.FINGER_STEP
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
    lifting = (action[:, [spec.COMMAND[0]]].abs() - 0.15).clamp(min=0) * spec.ARM_STEP
    driven = torch.cat([(target - watch.target).abs(), lifting], dim=1)
    # 2 mm must change a coarse reading, and 0.01 mm a fine one. A slow sensor may repeat itself three times.
    driven = torch.where(watch.fine > 0, 200 * (driven + lifting), driven)
    unchanged = watch.unchanged + (driven / 0.002).clamp(max=0.3)
    return watch._replace(steps=watch.steps + (ok & (watch.steps > 0)), target=target, unchanged=unchanged)


def _closing(action: Tensor) -> Tensor:
    """(B, 1) m"""
    return action[:, [spec.COMMAND[1]]] * spec.FINGER_STEP


def _all(flags: Tensor) -> Tensor:
    return flags.all(1, keepdim=True)


def _any(flags: Tensor) -> Tensor:
    return flags.any(1, keepdim=True)
