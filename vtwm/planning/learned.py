"""A learned policy's run as a planner's model: its actor is the prior, and its critics end a plan."""

import torch
from torch import Tensor, nn

from vtwm.control.guard import Reading
from vtwm.datamodules.samples import Signals
from vtwm.planning.forecasting import bounded_units, merged
from vtwm.planning.protocols import Imagine, Rollout
from vtwm.policy.agent import joined
from vtwm.policy.networks import Networks
from vtwm.world.heads import TargetHead


class LearnedModel(nn.Module):
    def __init__(self, networks: Networks) -> None:
        super().__init__()
        self.networks, agent = networks, networks.agent
        self.guard, self.reads, self.state_size = agent.guard, agent.reads, agent.state_size
        self.units = bounded_units(agent.observer.world)

    def observe(self, state: Tensor, reading: Reading) -> Tensor:
        return self.networks.agent.observe(state, reading)

    def imagine(self, state: Tensor, step: Tensor, budget: Tensor) -> Imagine:
        agent, observer = self.networks.agent, self.networks.agent.observer
        own, theirs = state.split(agent.sizes, dim=1)
        base = agent.base(theirs, step, budget)
        features = observer.features(own, agent.context(base, step, budget))
        start, history = observer(features), observer.history(own)

        def rollout(offsets: Tensor) -> Rollout:
            plans = offsets.shape[:2]
            robots = torch.arange(plans[0]).repeat_interleave(plans[1])
            cut, actions, latents, value = self._followed(
                start[:, robots], base[robots], offsets.flatten(0, 1)
            )
            members = observer.forecast(start[:, robots], features[robots], history[robots], actions)
            told = self.networks.decoder(latents.flatten(0, 1)).unflatten(1, latents.shape[:2])
            members |= self.targets(told)
            return Rollout(
                cut.view_as(offsets),
                actions.unflatten(0, plans),
                merged(observer.world, members, plans),
                value.view(plans),
            )

        return rollout

    def targets(self, description: Tensor) -> Signals:
        """The levels of the signals that no robot senses, from what `Observer.described` makes of them.

        The decoder learns these in every update. The forecast's heads barely learn what actions do to them.
        """
        world, found = self.networks.agent.observer.world, Signals()
        parts = description.split([2 * signal.width for signal in world.numeric.values()], dim=-1)
        for (name, signal), part in zip(world.numeric.items(), parts, strict=True):
            unsensed = name in self.units and isinstance(world.heads[name], TargetHead)
            if unsensed and not world.layout.symmetries.relative.get(name):
                level = part[..., : signal.width]
                found[name] = world.statistics[name].restore(level.abs().expm1().copysign(level) / 2)
        return found

    def _followed(self, state: Tensor, base: Tensor, offsets: Tensor) -> tuple[Tensor, ...]:
        """The actor with `offsets`: those as cut, the actions and the states, (N, T, ...), and value (N,).

        The value is the mean over where the critics take over from the imagined rewards, as neither is exact.
        """
        networks, agent, guard = self.networks, self.networks.agent, self.guard
        latent, alive, earned = joined(state), torch.ones(len(base)), torch.zeros(len(base))
        cut, actions, latents, values = [], [], [], []
        for offset in offsets.unbind(1):
            prior = base + agent.reach * agent.output(latent)
            command = (prior + agent.spread * offset).clamp(guard.low, guard.high)
            cut.append((command - prior) / agent.spread)
            actions.append(action := guard.as_action(command))
            values.append(earned + alive * networks.value(latent, agent.output_of(command, base)))
            state = agent.observer.world.advance(state, action[:, None])[:, :, 0]
            latents.append(latent := joined(state))
            reward, ending, proposed = networks.expected(latent)
            earned = earned + alive * networks.scale * reward
            alive = alive * networks.discount * (-ending).sigmoid()
            base = proposed if agent.demonstrator else base
        values.append(earned + alive * networks.value(latent))
        return *(torch.stack(each, dim=1) for each in (cut, actions, latents)), torch.stack(values).mean(0)
