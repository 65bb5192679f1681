"""A world model's uncalibrated errors and loss on the validation windows."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torchmetrics import MeanMetric

from vtwm.datamodules.samples import Signals, Window
from vtwm.world import metrics

if TYPE_CHECKING:
    from vtwm.world.module import WorldModel


class Validation:
    def __init__(self, model: "WorldModel") -> None:
        self.model = model
        self.loss = MeanMetric(nan_strategy="disable").to(model.device)
        self.errors: metrics.HorizonMAE | None = None

    def update(self, window: Window, left_out: Tensor) -> None:
        """`left_out` is (members, B). An episode that some members trained on is forecast by the other."""
        model, network, layout = self.model, self.model.network, self.model.layout
        sensed = model.sensed(window)
        weight = torch.where(left_out.any(0), left_out, 1 / len(left_out))
        self.loss.update((sum(model.objective(network, sensed).values()) * weight).sum(0))
        predicted = network.unroll_members(network.encode(sensed.history), sensed.history, sensed.actions)
        names = [name for name in model.bounded if name in window.outcome]
        mean = Signals({name: (predicted[name] * weight[..., None, None]).sum(0) for name in names})
        errors = metrics.errors(mean, window, layout)
        errors |= metrics.errors(metrics.held(window, layout, names), window, layout, "_persistence")
        if self.errors is None:
            self.errors = metrics.HorizonMAE(list(errors), model.horizon).to(model.device)
        self.errors.update(errors, metrics.touching(window, layout)[:, 1:])

    def compute(self) -> dict[str, Tensor]:
        values = (self.errors.compute() if self.errors else {}) | {"loss": self.loss.compute()}
        kept = ("_mae", "_persistence", "_ratio", "loss")
        return {name: value for name, value in values.items() if name.endswith(kept)}
