"""The default network and the novelty score of runs of format 1, as far as using those runs needs them."""

import torch
from einops import rearrange
from torch import Tensor, nn

from vtwm.datamodules.samples import Signals, WindowShape
from vtwm.episodes.schema import Layout
from vtwm.world.fixed import FixedDynamics, Statistics, proprioception
from vtwm.world.layers import stretch

LAGS = (24, 14, 8, 5, 3, 2, 1, 0)
"""The past steps that are read: dense for the present motion, sparse for how the grasp began."""
OCTAVES = (2.0, 6.0, 18.0)
SIGHT = 16


def squash(x: Tensor) -> Tensor:
    """Linear near zero and logarithmic far from it, as changes span four orders of magnitude."""
    return (1.7 * x.abs()).log1p().copysign(x) / 2


def posture(layout: Layout) -> list[int]:
    """The channels of proprioception whose absolute value matters."""
    relative = layout.symmetries.relative.get("proprio", ())
    return [channel for channel in range(layout.width("proprio")) if channel not in relative]


class Block(nn.Module):
    """A residual gated layer."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.expand = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * width))
        self.mix = nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        value, gate = self.expand(x).chunk(2, dim=-1)
        return x + self.mix(value * nn.functional.silu(gate))


class CameraEncoder(nn.Module):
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


class ResidualNetwork(FixedDynamics):
    forecasts = (*FixedDynamics.forecasts, "slip", "dropped")

    def __init__(self, layout: Layout, camera: bool, touch: bool, width: int, latent_size: int) -> None:
        super().__init__(layout, touch)
        self.window = WindowShape(LAGS, frames=int(camera))
        self.latent_size = latent_size
        self.posture = posture(layout)
        force, proprio, action = (layout.width(signal) for signal in ("force", "proprio", "action"))
        fingers = len(layout.normals)
        inputs = (
            2 * force
            + (len(LAGS) - 1) * (force + proprio)
            + len(LAGS) * (2 * action + 1)
            + len(self.posture) * (1 + 2 * len(OCTAVES))
            + 1
        )
        self.sizes = [force, fingers, fingers, 1, 1, 1, fingers, 1, proprio, 1, 1]
        self.camera = CameraEncoder() if camera else None
        self.encoder = nn.Sequential(
            nn.Linear(inputs + SIGHT * camera, width),
            Block(width),
            Block(width),
            nn.Linear(width, latent_size),
        )
        self.dynamics = nn.GRU(2 * action + 1, latent_size, batch_first=True)
        last = nn.Linear(latent_size, sum(self.sizes))
        self.head = nn.Sequential(
            nn.LayerNorm(latent_size), nn.Linear(latent_size, latent_size), nn.SiLU(), last
        )

    @property
    def grip(self) -> Tensor:
        """A typical grip force in N, so that no constant here depends on the size of the hand."""
        return self.statistics.force.std[self.normals].mean()

    def _actions(self, actions: Tensor) -> Tensor:
        """Coarse and fine, and a constant, so that data with no actions has an input too."""
        scaled = actions / self.statistics.action.std
        return torch.cat([scaled, squash(10 * scaled), actions.new_ones(*actions.shape[:2], 1)], dim=-1)

    def encode(self, history: Signals) -> Tensor:
        return self.encoder(self.features(history))

    def features(self, history: Signals) -> Tensor:
        force = history.force * self.touch / self.grip
        proprio = proprioception(history)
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
            history.get("mirrored", force.new_zeros(len(force), 1)),
        ]
        if self.camera is not None:
            blind = history.image is None
            parts.append(force.new_zeros(len(force), SIGHT) if blind else self.camera(history.image[:, -1]))
        return torch.cat(parts, dim=-1)

    def unroll(self, latent: Tensor, history: Signals, actions: Tensor) -> Signals:
        states, _ = self.dynamics(self._actions(actions), latent[None].contiguous())
        outputs = self.head(states).float().split(self.sizes, dim=-1)
        change, overshoot, peak_scale, height, height_scale, *others = outputs
        support, contact, reward, motion, slip, dropped = others
        statistics, unit = self.statistics, self.grip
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
        return Signals(
            force=force,
            peak=peak,
            peak_scale=unit * peak_scale,
            height=statistics.height.restore(height),
            height_scale=statistics.height.std * (0.02 + 0.1 * height_scale.clamp(max=5).exp()),
            support=support,
            contact=contact,
            reward=reward,
            proprio=proprioception(history)[:, -1:] + statistics.proprio.step * stretch(motion).cumsum(1),
            slip=slip,
            dropped=dropped,
        )


class StateNovelty(nn.Module):
    """The least distance from a history's postures and forces to a sample of training states."""

    references: Tensor

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.posture = posture(layout)
        self.register_buffer("references", torch.zeros(3000, len(self.posture) + layout.width("force")))

    def forward(self, history: Signals, statistics: Statistics) -> Tensor:
        """(B,) the least distance from a history's states to a training state."""
        posture = statistics.proprio.normalise(proprioception(history))[..., self.posture]
        states = torch.cat([4 * posture, torch.asinh(history.force / statistics.force.std)], dim=-1)
        nearest = [torch.cdist(rows, self.references).amin(1) for rows in states.flatten(0, 1).split(256)]
        return torch.cat(nearest).view(states.shape[:2]).amin(1)
