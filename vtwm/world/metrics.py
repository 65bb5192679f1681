"""Forecast errors by horizon and in contact."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchmetrics import Metric

from vtwm.datamodules.samples import HORIZON, Outcome

TOUCHING = 0.1
"""N. Where a store has no contact signal, a larger peak counts as contact."""


def touching(outcome: Outcome) -> Tensor:
    """(B, T) whether either finger is on the object."""
    return (outcome.peak > TOUCHING if outcome.contact is None else outcome.contact > 0.5).any(-1)


class HorizonMAE(Metric):
    """Mean absolute errors of several named quantities: overall, at each horizon, and in contact."""

    totals: Tensor
    counts: Tensor

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__()
        self.names = list(names)
        # The middle axis is every step, then the steps in contact.
        self.add_state("totals", torch.zeros(len(names), 2, HORIZON), "sum")
        self.add_state("counts", torch.zeros(2, HORIZON), "sum")

    def update(self, errors: dict[str, Tensor], contact: Tensor) -> None:
        """`errors` are (B, HORIZON, channels) each, and `contact` is (B, HORIZON)."""
        masks = torch.stack([torch.ones_like(contact), contact])
        absolute = torch.stack([errors[name].abs().mean(-1) for name in self.names])
        self.totals += (absolute[:, None] * masks).sum(2)
        self.counts += masks.sum(1)

    def compute(self) -> dict[str, Tensor]:
        values = {}
        for name, totals in zip(self.names, self.totals, strict=True):
            values[name], values[f"{name}_contact"] = totals.sum(1) / self.counts.sum(1)
            values |= {f"{name}_h{k + 1}": totals[0, k] / self.counts[0, k] for k in range(HORIZON)}
        return values
