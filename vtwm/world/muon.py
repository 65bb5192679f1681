"""Muon (Jordan et al., 2024) for the members' hidden layers. PyTorch's own takes no stacks of matrices."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

POLYNOMIALS = ((8.287, -23.596, 17.3), (4.107, -2.948, 0.545), (3.949, -2.909, 0.552), (3.318, -2.488, 0.51))
"""Each moves singular values towards 1 (Amsel et al., 2025, "The Polar Express")."""
MOMENTUM = 0.95


def orthogonalised(matrices: Tensor) -> Tensor:
    """(M, rows, columns), with the same singular vectors and singular values near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    x = matrices / (1.02 * matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for linear, cubic, quintic in POLYNOMIALS:
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x


class Muon(torch.optim.AdamW):
    """AdamW, except that a group marked `orthogonal` moves along its orthogonalised momentum."""

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        for group in self.param_groups:
            for weights in group["params"] if group.get("orthogonal") else ():
                if weights.grad is not None:
                    self._move(weights, weights.grad, group["lr"], group["weight_decay"])
                    weights.grad = None  # so that AdamW passes over it
        super().step()
        return loss

    @torch.no_grad()
    def _move(self, weights: Tensor, gradient: Tensor, lr: float, decay: float) -> None:
        if not (state := self.state[weights]):  # AdamW loads only states that have a step
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(weights))
        ahead = gradient.lerp(state["momentum"].lerp_(gradient, 1 - MOMENTUM), MOMENTUM)
        # At this size, an update is about as large as AdamW's would be.
        weights.mul_(1 - lr * decay).add_(
            orthogonalised(ahead), alpha=-0.2 * lr * max(weights.shape[1:]) ** 0.5
        )
