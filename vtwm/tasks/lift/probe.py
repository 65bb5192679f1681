"""The default policy: it measures friction on the table, and grips just harder than the load requires.

Its pads first slide about a millimetre down the object. While they slide, shear ÷ normal force is the
friction coefficient, and it never is more. So the load ÷ the largest ratio so far is a force that is known
to hold. A small network, trained in imagination, sets the reserve above that force.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from vtwm.control.guard import Guard, Reading
from vtwm.control.policy import Policy
from vtwm.tasks.lift import spec
from vtwm.tasks.lift.guard import TOUCH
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
LIFT_OFF_RESERVE, RESERVE = 1.7, 1.15
"""Grip over the force that is known to hold, at lift-off and afterwards, before any learning."""
REACH = 0.14
"""The most by which the network changes the reserve's logarithm: down to just the force known to hold."""
EXTRA = 0.03
"""N on top. A light object's load is too unsteady for a reserve in proportion."""
GROUNDED, LIFTED, HEIGHT = 0.003, 0.008, 0.18
"""m of rise: up to which the object may be on the table, past which it is not, and at which it is held."""
CARRYING = 0.025
"""The vertical command that offsets the arm's sag under each N of load on a finger."""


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


def remember(state: Tensor, force: Tensor, proprio: Tensor) -> Tensor:
    """The `Grasp`, as (B, fields), after a reading of `force` (B, 6) and `proprio` (B, 9)."""
    old = Grasp.of(state)
    left, left_load, _, right, right_load, _ = force.unbind(1)
    normal, load, hardest = (left + right) / 2, (left_load + right_load) / 2, left.maximum(right)
    contact = old.contact + ((old.contact > 0) | (left.minimum(right) > TOUCH))
    noise = torch.where((contact == 0) & (hardest < TOUCH), old.noise.lerp(load.abs(), 0.15), old.noise)
    # A maximum collects noise, which would pass for friction that is not there.
    ratio = (contact > IMPACT) * (load.abs() - 3.5 * noise) / normal.clamp(min=TOUCH)
    height = proprio[:, spec.HAND_Z]
    loading = (load > 1.05 * old.weight + 3 * noise) & (old.rise < 0.004)
    base = torch.where((contact <= SLIDE) | loading, height, old.base.minimum(height))
    weight = load.maximum(old.weight.lerp(load, 0.15))
    grasp = Grasp(
        contact=contact,
        base=base,
        rise=height - base,
        normal=normal,
        previous=old.normal,
        hardest=hardest,
        load=old.load.lerp(load, 0.45),
        weight=weight,
        noise=noise,
        ratio=ratio.maximum(old.ratio),
        opening=proprio[:, spec.FINGERS].abs().amin(1),
        pushed=old.pushed.maximum((contact > 0) * -load),
        pulled=old.pulled.maximum((contact > SLIDE) * (old.rise < GROUNDED) * weight),
    )
    return torch.stack(grasp, dim=1)


class GripPolicy(Policy):
    state_size = len(Grasp._fields)

    def __init__(self, guard: Guard) -> None:
        """Untrained, it keeps the fixed `RESERVE`, and is the controller `probe`."""
        super().__init__(guard, ["force", "proprio"])
        last = nn.Linear(32, 1)
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)
        self.network = nn.Sequential(nn.Linear(6, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), last)

    def observe(self, state: Tensor, reading: Reading) -> Tensor:
        return remember(state, reading["force"], reading["proprio"])

    def act(self, state: Tensor, step: Tensor, budget: Tensor) -> Tensor:
        grasp = Grasp.of(state)
        needed = (grasp.weight / grasp.friction).clamp(min=0.1)
        reserve = RESERVE * self._learned(grasp, needed, budget).exp()
        # An object that the budget cannot hold stays on the table, if a table was felt under it.
        heavy = (grasp.pulled / grasp.friction > _firmest(budget) - LEAST_SPARE) & (grasp.rise < LIFTED)
        rate = torch.where(heavy & (grasp.pushed > 0.05), -0.4, _gripper_rate(grasp, needed, reserve, budget))
        return torch.stack([~heavy * _vertical(grasp, needed, step, budget), rate], dim=1)

    def _learned(self, grasp: Grasp, needed: Tensor, budget: Tensor) -> Tensor:
        # Only slow signals: with the present force as an input, it could learn to rattle the model.
        cues = [
            needed.log(),
            2 * grasp.friction.log() + 1,
            3 * needed / budget - 1,
            (15 * grasp.rise - 1).clamp(max=2),
            (grasp.rise / 0.02 - 1).clamp(max=1),
            ((grasp.rise - HEIGHT) / 0.015 + 1.3).clamp(0, 1),
        ]
        return REACH * self.network(torch.stack(cues, dim=1).detach())[:, 0].float().tanh()


