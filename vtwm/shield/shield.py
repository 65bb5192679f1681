"""The shield as a policy that also reads a proposal, so that it has the guard, the runtime and ONNX."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

import torch
from torch import Tensor

from vtwm.control.guard import CODES, Guard, Guarded, Reading
from vtwm.episodes.schema import Layout
from vtwm.episodes.signals import Signal
from vtwm.errors import InputError
from vtwm.policy.agent import Agent, Head, joined
from vtwm.policy.observer import CODE
from vtwm.shield.projection import heights, nearest
from vtwm.shield.sides import Side, Sides

Reason = Literal["safe", "limit", "retreat", "untrusted", "guard"]
REASONS: tuple[Reason, ...] = get_args(Reason)
"""In the order of their codes."""
QUANTILES = (0.5, 0.9, 0.995)
"""Of the excess that an action leads to. The last is the bound."""
PIECES = 8
RESERVE = 0.5
"""The share of its range that the retreat may use, so that the shield has more than it counted on."""
GENTLE, FREE = 0.03, 2.0
"""Leeways. Countering keeps a band, and slides a peg along a chamfer, but opens a hand that should hold."""
ALARM = 0.15
"""The excess of holding still at which a gentle shield retreats in full."""
MISS_RATE, WIDENING, WIDEST = 0.01, 0.03, 0.3
"""The long-run share of readings past their bound; what one adds to the margin; and where trust ends."""


class Memory(NamedTuple):
    """A shield's state. Excesses and margins are (B, J), as `Sides` has them."""

    observed: Tensor
    """The observer's."""
    widening: Tensor
    bound: Tensor
    """For the command, with its margin."""
    earlier: Tensor
    """The one before, as a sensor may be a step late."""
    unshielded: Tensor
    """The bound for the proposal."""
    command: Tensor
    reason: Tensor
    step: Tensor


