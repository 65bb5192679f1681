"""The best hand-written lift: it measures friction on the table, and grips just harder than the load needs.

Its pads first slide about a millimetre down the object. While they slide, shear ÷ normal force is the
friction coefficient, and it never is more. So the load ÷ the largest ratio so far is a force that is known
to hold, and it keeps a reserve above that. Times are in the study's steps of 50 ms, whatever the rate.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from vtwm.control.guard import Reading
from vtwm.control.policy import Policy
from vtwm.tasks.lift import spec
from vtwm.tasks.lift.guard import TOUCH, LiftGuard
from vtwm.tasks.lift.tuned import CLEAR

IMPACT, SLIDE = 3, 8
"""Steps after touching by which the impact has faded, and the slide ends."""
SLIDE_FORCE, LEAST_GRIP = 1.5, 0.45
"""N"""
LEAST_FRICTION = 0.2
LEAST_SPARE = 0.6
"""N by which the firmest grip must exceed what an object needs, or the object is left on the table."""
CLOSING = 0.28
"""The fastest gripper rate before touch."""
EXTRA = 0.03
"""N on top of the reserve. A light object's load is too unsteady for a reserve in proportion."""
GROUNDED, LIFTED, HEIGHT = 0.003, 0.008, 0.18
"""m of rise: up to which the object may be on the table, past which it is not, and at which it is held."""
CARRYING = 0.025
"""The vertical command that offsets the arm's sag under each N of load on a finger."""


@dataclass(frozen=True)
class Settings:
    """The constants that were tuned, on `tuning` seeds under ideal and realistic sensors."""

    reserve: float = 1.15
    lift_off: float = 1.7
    """Grip over the force that is known to hold: aloft, and at lift-off."""
    wary: float = 1.0
    """N of grip for each N of noise."""
    discount: float = 3.5
    """N of load that count as no friction, for each N of noise."""
    gain: float = 0.15
    """Gripper rate for each N of error."""
    damping: float = 0.1
    """Gripper rate against each N by which the force has just changed."""
    firmest: float = 0.85
    """The largest share of the budget to aim at."""
    impact: float = 0.052
    """Gripper rate near the object, for each N of the budget that is left."""
    speed: float = 0.38
    """The fastest vertical command."""


class Grasp(NamedTuple):
    """What the policy remembers, (B,) each. It follows from the readings alone. Forces are N a finger."""

    contact: Tensor
    """Steps since both fingers touched."""
    base: Tensor
    """m, the hand's height when it had taken the whole load."""
    rise: Tensor
    """m since then."""
    normal: Tensor
    previous: Tensor
    """The normal force a step before."""
    hardest: Tensor
    """The larger of the two normal forces."""
    load: Tensor
    """The upward shear, smoothed."""
    weight: Tensor
    """Likewise, but quick to rise and slow to fall, so that a slip does not loosen the grip."""
    noise: Tensor
    """The mean size of the load that free fingers sense."""
    ratio: Tensor
    """The largest load ÷ normal force so far."""
    opening: Tensor
    """m from the middle to the nearer finger."""
    pushed: Tensor
    """The most load that the table took from the sliding pads."""
    pulled: Tensor
    """The largest `weight` before the object left the table."""

    @classmethod
    def of(cls, state: Tensor) -> "Grasp":
        return cls(*state.unbind(-1))

    @property
    def friction(self) -> Tensor:
        return self.ratio.clamp(min=LEAST_FRICTION)


