"""The world model's LightningModule."""

from collections.abc import Container
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torchmetrics import MeanMetric

from vtwm.calibration import Calibration
from vtwm.datamodules.samples import HORIZON, Signals, Window, WindowShape
from vtwm.datamodules.windows import LATENT, WindowCutter
from vtwm.errors import InputError
from vtwm.module import RunModule
from vtwm.world import format1, metrics, senses
from vtwm.world.calibrating import BLIND
from vtwm.world.ensemble import Ensemble
from vtwm.world.evaluation import Evaluation
from vtwm.world.images import ImageLatent
from vtwm.world.measuring import measure
from vtwm.world.network import BySignal, Dynamics
from vtwm.world.novelty import Novelty
from vtwm.world.objectives import ForecastLoss, cameras
from vtwm.world.paper import PaperNetwork
from vtwm.world.paper_loss import PaperObjective
from vtwm.world.plugins import users_network
from vtwm.world.testing import conclude

MAX_HORIZON = 100


class WorldModel(RunModule):
    calibration: Calibration
    """What testing judges the model by. A callback sets it."""

    def __init__(
        self,
        layout: dict[str, Any],
        network: str | dict[str, Any] = "residual",
        inputs: Literal["both", "touch", "vision", "shuffled-touch", "shuffled-actions"] = "both",
        lr: float = 4e-3,
        weight_decay: float = 0.3,
        anneal: bool = True,
        horizon: int = HORIZON,
        unroll: int = 20,
        width: int = 128,
        latent: int = 64,
        members: int | None = None,
        novel_objects: float = 0.3,
        blind: float = 0.5,
        adapt: bool = True,
        image_size: int = 96,
        image_encoder: str | None = None,
        folds: dict[str, int] | None = None,
    ) -> None:
        """Forecasts a robot's signals from past observations and planned actions.

        Args:
            layout: The store's `Layout`, as JSON.
            network: `residual`, the default; `paper`, the study's, which ignores the options after `horizon`;
                or your own subclass of `Dynamics`, as `class_path` and `init_args`.
            inputs: Which senses the model has; `both` uses the cameras where there are any. The shuffled
                variants train and test on another episode's touch or actions.
            lr: AdamW's learning rate.
            weight_decay: AdamW's weight decay.
            anneal: Warm the learning rate up, then lower it linearly to zero.
            horizon: The steps ahead that are scored and bounded.
            unroll: Where there are actions, some samples in training look this many steps ahead.
            width: Units in each member's encoder.
            latent: Size of each member's recurrent state.
            members: Networks whose forecasts are averaged; by default 4 with cross-fitting, and else 2.
                With 1 there is no cross-fitting.
            novel_objects: Share of samples that get the shifts that the store's symmetries declare.
            blind: Share of samples that lose their cameras, so that the model also works without them.
            adapt: Correct forecasts and their scales by the errors seen so far in an episode.
            image_size: Images are read with at most this many pixels a side.
            image_encoder: A pretrained vision model on the Hugging Face Hub, or its folder, to read images.
            folds: With cross-fitting, the place of each episode's fingerprint in the draw of the folds.
        """
        super().__init__(layout)
        self.save_hyperparameters(logger=False)
        sizes = lr, width, latent, unroll, image_size - 3, 1 if members is None else members
        if (
            min(sizes) <= 0
            or not 0 < horizon <= MAX_HORIZON
            or not min(novel_objects, blind, weight_decay) >= 0
        ):
            raise InputError(
                "model: lr, width, latent, unroll and members must be positive, "
                f"horizon from 1 to {MAX_HORIZON}, image_size at least 4, and the rest at least 0"
            )
        self.format1, self.folds, self.senses = "shapes" in layout, folds or {}, inputs
        self.horizon = HORIZON if self.format1 else horizon
        self.label = f"{network if isinstance(network, str) else 'own'}-{inputs}"
        self.monitor = (
            None if self.folds else "valid/loss"
        )  # those episodes calibrate, so they choose nothing
        self.adapts = adapt and inputs in ("both", "touch") and network != "paper" and not self.format1
        self._build(network, image_encoder)
        self.valid_loss = MeanMetric(nan_strategy="disable")
        self.valid_errors: metrics.HorizonMAE | None = None

    def _build(self, network: str | dict[str, Any], encoder: str | None) -> None:
        settings, feeling = self.hparams, self.senses != "vision"
        seen = senses.without_cameras(self.layout) if self.senses == "touch" else self.layout
        fixed = network == "paper" or self.format1
        self.camera = "image" in seen.signals if fixed else seen != senses.without_cameras(seen)
        if not (feeling or self.camera):
            raise InputError("model.inputs=vision needs episodes with a camera")
        if fixed and "force" not in seen.signals:
            raise InputError("the study's network needs the signal force")
        encoded = [] if fixed else senses.with_latents(seen, bool(encoder))
        self.latents = BySignal({name: ImageLatent(seen.shapes[name], encoder) for name in encoded})
        layout = senses.windowed(seen, settings["image_size"], bool(encoder and encoded), feeling or fixed)
        self.network: Dynamics
        if isinstance(network, dict):
            self.network = users_network(network, layout)
        elif network == "paper":
            self.network = PaperNetwork(layout, self.camera, feeling)
        elif self.format1:
            self.network = format1.ResidualNetwork(
                layout, self.camera, feeling, settings["width"], settings["latent"]
            )
        elif network == "residual":
            members = settings["members"] or (4 if self.folds else 2)
            self.network = Ensemble(layout, members, settings["width"], settings["latent"])
        else:
            raise InputError(f"model.network must be residual, paper or a class_path, not {network!r}")
        blind = settings["blind"] * (feeling and network != "paper")
        self.cameras = [name for name in cameras(layout) if blind and self.network.window.frames]
        """Those that the model can do without."""
        self.views = ["", BLIND] if self.cameras else [""]
        self.objective: Any = ForecastLoss(layout, self.horizon, settings["novel_objects"], blind)
        if isinstance(self.network, PaperNetwork):
            self.objective = PaperObjective(self.network)
        outputs = self.network.outputs()
        self.events = [signal.name for signal in outputs if signal.threshold is not None]
        self.bounded = [signal.name for signal in outputs if signal.threshold is None]
        if not self.bounded:
            raise InputError(
                "there is nothing to forecast: give a signal the role forecast in the import's map"
            )
        self.headline = "peak" if "peak" in self.bounded else self.bounded[0]
        self.watched = [s.name for s in outputs if s.role == "forecast" and not self.format1]
        """The signals whose errors a robot can see for itself."""
        self.novelty: Any = format1.StateNovelty(layout)
        self.alarm_names = ["novelty"]
        if not self.format1:
            self.novelty = Novelty(layout, self.network.members if self.folds else 1, self.horizon)
            self.alarm_names = ["surprise"] * bool(self.watched) + ["state"]
            self.alarm_names += ["actions", "plan"] * ("action" in layout.signals)

    @property
    def window(self) -> WindowShape:
        """What training reads of each sample."""
        far = "action" in self.layout.signals and isinstance(self.objective, ForecastLoss)
        horizon = max(self.horizon, self.hparams["unroll"] * far)
        return replace(self.network.window, horizon=horizon, other=self.senses.startswith("shuffled"))

    def cutter(self, shape: WindowShape, stride: int = 1, focus: bool = False) -> WindowCutter:
        return WindowCutter(self.layout, shape, stride, focus, self.horizon, dict(self.latents.named()))

    def inputs(self) -> tuple[str, ...]:
        read = self.cutter(self.network.window).signals
        return tuple(name for name in read if self.layout.signals[name].observed and name not in self.cameras)

    def views_of(self, signals: Container[str]) -> list[str]:
        """The views that can be had of these episodes, the fullest first."""
        return self.views if all(name in signals for name in self.cameras) else [BLIND]

    def fold(self, fingerprint: str, place: int) -> int:
        """The member that left an episode out. If all did, its `place` in another draw picks one."""
        return self.folds.get(fingerprint, place) % self.network.members

    def setup(self, stage: str) -> None:
        def folds(split: str) -> list[int]:
            """For each episode the member that left it out, or −1 where all or none did."""
            codes = (self.data.store.entries[name].fingerprint for name in self.data.splits[split])
            return [self.fold(code, 0) if code in self.folds else -1 for code in codes]

        self.left_out = {"train": folds("train"), "valid": folds(self.data.valid_split)}
        self._folds: dict[str, Tensor] = {}
        if stage == "fit":
            measure(self, self.data, self.left_out["train"])

    def _unseen_by(self, split: str, window: Window) -> Tensor:
        """(members, B) whether a sample is in a member's own fold."""
        if split not in self._folds:
            self._folds[split] = torch.tensor(self.left_out[split], device=self.device)
        members = torch.arange(self.network.members, device=self.device)
        return self._folds[split][window.episode] == members[:, None]

    def forward(self, history: Signals, actions: Tensor) -> Signals:
        """The network's own forecast for `actions` (B, T, A), uncorrected and uncalibrated."""
        return self.network(history, actions)

    def unfamiliarity(self, history: Signals, actions: Tensor) -> tuple[Tensor, Tensor]:
        """(folds, B) each: of the state, and of the state with `actions` (B, T, A)."""
        if self.format1:
            distance = self.novelty(history, self.network.statistics)[None]
            return distance, distance.expand(-1, len(actions))
        return self.novelty(history, actions)

    def alarms(self, lasting: Signals, plan: Tensor) -> Signals:
        """Of the `lasting` alarms and the unfamiliarity of a `plan`, those that this model has."""
        found = lasting | {"plan": plan, "novelty": plan}
        return Signals({name: found[name] for name in self.alarm_names})

    def with_other_touch(self, window: Window) -> Window:
        assert window.other is not None
        felt = {name + end for name in senses.touch(self.layout) for end in ("", LATENT)}
        return replace(window, history=window.history | {n: x for n, x in window.other.items() if n in felt})

    def sensed(self, window: Window) -> Window:
        """The window as this variant's inputs show it."""
        if window.other is None or not self.senses.startswith("shuffled"):
            return window
        if self.senses == "shuffled-touch":
            return self.with_other_touch(window)
        assert window.other_actions is not None
        history = window.history | {"action": window.other.action}
        return replace(window, history=history, actions=window.other_actions)

    def training_step(self, window: Window) -> Tensor:
        terms = self.objective(self.network, self.sensed(window))
        weight = window.weight * ~self._unseen_by("train", window)
        stacked = torch.stack([term.expand_as(weight) for term in terms.values()])
        means = (stacked * weight).sum((1, 2)) / max(weight.numel(), 1)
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
        if not 0 < steps < np.inf:
            raise InputError("model.anneal needs trainer.max_epochs or trainer.max_steps to be positive")
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: min((step + 1) / 50, 1 - step / steps)
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def validation_step(self, window: Window) -> None:
        """An episode that some members trained on is forecast by the other one alone."""
        sensed, own = self.sensed(window), self._unseen_by("valid", window)
        weight = torch.where(own.any(0), own, 1 / len(own))
        self.valid_loss.update((sum(self.objective(self.network, sensed).values()) * weight).sum(0))
        predicted = self.network.unroll_members(
            self.network.encode(sensed.history), sensed.history, sensed.actions
        )
        names = [name for name in self.bounded if name in window.outcome]
        mean = Signals({name: (predicted[name] * weight[..., None, None]).sum(0) for name in names})
        errors = metrics.errors(mean, window, self.layout)
        errors |= metrics.errors(
            metrics.held(window, self.layout, names), window, self.layout, "_persistence"
        )
        if self.valid_errors is None:
            self.valid_errors = metrics.HorizonMAE(list(errors), self.horizon).to(self.device)
        self.valid_errors.update(errors, metrics.touching(window, self.layout)[:, 1:])

    def on_validation_epoch_end(self) -> None:
        assert self.valid_errors is not None
        for name, value in (self.valid_errors.compute() | {"loss": self.valid_loss.compute()}).items():
            if name.endswith(("_mae", "_persistence", "_ratio", "loss")):
                shown = name in (f"{self.bounded[0]}_ratio", f"{self.headline}_ratio")
                self.log(f"valid/{name}", value, prog_bar=shown, sync_dist=True)
        self.valid_loss.reset()
        self.valid_errors = None

    def on_test_epoch_start(self) -> None:
        data = self.data
        self.evaluations = {
            split: Evaluation(
                self, self.calibration, len(data.splits[split]), data.eval_stride, ablations=True
            )
            for split in data.test_splits
        }

    def test_step(self, window: Window, batch_idx: int, dataloader_idx: int = 0) -> None:
        self.evaluations[self.data.test_splits[dataloader_idx]].update(window)

    def on_test_epoch_end(self) -> None:
        self.results = conclude(self, self.calibration, self.evaluations, self.data)
        del self.evaluations
