"""Images as vectors that can be forecast, from their pixels or through a pretrained network."""

import inspect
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
        with torch.random.fork_rng([]), torch.inference_mode(False):
            model = AutoModel.from_pretrained(name, use_safetensors=True, trust_remote_code=False)
    except (OSError, ValueError, ImportError) as error:
        raise InputError(f"model.image_encoder {name} cannot be loaded: {error}") from None
    if model.main_input_name != "pixel_values":
        raise InputError(f"model.image_encoder {name} must be a model of images alone")
    return model.float().eval().requires_grad_(False)


@torch.no_grad()
def encoded(frames: Tensor, encoder: str, device: torch.device) -> Tensor:
    """(N, H, W, 3) uint8 → (N, features): the mean of a pretrained model's last layer over the image.

    Its own pooler will not do: a classifier's files have none, and then each loading draws another.
    """
    model, parts = pretrained(encoder).to(device), []
    mean, std = (torch.tensor(values, device=device) for values in IMAGENET)
    option = "interpolate_pos_encoding"  # for a model that was trained at another size
    options = {option: True} if option in inspect.signature(model.forward).parameters else {}
    for chunk in frames.split(16):
        pixels = rearrange((resized(chunk, (224, 224)).to(device) / 255 - mean) / std, "b h w c -> b c h w")
        with torch.autocast(device.type, enabled=False):
            last = model(pixel_values=pixels, **options).last_hidden_state
        parts.append(last.mean((2, 3) if last.ndim == 4 else 1))
    return torch.cat(parts).cpu()


class ImageLatent(nn.Module):
    """A linear autoencoder: the principal components of the training frames' features."""

    mean: Tensor
    components: Tensor
    probe: Tensor
    """A pretrained encoder's features of one fixed image, by which to know it again."""
    picture: Tensor
    """(1 + SIZE, pixels): the mean thumbnail, and what each number of the latent adds to it."""

    def __init__(self, shape: tuple[int, ...], encoder: str | None) -> None:
        """The features are a pretrained `encoder`'s, which stays out of the checkpoint, or the pixels."""
        super().__init__()
        self.size, self.encoder = fitted(shape, THUMBNAIL), encoder
        self.register_buffer("mean", torch.zeros(0))
        ramp = torch.arange(self.size[0] * self.size[1] * 3).to(torch.uint8).view(1, *self.size, 3)
        features = (probe := self._features(ramp)).shape[1]
        self.mean = torch.zeros(features)
        if encoder:
            self.register_buffer("probe", probe)
            self.register_load_state_dict_pre_hook(ImageLatent._require_same_encoder)
        self.register_buffer("components", torch.zeros(features, SIZE))
        self.register_buffer("picture", torch.zeros(1 + SIZE, self.size[0] * self.size[1] * 3))

    def _pixels(self, frames: Tensor) -> Tensor:
        return resized(frames, self.size).flatten(1).float()

    def _features(self, frames: Tensor) -> Tensor:
        return encoded(frames, self.encoder, self.mean.device) if self.encoder else self._pixels(frames)

    def _require_same_encoder(self, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
        saved = state.get(prefix + "probe", self.probe).to(self.probe)
        if saved.shape != self.probe.shape or (saved - self.probe).norm() > 0.01 * saved.norm():
            raise InputError(f"model.image_encoder {self.encoder} has other weights than in training")

    def describe(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """What `fit` needs of some frames (N, H, W, 3) uint8: their features and their thumbnails."""
        return self._features(frames), self._pixels(frames)

    def fit(self, features: Tensor, pixels: Tensor) -> None:
        centred = features - features.mean(0)
        strengths, axes = torch.linalg.eigh((centred @ centred.T).double())
        # Weaker ones are rounding errors.
        kept = (strengths > 1e-6 * strengths[-1]).nonzero()[-SIZE:, 0].flip(0)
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
