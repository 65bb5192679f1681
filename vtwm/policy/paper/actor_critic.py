"""The study's imagination actor-critic: cloning, then updates through a frozen world model."""

import copy
from dataclasses import replace
from typing import Any, Literal

import torch
from torch import Tensor, nn

from vtwm.datamodules.batches import PackedEpisodes
from vtwm.datamodules.control import Start, StartSampler
from vtwm.datamodules.samples import HORIZON, Signals, WindowShape
from vtwm.datamodules.windows import WindowSampler
from vtwm.episodes.store import Store
from vtwm.errors import InputError
from vtwm.policy.paper.cloning import CloningFirst
from vtwm.policy.paper.heads import Actor, follow, head
from vtwm.policy.paper.history import HistoryPolicy, as_action
from vtwm.policy.paper.imagination import ImaginedRollout, every_step, frozen, imagined_success
from vtwm.policy.paper.module import world_model
from vtwm.policy.paper.rewards import height_reward, penalty, returns
from vtwm.tasks.lift import spec
from vtwm.world.calibrating import BLIND
from vtwm.world.module import WorldModel
from vtwm.world.network import Dynamics
from vtwm.world.paper import PaperNetwork

STARTS = range(spec.CONTROL_START, spec.CONTROL_END - HORIZON + 1, 2)


def control_window(network: Dynamics) -> WindowShape:
    """The default network imagines no pictures, so its controllers go without the camera."""
    frames = network.window.frames * isinstance(network, PaperNetwork)
    return WindowShape(network.window.lags, frames, horizon=1)


class LatentPolicy(HistoryPolicy):
    def __init__(self, network: Dynamics) -> None:
        super().__init__(control_window(network))
        self.network, self.actor = network, Actor(network.latent_size)

    def act(self, state: Tensor, step: Tensor, budget: Tensor) -> Tensor:
        """The budget is the one that it was trained for."""
        return self.actor(self.network.encode(self.history(state)))


