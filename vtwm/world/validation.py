"""A world model's uncalibrated errors and loss on the validation windows."""

from typing import TYPE_CHECKING

from torch import Tensor
from torchmetrics import MeanMetric

from vtwm.datamodules.samples import Signals, Window
from vtwm.world import metrics
from vtwm.world.layers import consensus

if TYPE_CHECKING:
    from vtwm.world.module import WorldModel


class Validation:
    def __init__(self, model: "WorldModel") -> None:
        self.model = model
        self.loss = MeanMetric(nan_strategy="disable").to(model.device)
        self.errors: metrics.HorizonMAE | None = None

    def update(self, window: Window, left_out: Tensor | None) -> None:
        """Of training episodes, `left_out` (members, B) marks the one member that may forecast each."""
        model, network, layout = self.model, self.model.network, self.model.layout
        sensed = model.sensed(window)
        weight = window.weight.new_ones(1, 1) / network.members if left_out is None else left_out
        self.loss.update((sum(model.objective(network, sensed).values()) * weight).sum(0))
        predicted = network.unroll_members(network.encode(sensed.history), sensed.history, sensed.actions)
        names = [name for name in model.bounded if name in window.outcome]
        forecast = Signals({name: predicted[name] for name in names}).map(
            lambda x: (x * weight[..., None, None]).sum(0) if left_out is not None else consensus(x)
        )
        errors = metrics.errors(forecast, window, layout)
        errors |= metrics.errors(metrics.held(window, layout, names), window, layout, "_persistence")
        if self.errors is None:
            self.errors = metrics.HorizonMAE(list(errors), model.horizon).to(model.device)
        self.errors.update(errors, metrics.touching(window, layout)[:, 1:])

    def compute(self) -> dict[str, Tensor]:
        values = (self.errors.compute() if self.errors else {}) | {"loss": self.loss.compute()}
        kept = ("_mae", "_persistence", "_ratio", "loss")
        return {name: value for name, value in values.items() if name.endswith(kept)}
