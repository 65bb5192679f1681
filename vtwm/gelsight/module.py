"""The force estimator's LightningModule."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torchmetrics import MeanMetric

from vtwm.calibration import Calibration
from vtwm.datamodules.frames import Frames
from vtwm.episodes.presses import check_presses
from vtwm.episodes.schema import Layout
from vtwm.errors import InputError
from vtwm.gelsight import envelope, summary
from vtwm.gelsight.additive import AdditiveNetwork
from vtwm.gelsight.paper import PaperCNN, paper_loss
from vtwm.gelsight.sensor import Sensor
from vtwm.gelsight.superposition import absolute_loss, superposition_loss
from vtwm.module import RunModule
from vtwm.runs import Run
from vtwm.runs.checkpoints import load_module

WARM_UP = 50
"""Steps"""


class ForceModel(RunModule):
    monitor = "valid/force_mae"
    constant: Tensor
    """(axes,) N, the training mean: the baseline's estimate."""

    def __init__(
        self,
        layout: dict[str, Any],
        network: Literal["additive", "paper"] = "additive",
        lr: float = 4e-3,
        weight_decay: float = 0.05,
        force_limit: float = 2.0,
        start_from: str | None = None,
    ) -> None:
        """Estimates contact force from a GelSight frame.

        Args:
            layout: The store's `Layout`, as JSON.
            network: The default or the study's, each with its own loss and learning-rate schedule.
            lr: AdamW's highest learning rate.
            weight_decay: AdamW's weight decay.
            force_limit: N. A frame is accepted only where the bound on its normal force is within this.
            start_from: A finished run whose weights training begins with.
        """
        super().__init__(layout)
        self.save_hyperparameters(logger=False)
        check_presses(self.layout, "data.root")
        if not (lr > 0 and force_limit > 0 and weight_decay >= 0):
            raise InputError("model: lr and force_limit must be positive, and weight_decay at least 0")
        self.label, self.force_limit = network, force_limit
        axes = self.layout.width("force")
        self.network: Any = PaperCNN(axes) if network == "paper" else AdditiveNetwork(axes)
        # A task's pads meet no new shapes, so there the precision that superposition costs buys nothing.
        additive_loss = absolute_loss if self.layout.task else superposition_loss
        self.objective: Any = paper_loss if network == "paper" else additive_loss
        self.sensor = Sensor()
        self.register_buffer("constant", torch.zeros(axes))
        # The envelope and the box are alternatives, so each has the whole of alpha.
        self.shares = {"envelope": 1.0, "box": 1.0}
        self.valid_error = MeanMetric()

    def check_layout(self, other: Layout, source: Path | str) -> None:
        check_presses(other, source)
        super().check_layout(replace(other, rate_hz=self.layout.rate_hz), source)  # it reads single frames

    def setup(self, stage: str) -> None:
        if stage != "fit":
            return
        store, forces, rests = self.data.store, [], []
        for name in self.data.splits["train"]:
            press = store.read(name)
            forces.append(press.force[1:])
            rests.append(press.image[0].copy())
        self.network.fit(forces, rests)
        self.constant.copy_(self.network.statistics.mean)
        self.sensor.fit(rests, bool(store.source.get("synthetic")))
        if run := self.hparams["start_from"]:
            earlier = load_module(ForceModel, Run.open(run, "gelsight").best)
            earlier.check_layout(self.layout, store.root)
            if earlier.label != self.label:
                raise InputError(f"{run} holds the {earlier.label} network, not the {self.label} one")
            self.network.load_state_dict(earlier.network.state_dict())

    def forward(self, image: Tensor, rest: Tensor) -> Tensor:
        """(B, axes) N from `image` and the gel at `rest`, (B, 64, 48, 3) uint8 each."""
        return self.network(image, rest)

    def training_step(self, frames: Frames) -> Tensor:
        losses = self.objective(self.network, frames.image, frames.rest, frames.force)
        loss = losses.sum() / max(len(losses), 1)  # a process's part of a batch may be empty
        if (self.global_step + 1) % self.trainer.log_every_n_steps == 0:  # type: ignore[attr-defined]
            self.log("train/loss", loss, prog_bar=True)
        return loss

    def configure_optimizers(self) -> Any:
        paper = self.label == "paper"
        optimizer = torch.optim.AdamW(
            self.network.parameters(),
            self.hparams["lr"],
            betas=(0.9, 0.999 if paper else 0.98),
            weight_decay=self.hparams["weight_decay"],
            fused=self.device.type == "cpu" or None,
        )
        steps = self.trainer.estimated_stepping_batches
        if not 0 < steps < math.inf:
            raise InputError("trainer.max_epochs or trainer.max_steps must be positive")

        def share(step: int) -> float:
            if paper:
                return 0.55 + 0.45 * math.cos(math.pi * step / steps)
            return min((step + 1) / WARM_UP, 1 - step / steps)

        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, share)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def validation_step(self, frames: Frames) -> None:
        self.valid_error.update((self(frames.image, frames.rest) - frames.force).abs())
        self.log(self.monitor, self.valid_error, prog_bar=True)

    def test_step(self, frames: Frames, batch_idx: int, dataloader_idx: int = 0) -> dict[str, Tensor]:
        return {
            "episode": frames.episode,
            "start": frames.frame,
            "force": self(frames.image, frames.rest).float(),
            "true_force": frames.force,
            "constant": self.constant.expand_as(frames.force),
        }

    def scores(self, records: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return envelope.scores(records["force"], records["true_force"])

    def summarise(self, records: dict[str, dict[str, np.ndarray]], calibration: Calibration) -> None:
        self.results.metrics["model/parameters"] = sum(p.numel() for p in self.network.parameters())
        summary.summarise(self.results, records, calibration, self.data, self.force_limit)
