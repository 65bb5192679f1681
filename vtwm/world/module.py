"""The world model's LightningModule."""

from collections.abc import Container
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from vtwm.calibration import Calibration
from vtwm.datamodules.samples import HORIZON, Signals, Window, WindowShape
from vtwm.datamodules.scratch import Scratch
from vtwm.datamodules.windows import LATENT, WindowSampler
from vtwm.episodes.pieces import recordings
from vtwm.errors import InputError
from vtwm.module import RunModule
from vtwm.world import senses
from vtwm.world.building import SIZES, bounded_signals, build_network
from vtwm.world.calibrating import BLIND
from vtwm.world.evaluation import ForecastEvaluation
from vtwm.world.format1 import StateNovelty
from vtwm.world.images import ImageLatent
from vtwm.world.measuring import measure
from vtwm.world.muon import Muon
from vtwm.world.network import BySignal
from vtwm.world.novelty import Novelty
from vtwm.world.objectives import ForecastLoss, cameras
from vtwm.world.paper import PaperNetwork
from vtwm.world.paper_loss import PaperObjective
from vtwm.world.testing import conclude
from vtwm.world.validation import Validation

MAX_HORIZON = 100


class WorldModel(RunModule):
    calibration: Calibration
    """What testing judges the model by. A callback sets it."""

    def __init__(
        self,
        layout: dict[str, Any],
        network: str | dict[str, Any] = "residual",
        inputs: Literal["both", "touch", "vision", "shuffled-touch", "shuffled-actions"] = "both",
        lr: float = 5e-3,
        weight_decay: float = 0.2,
        anneal: bool = True,
        horizon: int = HORIZON,
        unroll: int = 20,
        width: int | None = None,
        latent: int | None = None,
        members: int | None = None,
        novel_objects: float = 0.15,
        blind: float = 0.5,
        adapt: bool = True,
        image_size: int = 96,
        image_encoder: str | None = None,
        folds: dict[str, int] | None = None,
        estimate_targets: bool = False,
    ) -> None:
        """Forecasts a robot's signals from past observations and planned actions.

        Args:
            layout: The store's `Layout`, as JSON.
            network: `residual`, the default; `paper`, the study's, which ignores the options after `horizon`;
                or your own subclass of `Dynamics`, as `class_path` and `init_args`.
            inputs: Which senses the model has; `both` uses the cameras where there are any. The shuffled
                variants train and test on another episode's touch or actions.
            lr: AdamW's learning rate. The default network's hidden layers take Muon, at four times this.
            weight_decay: AdamW's weight decay.
            anneal: Warm the learning rate up, then lower it linearly to zero.
            horizon: The steps ahead that are scored and bounded.
            unroll: Where there are actions, some samples in training look this many steps ahead.
            width: Units in each member's encoder; by default 96 with cross-fitting, and else 128.
            latent: Size of each member's recurrent state; by default 48 or 64.
            members: Networks whose forecasts are averaged; by default 4 with cross-fitting, and else 2.
                With 1 there is no cross-fitting.
            novel_objects: Share of samples that get the shifts that the store's symmetries declare.
            blind: Share of samples that lose their cameras, so that the model also works without them.
            adapt: Correct forecasts and their scales by the errors seen so far in an episode.
            image_size: Images are read with at most this many pixels a side.
            image_encoder: A pretrained vision model on the Hugging Face Hub, or its folder, to read images.
            folds: With cross-fitting, the place of each episode's fingerprint in the draw of the folds.
            estimate_targets: Each camera learns to estimate the store's targets, and the network reads those
                estimates. The default config turns it on; a checkpoint that does not name it has it off.
        """
        super().__init__(layout)
        usual = zip((members, width, latent), SIZES[bool(folds)], strict=True)
        members, width, latent = (size if given is None else given for given, size in usual)
        self.save_hyperparameters(logger=False)
        sizes = lr, width, latent, unroll, image_size - 3, members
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
        self.fixed = network == "paper" or self.format1
        """Whether the network is of the study's own signals, and is calibrated as in the study."""
        self.horizon = HORIZON if self.format1 else horizon
        self.label = f"{network if isinstance(network, str) else 'own'}-{inputs}"
        # With folds the validation episodes calibrate, so they choose no checkpoint.
        self.monitor = None if self.folds else "valid/loss"
        self.adapts = adapt and inputs in ("both", "touch") and not self.fixed
        self.scratch = Scratch()
        self._build(blind * (network == "residual" and inputs != "vision"), image_encoder)
        self._name_outputs()

    def _build(self, blind: float, encoder: str | None) -> None:
        settings = self.hparams
        seen = senses.available(self.layout, self.senses, self.fixed)
        self.camera = "image" in seen.signals if self.fixed else seen != senses.without_cameras(seen)
        encoded = [] if self.fixed else senses.with_latents(seen, bool(encoder))
        self.latents = BySignal({name: ImageLatent(seen.shapes[name], encoder) for name in encoded})
        feeling = self.senses != "vision" or self.fixed
        layout = senses.windowed(seen, settings["image_size"], bool(encoder and encoded), feeling)
        estimated = senses.estimable(self.layout) if settings["estimate_targets"] else []
        self.network = build_network(settings, layout, self.camera, estimated)
        self.cameras = [name for name in cameras(layout) if blind and self.network.window.frames]
        """Those that the model can do without."""
        self.views = ["", BLIND] if self.cameras else [""]
        self.objective: Any = ForecastLoss(layout, self.horizon, settings["novel_objects"], blind)
        if isinstance(self.network, PaperNetwork):
            self.objective = PaperObjective(self.network)
        references = self.network.members if self.folds else 1
        self.novelty: Any = (
            StateNovelty(layout) if self.format1 else Novelty(layout, references, self.horizon)
        )

    def _name_outputs(self) -> None:
        outputs = self.network.outputs()
        self.bounded = bounded_signals(self.network)
        self.events = [signal.name for signal in outputs if signal.threshold is not None]
        self.watched = [s.name for s in outputs if s.role == "forecast" and not self.format1]
        """The signals whose errors a robot can see for itself."""
        self.headline = "peak" if "peak" in self.bounded else (self.watched or self.bounded)[0]
        self.alarm_names = ["surprise"] * bool(self.watched) + ["state", "plan"]
        if self.format1:
            self.alarm_names = ["novelty"]

    @property
    def window(self) -> WindowShape:
        """What training reads of each sample."""
        far = "action" in self.layout.signals and isinstance(self.objective, ForecastLoss)
        horizon = max(self.horizon, self.hparams["unroll"] * far)
        return replace(self.network.window, horizon=horizon, other=self.senses.startswith("shuffled"))

    def sampler(self, shape: WindowShape, stride: int = 1, focus: bool = False) -> WindowSampler:
        latents = dict(self.latents.named())
        return WindowSampler(self.layout, shape, stride, focus, self.horizon, latents, self.scratch)

    def inputs(self) -> tuple[str, ...]:
        read = self.sampler(self.network.window).signals
        return tuple(name for name in read if self.layout.signals[name].observed and name not in self.cameras)

    def views_of(self, signals: Container[str]) -> list[str]:
        """The views that can be had of these episodes, the fullest first."""
        return self.views if all(name in signals for name in self.cameras) else [BLIND]

    def setup(self, stage: str) -> None:
        data, members = self.data, self.network.members
        data.require_windows(self.horizon)
        folds = [data.folds[name] % members if data.folds else -1 for name in data.splits["train"]]
        self._folds = torch.tensor(folds, device=data.device)
        if stage == "fit":
            measure(self, data, folds)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.scratch.clear()  # its latents were made with other weights

    def _left_out(self, window: Window) -> Tensor:
        """(members, B) whether a sample of the training split is in a member's own fold."""
        return self._folds[window.episode] == torch.arange(self.network.members, device=self.device)[:, None]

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
        """From the `lasting` alarms of the episode so far, and the unfamiliarity of a `plan`."""
        return Signals(novelty=plan) if self.format1 else lasting | {"plan": plan.maximum(lasting["plan"])}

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
        weight = window.weight * ~self._left_out(window)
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
        hidden = self.network.hidden_layers()
        groups: list[dict[str, Any]] = [
            {"params": [x for x in self.network.parameters() if x not in set(hidden)]}
        ]
        if hidden:
            groups.append({"params": hidden, "orthogonal": True, "lr": 4 * settings["lr"]})
        optimizer = (Muon if hidden else torch.optim.AdamW)(
            groups,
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

    def on_validation_epoch_start(self) -> None:
        self.validation = Validation(self)

    def validation_step(self, window: Window) -> None:
        self.validation.update(window, self._left_out(window) if self.data.valid_split == "train" else None)

    def on_validation_epoch_end(self) -> None:
        shown = (f"{self.bounded[0]}_ratio", f"{self.headline}_ratio")
        for name, value in self.validation.compute().items():
            self.log(f"valid/{name}", value, prog_bar=name in shown, sync_dist=True)

    def on_test_epoch_start(self) -> None:
        data = self.data
        tested = {split: recordings(data.store, data.splits[split]) for split in data.test_splits}
        self.evaluations = {
            split: ForecastEvaluation(self, self.calibration, own, data.eval_stride, ablations=True)
            for split, own in tested.items()
        }

    def test_step(self, window: Window, batch_idx: int, dataloader_idx: int = 0) -> None:
        self.evaluations[self.data.test_splits[dataloader_idx]].update(window)

    def on_test_epoch_end(self) -> None:
        self.results = conclude(self, self.calibration, self.evaluations, self.data)
        del self.evaluations
