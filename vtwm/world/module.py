"""The world model's LightningModule."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torchmetrics import MeanMetric

from vtwm.calibration import Calibration
from vtwm.datamodules.samples import HORIZON, History, Window, WindowShape
from vtwm.errors import InputError
from vtwm.module import RunModule
from vtwm.world import summary
from vtwm.world.metrics import HorizonMAE, touching
from vtwm.world.network import Network, Prediction
from vtwm.world.novelty import Novelty
from vtwm.world.objectives import PaperObjective, ResidualObjective
from vtwm.world.paper import PaperNetwork
from vtwm.world.residual import ResidualNetwork

BLIND = "_blind"
"""Ends the names of what a camera model gives without its camera, which has its own calibration."""


class WorldModel(RunModule):
    monitor = "valid/loss"

    def __init__(
        self,
        layout: dict[str, Any],
        network: Literal["residual", "paper"] = "residual",
        inputs: Literal["both", "touch", "vision", "shuffled-touch", "shuffled-actions"] = "both",
        lr: float = 3e-3,
        weight_decay: float = 0.3,
        anneal: bool = True,
        width: int = 192,
        latent: int = 128,
        horizon: int = 20,
        novel_objects: float = 0.3,
        blind: float = 0.5,
    ) -> None:
        """Forecasts force, peak force and height from past observations and planned actions.

        Args:
            layout: The store's `Layout`, as JSON.
            network: The default, or the study's. The options from `width` on are the default's alone.
            inputs: Which senses the model has; `both` uses the camera where there is one. The shuffled
                variants train and test on another episode's touch or actions.
            lr: AdamW's learning rate.
            weight_decay: AdamW's weight decay.
            anneal: Warm the learning rate up, then lower it linearly to zero.
            width: Units in the encoder's layers.
            latent: Size of the recurrent state.
            horizon: The longest unroll in training, in steps.
            novel_objects: Share of samples whose object is given another size.
            blind: Share of samples that lose their camera, so that the model also works without one.
        """
        super().__init__(layout)
        self.save_hyperparameters(logger=False)
        if (
            min(lr, width, latent) <= 0
            or horizon < HORIZON
            or not min(novel_objects, blind, weight_decay) >= 0
        ):
            raise InputError(
                f"model: lr, width and latent must be positive, horizon at least {HORIZON}, "
                "and the rest at least 0"
            )
        self.label, self.senses = f"{network}-{inputs}", inputs
        self.camera = inputs != "touch" and "image" in self.layout.shapes
        if inputs == "vision" and not self.camera:
            raise InputError("model.inputs=vision needs episodes with a camera")
        self.network: Network
        self.objective: Any
        if network == "paper":
            self.network = PaperNetwork(self.layout, self.camera, inputs != "vision")
            self.objective = PaperObjective(self.network)
        else:
            self.network = ResidualNetwork(
                self.layout, self.camera, inputs != "vision", width, latent, horizon
            )
            self.objective = ResidualObjective(novel_objects, blind * (inputs != "vision"))
        self.views = (
            ["", BLIND] if self.camera and network == "residual" and inputs != "vision" and blind else [""]
        )
        self.novelty = Novelty(self.layout)
        # Peak and height bounds share alpha, as in the study. The novelty alarm has a rate of its own.
        self.shares = {f"{name}{view}": 0.5 for name in ("peak", "height") for view in self.views} | {
            "novelty": 0.5
        }
        self.valid_loss = MeanMetric()
        self.errors: dict[int, HorizonMAE] = {}

    @property
    def window(self) -> WindowShape:
        return replace(self.network.window, other=self.senses.startswith("shuffled"))

    def inputs(self) -> tuple[str, ...]:
        return super().inputs() + ("image",) * (self.camera and BLIND not in self.views)

    def setup(self, stage: str) -> None:
        if stage == "fit":
            signals = [signal for signal, _ in self.network.statistics.named_children()]
            names, store = self.data.splits["train"], self.data.store
            rows = sum(store.entries[name].length for name in names)
            # Evenly spread episodes stand for a split whose numbers alone exceed the memory cap.
            every = int(4 * rows * sum(map(self.layout.width, signals)) / (self.data.memory_mb * 2**20)) + 1
            episodes = (store.read(name, signals).signals() for name in names[::every])
            normals = self.network.normals
            training = [{"peak": episode["force"][:, normals]} | episode for episode in episodes]
            self.network.statistics.fit(training)
            self.novelty.fit(training, self.network.statistics)

    def forward(self, history: History, actions: Tensor) -> Prediction:
        """The forecast for `actions` (B, T, A)."""
        return self.network(history, actions)

    def unfamiliarity(self, history: History) -> Tensor:
        """(B,)"""
        return self.novelty(history, self.network.statistics)

    def sensed(self, window: Window) -> Window:
        """The window as this variant's inputs show it."""
        if self.senses == "shuffled-touch":
            return _with_other_touch(window)
        if self.senses == "shuffled-actions":
            assert window.other is not None and window.other_actions is not None
            history = replace(window.history, action=window.other.action)
            return replace(window, history=history, actions=window.other_actions)
        return window

    def training_step(self, window: Window) -> Tensor:
        terms = self.objective(self.network, self.sensed(window))
        means = (torch.stack(list(terms.values())) * window.weight).sum(1) / max(len(window.weight), 1)
        loss = means.sum()
        if (self.global_step + 1) % self.trainer.log_every_n_steps == 0:  # type: ignore[attr-defined]
            self.log("train/loss", loss, prog_bar=True)
            self.log_dict({f"train/{name}": mean for name, mean in zip(terms, means, strict=True)})
        return loss

    def on_train_batch_end(self, *_: Any) -> None:
        self.objective.after_step(self.network)

    def configure_optimizers(self) -> Any:
        settings = self.hparams
        optimizer = torch.optim.AdamW(
            self.network.parameters(),
            settings["lr"],
            betas=(0.9, 0.98 if settings["anneal"] else 0.999),
            weight_decay=settings["weight_decay"],
            fused=self.device.type == "cpu" or None,
        )
        if not settings["anneal"]:
            return optimizer
        steps = self.trainer.estimated_stepping_batches
        if not 0 < steps < float("inf"):
            raise InputError("model.anneal needs trainer.max_epochs or trainer.max_steps to be positive")
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: min((step + 1) / 50, 1 - step / steps)
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def _score(self, window: Window, split: int, forecasts: dict[str, Prediction]) -> None:
        """Add the errors of `forecasts`, named by suffix, and of persistence to a split's metric."""
        true, normals = window.outcome[:, 1:], self.network.normals
        shear = [channel for channel in range(true.force.shape[-1]) if channel not in normals]
        now = window.history.force[:, -1:]
        pairs = {suffix: (forecast.force, forecast.peak) for suffix, forecast in forecasts.items()}
        errors = {}
        for suffix, (force, peak) in (pairs | {"_persistence": (now, now[..., normals])}).items():
            errors[f"force_mae{suffix}"] = miss = force - true.force
            errors[f"peak_mae{suffix}"] = peak - true.peak
            errors[f"normal_mae{suffix}"] = miss[..., normals]
            if shear:
                errors[f"shear_mae{suffix}"] = miss[..., shear]
            if true.height is not None and suffix in forecasts and "height" in self.layout.shapes:
                errors[f"height_mae{suffix}"] = forecasts[suffix].height - true.height
        if split not in self.errors:
            self.errors[split] = HorizonMAE(list(errors)).to(self.device)
        self.errors[split].update(errors, touching(true))

    def _computed(self, split: int, name: str) -> dict[str, float]:
        values = {metric: float(value) for metric, value in self.errors.pop(split).compute().items()}
        for quantity in ("force", "peak", "normal", "shear"):
            if baseline := values.get(f"{quantity}_mae_persistence"):
                values[f"{quantity}_ratio"] = values[f"{quantity}_mae"] / baseline
        return {f"{name}/{metric}": value for metric, value in values.items()}

    def validation_step(self, window: Window) -> None:
        sensed = self.sensed(window)
        terms = self.objective(self.network, sensed)
        self.valid_loss.update(torch.stack(list(terms.values())).sum(0))
        self._score(window, 0, {"": self(sensed.history, sensed.actions)})

    def on_validation_epoch_end(self) -> None:
        values = self._computed(0, "valid") | {"valid/loss": float(self.valid_loss.compute())}
        self.valid_loss.reset()
        for name, value in values.items():
            if name.endswith(("_mae", "_persistence", "_ratio", "loss")):
                self.log(
                    name, value, prog_bar=name in ("valid/force_ratio", "valid/peak_ratio"), sync_dist=True
                )

    def test_step(self, window: Window, batch_idx: int, dataloader_idx: int = 0) -> dict[str, Tensor]:
        records, forecasts = self.records(window)
        sensed = self.sensed(window)
        forecasts["_shuffled_touch"] = self(_with_other_touch(sensed).history, sensed.actions)
        self._score(window, dataloader_idx, forecasts)
        return records

    def records(self, window: Window) -> tuple[dict[str, Tensor], dict[str, Prediction]]:
        """What `scores` needs of each window, and the forecasts by view."""
        sensed, true = self.sensed(window), window.outcome[:, 1:]
        records = {
            "episode": window.episode,
            "start": window.start,
            "true_force": true.force,
            "true_peak": true.peak,
        }
        records["touching"] = touching(window.outcome).any(1)
        if true.height is not None and "height" in self.layout.shapes:
            records["true_height"] = true.height
        records["novelty"] = self.unfamiliarity(window.history)
        forecasts = {}
        for view in self.views:
            history = replace(sensed.history, image=None) if view == BLIND else sensed.history
            forecasts[view] = self(history, sensed.actions)
            for name in ("force", "peak", "peak_scale", "height", "height_scale"):
                records[name + view] = getattr(forecasts[view], name).float()
        for risk in ("slip", "dropped"):
            if (
                all(getattr(side, risk) is not None for side in (true, forecasts[""]))
                and risk in self.layout.shapes
            ):
                records[risk], records[f"true_{risk}"] = getattr(forecasts[""], risk), getattr(true, risk)
        return records, forecasts

    def on_test_epoch_end(self) -> None:
        for index, split in enumerate(self.data.test_splits):
            self.results.metrics |= self._computed(index, split)
        self.results.metrics["model/parameters"] = sum(
            weights.numel() for weights in self.network.parameters()
        )

    def scores(self, records: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Peak under-prediction and absolute height error, over their predicted scales, and novelty."""
        scores = {"novelty": records["novelty"]}
        for view in self.views:
            scores[f"peak{view}"] = (records["true_peak"] - records[f"peak{view}"]) / records[
                f"peak_scale{view}"
            ]
            if "true_height" in records:
                miss = np.abs(records["true_height"] - records[f"height{view}"])
                scores[f"height{view}"] = miss / records[f"height_scale{view}"]
        return scores

    def summarise(self, records: dict[str, dict[str, np.ndarray]], calibration: Calibration) -> None:
        scores = {split: self.scores(values) for split, values in records.items()}
        summary.summarise(self.results, records, scores, calibration, self.data)


def _with_other_touch(window: Window) -> Window:
    assert window.other is not None
    return replace(window, history=replace(window.history, force=window.other.force))
