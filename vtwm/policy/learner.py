"""The default learner: an actor-critic that imagines in the default world model. It knows no task."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from vtwm.control.interface import Interface
from vtwm.datamodules.replay import Transitions
from vtwm.datamodules.samples import HORIZON, Signals
from vtwm.errors import InputError
from vtwm.module import RunModule
from vtwm.policy.agent import Agent, joined
from vtwm.policy.building import build_agent
from vtwm.policy.emphasis import Emphasis
from vtwm.policy.forecast_loss import forecast_loss
from vtwm.policy.networks import Networks
from vtwm.world.encoders import LAGS
from vtwm.world.objectives import ForecastLoss

STEPS = (3, 1, 2, 4, 3)
"""How far ahead updates look in turn: each learns from the return up to that step, and the state there."""
TERMS = ("/reward", "/cost", "/strain")
ACTOR_EVERY, FORECAST_EVERY = 2, 8
"""Updates"""
WEIGHTS = {"value": 2.5, "latent": 5, "reward": 3, "signals": 5, "ending": 1, "taught": 0.5, "forecast": 0.5}
SIZE, CHANGE, SATURATION = 0.004, 0.0005, 0.003
"""The actor's penalties. A larger one on change makes it repeat its last command, noise and all."""
AVERAGING = 0.03, 0.002
"""How far the running average moves in an update: at first, when values must spread, and at last."""


