"""A learned policy's run as a planner's model: its actor is the prior, and its critics end a plan."""

import torch
from torch import Tensor, nn

from vtwm.control.guard import Reading
from vtwm.planning.forecasting import bounded_units, merged
from vtwm.planning.protocols import Imagine, Rollout
from vtwm.policy.agent import joined
from vtwm.policy.networks import Networks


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
            actions, value = self._followed(start[:, robots], base[robots], offsets.flatten(0, 1))
            members = observer.forecast(start[:, robots], features[robots], history[robots], actions)
            return Rollout(
                actions.unflatten(0, plans), merged(observer.world, members, plans), value.view(plans)
            )

        return rollout

    def _followed(self, state: Tensor, base: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
        """The actions (N, T, A) of the actor with `offsets` (N, T, commands), and their value (N,).

        The value is the mean over where the critics take over from the imagined rewards, as neither is exact.
        """
        networks, agent, guard = self.networks, self.networks.agent, self.guard
        latent, alive, earned = joined(state), torch.ones(len(base)), torch.zeros(len(base))
        actions, values = [], []
        for offset in offsets.unbind(1):
            command = (base + agent.reach * agent.output(latent) + agent.spread * offset).clamp(
                guard.low, guard.high
            )
            actions.append(action := guard.as_action(command))
            values.append(earned + alive * networks.value(latent, agent.output_of(command, base)))
            state = agent.observer.world.advance(state, action[:, None])[:, :, 0]
            reward, ending, proposed = networks.expected(latent := joined(state))
            earned = earned + alive * networks.scale * reward
            alive = alive * networks.discount * (-ending).sigmoid()
            base = proposed if agent.demonstrator else base
        values.append(earned + alive * networks.value(latent))
        return torch.stack(actions, dim=1), torch.stack(values).mean(0)
