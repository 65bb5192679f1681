"""The study's reactive baselines, which have no dynamics: behaviour cloning, then implicit Q-learning."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from vtwm.datamodules.control import Start, StartSampler
from vtwm.datamodules.samples import Signals, WindowShape
from vtwm.episodes.schema import Layout
from vtwm.errors import InputError
from vtwm.policy.paper.cloning import CloningFirst
from vtwm.policy.paper.heads import Actor, follow, head
from vtwm.policy.paper.history import HistoryPolicy
from vtwm.policy.paper.rewards import DISCOUNT, height_reward, penalty
from vtwm.tasks.lift import spec
from vtwm.world.fixed import Statistics
from vtwm.world.paper import HISTORY, LATENT, Encoder

EXPECTILE, INVERSE_TEMPERATURE, WEIGHT_CAP = 0.7, 3.0, 100.0
LOG_STD = (-5.0, 2.0)
"""The limits of the actor's log deviation."""


class ReactiveEncoder(Encoder):
    """The world model's convolutions, with ELU layers in place of its others."""

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout, touch=True)
        self.touch, self.proprio = (
            nn.Sequential(nn.Linear(HISTORY * layout.width(signal), 64), nn.ELU(), nn.Linear(64, outputs))
            for signal, outputs in (("force", 64), ("proprio", 32))
        )
        self.fusion = nn.Sequential(
            *(nn.Linear(352, 256), nn.LayerNorm(256), nn.ELU()),
            *(nn.Linear(256, LATENT), nn.LayerNorm(LATENT), nn.ELU()),
        )


class ReactivePolicy(HistoryPolicy):
    def __init__(self, window: WindowShape, encoder: Encoder, statistics: Statistics) -> None:
        super().__init__(window)
        self.encoder, self.statistics, self.actor = encoder, statistics, Actor(LATENT)

    def forward(self, history: Signals) -> Tensor:
        return self.actor(self.encoder(history, self.statistics)[:, 0])

    def act(self, state: Tensor, step: Tensor, budget: Tensor) -> Tensor:
        """The budget is the one that it was trained for."""
        return self(self.history(state))


class Critic(nn.Module):
    """`count` heads on one encoder, which also read `commands` numbers."""

    def __init__(self, layout: Layout, count: int, commands: int) -> None:
        super().__init__()
        self.encoder = ReactiveEncoder(layout)
        self.heads = nn.ModuleList(head(LATENT + commands, 1, width=256) for _ in range(count))

    def forward(self, history: Signals, statistics: Statistics, *command: Tensor) -> Tensor:
        """(B, count): each head's value of the state, or of `command` in it."""
        inputs = torch.cat([self.encoder(history, statistics)[:, 0], *command], dim=1)
        return torch.cat([each(inputs) for each in self.heads], dim=1).float()


