"""The study's reactive baselines, which have no dynamics: behaviour cloning, then implicit Q-learning."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from vtwm.control import task
from vtwm.datamodules.control import Start, StartCutter
from vtwm.datamodules.samples import History, WindowShape
from vtwm.errors import InputError
from vtwm.policy.base import HistoryPolicy
from vtwm.policy.heads import Actor, follow, head
from vtwm.policy.module import PolicyModule
from vtwm.policy.rewards import DISCOUNT, height_reward, penalty
from vtwm.world.network import Statistics
from vtwm.world.paper import HISTORY, LATENT, Encoder

EXPECTILE, INVERSE_TEMPERATURE, WEIGHT_CAP = 0.7, 3.0, 100.0


class ReactivePolicy(HistoryPolicy):
    def __init__(self, window: WindowShape, encoder: Encoder, statistics: Statistics) -> None:
        super().__init__(window)
        self.encoder, self.statistics, self.actor = encoder, statistics, Actor(LATENT)

    def forward(self, history: History) -> Tensor:
        return self.actor(self.encoder(history, self.statistics)[:, 0])

    def act(self, state: Tensor, step: Tensor, budget: Tensor) -> Tensor:
        """The budget is the one that it was trained for."""
        return self(self.history(state))


class Critics(nn.Module):
    """Twin Q functions and a value function, on one encoder."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder, self.value = encoder, head(LATENT, 1)
        self.twins = nn.ModuleList([head(LATENT + 2, 1), head(LATENT + 2, 1)])

    def q(self, latent: Tensor, command: Tensor) -> Tensor:
        """(B, 2)"""
        return torch.cat([twin(torch.cat([latent, command], dim=1)) for twin in self.twins], dim=1).float()


class IQL(PolicyModule):
    policy: ReactivePolicy

    def __init__(
        self,
        layout: dict[str, Any],
        camera: bool = True,
        budget: float = task.BUDGET,
        cloning: int = 2000,
        lr: float = 3e-4,
    ) -> None:
        """Learns from recorded transitions alone. Stopped after its cloning, it is the study's reactive BC.

        Args:
            layout: The store's `Layout`, as JSON.
            camera: Use the camera where there is one.
            budget: N over which peaks are penalised.
            cloning: The first updates, which imitate the recordings.
            lr: Adam's learning rate.
        """
        super().__init__(layout)
        self.save_hyperparameters(logger=False)
        self.require_positive("budget", "lr")
        if not {"height", "peak"} <= self.layout.shapes.keys():
            raise InputError("IQL's reward needs episodes with height and peak")
        self.label = "iql"
        camera = camera and "image" in self.layout.shapes
        self.window = WindowShape((2, 1, 0), HISTORY * camera, horizon=1, future_frames=camera)
        self.policy = ReactivePolicy(self.window, Encoder(self.layout, True), Statistics(self.layout))
        self.critics = Critics(Encoder(self.layout, True))
        self.slow_critics = copy.deepcopy(self.critics).requires_grad_(False)

    def inputs(self) -> tuple[str, ...]:
        return super().inputs() + ("image",) * self.policy.needs_camera

    def setup(self, stage: str) -> None:
        if stage == "fit":
            store, names = self.data.store, self.data.splits["train"]
            self.policy.statistics.fit([store.read(name, ["proprio"]).signals() for name in names])
            self.policy.actor.fit(store, names)

    def cutter(self, training: bool) -> StartCutter:
        return StartCutter(
            self.layout, self.window, range(task.CONTROL_START, task.CONTROL_END, 1 if training else 5)
        )

    def configure_optimizers(self) -> torch.optim.Optimizer:
        weights = [*self.policy.parameters(), *self.critics.parameters()]
        return torch.optim.Adam(weights, self.hparams["lr"], fused=self.device.type == "cpu" or None)

    def measure(self, batch: Start) -> dict[str, Tensor]:
        return {
            "action_mse": (self.policy(batch.history) - batch.actions[:, 0, task.COMMAND]).square().mean(1)
        }

    def training_step(self, batch: Start) -> Tensor:
        error = self.measure(batch)["action_mse"]
        if self.global_step < self.hparams["cloning"]:
            return self.total({"cloning": error.mean()})
        critics, slow, statistics = self.critics, self.slow_critics, self.policy.statistics
        command, after = batch.actions[:, 0, task.COMMAND], batch.outcome[:, 1]
        assert after.height is not None
        with torch.no_grad():
            reward = height_reward(after.height[:, 0]) - penalty(after.peak, command, self.hparams["budget"])
            later = critics.value(critics.encoder(_next_history(batch), statistics)[:, 0])[:, 0]
            target = reward + DISCOUNT * (batch.start + 1 < task.CONTROL_END) * later
            slow_q = slow.q(slow.encoder(batch.history, statistics)[:, 0], command).amin(1)
        latent = critics.encoder(batch.history, statistics)[:, 0]
        advantage = slow_q - critics.value(latent)[:, 0]
        terms = {
            "q": (critics.q(latent, command) - target[:, None]).square().mean(0).sum(),
            "value": ((EXPECTILE - (advantage < 0).float()).abs() * advantage.square()).mean(),
            "actor": ((INVERSE_TEMPERATURE * advantage.detach()).exp().clamp(max=WEIGHT_CAP) * error).mean(),
        }
        return self.total(terms)

    def on_train_batch_end(self, *_: Any) -> None:
        if self.global_step > self.hparams["cloning"]:
            follow(self.slow_critics, self.critics, 0.005)


def _next_history(batch: Start) -> History:
    past, after = batch.history, batch.outcome[:, 1:]
    newest = {"force": after.force, "proprio": after.proprio, "action": batch.actions, "image": after.image}
    known = {signal: values for signal, values in newest.items() if values is not None}
    return History(**{s: torch.cat([getattr(past, s)[:, 1:], values], dim=1) for s, values in known.items()})