class Learner(RunModule):
    label = "imagination"
    unit: Tensor
    """The usual size of a reward."""
    gained: Tensor
    """Whether `policy` has beaten the demonstrator."""
    lags: Tensor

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
        """Updates the world model, the critics and the actor.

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
        if discount is None:
            discount = min(max(1 - 3.6 / (self.interface.steps or 100), 0.95), 0.99)
        if min(lr, members, width, latent) <= 0 or not 0 < discount < 1:
            raise InputError("model: lr, members, width and latent must be positive, and discount under 1")
        sizes = {"members": members, "width": width, "latent": latent}
        self.online = Networks(build_agent(self.interface, task, corrects, without or (), **sizes), discount)
        self.slow = copy.deepcopy(self.online).requires_grad_(False)
        """A running average: the critics' target, the model that the actor imagines in, and what explores."""
        self.kept = copy.deepcopy(self.slow)
        """Those of the round whose policy is handed over."""
        self.objective = ForecastLoss(self.policy.observer.world.layout, HORIZON)
        self.register_buffer("unit", torch.ones(()))
        self.register_buffer("gained", torch.tensor(False))
        self.register_buffer("lags", torch.tensor(LAGS), persistent=False)
        self.losses: dict[str, Tensor] = {}
        self.emphasis = Emphasis()

    @property
    def policy(self) -> Agent:
        return self.kept.agent

    def inputs(self) -> tuple[str, ...]:
        return (*self.policy.reads, "action")

    def begin(self, agent: Agent, episodes: Sequence[Signals]) -> None:
        """Take over a copy of the agent that has measured the first episodes, replayed."""
        for own in (self.online.agent, self.slow.agent, self.policy):
            own.load_state_dict(agent.state_dict())
        gains = torch.cat([(each["/reward"] + each["/cost"])[1:] for each in episodes])
        self.unit.fill_(gains.square().mean().sqrt().item() or 1)

    def resumed(self, lr: float) -> "Learner":
        """A loaded one, ready to train further from the policy that it handed over."""
        self.hparams["lr"] = lr
        self.slow.load_state_dict(self.kept.state_dict())
        self.online.requires_grad_(True).load_state_dict(self.slow.state_dict())
        return self.train()

    def accept(self) -> None:
        self.kept.load_state_dict(self.slow.state_dict())
        self.gained.fill_(True)

    def training_step(self, batch: Transitions, batch_idx: int) -> Tensor:
        online, slow = self.online, self.slow
        at, recorded = batch.ahead(STEPS[batch_idx % len(STEPS)])
        features, actions = batch.take("/features", batch.start).float(), batch.take("action", at)
        ended, base = batch.take("/ended", at), batch.take("/base", at)
        reward = (self._earned(*(batch.take(name, at) for name in TERMS)) * recorded)[:, 1:] / self.unit
        taken = online.agent.output_of(online.agent.command_of(actions[:, 1]), base[:, 0])
        taught = batch.take("/taught", at) if "/taught" in batch.rows else None

        # The critics learn from executed transitions alone.
        with torch.no_grad():
            later = joined(slow.agent.observer(batch.take("/features", at[:, -1]).float()))
            target = slow.discounted(reward, slow.value(later) * (1 - ended[:, -1]), recorded[:, 1:].sum(1))
        latent = joined(state := online.agent.observer(features))
        terms = {"value": (online.values(latent, taken) - target).square().mean()}

        if self.hparams["imagination"]:
            imagined = joined(online.agent.observer.world.advance(state, actions[:, 1:])[:, :, -1])
            earned, ending, proposed = online.expected(imagined)
            told = online.decoder(torch.cat([imagined, latent]))[0]
            true = batch.take("/description", torch.cat([at[:, -1], batch.start]))
            errors = {
                "latent": (imagined - later).square().mean(1),
                "signals": (told - true).square().mean(1).view(2, -1).sum(0),
                "reward": (earned - reward[:, -1]).square(),
                "ending": F.binary_cross_entropy_with_logits(ending, ended[:, -1], reduction="none"),
            }
            if taught is not None:
                errors["taught"] = ((proposed - taught[:, -1]) / online.agent.spread).abs().mean(1)
            terms |= {name: (error * recorded[:, -1]).mean() for name, error in errors.items()}
            if batch_idx % FORECAST_EVERY == 1:
                terms["forecast"] = forecast_loss(
                    online.agent.observer, self.objective, self.lags, batch, state, features
                )

        if batch_idx % ACTOR_EVERY == 0:
            usual = 0 * taken if taught is None else online.agent.output_of(taught[:, 0], base[:, 0])
            terms["actor"] = self._actor_loss(state.detach(), base[:, 0], usual, actions[:, 0], target.std())
            if self.emphasis.cloning:
                shown = taken[: batch.imitated] if taught is None else usual
                miss = online.agent.in_spreads(online.agent.output(latent[: len(shown)]) - shown)
                terms["cloning"] = self.emphasis.cloning * F.smooth_l1_loss(
                    miss, torch.zeros_like(miss), beta=0.3
                )
        self.losses |= {f"train/{name}": term.detach() for name, term in terms.items()}
        if (self.global_step + 1) % self.trainer.log_every_n_steps == 0:  # type: ignore[attr-defined]
            self.log_dict(self.losses)
        return torch.stack([WEIGHTS.get(name, 1) * term for name, term in terms.items()]).sum()

    def _earned(self, reward: Tensor, cost: Tensor, strain: Tensor) -> Tensor:
        """The task's reward, as this round weighs it."""
        excess = (strain - self.emphasis.usual_strain) * (strain > 0)
        return reward + (1 - self.emphasis.costs) * cost - self.emphasis.thrift * excess

    def _actor_loss(
        self, state: Tensor, base: Tensor, usual: Tensor, last_action: Tensor, spread: Tensor
    ) -> Tensor:
        """Where the values have no preference, it falls back on the `usual` output: its teacher's, or rest.

        `spread` is that of the values, so that the penalties weigh the same on any task.
        """
        agent, latent = self.online.agent, joined(state)
        raw = agent.actor(latent)[0]
        value = self.slow.value(latent, output := raw.tanh())
        if self.hparams["imagination"]:
            value = (value + self.slow.imagined_value(state, base, output)) / 2
        change = (
            output if agent.demonstrator else output - agent.output_of(agent.command_of(last_action), base)
        )
        penalty = SIZE * agent.in_spreads(output - usual) ** 2 + CHANGE * agent.in_spreads(change) ** 2
        straying = (output - usual) * (2 * agent.reach / (agent.guard.high - agent.guard.low).clamp(min=1e-9))
        penalty = penalty + self.emphasis.anchor * straying**2
        return (penalty + SATURATION * raw**2).mean() - self.emphasis.trust * value.mean() / (spread + 0.1)

    @torch.no_grad()
    def returns(self, episodes: Sequence[Signals]) -> dict[str, float]:
        """The mean discounted return of new episodes: as imagined from their first rows, and as executed."""
        slow = self.slow
        features, base = (
            torch.stack([x[n][0] for x in episodes]).to(self.device) for n in ("/features", "/base")
        )
        state = slow.agent.observer(features.float())
        imagined = self.unit * slow.imagined_value(state, base, slow.agent.output(joined(state)))
        rewards = [self._earned(*(each[name] for name in TERMS))[None, 1:] for each in episodes]
        executed = torch.cat([slow.discounted(each, 0.0, 0) for each in rewards])
        return {
            "return/imagined": imagined.mean().item() / slow.scale,
            "return/executed": executed.mean().item() / slow.scale,
        }

    def on_train_start(self) -> None:
        self.pairs: list[list[Tensor]] = [list(each.parameters()) for each in (self.slow, self.online)]

    @torch.no_grad()
    def on_train_batch_end(self, *_: Any) -> None:
        (first, last), progress = AVERAGING, self.current_epoch / self.trainer.max_epochs  # type: ignore[operator]
        brief = min(20 / self.updates, 0.2)  # or a short run's would stay behind
        torch._foreach_lerp_(
            self.pairs[0], self.pairs[1], max(float(first * (last / first) ** progress), brief)
        )

    def configure_optimizers(self) -> Any:
        fused = self.device.type in ("cpu", "cuda") and self.trainer.precision != "16-mixed"
        optimizer = torch.optim.AdamW(
            self.online.parameters(), self.hparams["lr"], (0.9, 0.99), weight_decay=0.05, fused=fused
        )
        self.updates = steps = self.trainer.estimated_stepping_batches
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: min((step + 1) / 50, 1, max(1.5 * (1 - step / steps), 0.05))
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}
