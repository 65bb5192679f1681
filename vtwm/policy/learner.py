"""The default learner: an actor-critic that imagines in the default world model. It knows no task."""

import copy
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vtwm.control.guard import Guard
from vtwm.control.interface import Interface
from vtwm.datamodules.replay import Transitions
from vtwm.datamodules.samples import Signals
from vtwm.errors import InputError
from vtwm.module import RunModule
from vtwm.policy.agent import Agent, Head, joined
from vtwm.tasks.registry import BUILT_IN, load_task
from vtwm.world.encoders import LAGS
from vtwm.world.ensemble import Ensemble
from vtwm.world.module import WorldModel
from vtwm.world.objectives import ForecastLoss

K = lambda n, d: float(os.environ.get(n, d))
STEPS = (3, 1, 2, 4, 3) if not K("LONG", 0) else (6, 1, 2, 8, 4)
"""How far ahead updates look in turn: each takes the return to that step, and the state there, as targets."""
HORIZON = int(K("H", 2))
"""Steps in an imagined rollout."""
FORECASTS = 8
"""Updates from one that trains the forecasts of signals to the next."""


class Networks(nn.Module):
    """The agent, and what judges it. Values are in units of the usual reward, times 4 (1 − discount)."""

    def __init__(self, agent: Agent) -> None:
        super().__init__()
        size, commands = agent.latent_size, len(agent.interface.command)
        self.agent = agent
        self.critics = Head(size + commands, 1, members=2)
        self.decoder = Head(size, agent.observer.description_size, depth=1)
        self.outcome = Head(size, 2 + commands, depth=1)
        """Of a state: the reward for reaching it, the logit that it ends the episode, and the base command."""

    def values(self, latent: Tensor, output: Tensor) -> Tensor:
        """(2, B), of the actor's `output`."""
        return self.critics(torch.cat([latent, 2 * output * self.agent.reach / self.agent.spread], dim=1))[..., 0]


