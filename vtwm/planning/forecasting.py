"""A world model's run as a planner's model. With no policy to follow, the prior holds the last command."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from vtwm.control.guard import Guard, Reading
from vtwm.datamodules.samples import Signals
from vtwm.datamodules.windows import LATENT, resized
from vtwm.planning.protocols import Imagine, Rollout
from vtwm.world.layers import consensus
from vtwm.world.module import WorldModel
from vtwm.world.network import Dynamics


def bounded_units(network: Dynamics) -> dict[str, Tensor]:
    """A `Model`'s `units`."""
    signals = network.numeric.items()
    return {name: network.unit(name) for name, s in signals if name != "action" and s.threshold is None}


def merged(network: Dynamics, members: Signals, plans: Sequence[int]) -> Signals:
    """The members' forecasts (M, B K, T, channels), as a `Rollout` has them."""
    events = {name for name, signal in network.numeric.items() if signal.threshold is not None}
    chances = members | {name: members[name].sigmoid() for name in events}
    return chances.map(lambda values: consensus(values).unflatten(0, plans))


class ForecastModel(nn.Module):
    """Its state has the world model's latent and the latest rows of the episode.

    No robot senses a target, so a row has the model's estimate of it: its forecast for one step at rest.
    """

    def __init__(self, world: WorldModel, guard: Guard, unread: Sequence[str] = ()) -> None:
        """`unread` are cameras that it is to do without."""
        super().__init__()
        self.network, self.latents, self.guard = world.network, world.latents, guard
        network, columns = self.network, guard.interface.command
        self.frames = {name: size for name, size in network.window.sizes.items() if name not in unread}
        self.reads = tuple(name for name in (*world.inputs(), *self.frames) if name != "action")
        self.units, self.spread = bounded_units(network), network.statistics["action"].std[list(columns)]
        self.widths = {name: signal.width for name, signal in network.numeric.items()}
        self.observed = [name for name, signal in network.numeric.items() if signal.observed]
        self.length = max(*network.window.lags, guard.interface.steps or 0) + 1
        self.sizes = [1, network.latent_size, self.length * sum(self.widths.values())]
        self.state_size = sum(self.sizes)

    def observe(self, state: Tensor, reading: Reading) -> Tensor:
        begun, _, rows = state.split(self.sizes, dim=1)
        now = {name + LATENT: encode(reading[name]) for name, encode in self.latents.named()}
        now |= {name: reading[name].flatten(1) for name in self.observed if name not in now}
        frames = {name: resized(reading[name], size)[:, None] for name, size in self.frames.items()}
        history = self._history(self._appended(begun, rows, now))
        latent = self.network.encode(history | frames)
        rest = self.guard.as_action(self.guard.hold).expand(len(state), 1, -1)
        members = self.network.unroll_members(latent, history, rest)
        estimates = merged(self.network, members, [len(state)])[:, 0]
        return torch.cat(
            [torch.ones_like(begun), latent, self._appended(begun, rows, estimates | now)], dim=1
        )

    def _appended(self, begun: Tensor, rows: Tensor, now: Reading) -> Tensor:
        """The first row stands in for those before it."""
        row = torch.cat([now.get(name, rows[:, :width] * 0) for name, width in self.widths.items()], dim=1)
        return torch.where(
            begun > 0, torch.cat([rows[:, row.shape[1] :], row], 1), row.repeat(1, self.length)
        )

    def _past(self, rows: Tensor) -> Signals:
        parts = rows.unflatten(1, (self.length, -1)).split(list(self.widths.values()), dim=2)
        return Signals(zip(self.widths, parts, strict=True))

    def _history(self, rows: Tensor) -> Signals:
        past, lags = self._past(rows), -1 - torch.tensor(self.network.window.lags)
        return Signals(
            {name: past[name][:, lags] for name in self.observed}, step=torch.ones(len(rows), 1, 1)
        )

    def imagine(self, state: Tensor, step: Tensor, budget: Tensor) -> Imagine:
        guard, (_, latent, rows) = self.guard, state.split(self.sizes, dim=1)
        past, history = self._past(rows), self._history(rows)
        last = past.action[:, -1, None, None, guard.interface.command].clamp(guard.low, guard.high)

        def rollout(offsets: Tensor) -> Rollout:
            commands = (last + self.spread * offsets).clamp(guard.low, guard.high)
            actions, offsets = guard.as_action(commands), (commands - last) / self.spread
            robots = torch.arange(len(state)).repeat_interleave(offsets.shape[1])
            members = self.network.unroll_members(latent[robots], history[robots], actions.flatten(0, 1))
            return Rollout(offsets, actions, merged(self.network, members, offsets.shape[:2]), past=past)

        return rollout
