"""Trains a shield's bounds and its retreat, on the default world model's state."""

import copy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from vtwm.control.interface import Interface
from vtwm.datamodules.replay import Transitions
from vtwm.errors import InputError
from vtwm.module import RunModule
from vtwm.policy.agent import joined
from vtwm.policy.building import build_agent
from vtwm.policy.forecast_loss import forecast_loss
from vtwm.shield.projection import heights
from vtwm.shield.shield import QUANTILES, Shield
from vtwm.shield.sides import Side
from vtwm.world.encoders import LAGS
from vtwm.world.layers import noisy
from vtwm.world.objectives import ForecastLoss, pinball

FARTHEST, NEAREST = 0.3, -0.25
"""The excess past which a state hardly matters, and the one of a limit that has not begun."""
DISCOUNT, SLACK = 0.9, 0.02
"""They lessen what a later excess adds to the next, or errors would pile up from step to step."""
NOISE = 0.2
"""On the features. A high quantile rests on few rows, which the network would otherwise know by heart."""
SOFTNESS = 0.02
"""The excess within which the planes under the highest learn too."""
STILLNESS, COMFORT = 0.15, -0.3
"""The retreat's penalty on its size, and the excess below which it has nothing to gain."""
RETREAT_EVERY, FORECAST_EVERY = 2, 4
"""Updates"""
AVERAGING = 0.01


class ShieldModule(RunModule):
    label = "shield"
    lags: Tensor
    levels: Tensor
    weights: Tensor
    """Of the quantiles' losses, so that their gradients are alike in size."""

    def __init__(
        self,
        interface: dict[str, Any],
        sides: list[dict[str, Any]],
        task: dict[str, Any] | None = None,
        without: list[str] | None = None,
        lr: float = 2e-3,
        members: int = 1,
        width: int = 128,
        latent: int = 64,
    ) -> None:
        """Updates the world model, the bounds and the retreat.

        Args:
            interface: The robot's `Interface`, as JSON.
            sides: The fields of each `Side`.
            task: A built-in task's name and settings, whose guard the shield runs behind.
            without: Signals that the shield does not read, such as `image`.
            lr: The largest learning rate.
            members: Of the world model, as are `width` and `latent`.
            width: Units in its encoder.
            latent: The size of its state.
        """
        super().__init__(interface["layout"])
        self.save_hyperparameters(logger=False)
        if min(lr, members, width, latent) <= 0:
            raise InputError("model: lr, members, width and latent must be positive")
        sizes = {"members": members, "width": width, "latent": latent}
        guard = build_agent(Interface.from_json(interface), task, None, without or (), **sizes).guard
        signals = dict(self.layout.signals)
        for name in set(without or ()):
            if not (signal := signals.pop(name)).is_image:
                signals[name] = replace(signal, role="target")
        layout = replace(self.layout, signals=signals)
        self.online = Shield(guard, layout, [Side(**side) for side in sides], **sizes)
        self.shield = copy.deepcopy(self.online).requires_grad_(False)
        """A running average: the target of the bounds, and what executes."""
        self.objective = ForecastLoss(self.online.observer.world.layout, 1)
        self.register_buffer("lags", torch.tensor(LAGS), persistent=False)
        self.register_buffer("levels", levels := torch.tensor(QUANTILES), persistent=False)
        self.register_buffer("weights", (levels * (1 - levels)) ** -0.5, persistent=False)

    def inputs(self) -> tuple[str, ...]:
        return (*self.shield.reads, "action")

    def training_step(self, batch: Transitions, batch_idx: int) -> Tensor:
        online, start = self.online, batch.start
        features = batch.take("/features", start).float()
        latent = joined(state := online.observer(noisy(features, NOISE)))
        planes = online.planes(latent, batch.take("/measured", start))
        taken = online.output_of(
            online.command_of(batch.take("action", start + 1)), batch.take("/base", start)
        )
        quantiles = softly_highest(heights(planes, taken))
        shortfall = self.target(batch)[:, None] - quantiles
        errors = pinball(shortfall.mT, self.levels)  # type: ignore[arg-type]
        lost = batch.take("/excess", start).amax(1) > FARTHEST
        terms = {"bounds": ((errors * self.weights).sum((1, 2)) * torch.where(lost, 0.1, 1)).mean()}
        if batch_idx % RETREAT_EVERY == 0:
            retreat = online.retreat(latent.detach())
            worst = softly_highest(heights(planes[:, -1].detach(), retreat).flatten(1)).clamp(min=COMFORT)
            terms["retreat"] = (worst + STILLNESS * retreat.square().sum(1)).mean()
        if batch_idx % FORECAST_EVERY == 1:
            terms["forecast"] = 0.3 * forecast_loss(
                online.observer, self.objective, self.lags, batch, state, features
            )
        if (self.global_step + 1) % self.trainer.log_every_n_steps == 0:  # type: ignore[attr-defined]
            self.log_dict({f"train/{name}": term.detach() for name, term in terms.items()})
        return torch.stack(list(terms.values())).sum()

    @torch.no_grad()
    def target(self, batch: Transitions) -> Tensor:
        """(B, J): the excess at the next row, or the median of the worst that the retreat would then meet.

        A bound in the median's place would add its own width at every step.
        """
        shield, after = self.shield, batch.start + 1
        latent = joined(shield.observer(batch.take("/features", after).float()))
        medians = shield.planes(latent, batch.take("/measured", after))[:, 0]
        later = heights(medians, shield.retreat(latent)).amax(2)
        excess = torch.where(
            batch.take("/step", after)[:, None] >= shield.sides.first, batch.take("/excess", after), NEAREST
        )
        return torch.where(
            (after < batch.take("/last", after))[:, None],
            excess + DISCOUNT * (later.clamp(max=FARTHEST) - SLACK - excess).relu(),
            excess,
        )

    def on_train_start(self) -> None:
        self.pairs: list[list[Tensor]] = [list(each.parameters()) for each in (self.shield, self.online)]

    @torch.no_grad()
    def on_train_batch_end(self, *_: Any) -> None:
        early = 10 / (self.global_step + 10)  # or a short run's would stay behind
        torch._foreach_lerp_(self.pairs[0], self.pairs[1], max(AVERAGING, early))

    def configure_optimizers(self) -> Any:
        fused = self.device.type in ("cpu", "cuda") and self.trainer.precision != "16-mixed"
        optimizer = torch.optim.AdamW(
            self.online.parameters(), self.hparams["lr"], (0.9, 0.99), weight_decay=0.1, fused=fused
        )
        steps = self.trainer.estimated_stepping_batches
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: min((step + 1) / 50, max(1 - step / steps, 0.1))
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


def softly_highest(values: Tensor) -> Tensor:
    """(..., K) → (...). It is never above the highest, so a bound that takes that errs on the safe side."""
    return ((values.detach() / SOFTNESS).softmax(-1) * values).sum(-1)
