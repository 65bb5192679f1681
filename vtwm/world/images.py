"""Images as vectors that can be forecast, from their pixels or through a pretrained network."""

from functools import cache
from typing import Any

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from vtwm.datamodules.windows import resized
from vtwm.errors import InputError

SIZE = 32
"""Numbers in an image's latent."""
THUMBNAIL = 48
"""Pixels along the longer side of what a latent is made from, and decodes to."""
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def fitted(shape: tuple[int, ...], longest: int) -> tuple[int, int]:
    """The height and width of an image that is shrunk to at most `longest` pixels a side."""
    share = min(longest / max(shape[:2]), 1)
    return max(round(shape[0] * share), 4), max(round(shape[1] * share), 4)


@cache
def pretrained(name: str) -> Any:
    """A vision model from the Hugging Face Hub or a folder. It loads weights alone, and none of its code."""
    try:
        from transformers import AutoModel
    except ImportError:
        raise InputError('model.image_encoder needs transformers: pip install ".[pretrained]"') from None
    try:
        model = AutoModel.from_pretrained(name, use_safetensors=True, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise InputError(f"model.image_encoder {name} cannot be loaded: {error}") from None
    if model.main_input_name != "pixel_values":
        raise InputError(f"model.image_encoder {name} does not read images")
    return model.eval().requires_grad_(False)


class ImageLatent(nn.Module):
    """A linear autoencoder: the principal components of the training frames' features."""

    mean: Tensor
    components: Tensor
    picture: Tensor
    """(1 + SIZE, pixels): the mean thumbnail, and what each number of the latent adds to it."""

    def __init__(self, shape: tuple[int, ...], encoder: str | None) -> None:
        """The features are a pretrained `encoder`'s, which stays out of the checkpoint, or the pixels."""
        super().__init__()
        self.size, self.encoder = fitted(shape, THUMBNAIL), encoder
        features = self._features(torch.zeros(1, *self.size, 3, dtype=torch.uint8)).shape[1]
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("components", torch.zeros(features, SIZE))
        self.register_buffer("picture", torch.zeros(1 + SIZE, self.size[0] * self.size[1] * 3))

    def _pixels(self, frames: Tensor) -> Tensor:
        return resized(frames, self.size).flatten(1).float()

    @torch.no_grad()
    def _features(self, frames: Tensor) -> Tensor:
        if not self.encoder:
            return self._pixels(frames)
        device = self.mean.device if hasattr(self, "mean") else "cpu"
        model, parts = pretrained(self.encoder).to(device), []
        mean, std = (torch.tensor(values, device=device) for values in IMAGENET)
        for chunk in frames.split(16):
            pixels = (resized(chunk, (224, 224)).to(device) / 255 - mean) / std
            parts.append(model(pixel_values=rearrange(pixels, "b h w c -> b c h w")).pooler_output.flatten(1))
        return torch.cat(parts).cpu()

    def describe(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """What `fit` needs of some frames (N, H, W, 3) uint8: their features and their thumbnails."""
        return self._features(frames), self._pixels(frames)

    def fit(self, features: Tensor, pixels: Tensor) -> None:
        centred = features - features.mean(0)
        strengths, axes = torch.linalg.eigh((centred @ centred.T).double())
        kept = (strengths > 1e-9 * strengths[-1]).nonzero()[-SIZE:, 0].flip(0)
        # With this scale, a latent's length is the root mean square change of its features.
        components = centred.T @ (axes[:, kept] / strengths[kept].sqrt()).float() / features.shape[1] ** 0.5
        self.mean.copy_(features.mean(0))
        self.components.copy_(F.pad(components, (0, SIZE - len(kept))))
        latents = F.pad(centred @ self.components.cpu(), (1, 0), value=1.0)
        self.picture.copy_(torch.linalg.pinv(latents.double()).float() @ pixels)

    def forward(self, frames: Tensor) -> Tensor:
        """(T, H, W, 3) uint8 → (T, SIZE), both on the host."""
        with torch.autocast("cpu", enabled=False):
            return (self._features(frames) - self.mean.cpu()) @ self.components.cpu()

    def decode(self, latents: Tensor, frame: Tensor) -> Tensor:
        """(T, SIZE) → (T, H, W, 3) uint8: the present `frame` (H, W, 3), changed as the latent changes."""
        change = ((latents - self(frame[None])) @ self.picture[1:].cpu()).unflatten(1, (*self.size, 3))
        change = F.interpolate(change.permute(0, 3, 1, 2), frame.shape[:2], mode="bilinear")
        return (frame + change.permute(0, 2, 3, 1)).round().clamp(0, 255).to(torch.uint8)
