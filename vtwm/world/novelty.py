"""How unlike the training data a state is."""

import torch
from torch import Tensor, nn


class Novelty(nn.Module):
    """The Mahalanobis distance of a latent from the running moments of the training latents."""

    mean: Tensor
    second: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("second", torch.eye(size))

    @torch.no_grad()
    def observe(self, latent: Tensor) -> None:
        if len(latent):
            with torch.autocast(latent.device.type, enabled=False):
                latent = latent.float()
                self.mean.lerp_(latent.mean(0), 0.01)
                self.second.lerp_(latent.T @ latent / len(latent), 0.01)

    def forward(self, latent: Tensor) -> Tensor:
        """(B, size) → (B,)"""
        mean = self.mean.double()
        covariance = self.second.double() - mean.outer(mean)
        covariance.diagonal().add_(1e-3 * covariance.diagonal().mean() + 1e-6)
        centred = (latent.double() - mean).T
        return (
            torch.linalg.solve_triangular(torch.linalg.cholesky(covariance), centred, upper=False)
            .norm(dim=0)
            .float()
        )