class Probe(Policy):
    state_size = len(Grasp._fields)

    def __init__(self, guard: LiftGuard, settings: Settings | None = None) -> None:
        super().__init__(guard, ["force", "proprio"])
        self.loop, self.settings = guard.loop, settings or Settings()
        # A stiff finger must meet the object slowly, but it stops at once, so it can hurry until then.
        self.approach = CLOSING * min(max(self.loop.stiffness / spec.STIFFNESS, 1), 2)

    def observe(self, state: Tensor, reading: Reading) -> Tensor:
        old, proprio, tick = Grasp.of(state), reading["proprio"], self.loop.tick
        slow, quick = self.loop.share(0.15), self.loop.share(0.45)
        left, left_load, _, right, right_load, _ = reading["force"].unbind(1)
        normal, load, hardest = (left + right) / 2, (left_load + right_load) / 2, left.maximum(right)
        touched = old.contact.bool() | (left.minimum(right) > TOUCH)
        contact, size = old.contact.add(touched, alpha=tick), load.abs()
        noise = torch.where(~touched & (hardest < TOUCH), old.noise.lerp(size, slow), old.noise)
        # A maximum collects noise, which would pass for friction that is not there.
        ratio = (contact > IMPACT) * (size - self.settings.discount * noise) / normal.maximum(TOUCH)
        height, slid = proprio[:, spec.HAND_Z], contact > SLIDE
        loading = (load > 1.05**tick * old.weight + 3 * noise) & (old.rise < 0.004)
        base = torch.where(~slid | loading, height, old.base.minimum(height))
        weight = load.maximum(old.weight.lerp(load, slow))
        grasp = Grasp(
            contact=contact,
            base=base,
            rise=height - base,
            normal=normal,
            previous=old.previous.lerp(old.normal, min(tick, 1)),
            hardest=hardest,
            load=old.load.lerp(load, quick),
            weight=weight,
            noise=noise,
            ratio=ratio.maximum(old.ratio),
            opening=proprio[:, spec.FINGERS[0] :].abs().amin(1),
            pushed=old.pushed.maximum(touched * -load),
            pulled=old.pulled.maximum((slid & (old.rise < GROUNDED)) * weight),
        )
        return torch.stack(grasp, dim=1)

    def act(self, state: Tensor, step: Tensor, budget: Tensor) -> Tensor:
        grasp = Grasp.of(state)
        friction = grasp.friction
        needed = (grasp.weight / friction).clamp(min=0.1)
        # Transients need the rest of the budget, and at least 1 N of it.
        firmest = (self.settings.firmest * budget).minimum(budget - 1).maximum(budget / 2)
        # An object that the budget cannot hold stays on the table, if a table was felt under it.
        heavy = (grasp.pulled / friction > firmest - LEAST_SPARE) & (grasp.rise < LIFTED)
        rate = self._gripper_rate(grasp, needed, firmest, budget).masked_fill(
            heavy & (grasp.pushed > 0.05), -0.4
        )
        return torch.stack([self._vertical(grasp, needed, firmest, step).masked_fill(heavy, 0), rate], dim=1)

    def reserve(self, grasp: Grasp, needed: Tensor, budget: Tensor) -> Tensor | float:
        return self.settings.reserve

    def _gripper_rate(self, grasp: Grasp, needed: Tensor, firmest: Tensor, budget: Tensor) -> Tensor:
        tuned, softening = self.settings, self.loop.softening
        grounded, reserve = (grasp.rise / -0.0022).exp(), self.reserve(grasp, needed, budget)
        least = LEAST_GRIP + grounded * ((0.35 * budget).clamp(max=SLIDE_FORCE) - LEAST_GRIP)
        target = ((reserve + grounded * (tuned.lift_off - reserve)) * needed + EXTRA).maximum(least)
        # Under a thin reserve an object creeps, and sensors drift: after 5 s, firm up for a long hold.
        target = (
            target
            + tuned.wary * grasp.noise
            + ((grasp.contact - 100) / 40).clamp(0, 1) * (0.3 * target + 0.3)
        )
        # Sliding pads lose contact for moments, which must not count as a loose grip.
        steady = grasp.normal.maximum(0.9 * (grasp.contact > IMPACT) * grasp.previous)
        damping = tuned.damping * (1 - grounded) * (grasp.normal - grasp.previous).clamp(-0.3, 0.3)
        gripping = tuned.gain * (target.minimum(firmest) - steady) - damping
        gripping = gripping.minimum(0.1 * (firmest - steady))
        # Easing slowly keeps a late sensor from loosening the grip too far.
        gripping = torch.where(grasp.contact > SLIDE, gripping.maximum(0.5 * gripping), gripping)
        # The impact grows with the closing speed, and one finger may meet the object well before the other.
        closing = self.loop.slowing * tuned.impact * (budget - 0.9 * grasp.hardest - 1.5)
        far = (grasp.opening > CLEAR) & (grasp.hardest < TOUCH)
        closing = closing.clamp(-0.4, CLOSING).masked_fill(far, self.approach)
        return torch.where(grasp.contact.bool(), softening * gripping.clamp(-0.4, 0.3), closing)

    def _vertical(self, grasp: Grasp, needed: Tensor, firmest: Tensor, step: Tensor) -> Tensor:
        start, stop = self.loop.control.start, self.loop.at(spec.CONTROL_START + 11)
        room = 0.02 * ((step > start) & (step < stop))  # 3 mm up, to slide down in
        sliding = CARRYING * grasp.load.clamp(max=0) - 0.018
        since = grasp.contact - SLIDE
        speed = 0.0015 * since + 0.02 + 15 * (grasp.rise - GROUNDED).relu()
        speed = speed.minimum(-12 * (grasp.rise - HEIGHT)).clamp(-0.4, self.settings.speed)
        # Pads that slip under a firm grip rattle, with peaks of twice the grip. So the pull waits.
        both = 2 * grasp.normal - grasp.hardest > 0.2
        spare = both * (grasp.normal.maximum(0.58 * firmest - 0.4) - needed) / (0.22 * firmest)
        speed = torch.where(grasp.rise < GROUNDED, speed * spare.clamp(-1, 1), speed)
        lifting = speed + CARRYING * grasp.load.relu()
        vertical = torch.where(since > 0, lifting, torch.where(grasp.contact > 1, sliding, room))
        return vertical.clamp(-0.6, 0.6)
