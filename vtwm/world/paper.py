"""The study's world model (Ma and Peng): 652,157 parameters on its task."""

from itertools import pairwise
from typing import Any, cast

import torch
from einops import rearrange
from torch import Tensor, nn

from vtwm.datamodules.samples import Signals, WindowShape
from vtwm.episodes.schema import Layout
from vtwm.scaling import ChannelStatistics
from vtwm.world.fixed import FixedDynamics, Statistics, proprioception

HISTORY = 3
LATENT = 128
CACHED = 32
"""Samples whose pixels a CPU takes at a time, so that they stay in its cache."""


def mlp(*sizes: int) -> nn.Sequential:
    """Hidden layers of Linear, LayerNorm and Mish, then a plain Linear."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(sizes[:-1]):
        layers += [nn.Linear(inputs, outputs), nn.LayerNorm(outputs), nn.Mish()]
    return nn.Sequential(*layers, nn.Linear(sizes[-2], sizes[-1]))


class SimNorm(nn.LayerNorm):
    """LayerNorm, then a softmax within groups of 8."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).unflatten(-1, (-1, 8)).softmax(-1).flatten(-2)


class Vision(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Conv2d(3 * HISTORY, 16, 7, stride=2)
        self.rest = nn.Sequential(
            *(nn.ReLU(inplace=True), nn.Conv2d(16, 16, 5, stride=2)),
            *(nn.ReLU(inplace=True), nn.Conv2d(16, 16, 3, stride=2)),
            *(nn.ReLU(inplace=True), nn.Conv2d(16, 16, 3), nn.Flatten()),
        )

    def forward(self, frames: Tensor) -> Tensor:
        """(B, H, 64, 64, 3) uint8 → (B, H − 2, 256), one row for every three frames in a row."""
        # Sliding the first layer along time equals stacking frames as channels, and copies no frame.
        # That layer is unpadded, so x / 255 − 0.5 folds into its weights.
        weight = rearrange(self.first.weight, "o (t c) h w -> o c t h w", t=HISTORY)
        bias = cast(Tensor, self.first.bias) - weight.sum((1, 2, 3, 4)) / 2
        pixels = rearrange(frames.float(), "b t h w c -> b c t h w")
        maps = nn.functional.conv3d(pixels, weight / 255, bias, stride=(1, 2, 2))
        channels_last = rearrange(maps, "b c t h w -> (b t) h w c").permute(0, 3, 1, 2)
        return self.rest(channels_last).unflatten(0, (len(frames), maps.shape[2]))


def stacked(values: Tensor) -> Tensor:
    """(B, H, C) → (B, H − 2, 3C), one row for every three steps in a row."""
    return rearrange(values.unfold(1, HISTORY, 1), "b t c past -> b t (past c)")


class Encoder(nn.Module):
    """Three observations to a latent. Without `touch`, the normalised force is zeroed."""

    def __init__(self, layout: Layout, touch: bool) -> None:
        super().__init__()
        self.uses_touch = touch
        self.vision = Vision()
        self.touch = mlp(HISTORY * layout.width("force"), 64, 64)
        self.proprio = mlp(HISTORY * layout.width("proprio"), 64, 32)
        self.fusion = nn.Sequential(mlp(352, 256, LATENT), SimNorm(LATENT))

    def forward(self, history: Signals, statistics: Statistics) -> Tensor:
        """(B, H − 2, 128), one latent for every three observations in a row."""
        touch = self.touch(stacked(statistics.force.normalise(history.force) * self.uses_touch))
        if history.image is None:
            sight = touch.new_zeros(*touch.shape[:2], 256)
        else:
            chunks = history.image.split(CACHED) if history.image.is_cpu else [history.image]
            sight = torch.cat([self.vision(frames) for frames in chunks])
        parts = [sight, touch, self.proprio(stacked(statistics.proprio.normalise(proprioception(history))))]
        return self.fusion(torch.cat(parts, dim=-1))


class PaperStatistics(Statistics):
    """The study's head also gives the reward normalised."""

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        self.reward = ChannelStatistics(1, floor=0.01)
        self.register_load_state_dict_pre_hook(PaperStatistics._accept_raw_reward)

    def _accept_raw_reward(self, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
        """Format 1 has the reward unscaled. Keeping that scale out of the state keeps the model's digest."""
        if f"{prefix}reward.mean" not in state:
            for fact, identity in ChannelStatistics(1, floor=0.01).named_buffers():
                self.reward.register_buffer(fact, identity.to(self.force.mean), persistent=False)


class PaperNetwork(FixedDynamics):
    latent_size = LATENT
    statistics: PaperStatistics

    def __init__(self, layout: Layout, camera: bool, touch: bool) -> None:
        super().__init__(layout, touch)
        self.statistics = PaperStatistics(layout)
        self.window = WindowShape((2, 1, 0), frames=HISTORY * camera, future_frames=camera)
        fingers = len(layout.normals) or 1
        self.sizes = [layout.width("force"), 1, 1, fingers, 1, fingers]
        self.encoder = Encoder(layout, touch)
        self.dynamics = nn.Sequential(mlp(LATENT + layout.width("action"), 384, 384, LATENT), SimNorm(LATENT))
        self.physical = mlp(LATENT, 128, sum(self.sizes))
        self.picture = mlp(LATENT, 256, 3 * 16 * 16)
        for part in (self.encoder.vision, self.picture):  # DDP waits for every trainable weight's gradient
            part.requires_grad_(camera)

    def encode(self, history: Signals) -> Tensor:
        return self.encoder(history, self.statistics)[:, 0]

    def next(self, latent: Tensor, action: Tensor) -> Tensor:
        return self.dynamics(torch.cat([latent, action], dim=-1))

    def latents(self, latent: Tensor, actions: Tensor) -> Tensor:
        """(B, 1 + T, 128): the present, then the state after each action."""
        states = [latent]
        for action in actions.unbind(1):
            states.append(self.next(states[-1], action))
        return torch.stack(states, dim=1)

    def decode(self, latents: Tensor) -> Signals:
        force, height, support, contact, reward, peak = self.physical(latents).split(self.sizes, dim=-1)
        return Signals(
            force=self.statistics.force.restore(force),
            peak=self.statistics.peak.restore(peak),
            height=self.statistics.height.restore(height),
            support=support,
            contact=contact,
            reward=self.statistics.reward.restore(reward),
        )

    def image(self, latents: Tensor) -> Tensor:
        """(..., 16, 16, 3) from 0 to 1."""
        return rearrange(self.picture(latents).sigmoid(), "... (c h w) -> ... h w c", c=3, h=16)

    def unroll(self, latent: Tensor, history: Signals, actions: Tensor) -> Signals:
        return self.decode(self.latents(latent, actions)[:, 1:])
