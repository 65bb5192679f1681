"""The default world model, which predicts changes from the measured force."""

import torch
from einops import rearrange
from torch import Tensor, nn

from vtwm.datamodules.samples import History, WindowShape
from vtwm.episodes.schema import Layout
from vtwm.world import hand
from vtwm.world.network import Network, Prediction

LAGS = (24, 14, 8, 5, 3, 2, 1, 0)
"""The past steps that are read: dense for the present motion, sparse for how the grasp began."""
OCTAVES = (2.0, 6.0, 18.0)
SIGHT = 16


def squash(x: Tensor) -> Tensor:
    """Linear near zero and logarithmic far from it, as changes span four orders of magnitude."""
    return (1.7 * x.abs()).log1p().copysign(x) / 2


def stretch(x: Tensor) -> Tensor:
    return torch.sinh(x.clamp(-6, 6))


class Block(nn.Module):
    """A residual gated layer."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.expand = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * width))
        self.mix = nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        value, gate = self.expand(x).chunk(2, dim=-1)
        return x + self.mix(value * nn.functional.silu(gate))


class Camera(nn.Module):
    """One frame to a few numbers. More would let the model tell training episodes apart and memorise them."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv2d(3, 16, 4, stride=4), nn.ReLU(inplace=True)),
            *(nn.Conv2d(16, 24, 3, stride=2), nn.ReLU(inplace=True)),
            *(nn.Conv2d(24, 24, 3, stride=2), nn.ReLU(inplace=True)),
            *(nn.Flatten(), nn.LayerNorm(216), nn.Linear(216, SIGHT)),
        )

    def forward(self, frame: Tensor) -> Tensor:
        """(B, 64, 64, 3) uint8 → (B, SIGHT)"""
        return self.layers(rearrange(frame.float().div_(64).sub_(2), "b h w c -> b c h w"))


class ResidualNetwork(Network):
    def __init__(self, layout: Layout, camera: bool, touch: bool, width: int, latent_size: int, horizon: int):
        super().__init__(layout, touch)
        self.window = WindowShape(LAGS, frames=int(camera), horizon=horizon)
        self.latent_size = latent_size
        self.posture = hand.posture(layout)
        force, proprio, action = (layout.width(signal) for signal in ("force", "proprio", "action"))
        fingers = len(layout.normals)
        inputs = (
            2 * force
            + (len(LAGS) - 1) * (force + proprio)
            + len(LAGS) * (2 * action + 1)
            + len(self.posture) * (1 + 2 * len(OCTAVES))
            + 1
        )
        self.outputs = [force, fingers, fingers, 1, 1, 1, fingers, 1, proprio, 1, 1]
        self.camera = Camera() if camera else None
        self.encoder = nn.Sequential(
            nn.Linear(inputs + SIGHT * camera, width),
            Block(width),
            Block(width),
            nn.Linear(width, latent_size),
        )
        self.dynamics = nn.GRU(2 * action + 1, latent_size, batch_first=True)
        last = nn.Linear(latent_size, sum(self.outputs))
        # Training begins close to persistence.
        nn.init.normal_(last.weight, std=0.005)
        nn.init.zeros_(last.bias)
        self.head = nn.Sequential(
            nn.LayerNorm(latent_size), nn.Linear(latent_size, latent_size), nn.SiLU(), last
        )

    @property
    def unit(self) -> Tensor:
        """A typical grip force in N, so that no constant here depends on the size of the hand."""
        return self.statistics.force.std[self.normals].mean()

    def _actions(self, actions: Tensor) -> Tensor:
        """Coarse and fine, and a constant, so that data with no actions has an input too."""
        scaled = actions / self.statistics.action.std
        return torch.cat([scaled, squash(10 * scaled), actions.new_ones(*actions.shape[:2], 1)], dim=-1)

    def encode(
        self, history: History, seeing: Tensor | None = None, mirrored: Tensor | None = None
    ) -> Tensor:
        hidden = self.encoder[0](self.features(history, seeing, mirrored)) + self.recalled(history)
        return self.encoder[1:](hidden)

    def recalled(self, history: History) -> Tensor | float:
        """What a subclass knows from before the history, as an addition to the first layer."""
        return 0.0

    def features(self, history: History, seeing: Tensor | None, mirrored: Tensor | None) -> Tensor:
        """Training marks the samples (B,) that keep their camera, and those that it mirrored.

        Being told of the mirror, the model is not misled by a hand that is not quite symmetric.
        """
        force = history.force * self.touch / self.unit
        proprio = history.proprio
        posture = self.statistics.proprio.normalise(proprio[:, -1])[:, self.posture]
        # Waves resolve the millimetres that tell one object from another.
        waves = torch.cat([posture * octave for octave in OCTAVES], dim=-1)
        parts = [
            force[:, -1],
            squash(16 * force[:, -1]),
            squash(80 * force.diff(dim=1)).flatten(1),
            squash(4 * proprio.diff(dim=1) / self.statistics.proprio.step).flatten(1),
            self._actions(history.action).flatten(1),
            posture,
            waves.sin(),
            waves.cos() - 1,
            force.new_zeros(len(force), 1) if mirrored is None else mirrored[:, None].float(),
        ]
        if self.camera is not None:
            sight = force.new_zeros(len(force), SIGHT)
            if history.image is not None:
                rows = slice(None) if seeing is None else seeing
                sight[rows] = self.camera(history.image[rows, -1]).to(sight.dtype)
            parts.append(sight)
        return torch.cat(parts, dim=-1)

    def unroll(self, latent: Tensor, history: History, actions: Tensor) -> Prediction:
        states, _ = self.dynamics(self._actions(actions), latent[None].contiguous())
        outputs = self.head(states).float().split(self.outputs, dim=-1)
        change, overshoot, peak_scale, height, height_scale, *others = outputs
        support, contact, reward, motion, slip, dropped = others
        statistics, unit = self.statistics, self.unit
        now = history.force[:, -1:] * self.touch
        force = now + 0.075 * unit * stretch(change).cumsum(1)
        normal = torch.cat([now, force], dim=1)[..., self.normals]
        peak = normal[:, 1:].maximum(normal[:, :-1]).detach() + 0.04 * unit * stretch(overshoot)
        if not self.training:  # fingers cannot pull; in training this would cut off gradients
            least = statistics.force.low[self.normals].clamp(max=0)
            force[..., self.normals] = normal[:, 1:].maximum(least)
            peak = peak.maximum(force[..., self.normals])
        peak_scale = 0.025 + 0.09 * peak_scale.clamp(max=5).exp()
        if not self.training:
            # One score covers a whole episode, so the rare surprise in a firm grip would set the margin
            # everywhere. A floor that grows with the grip keeps it from that.
            peak_scale = peak_scale + 0.1 * (peak.detach().relu() / unit).sqrt()
        return Prediction(
            force=force,
            peak=peak,
            peak_scale=unit * peak_scale,
            height=statistics.height.restore(height),
            height_scale=statistics.height.std * (0.02 + 0.1 * height_scale.clamp(max=5).exp()),
            support=support,
            contact=contact,
            reward=reward,
            proprio=history.proprio[:, -1:] + statistics.proprio.step * stretch(motion).cumsum(1),
            slip=slip,
            dropped=dropped,
        )
