"""The default policy: it measures friction as it lifts off, and grips just harder than that requires.

It touches lightly and starts to rise. A heavy object stays on the table, so the fingers slide a little, and
shear ÷ normal force then equals the friction coefficient. The largest ratio so far is always a lower bound
on it, so load ÷ that ratio is a force that is known to hold. A small network sets the reserve above that.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from vtwm.control import task
from vtwm.policy.base import Policy, PolicyController, Reading

TOUCH = 0.3
"""N over which a finger touches."""
SETTLE = 6
"""Steps between touching and rising, in which the impact fades."""
PROBE_FORCE, PROBE_RISE = 0.9, 0.0007
"""N held until the hand has risen by so many m."""
LEAST_FRICTION, LEAST_GRIP = 0.2, 0.5
HEADROOM = 0.85
"""The largest share of the budget to aim at; transients need the rest."""
LIFT_OFF_RESERVE, RESERVE = 1.6, 1.25
"""Grip over the force that is known to hold, while lifting off and afterwards, before any learning."""
REACH = 0.25
"""The network changes the logarithm of the reserve by at most this much."""
HEIGHT = 0.17
"""m"""
CARRYING = 0.025
"""The vertical command that offsets the arm's sag under each N of load on a finger."""


class Grasp(NamedTuple):
    """What the policy remembers, (B,) each. It follows from the readings alone. Forces are N a finger."""

    contact: Tensor
    """Steps since both fingers touched."""
    base: Tensor
    """m, the hand's height when it began to rise."""
    rise: Tensor
    """m since then."""
    normal: Tensor
    hardest: Tensor
    """The larger of the two normal forces."""
    steady: Tensor
    """The normal force without the brief losses of contact that sliding brings."""
    mean_normal: Tensor
    mean_load: Tensor
    weight: Tensor
    """The load, quick to rise and slow to fall, so that a slip does not loosen the grip."""
    noise: Tensor
    """The mean size of the load that free fingers sense."""
    ratio: Tensor
    """The largest load ÷ normal force so far."""

    @classmethod
    def of(cls, state: Tensor) -> "Grasp":
        return cls(*state.unbind(-1))

    @property
    def friction(self) -> Tensor:
        return self.ratio.clamp(min=LEAST_FRICTION)


def remember(state: Tensor, force: Tensor, proprio: Tensor) -> Tensor:
    """The `Grasp` (B, 11) after a reading of `force` (B, 6) and `proprio` (B, 9)."""
    old = Grasp.of(state)
    left, left_load, _, right, right_load, _ = force.unbind(1)
    normal, load, hardest = (left + right) / 2, (left_load + right_load) / 2, left.maximum(right)
    contact = old.contact + ((old.contact > 0) | (left.minimum(right) > TOUCH))
    rising, height = contact > SETTLE, proprio[:, task.HAND_Z]
    base = torch.where(rising, old.base, height)
    mean_normal, mean_load = old.mean_normal.lerp(normal, 0.45), old.mean_load.lerp(load, 0.45)
    noise = torch.where((contact == 0) & (hardest < TOUCH), old.noise.lerp(load.abs(), 0.15), old.noise)
    # A maximum collects noise, which would pass for friction that is not there.
    ratio = rising * (mean_load - 1.5 * noise) / mean_normal.clamp(min=LEAST_GRIP)
    grasp = Grasp(
        contact=contact,
        base=base,
        rise=height - base,
        normal=normal,
        hardest=hardest,
        steady=normal.maximum(0.9 * rising * old.normal),
        mean_normal=mean_normal,
        mean_load=mean_load,
        weight=load.maximum(old.weight.lerp(load, 0.2)),
        noise=noise,
        ratio=ratio.maximum(old.ratio),
    )
    return torch.stack(grasp, dim=1)


class GripPolicy(Policy):
    state_size = len(Grasp._fields)

    def __init__(self) -> None:
        """Untrained, it keeps the fixed `RESERVE`, and is the controller `probe`."""
        super().__init__()
        last = nn.Linear(32, 1)
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)
        self.reserve = nn.Sequential(nn.Linear(6, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), last)

    def observe(self, state: Tensor, reading: Reading) -> Tensor:
        return remember(state, reading.force, reading.proprio)

    def act(self, state: Tensor, step: Tensor, budget: Tensor, jitter: Tensor | float = 0.0) -> Tensor:
        """`jitter` (B,) is added to the logarithm of the reserve, to explore."""
        grasp = Grasp.of(state)
        rise, ceiling = grasp.rise, HEADROOM * budget
        needed = (grasp.weight / grasp.friction).clamp(min=0.1)
        aloft = ((rise - 0.005) / 0.007).clamp(0, 1)
        # Only slow signals: with the present force as an input, it could learn to rattle the model.
        cues = [
            needed.log(),
            2 * grasp.friction.log() + 1,
            3 * needed / budget - 1,
            15 * rise - 1,
            aloft,
            ((step - task.CONTROL_END) / 12 + 1).clamp(0, 1),
        ]
        learned = REACH * self.reserve(torch.stack(cues, dim=1).detach())[:, 0].tanh()
        reserve = LIFT_OFF_RESERVE + aloft * (RESERVE * (learned + jitter).exp() - LIFT_OFF_RESERVE)
        target = torch.where(rise < PROBE_RISE, PROBE_FORCE, (reserve * needed).clamp(min=LEAST_GRIP))
        gripping = (0.15 * (target.minimum(ceiling) - grasp.steady)).clamp(-0.4, 0.25)
        # The impact grows with the closing speed, and one finger may meet the object well before the other.
        closing = (0.048 * budget).minimum(0.15 * (0.7 * budget - grasp.hardest)).clamp(-0.4, 0.3)

        since = grasp.contact - SETTLE
        speed = 0.005 + 0.0017 * since + 20 * (rise - 0.003).clamp(min=0)
        # An object that the budget cannot hold stays on the table.
        speed = speed.minimum(10 * (HEIGHT - rise)).clamp(-0.5, 0.45) * (
            (needed < 0.97 * ceiling) | (aloft > 0.5)
        )
        vertical = (since > 0) * (speed + CARRYING * grasp.mean_load).clamp(-0.6, 0.6)
        return torch.stack([vertical, torch.where(grasp.contact > 0, gripping, closing)], dim=1)


class Exploring(PolicyController):
    """A `GripPolicy` whose reserve jumps at random, so that a model sees where slips and drops begin."""

    policy: GripPolicy

    def __init__(self, policy: GripPolicy, spread: float, seed: list[int]) -> None:
        super().__init__(policy)
        self.spread, self.rng = spread, np.random.default_rng(seed)

    def reset(self, batch_size: int) -> None:
        super().reset(batch_size)
        self.jitter = torch.zeros(batch_size)
        self.shaking = torch.from_numpy(self.rng.choice([0, 0, 0.005, 0.02], (batch_size, 1))).float()

    def command(self, step: Tensor, budget: Tensor) -> Tensor:
        draws = torch.from_numpy(self.rng.normal(size=(len(step), 4))).float()
        jumping = draws[:, 0] > 1.4  # about every twelfth step
        self.jitter = torch.where(jumping, self.spread * (draws[:, 1] - 0.3), self.jitter)
        return self.policy.act(self.state, step, budget, self.jitter) + self.shaking * draws[:, 2:]