class IQL(CloningFirst):
    policy: ReactivePolicy
    schedule = (2000, 10_000)

    def __init__(
        self,
        layout: dict[str, Any],
        camera: bool = True,
        budget: float = spec.BUDGET,
        cloning: int | None = None,
        clone_only: bool = False,
        lr: float = 3e-4,
    ) -> None:
        """Learns from recorded transitions alone.

        Args:
            layout: The store's `Layout`, as JSON.
            camera: Use the camera where there is one.
            budget: N over which peaks are penalised.
            cloning: The first updates, which imitate the recordings. By default the study's 2,000,
                or their share of a run of under 12,000.
            clone_only: Every update imitates, and validation picks the checkpoint: the study's reactive BC.
            lr: Adam's learning rate.
        """
        super().__init__(layout)
        self.save_hyperparameters(logger=False)
        self.require_positive("budget", "lr")
        if not {"height", "peak"} <= self.layout.shapes.keys():
            raise InputError("IQL's reward needs episodes with height and peak")
        self.label, self.monitor = ("bc", "valid/action_mse") if clone_only else ("iql", None)
        camera = camera and "image" in self.layout.shapes
        self.window = WindowShape((2, 1, 0), HISTORY * camera, horizon=1, future_frames=camera)
        self.policy = ReactivePolicy(self.window, ReactiveEncoder(self.layout), Statistics(self.layout))
        self.log_std = nn.Parameter(torch.zeros(2))
        self.q, self.value = Critic(self.layout, 2, commands=2), Critic(self.layout, 1, commands=0)
        self.slow_q = copy.deepcopy(self.q).requires_grad_(False)

    def use_format_1_policy(self) -> None:
        super().use_format_1_policy()
        self.policy.encoder = Encoder(self.layout, touch=True)

    def inputs(self) -> tuple[str, ...]:
        return super().inputs() + ("image",) * self.policy.needs_camera

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit":
            store, names = self.data.store, self.data.splits["train"]
            self.policy.statistics.fit([store.read(name, ["proprio"]).signals() for name in names])
            self.policy.actor.fit(store, names)

    def cutter(self, training: bool) -> StartSampler:
        return StartSampler(
            self.layout, self.window, range(spec.CONTROL_START, spec.CONTROL_END, 1 if training else 5)
        )

    def configure_optimizers(self) -> torch.optim.Optimizer:
        networks = [[*self.policy.parameters(), self.log_std], self.q.parameters(), self.value.parameters()]
        return self.adam(*({"params": weights, "lr": self.hparams["lr"]} for weights in networks))

    def measure(self, batch: Start) -> dict[str, Tensor]:
        return {
            "action_mse": (self.policy(batch.history) - batch.actions[:, 0, spec.COMMAND]).square().mean(1)
        }

    def log_likelihood(self, batch: Start) -> Tensor:
        """(B,) of the recorded commands, scaled to ±1, under the actor's Gaussian."""
        scaled, std = self.policy.actor.scaled, self.log_std.clamp(*LOG_STD).exp()
        gaussian = torch.distributions.Normal(scaled(self.policy(batch.history)), std, validate_args=False)
        return gaussian.log_prob(scaled(batch.actions[:, 0, spec.COMMAND])).sum(1)

    def training_step(self, batch: Start) -> Tensor:
        if self.global_step < self.cloning:
            return self.total({"cloning": -self.log_likelihood(batch).mean()})
        return self.total(self.losses(batch))

    def losses(self, batch: Start) -> dict[str, Tensor]:
        command, after = batch.actions[:, 0, spec.COMMAND], batch.outcome[:, 1]
        statistics, scaled = self.policy.statistics, self.policy.actor.scaled(command)
        assert after.height is not None
        with torch.no_grad():
            reward = height_reward(after.height[:, 0]) - penalty(after.peak, command, self.hparams["budget"])
            later = self.value(_next_history(batch), statistics)[:, 0]
            target = reward + DISCOUNT * (batch.start + 1 < spec.CONTROL_END) * later
            slow_q = self.slow_q(batch.history, statistics, scaled).amin(1)
        advantage = slow_q - self.value(batch.history, statistics)[:, 0]
        weight = (INVERSE_TEMPERATURE * advantage.detach()).exp().clamp(max=WEIGHT_CAP)
        return {
            "q": (self.q(batch.history, statistics, scaled) - target[:, None]).square().mean(0).sum(),
            "value": ((EXPECTILE - (advantage < 0).float()).abs() * advantage.square()).mean(),
            "actor": -(weight * self.log_likelihood(batch)).mean(),
        }

    def on_train_batch_end(self, *_: Any) -> None:
        if self.global_step > self.cloning:
            follow(self.slow_q, self.q, 0.005)


def _next_history(batch: Start) -> Signals:
    past, newest = batch.history, batch.outcome[:, 1:] | {"action": batch.actions}
    return Signals({s: torch.cat([past[s][:, 1:], newest[s]], dim=1) for s in past if s in newest})
