"""An agent with what judges it: two critics, and heads that say what an imagined state means."""

import torch
from torch import Tensor, nn

from vtwm.policy.agent import Agent, Head, joined

HORIZON = 2
"""Steps in an imagined rollout."""
RARE = 5.0
"""Less than the logit of an episode's end, so that training begins with ends that are rare."""


class Networks(nn.Module):
    """Rewards are in units of the usual one, and values are returns of those times `scale`."""

    def __init__(self, agent: Agent, discount: float) -> None:
        super().__init__()
        size, commands = agent.latent_size, len(agent.interface.command)
        self.agent, self.discount, self.scale = agent, discount, 4 * (1 - discount)
        self.critics = Head(size + commands, 1, members=2)
        self.decoder = Head(size, agent.observer.description_size, depth=1)
        self.outcome = Head(size, 2 + commands, depth=1)

    def values(self, latent: Tensor, output: Tensor) -> Tensor:
        """(2, B), of the actor's `output`."""
        return self.critics(torch.cat([latent, 2 * self.agent.in_spreads(output)], dim=1))[..., 0]

    def value(self, latent: Tensor, output: Tensor | None = None) -> Tensor:
        """(B,) by the lesser critic, by default of what the actor does."""
        return self.values(latent, self.agent.output(latent) if output is None else output).amin(0)

    def expected(self, latent: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The reward for reaching a state, the logit that it ends the episode, and its base command."""
        outputs = self.outcome(latent)[0]
        return outputs[:, 0], outputs[:, 1] - RARE, outputs[:, 2:] * self.agent.spread

    def discounted(self, rewards: Tensor, value: Tensor | float, steps: Tensor | int) -> Tensor:
        """(B,): the value of `rewards` (B, T), and of a state with this `value` after `steps` of them."""
        weights = self.discount ** torch.arange(rewards.shape[1], device=rewards.device)
        return self.scale * (rewards * weights).sum(1) + self.discount**steps * value

    def imagined_value(self, state: Tensor, base: Tensor, output: Tensor) -> Tensor:
        """(B,): of the actor's `output` by a rollout in the world model, which ends in the critics."""
        agent, guard = self.agent, self.agent.guard
        rewards, alive = [], torch.ones_like(base[:, 0])
        for _ in range(HORIZON):
            action = guard.as_action((base + agent.reach * output).clamp(guard.low, guard.high)).float()
            state = agent.observer.world.advance(state, action[:, None])[:, :, 0]
            reward, ending, proposed = self.expected(latent := joined(state))
            rewards.append(alive * reward)
            alive, output = alive * (-ending).sigmoid(), agent.output(latent)
            base = proposed if agent.demonstrator else base
        return self.discounted(torch.stack(rewards, dim=1), alive * self.value(latent, output), HORIZON)
