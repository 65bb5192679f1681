"""The learned policy: an actor on the world model's state. It may correct a demonstrator's command."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vtwm.control.guard import Guard, Reading
from vtwm.control.policy import Policy
from vtwm.episodes.schema import Layout
from vtwm.policy.observer import Observer
from vtwm.world.layers import Linear, normed

HIDDEN = 128


class Head(nn.Module):
    """`members` small networks on the same inputs (B, inputs) → (members, B, outputs)."""

    def __init__(self, inputs: int, outputs: int, members: int = 1, depth: int = 2) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            Linear(members, size, HIDDEN) for size in [inputs, *[HIDDEN] * (depth - 1)]
        )
        self.last = Linear(members, HIDDEN, outputs, gain=0.0)

    def forward(self, x: Tensor) -> Tensor:
        for depth, layer in enumerate(self.layers):
            x = F.silu(layer(x) if depth else normed(layer(x)))
        with torch.autocast(x.device.type, enabled=False):
            return self.last(x.float())


def joined(states: Tensor) -> Tensor:
    """The members' states (M, B, latent) as one vector (B, M latent) of a fixed length."""
    return normed(states).transpose(0, 1).flatten(1)


class Agent(Policy):
    """A command is a base plus `reach` times the actor's output, which lies in [−1, 1].

    The base is the command of the demonstrator that it corrects, or else the middle of the range.
    """

    reach: Tensor
    spread: Tensor

    def __init__(self, guard: Guard, layout: Layout, demonstrator: Policy | None, **sizes: int) -> None:
        """`layout` has the signals that it reads or forecasts, and `sizes` are the world model's."""
        reads = [name for name in layout.observed if name != "action"]
        super().__init__(guard, [*reads, *(demonstrator.reads if demonstrator else ())])
        commands = len(self.interface.command)
        self.demonstrator = demonstrator
        self.observer = Observer(layout, 2 + commands, **sizes)
        self.latent_size = sizes["members"] * sizes["latent"]
        self.actor = Head(self.latent_size, commands)
        self.register_buffer("reach", (guard.high - guard.low) / 2)
        self.register_buffer("spread", self.reach.clamp(min=1e-9))
        """The standard deviation of the first episodes' commands."""
        self.sizes = [self.observer.state_size, demonstrator.state_size if demonstrator else 0]
        self.state_size = sum(self.sizes)

    def observe(self, state: Tensor, reading: Reading) -> Tensor:
        own, theirs = state.split(self.sizes, dim=1)
        own = self.observer.observe(own, self.observer.coded(reading))
        return (
            torch.cat([own, self.demonstrator.observe(theirs, reading)], dim=1) if self.demonstrator else own
        )

    def base(self, theirs: Tensor, step: Tensor, budget: Tensor) -> Tensor:
        """(B, commands), from the demonstrator's state."""
        low, high = self.guard.low, self.guard.high
        if self.demonstrator:
            return self.demonstrator.act(theirs, step, budget).clamp(low, high)
        return ((low + high) / 2).expand(len(step), -1)

    def context(self, base: Tensor, step: Tensor, budget: Tensor) -> Tensor:
        """(B, 2 + commands): what it knows beside its signals."""
        interface = self.interface
        elapsed = (
            ((step - interface.start) / (interface.steps or 1)).clamp(0, 1) if interface.timed else 0 * step
        )
        limit = (budget / interface.budget).log() if interface.budget else 0 * step
        corrected = (base / self.spread).clamp(-8, 8) if self.demonstrator else 0 * base
        return torch.cat([torch.stack([6 * elapsed - 3, 6 * limit], dim=1), corrected], dim=1)

    def output(self, latent: Tensor) -> Tensor:
        return self.actor(latent)[0].tanh()

    def command_of(self, action: Tensor) -> Tensor:
        return (action[:, None] * self.guard.columns).sum(2)

    def output_of(self, command: Tensor, base: Tensor) -> Tensor:
        """The actor's output that a command amounts to."""
        return ((command - base) / self.reach.clamp(min=1e-9)).clamp(-2, 2)

    def in_spreads(self, output: Tensor) -> Tensor:
        return output * (self.reach / self.spread)

    def act(self, state: Tensor, step: Tensor, budget: Tensor) -> Tensor:
        own, theirs = state.split(self.sizes, dim=1)
        base = self.base(theirs, step, budget)
        features = self.observer.features(own, self.context(base, step, budget))
        return base + self.reach * self.output(joined(self.observer(features)))


class Exploring(Policy):
    """An agent with noise on its commands, or with random outputs that it holds for a few steps."""

    def __init__(self, agent: Agent, at_random: bool, generator: torch.Generator) -> None:
        super().__init__(agent.guard, agent.reads)
        self.agent, self.at_random, self.generator = agent, at_random, generator
        self.state_size, self.observe = agent.state_size, agent.observe  # type: ignore[method-assign]
        self.noise = torch.zeros(0)

    def act(self, state: Tensor, step: Tensor, budget: Tensor) -> Tensor:
        agent, shape = self.agent, (len(state), len(self.interface.command))
        uniform, chance = torch.rand(2, *shape, generator=self.generator)
        if len(self.noise) != len(state):
            self.noise, self.size = torch.zeros(shape), 0.08 * 6 ** uniform[:, :1]
        if self.at_random:
            self.noise = torch.where((chance < 0.2) | (self.noise == 0), 2 * uniform - 1, self.noise)
            base = agent.base(state[:, agent.sizes[0] :], step, budget)
            return base + agent.reach * self.noise * (3 * self.size).clamp(max=1)
        self.noise = 0.5 * self.noise + 0.87 * torch.randn(shape, generator=self.generator)
        return agent.act(state, step, budget) + agent.spread * self.size * self.noise
