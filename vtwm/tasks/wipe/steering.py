"""Where the stain leads, from the hand's camera."""

import torch
from torch import Tensor, nn

from vtwm.tasks.wipe import scene

REDNESS = 50
"""Red less green, of 255, over which a pixel shows the stain."""


class Steering(nn.Module):
    """Heads for the centroid of the stain's pixels, of which the nearer ones count for more."""

    moments: Tensor

    def __init__(self, falloff: float) -> None:
        """A pixel's weight falls by e for every `falloff` m from the tool."""
        super().__init__()
        across = ((torch.arange(scene.IMAGE_SIZE) + 0.5) / scene.IMAGE_SIZE - 0.5) * scene.VIEW
        places = torch.stack(torch.meshgrid(across + scene.CAMERA_AHEAD, -across, indexing="xy"), dim=2)
        distance = places.norm(dim=2, keepdim=True)
        moments = places / distance * (-distance / falloff).exp()
        self.register_buffer("moments", moments.flatten(0, 1), persistent=False)

    def forward(self, image: Tensor) -> Tensor:
        """(B, 2): a unit vector along x and y, or zero where `image` (B, H, W, 3) shows no stain."""
        stained = image[..., 0].float() - image[..., 1].float() > REDNESS
        return nn.functional.normalize(stained.flatten(1).float() @ self.moments, dim=1)