def _firmest(budget: Tensor) -> Tensor:
    """N, the most to aim at. Transients need the rest of the budget, and at least 1 N of it."""
    return (0.85 * budget).minimum(budget - 1).maximum(budget / 2)


def _gripper_rate(grasp: Grasp, needed: Tensor, reserve: Tensor, budget: Tensor) -> Tensor:
    grounded = (grasp.rise / -0.0022).exp()
    least = LEAST_GRIP + grounded * ((0.35 * budget).clamp(max=SLIDE_FORCE) - LEAST_GRIP)
    target = ((reserve + grounded * (LIFT_OFF_RESERVE - reserve)) * needed + EXTRA).maximum(least)
    # Under a thin reserve an object creeps, and sensors drift: after 5 s, firm up for a long hold.
    target = target + 4 * grasp.noise + ((grasp.contact - 100) / 40).clamp(0, 1) * (0.3 * target + 0.3)
    # Sliding pads lose contact for moments, which must not count as a loose grip.
    steady = grasp.normal.maximum(0.9 * (grasp.contact > IMPACT) * grasp.previous)
    damping = 0.1 * (1 - grounded) * (grasp.normal - grasp.previous).clamp(-0.3, 0.3)
    firmest = _firmest(budget)
    gripping = (0.15 * (target.minimum(firmest) - steady) - damping).minimum(0.1 * (firmest - steady))
    # Easing slowly keeps a late sensor from loosening the grip too far.
    gripping = torch.where(grasp.contact > SLIDE, gripping.maximum(0.5 * gripping), gripping)
    # The impact grows with the closing speed, and one finger may meet the object well before the other.
    closing = (0.052 * (budget - 0.9 * grasp.hardest - 1.5)).clamp(-0.4, CLOSING)
    far = (grasp.opening > CLEAR) & (grasp.hardest < TOUCH)
    return torch.where(grasp.contact > 0, gripping.clamp(-0.4, 0.3), torch.where(far, CLOSING, closing))


def _vertical(grasp: Grasp, needed: Tensor, step: Tensor, budget: Tensor) -> Tensor:
    room = 0.02 * (step > spec.CONTROL_START) * (step < spec.CONTROL_START + 11)  # 3 mm up, to slide down in
    sliding = -0.018 + CARRYING * grasp.load.clamp(max=0)
    since = grasp.contact - SLIDE
    speed = 0.02 + 0.0015 * since + 15 * (grasp.rise - GROUNDED).clamp(min=0)
    speed = speed.minimum(12 * (HEIGHT - grasp.rise)).clamp(-0.4, 0.38)
    # Pads that slip under a firm grip rattle, with peaks of twice the grip. So the pull waits for the grip.
    firmest, both = _firmest(budget), 2 * grasp.normal - grasp.hardest > 0.2
    spare = both * (grasp.normal.maximum(0.58 * firmest - 0.4) - needed) / (0.22 * firmest)
    speed = torch.where(grasp.rise < GROUNDED, speed * spare.clamp(-1, 1), speed)
    lifting = speed + CARRYING * grasp.load.clamp(min=0)
    vertical = torch.where(since > 0, lifting, torch.where(grasp.contact > 1, sliding, room))
    return vertical.clamp(-0.6, 0.6)