class Shield(Agent):
    """Its bound on each side's excess is the largest of a few planes over the command, which the world
    model's state sets. So the safe commands are a convex set, and the nearest is a projection.

    The excess is the worst from the next step on, if the actor takes over after it. The actor is the
    retreat: it learns to keep the bounds low with small commands.
    """

    margin: Tensor
    """What is added to a bound, as a share of its side's scale, times `caution`."""
    leeway: Tensor
    """How far it may command what was not proposed, as a share of each command's reach."""

    def __init__(self, guard: Guard, layout: Layout, sides: Sequence[Side], **sizes: int) -> None:
        super().__init__(guard, layout, None, **sizes)
        if taken := {"proposal", "reason", "bound", "unshielded"}.intersection(self.reads):
            raise InputError(
                f"a shield cannot read a signal named {min(taken)}, as it uses that name; rename it"
            )
        commands = len(self.interface.command)
        self.given = (Signal("proposal", (commands,)),)
        self.sides = Sides(sides, self.interface, self.reads)
        self.shape = (len(QUANTILES), len(sides), PIECES, 1 + commands)
        self.head = Head(self.latent_size, torch.Size(self.shape).numel())
        with torch.no_grad():  # planes that began alike would stay alike
            self.head.last.bias.view(self.shape)[0, :, 1:, 1:].normal_(std=0.6)
        self.register_buffer("margin", torch.zeros(()))
        self.register_buffer("leeway", torch.tensor(FREE))
        self.widths = [self.observer.state_size, *[len(sides)] * 4, commands, 1, 1]
        self.state_size = sum(self.widths)

    def context(self, base: Tensor, step: Tensor, budget: Tensor) -> Tensor:
        """It forecasts the same under any budget, and knows in its place how soon the last limit begins."""
        elapsed, _, rest = super().context(base, step, budget).split([1, 1, base.shape[1]], dim=1)
        return torch.cat([elapsed, (self.sides.first.max() - step[:, None]).clamp(0, 12) / 2, rest], dim=1)

    def memory(self, state: Tensor) -> Memory:
        """As views."""
        return Memory(*state.split_with_sizes(self.widths, 1))

    def restarted(self, guarded: Guarded, state: Tensor) -> Tensor:
        """The state in which `guarded` begins the next episodes: zero, but for the widening."""
        fresh = torch.zeros_like(state)
        self.memory(guarded.memory(fresh)).widening.copy_(self.memory(guarded.memory(state)).widening)
        return fresh

    def features(self, observed: Tensor, step: Tensor, budget: Tensor) -> Tensor:
        return self.observer.features(observed, self.context(self.base(observed, step, budget), step, budget))

    def last_reading(self, observed: Tensor) -> Reading:
        """Coded, from the observer's state."""
        observer = self.observer
        widths = [observer.series.get(name, CODE) for name in observer.remembered]
        return dict(
            zip(observer.remembered, observed.split(observer.sizes, 1)[2].split(widths, 1), strict=True)
        )

    def planes(self, latent: Tensor, measured: Tensor) -> Tensor:
        """(B, quantiles, J, PIECES, 1 + commands): an offset, and slopes over the actor's kind of output."""
        stacked = 0.3 * self.head(latent)[0].unflatten(1, self.shape).cumsum(1)
        offsets, slopes = stacked.split([1, self.shape[3] - 1], dim=4)
        return torch.cat([0.5 * offsets + measured[:, None, :, None, None], slopes], dim=4)

    def retreat(self, latent: Tensor) -> Tensor:
        return RESERVE * self.output(latent)

    def decide(self, state: Tensor, reading: Reading, step: Tensor, budget: Tensor) -> tuple[Tensor, Tensor]:
        return self.decide_coded(state, self.observer.coded(reading), step, budget)

    def decide_coded(
        self, state: Tensor, reading: Reading, step: Tensor, budget: Tensor
    ) -> tuple[Tensor, Tensor]:
        old, sides, guard = self.memory(state), self.sides, self.guard
        observed, base = self.observer.observe(old.observed, reading), self.base(state, step, budget)
        latent = joined(self.observer(self.features(observed, step, budget)))
        measured, begun = sides.measured(reading), old.observed[:, :1] > 0

        # Adaptive conformal inference, by quantile tracking. The margin never falls below the certified one.
        missed = (
            sides.sensed
            & begun
            & (step[:, None] >= sides.first)
            & (measured > old.bound.maximum(old.earlier))
        )
        widening = (old.widening + WIDENING * (missed.float() - MISS_RATE)).relu()
        quantiles, allowed = self.planes(latent, measured), sides.allowed(budget)
        planes, margin = quantiles[:, -1], self.margin * caution(quantiles, allowed) + widening

        proposal = reading["proposal"].clamp(guard.low, guard.high)
        proposed = (proposal - base) / self.reach.clamp(min=1e-9)
        unshielded = heights(planes, proposed).amax(2) + margin
        moved = self._moved(proposed, planes, latent, allowed - margin, allowed)

        safe = (unshielded <= allowed).all(1, keepdim=True)
        cornered = (heights(planes, moved).amax(2) > allowed).any(1, keepdim=True)
        untrusted = (widening > WIDEST).any(1, keepdim=True)
        command = torch.where(untrusted, guard.hold, torch.where(safe, proposal, base + self.reach * moved))
        command = command.clamp(guard.low, guard.high)
        bound = heights(planes, (command - base) / self.reach.clamp(min=1e-9)).amax(2) + margin
        reason = torch.where(untrusted, 3.0, torch.where(safe, 0.0, 1.0 + cornered.float()))
        reason = torch.where(
            (reason == 0) & (proposal != reading["proposal"]).any(1, keepdim=True), 4.0, reason
        )
        earlier = torch.where(begun, old.bound, bound)
        return torch.cat(
            Memory(observed, widening, bound, earlier, unshielded, command, reason, step[:, None]), dim=1
        ), command

    def _moved(
        self, proposed: Tensor, planes: Tensor, latent: Tensor, aim: Tensor, allowed: Tensor
    ) -> Tensor:
        """The nearest output whose bounds keep to `aim` (B, J), within the `leeway`.

        It may always go as far as holding still, and towards the retreat once that would pass a limit.
        """
        hold = self.output_of(self.guard.hold, (self.guard.low + self.guard.high) / 2).expand_as(proposed)
        past = (heights(planes, hold).amax(2) - allowed).amax(1, keepdim=True)
        retreat = hold.lerp(self.retreat(latent), (past / ALARM + self.leeway).clamp(0, 1))
        corners = torch.stack([proposed, hold, retreat])
        low, high = (
            (corners.amin(0) - self.leeway).clamp(min=-1),
            (corners.amax(0) + self.leeway).clamp(max=1),
        )
        over = torch.cat([planes[..., :1] - aim[..., None, None], planes[..., 1:]], dim=3)
        return nearest(proposed, over.flatten(1, 2), retreat, low, high)

    def report(self, state: Tensor, action: Tensor, status: Tensor) -> dict[str, Tensor]:
        """The reason's code (B,), and the bounds (B, J) for the command and the proposal, in their units."""
        own = self.memory(state)
        overruled = (status != CODES["ok"]) | (action != self.guard.as_action(own.command)).any(1)
        return {
            "reason": torch.where(overruled, REASONS.index("guard"), own.reason[:, 0].long()),
            "bound": self.sides.in_units(own.bound),
            "unshielded": self.sides.in_units(own.unshielded),
        }


def caution(planes: Tensor, allowed: Tensor | float) -> Tensor:
    """(B, J), from 1 at a limit to 2 a whole scale from it: the farther a leap, the less sure its end."""
    return 1 + (allowed - planes[:, 0, :, :, 0].amax(2)).clamp(0, 1)