class Learner(RunModule):
    label = "imagination"
    unit: Tensor
    gained: Tensor

    def __init__(
        self,
        interface: dict[str, Any],
        task: dict[str, Any] | None = None,
        corrects: str | None = None,
        without: list[str] | None = None,
        imagination: bool = True,
        lr: float = 1e-3,
        discount: float | None = None,
        members: int = 1,
        width: int = 128,
        latent: int = 64,
    ) -> None:
        """Alternates updates of the world model, the critics and the actor.

        Args:
            interface: The robot's `Interface`, as JSON.
            task: A built-in task's name and settings, whose guard the policy runs behind.
            corrects: That task's controller, to whose commands the actor adds its own.
            without: Signals that the policy does not read, such as `image`.
            imagination: Without it there is no dynamics model, and the actor follows the critics alone.
            lr: The largest learning rate.
            discount: By default 1 − 3.6 ÷ an episode's steps, from 0.95 to 0.99.
            members: Of the world model, as are `width` and `latent`. `--world_model` sets all three.
            width: Units in its encoder.
            latent: The size of its state.
        """
        super().__init__(interface["layout"])
        self.save_hyperparameters(logger=False)
        self.interface = Interface.from_json(interface)
        self.discount = discount or min(max(1 - 3.6 / (self.interface.steps or 1000), 0.95), 0.99)
        if min(lr, members, width, latent) <= 0 or not 0 < self.discount < 1:
            raise InputError("model: lr, members, width and latent must be positive, and discount under 1")
        self.online = Networks(
            self._agent(task, corrects, without or [], members=members, width=width, latent=latent)
        )
        self.slow = copy.deepcopy(self.online).requires_grad_(False)
        """A running average: the critics' target, the model that the actor imagines in, and what explores."""
        self.policy = copy.deepcopy(self.slow.agent)
        """The one that is handed over."""
        self.objective = ForecastLoss(self.policy.observer.world.layout, 5)
        self.register_buffer("unit", torch.ones(()))
        """The usual size of a reward."""
        self.register_buffer("gained", torch.tensor(False))
        """Whether `policy` has beaten the demonstrator."""
        self.register_buffer("lags", torch.tensor(LAGS), persistent=False)
        self.losses: dict[str, Tensor] = {}
        self.cloning, self.costs, self.trust = 0.0, 1.0, 1.0
        """The weights in this round of imitation, of negative rewards, and of the values in the actor's loss."""

    def _agent(
        self, task: dict[str, Any] | None, corrects: str | None, without: list[str], **sizes: int
    ) -> Agent:
        signals, guard, demonstrator = dict(self.layout.signals), Guard(self.interface), None
        for name in without:
            if name == "action" or name not in self.layout.observed:
                raise InputError(f"model.without: {name} is none of the signals that a policy reads")
            signals[name] = signals[name] if signals[name].is_image else replace(signals[name], role="target")
        if task:
            if task["name"] not in BUILT_IN:  # it may have come from a file
                raise InputError(f"there is no built-in task {task['name']}")
            loaded = load_task(**task)
            guard, demonstrator = loaded.guard(), corrects and loaded.controllers()[corrects](loaded.budget)
        kept = {name: signal for name, signal in signals.items() if not (signal.is_image and name in without)}
        if [name for name, signal in kept.items() if signal.observed] == ["action"]:
            raise InputError("a policy needs a signal to read")
        return Agent(guard, replace(self.layout, signals=kept), demonstrator or None, **sizes)

    def adopt(self, world: WorldModel, source: str) -> None:
        """Begin with the weights of a default world model. Its cameras stay behind."""
        own = self.online.agent.observer.world
        theirs = world.network.state_dict()
        if not isinstance(world.network, Ensemble) or world.senses not in ("both", "touch"):
            raise InputError(
                f"{source} must be a default world model with touch; for the study's, add --config paper/policy"
            )
        series = [[name for name, _ in each.series.named()] for each in (own, world.network)]
        if series[0] != series[1] or own.feature_size != world.network.feature_size:
            raise InputError(
                f"{source} reads {', '.join(series[1])}, but the learner's model {', '.join(series[0])}; leave out --world_model"
            )
        world.check_layout(self.layout, "the task")
        same = {
            name: theirs[name]
            for name, x in own.state_dict().items()
            if name in theirs and theirs[name].shape == x.shape
        }
        own.load_state_dict(same, strict=False)
        nn.init.zeros_(self.online.agent.observer.recall.weight)

    def begin(self, agent: Agent, episodes: Sequence[Signals], world: bool) -> None:
        """Take a copy of the agent that has its codes, and measure the first episodes, replayed."""
        agent.observer.fit(episodes, world)
        self.online.agent.load_state_dict(agent.state_dict())
        gains = torch.cat([(each["/reward"] + each["/cost"])[1:] for each in episodes])
        self.unit.fill_(gains.square().mean().sqrt().item() or 1)
        self.slow.load_state_dict(self.online.state_dict())
        self.policy.load_state_dict(agent.state_dict())

    def resumed(self, lr: float) -> "Learner":
        """A loaded one, ready to train further from the policy that it handed over."""
        self.hparams["lr"] = lr
        self.slow.agent.load_state_dict(self.policy.state_dict())
        self.online.requires_grad_(True).load_state_dict(self.slow.state_dict())
        return self

    def accept(self) -> None:
        self.policy.load_state_dict(self.slow.agent.state_dict())
        self.gained.fill_(True)

    def inputs(self) -> tuple[str, ...]:
        return (*self.policy.reads, "action")

    def training_step(self, batch: Transitions, batch_idx: int) -> Tensor:
        agent, steps = self.online.agent, STEPS[batch_idx % len(STEPS)]
        at, recorded = batch.ahead(steps)
        features, actions = batch.take("/features", batch.start).float(), batch.take("action", at)
        reward, cost, ended, base = (batch.take(name, at) for name in ("/reward", "/cost", "/ended", "/base"))
        reward = (reward + (1 - self.costs) * cost)[:, 1:] * recorded[:, 1:] / self.unit
        output = self._output(actions[:, 1], base[:, 0])
        with torch.no_grad():
            later = joined(self.slow.agent.observer(batch.take("/features", at[:, -1]).float()))
            final = self.slow.values(later, self.slow.agent.output(later))
            final = final.amin(0).lerp(final.mean(0), K("MEAN", 0))
            target = self._return(reward, final * (1 - ended[:, -1]), recorded[:, 1:].sum(1))

        latent = joined(state := agent.observer(features))
        terms = {"value": K("WV", 5) * (self.online.values(latent, output) - target).square().mean()}
        if self.hparams["imagination"]:
            imagined = joined(agent.observer.world.advance(state, actions[:, 1:])[:, :, -1])
            expected = self.online.outcome(imagined)[0]
            errors = {
                "latent": K("WL", 5) * (imagined - later).square().mean(1),
                "reward": K("WR", 3) * (expected[:, 0] - reward[:, -1]).square(),
                "ending": F.binary_cross_entropy_with_logits(expected[:, 1] - 5, ended[:, -1], reduction="none"),
            }
            told = self.online.decoder(torch.cat([imagined, latent]))[0]
            true = batch.take("/description", torch.cat([at[:, -1], batch.start]))
            errors["signals"] = K("WS", 3) * (told - true).square().mean(1).view(2, -1).sum(0)
            if agent.demonstrator:
                errors["base"] = 0.3 * (expected[:, 2:] - base[:, -1] / agent.spread).abs().mean(1)
            terms |= {name: (error * recorded[:, -1]).mean() for name, error in errors.items()}
            if batch_idx % FORECASTS == 1:
                terms["forecast"] = K("WF", 0.5) * self._forecast_loss(batch, state, features)
        if batch_idx % 2 == 0:
            terms["actor"] = self._actor_loss(state.detach(), base[:, 0], actions[:, 0], target.std(), output)
            if shown := batch.imitated:
                miss = (agent.output(latent[:shown]) - output[:shown]) * agent.reach / agent.spread
                terms["cloning"] = self.cloning * F.smooth_l1_loss(miss, 0 * miss, beta=0.3)
        self.losses |= {name: term.detach() for name, term in terms.items()}
        if (self.global_step + 1) % self.trainer.log_every_n_steps == 0:  # type: ignore[attr-defined]
            self.log_dict({f"train/{name}": term for name, term in self.losses.items()})
        return torch.stack(list(terms.values())).sum()

    def _output(self, action: Tensor, base: Tensor) -> Tensor:
        """The actor's output that an executed action amounts to."""
        command, reach = action[:, self.interface.command], self.online.agent.reach
        return ((command - base) / reach.clamp(min=1e-9)).clamp(-2, 2)

    def _return(self, rewards: Tensor, value: Tensor, steps: Tensor | int) -> Tensor:
        """(B,), from `rewards` (B, T) and the `value` after `steps` of them."""
        weights = self.discount ** torch.arange(rewards.shape[1], device=rewards.device)
        return 4 * (1 - self.discount) * (rewards * weights).sum(1) + self.discount**steps * value

    def _forecast_loss(self, batch: Transitions, state: Tensor, features: Tensor) -> Tensor:
        observer = self.online.agent.observer
        window = batch.window(
            list(observer.series), list(observer.world.numeric.keys() & batch.rows.keys()), self.lags, self.objective.horizon
        )
        predicted = observer.forecast(state, features, window.history, window.actions)
        return (
            torch.stack(list(self.objective.scored(observer.world, predicted, window, slice(None)).values()))
            .sum(0)
            .mean()
        )

    def _actor_loss(self, state: Tensor, base: Tensor, before: Tensor, spread: Tensor, taken: Tensor) -> Tensor:
        agent, latent = self.online.agent, joined(state)
        raw = agent.actor(latent)[0]
        value = self.slow.values(latent, output := raw.tanh()).amin(0)
        if self.hparams["imagination"]:
            value = value.lerp(self.imagined_value(state, base, output), K("IM", 0.5))
        change = output if agent.demonstrator else output - self._output(before, base)
        penalty = (
            K("PC", 0.0005) * (change * agent.reach / agent.spread).square() + K("PR", 0.003) * raw.square()
        )
        penalty = penalty + K("PS", 0.004) * (output * agent.reach / agent.spread).square()
        return penalty.mean() - self.trust * K("WA", 1) * value.mean() / (spread + 0.1)

    def imagined_value(self, state: Tensor, base: Tensor, output: Tensor) -> Tensor:
        """(B,): the return of a few steps in the world model, from the actor's `output` on, and the value then."""
        slow, actor = self.slow, self.slow.agent
        guard, rewards, alive = slow.agent.guard, [], torch.ones_like(base[:, 0])
        for _ in range(HORIZON):
            command = (base + slow.agent.reach * output).clamp(guard.low, guard.high)
            action = guard.as_action(command).float()
            state = slow.agent.observer.world.advance(state, action[:, None])[:, :, 0]
            expected = slow.outcome(latent := joined(state))[0]
            rewards.append(alive * expected[:, 0])
            alive = alive * (5 - expected[:, 1]).sigmoid()
            output = actor.output(latent)
            if actor.demonstrator:
                base = expected[:, 2:] * actor.spread
        return self._return(torch.stack(rewards, dim=1), alive * slow.values(latent, output).amin(0), HORIZON)

    @torch.no_grad()
    def returns(self, episodes: Sequence[Signals]) -> dict[str, float]:
        """The mean discounted return of new episodes: as imagined from their first rows, and as executed."""
        features, base = (
            torch.stack([each[name][0] for each in episodes]).to(self.device)
            for name in ("/features", "/base")
        )
        state = self.slow.agent.observer(features.float())
        imagined = self.unit * self.imagined_value(state, base, self.slow.agent.output(joined(state))).mean()
        executed = sum(self._return(each["/reward"][None, 1:], torch.zeros(1), 0) for each in episodes) / len(
            episodes
        )
        scale = 4 * (1 - self.discount)
        return {"return/imagined": float(imagined) / scale, "return/executed": float(executed) / scale}

    def on_train_start(self) -> None:
        self.pairs = list(self.slow.parameters()), list(self.online.parameters())
        self.slow.eval()

    @torch.no_grad()
    def on_train_batch_end(self, *_: Any) -> None:
        torch._foreach_lerp_(*self.pairs, K("TAU", 0.02))

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.AdamW(
            [
                {"params": [x for x in self.online.parameters() if x not in set(self.online.agent.actor.parameters())]},
                {"params": self.online.agent.actor.parameters(), "lr": K("AL", 1) * self.hparams["lr"]},
            ],
            self.hparams["lr"],
            (0.9, 0.99),
            weight_decay=K("WD", 0.05),
            fused=self.device.type == "cpu" or None,
        )
        steps = self.trainer.max_epochs * self.data.updates  # type: ignore[attr-defined]
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: min((step + 1) / 50, 1, max(2 * (1 - step / steps), 0.1))
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}
