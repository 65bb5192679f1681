"""The lift's guard: it tares touch while the fingers are free, checks it, and limits the squeeze.

The fingers are position servos, so how far they lag behind their target tells their force with no touch
sensor. That second opinion finds touch that is dead or too weak, and bounds the force whatever touch says.
Where force is not observed, it is all that the guard goes by.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from vtwm.control.flags import ONE, ZERO, constant, counted, every, some
from vtwm.control.guard import Checked, Guard, Reading, Status
from vtwm.control.interface import Interface
from vtwm.control.watches import MAX_FORCE
from vtwm.tasks.lift import spec

TOUCH = constant(0.3)
"""N over which a finger touches."""
CEILINGS = [1e4, 1e4, 10.0, 1e4, 1e4, 1e4, 1e4, 0.25, 0.25, 1e4]
"""Of proprioception and the budget. A larger height or finger position, in m, is in another unit."""
LEAST_NORMAL, MAX_OFFSET, FINE = constant(-1), constant(0.6), constant(0.004)
"""N. A pad cannot pull, a first normal force over the offset is touch, and the step of a fine sensor."""
DAMPING = 100.0
"""N s/m of a finger, as a Panda's."""
SQUEEZE, NUMB_SQUEEZE = constant(1.1), constant(1)
"""The most that the servo may press, as a share of the budget. Without touch, contact is noticed late."""
FELT, BACKING, SLACK = constant(0.3), constant(3), constant(0.1)
"""The share of its servo's force that a pad must feel. N at which fingers begin and end backing off."""
BEGUN, SHUT = constant(0.001), constant(0.002)
"""m by which fingers close to begin a grasp, and under which nothing is left between them."""
CARRYING, COARSE_TRAVEL, FINE_TRAVEL = constant(0.15), constant(0.002), constant(1e-5)
"""The vertical command that a held load may need, and the m that must change a coarse and a fine reading."""
WEAKEST_MOTOR = constant(4.5)
"""N over which a force that stays the same may be a motor's limit."""
GONE = constant(0.003)
"""m by which fingers close past an object that they have lost."""
NORMALS, SHEARS, FINGERS, HEIGHT = slice(0, 6, 3), slice(1, 6, 3), slice(7, 9), slice(2, 3)


class Watch(NamedTuple):
    """What the guard remembers of B robots. Each field is (B, its entry in `WIDTHS`)."""

    steps: Tensor
    """Steps since the fingers began to close, or to touch."""
    target: Tensor
    """m from the middle, where the commands so far have sent each finger."""
    unchanged: Tensor
    """How far each pad, and the hand, have been driven since their readings changed. 1 is too far."""
    fine: Tensor
    """1 once touch has changed by a few mN: a sensor that fine never repeats itself while driven."""
    fingers: Tensor
    """m from the middle."""
    numb: Tensor
    """Steps for which each finger has pressed and not felt it."""
    backing: Tensor
    """1 while fingers that never moved back off: they may be ignoring the commands, or be blocked."""
    touched: Tensor
    """1 once both fingers have."""
    height: Tensor
    widest: Tensor
    held: Tensor
    """m from the middle, where the fingers last touched."""
    empty: Tensor
    """Steps for which the fingers have been shut on nothing, or have lost or let go of the object."""
    force: Tensor
    """The latest reading, as it came."""
    tared: Tensor
    """The readings of free fingers that `offset` is the mean of."""
    offset: Tensor
    noise: Tensor
    """N, their mean distance from it."""


WIDTHS = (1, 2, 3, 1, 2, 2, 1, 1, 1, 1, 1, 1, 6, 1, 6, 1)
# After `check`, only the first fields matter, and splitting off the others takes time.
COMMANDED, LIMITED = (*WIDTHS[:4], sum(WIDTHS[4:])), (*WIDTHS[:7], sum(WIDTHS[7:]))