class ActorCritic(CloningFirst):
    policy: LatentPolicy
    schedule = (1000, 1500)

    def __init__(
        self,
        layout: dict[str, Any],
        world: dict[str, Any] | None = None,
        reward: Literal["height", "native"] = "height",
        margin: bool = False,
        inputs: Literal["both", "touch", "vision"] | None = None,
        budget: float = spec.BUDGET,
        cloning: int | None = None,
        clone_only: bool = False,
        actor_lr: float = 2e-4,
        critic_lr: float = 3e-4,
    ) -> None:
        """The study's policy.

        Args:
            layout: The store's `Layout`, as JSON.
            world: The world model's settings, filled in from `--world_model`.
            reward: The task reward.
            margin: Penalise the calibrated bound on the peak force, in place of the predicted peak.
            inputs: The senses that the world model must have; by default any.
            budget: N over which peaks are penalised.
            cloning: The first updates, which imitate the recordings. By default the study's 1,000,
                or their share of a run of under 2,500.
            clone_only: Every update imitates.
            actor_lr: Adam's learning rate for the actor.
            critic_lr: And for the critic.
        """
        super().__init__(layout)
        self.save_hyperparameters(logger=False)
        self.require_positive("budget", "actor_lr", "critic_lr")
        if not world:
            raise InputError("the actor-critic needs --world_model")
        model, margins = world_model(world), world["margins"]
        if inputs not in (None, model.senses):
            raise InputError(f"model.inputs is {inputs}, but the world model was trained with {model.senses}")
        self.policy = LatentPolicy(model.network.requires_grad_(False))
        if model.camera and not self.policy.needs_camera and BLIND not in model.views:
            raise InputError("the world model must be the study's, or one that also works without its camera")
        for signal in ("height", "reward") if reward == "native" else ("height",):
            if signal not in model.layout.shapes:
                raise InputError(f"the world model's episodes had no {signal}, which this reward needs")
        self.margin = margins[f"peak{model.views[-1]}"] if margin else 0.0
        if self.margin == float("inf"):
            raise InputError(
                "model.margin needs a finite bound; the world model had too few calibration episodes"
            )
        self.label = "clone" if clone_only else f"actor-critic-{reward}" + "-margin" * margin
        self.critic = head(model.network.latent_size, 1)
        self.slow_critic = copy.deepcopy(self.critic).requires_grad_(False)
        self.clone = copy.deepcopy(self.policy.actor).requires_grad_(False)

    def inputs(self) -> tuple[str, ...]:
        return super().inputs() + ("image",) * self.policy.needs_camera

    def adopt(self, world: WorldModel, store: Store) -> None:
        world.check_layout(store.layout, store.root)
        self.policy.network.load_state_dict(world.network.state_dict())

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit":
            self.policy.actor.fit(self.data.store, self.data.splits["train"])
            self.clone.load_state_dict(self.policy.actor.state_dict())

    def cutter(self, training: bool) -> StartSampler:
        window = control_window(self.policy.network)
        shape = replace(window, lags=every_step(window))
        return StartSampler(self.layout, shape, STARTS if training else STARTS[:1], self._latents)

    @torch.no_grad()
    def _latents(self, packed: PackedEpisodes) -> Tensor:
        """(rows, latent). The encoder is frozen, so each start is encoded once."""
        network = self.policy.network
        sampler = WindowSampler(self.layout, control_window(network), 1)
        latents = torch.zeros(len(packed.signals["force"]), network.latent_size)
        steps = torch.tensor(STARTS)
        for index, length in enumerate(packed.length):
            start = steps[steps < length]
            window = sampler.sample(packed, torch.full_like(start, index), start, start)
            history = self.transfer_batch_to_device(window.history, self.device, 0)
            latents[packed.first[index] + start] = network.encode(history).float().cpu()
        return latents

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.adam(
            {"params": self.policy.actor.parameters(), "lr": self.hparams["actor_lr"]},
            {"params": self.critic.parameters(), "lr": self.hparams["critic_lr"]},
        )

    def training_step(self, batch: Start) -> Tensor:
        actor = self.policy.actor
        if self.global_step < self.cloning:
            return self.total(
                {"cloning": (actor(batch.state) - batch.actions[:, 0, spec.COMMAND]).square().mean()}
            )
        return self.total(self.losses(batch))

    def losses(self, batch: Start) -> dict[str, Tensor]:
        """Of five imagined steps from each start."""
        steps = []
        with frozen(self.policy.network):
            rollout = ImaginedRollout(self.policy.network, batch.history, batch.state)
            for _ in range(HORIZON):
                latent, command = rollout.latent, self.policy.actor(rollout.latent)
                steps.append((latent, command, self._reward(rollout.step(as_action(command)), command)))
        latents, commands, rewards = (torch.stack(each, dim=1) for each in zip(*steps, strict=True))
        continues = batch.start + HORIZON < spec.CONTROL_END
        values = returns(rewards, continues * self.slow_critic(rollout.latent)[:, 0])
        return {
            "return": -values[:, 0].mean(),
            "clone_distance": 2 * (commands - self.clone(latents.detach())).square().mean(),
            "critic": nn.functional.mse_loss(self.critic(latents.detach())[..., 0].float(), values.detach()),
        }

    def _reward(self, step: Signals, command: Tensor) -> Tensor:
        earned = step.reward if self.hparams["reward"] == "native" else height_reward(step.height)
        peak = step.peak + self.margin * step.get("peak_scale", 1.0)
        return earned[:, 0] - penalty(peak, command, self.hparams["budget"])

    def on_train_batch_end(self, *_: Any) -> None:
        if self.global_step <= self.cloning:  # every time, as a continued run may end its cloning anywhere
            self.clone.load_state_dict(self.policy.actor.state_dict())
        else:
            follow(self.slow_critic, self.critic, 0.01)

    def measure(self, batch: Start) -> dict[str, Tensor]:
        """Whole episodes, imagined from the controller's first step."""
        with frozen(self.policy.network):
            rollout = ImaginedRollout(self.policy.network, batch.history, batch.state)
            count = spec.CONTROL_END - spec.CONTROL_START
            steps = [rollout.step(as_action(self.policy.actor(rollout.latent))) for _ in range(count)]
        return {"imagined_success": imagined_success(steps, self.hparams["budget"], risks=False)}