class LiftGuard(Guard):
    ceilings: Tensor

    def __init__(self, interface: Interface, stiffness: float = spec.STIFFNESS) -> None:
        """`stiffness` is the N/m of a finger's servo."""
        super().__init__(interface)
        self.loop = loop = spec.Loop(interface.layout.rate_hz or spec.RATE_HZ, stiffness)
        self.feels = "force" in interface.layout.observed
        self.reads, self.state_size = ["force"] * self.feels + ["proprio"], sum(WIDTHS)
        self.cameras, self.force = torch.nn.ModuleList(), None
        self.units = {
            "vertical": (spec.COMMAND[0], spec.ARM_STEP),
            "closing": (spec.COMMAND[1], loop.finger_step),
        }
        self.register_buffer("ceilings", torch.tensor(CEILINGS), persistent=False)

        self.stiffness, self.finger_step = constant(stiffness), constant(loop.finger_step)
        self.full_step = constant(stiffness * loop.finger_step)
        """N that a gripper rate of 1 adds to a blocked finger."""
        slowness = DAMPING / stiffness * loop.rate_hz
        self.lag = constant(min(slowness, 1.3 / math.expm1(1 / slowness)))
        """Steps by which a free finger follows its target, when the next reading is taken."""
        self.opening, self.creeping, self.fastest = (constant(m * loop.tick) for m in (-4e-4, 5e-5, 5e-3))
        """m that a finger closes in a step: when it clearly opens, barely moves, or outruns any command."""
        self.max_numb, self.max_empty = constant(max(3, loop.at(3))), constant(loop.at(20))
        self.arm_step, self.repeat = constant(spec.ARM_STEP * loop.tick), 0.3 * min(loop.tick, 1)

    def check(self, state: Tensor, started: Tensor, reading: Reading, budget: Tensor) -> Checked:
        old, proprio = Watch(*state.split_with_sizes(WIDTHS, 1)), reading["proprio"]
        fingers, height, touched = proprio[:, FINGERS].abs(), proprio[:, HEIGHT], old.touched.bool()
        opening, moved = fingers.mean(1, keepdim=True), old.fingers - fingers
        closing = (reading["action"][:, 6:] * self.finger_step).relu()
        following = moved > self.creeping.add(closing, alpha=0.2)
        firm = (budget / 2).clamp(max=2)  # N that dry friction does not explain
        in_range = [torch.cat([proprio, budget], 1).abs() < self.ceilings]
        if self.feels:
            force = reading["force"]
            in_range += [force.abs() < MAX_FORCE * budget, force[:, NORMALS] > LEAST_NORMAL]
            tared, offset, noise = _tared(old, started, touched, force)
            reading = reading | {"force": force - offset}
            normals, change = reading["force"][:, NORMALS], (force - old.force).abs()
            touching, fine = normals > TOUCH, old.fine.bool() | some(change.bool() & (change < FINE))
        else:
            force, tared, offset, noise, fine = *old[-4:], old.fine.bool()
            touching = (
                old.steps.bool() & (self.stiffness * (fingers - old.target) > firm) & (touched | ~following)
            )
            normals = ZERO
        touched, free = touched | every(touching), ~touching

        # Until the fingers follow, the robot may be busy with something else, or be placing them itself.
        unasked = ((moved < self.opening) & (old.fingers > old.target)) | (moved > self.fastest)
        placed = ~started | (~touched & every(unasked))
        widest = torch.where(placed, opening, old.widest.maximum(opening))
        begun = touched | (~placed & (old.steps.bool() | (widest - opening > BEGUN)))
        target = torch.where(placed, fingers - normals / self.stiffness, old.target)
        # Free fingers that follow press on nothing, which cancels their friction and any commands left out.
        # With no touch to say so, a finger that fell short of its command may just have met the object.
        short = ZERO if self.feels else (closing - moved).relu()
        lag = (fingers - target).maximum(self.lag * moved).minimum(self.lag * closing + short)
        target = torch.where(every(following & free), fingers - lag, target).relu()
        pressing = self.stiffness * (fingers - target)

        numb, held, lost, repeated = old.numb, old.held, fingers < SHUT, torch.zeros_like(touching)
        if self.feels:
            # A weak motor gives less than its servo asks for, so expect no more than 6 N of it.
            unfelt = (pressing > firm) & (normals < FELT * pressing.clamp(max=6))
            numb, held = (
                counted(numb, begun & ~following & unfelt),
                torch.where(some(touching), opening, held),
            )
            # Fingers that close on the object again have not given it up.
            lost = free & (lost | (touched & (~closing.bool() | (held - opening > GONE))))
            # A motor at its limit gives a constant normal force, but lifting still changes the shear.
            same, lifting = ~change.bool(), reading["action"][:, HEIGHT].abs() > CARRYING
            limited = (normals > WEAKEST_MOTOR) & (pressing > normals) & ~(lifting & same[:, SHEARS])
            repeated = touching & same[:, NORMALS] & ~limited
        backing = pressing > torch.where(old.backing.bool(), SLACK, BACKING.add(budget, alpha=0.5))
        same = torch.cat([repeated, touched & (height == old.height)], 1)
        watch = Watch(
            steps=torch.where(begun, old.steps.clamp(min=1), ZERO),
            target=target,
            unchanged=torch.where(same, old.unchanged, ZERO),
            fine=fine.float(),
            fingers=fingers,
            numb=numb,
            backing=(some(backing) & ~begun).float(),
            touched=touched.float(),
            height=height,
            widest=widest,
            held=held,
            empty=counted(old.empty, every(lost)),
            force=force,
            tared=tared,
            offset=offset,
            noise=noise,
        )
        faults: dict[Status, Tensor] = {
            "invalid": ~every(torch.cat(in_range, 1)),  # every comparison with a NaN fails
            "frozen": some(watch.unchanged > ONE),
            "no_touch": some(numb > self.max_numb),
            "empty": watch.empty > self.max_empty,
        }
        return Checked(torch.cat(watch, 1), reading, watch.steps.squeeze(1), faults)

    def limited(self, command: Tensor, checked: Checked, budget: Tensor) -> Tensor:
        """It closes no further than the budget allows by the servo's stiffness."""
        steps, target, _, _, fingers, numb, backing, _ = checked.state.split_with_sizes(LIMITED, 1)
        vertical, rate = command.split_with_sizes((1, 1), 1)
        pressing = self.stiffness * (fingers - target).amax(1, keepdim=True)
        most = (SQUEEZE if self.feels else NUMB_SQUEEZE) * budget
        # A numb finger may only be late, so wait for it.
        room = torch.where(some(numb.bool()), ZERO, (most - pressing).relu() / self.full_step)
        waiting = torch.where(backing.bool(), (-pressing / self.full_step).clamp(min=-1), rate)
        return torch.cat([vertical, torch.where(steps.bool(), rate.minimum(room), waiting)], 1)

    def commanded(self, state: Tensor, action: Tensor, ok: Tensor) -> Tensor:
        steps, before, unchanged, fine, others = state.split_with_sizes(COMMANDED, 1)
        target = (before - action[:, 6:] * self.finger_step).relu()
        lifting = (action[:, HEIGHT].abs() - CARRYING).relu() * self.arm_step
        driven = torch.cat([(target - before).abs(), lifting], 1)
        driven = torch.where(fine.bool(), (driven + lifting) / FINE_TRAVEL, driven / COARSE_TRAVEL)
        unchanged = unchanged + driven.clamp(max=self.repeat)  # a slow sensor may repeat itself three times
        return torch.cat([steps + (ok & steps.bool()).float(), target, unchanged, fine, others], 1)


def _tared(old: Watch, started: Tensor, touched: Tensor, force: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Averages the readings of free fingers. One that stands out from those before is a finger's touch."""
    distance = (force - old.offset).abs()
    alike = started & every(distance < (MAX_OFFSET / old.tared.clamp(min=1)).add(old.noise, alpha=5))
    free = (~touched & (alike | (~started & every(force[:, NORMALS] < MAX_OFFSET)))).float()
    tared = (old.tared + free).clamp(max=spec.TARE_READINGS)  # so that a long wait follows a drift
    noise = old.noise.lerp(distance.mean(1, keepdim=True), free * started / (tared - ONE).clamp(min=1))
    return tared, old.offset.lerp(force, free / tared.clamp(min=1)), noise
