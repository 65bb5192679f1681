"""What the project's LightningModules have in common."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning import LightningModule
from lightning.pytorch.plugins import Precision
from lightning.pytorch.utilities import GradClipAlgorithmType

from vtwm.episodes.schema import Layout
from vtwm.errors import InputError
from vtwm.results import Results
from vtwm.scaling import ChannelStatistics


class RunModule(LightningModule):
    """Takes only plain settings, so that its checkpoints load with `weights_only=True`."""

    monitor: str | None = None
    """The validation metric whose minimum picks the checkpoint; None takes the last."""

    label: str
    """A short name of the variant, for W&B groups."""

    def __init__(self, layout: dict[str, Any]) -> None:
        super().__init__()
        self.layout = Layout.from_json(layout)
        self.results = Results()
        """What testing found. Callbacks add to it, and write it to the run folder and W&B."""

    def inputs(self) -> tuple[str, ...]:
        """The signals that the model cannot do without."""
        return tuple(signal for signal in ("force", "proprio", "action") if signal in self.layout.shapes)

    def check_layout(self, other: Layout, source: Path | str) -> None:
        """Refuse data that the model was not built for."""
        facts = {
            f"{s} of shape": (self.layout.shapes[s], other.shapes.get(s))
            for s in self.inputs()
            if s != "image"
        }
        facts["normal forces in channels"] = (self.layout.normals, other.normals)
        if "image" in self.inputs() and "image" not in other.shapes:
            raise InputError(f"the model needs a camera, and {source} has none")
        for fact, (mine, theirs) in facts.items():
            if mine != theirs:
                raise InputError(f"the model takes {fact} {mine}, but {source} has {theirs or 'none'}")
        if self.layout.rate_hz and other.rate_hz and abs(other.rate_hz / self.layout.rate_hz - 1) > 0.05:
            raise InputError(
                f"the model runs at {self.layout.rate_hz:g} Hz, but {source} at {other.rate_hz:g} Hz"
            )

    def on_train_epoch_start(self) -> None:
        # An epoch's randomness depends only on the seed and its number, so resuming changes nothing.
        seed = int(os.environ.get("PL_GLOBAL_SEED", 0))
        torch.manual_seed(int(np.random.SeedSequence([seed, self.current_epoch]).generate_state(1)[0]))

    def on_before_backward(self, loss: torch.Tensor) -> None:
        if not loss.isfinite():
            raise InputError(f"the loss is not finite at step {self.global_step}; try a lower learning rate")

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: Any = None, gradient_clip_algorithm: Any = None
    ) -> None:
        # Mixed precision refuses to clip for a fused optimizer, in case of loss scaling. A CPU has none.
        precision = Precision() if self.device.type == "cpu" else self.trainer.precision_plugin
        algorithm = GradClipAlgorithmType(gradient_clip_algorithm or "norm")
        precision.clip_gradients(optimizer, gradient_clip_val or 0, algorithm)

    def training_statistics(self) -> dict[str, dict[str, list[float]]]:
        """Each `ChannelStatistics` of the model, under its name in the checkpoint."""
        return {
            name: {fact: values.tolist() for fact, values in part.named_buffers()}
            for name, part in self.named_modules()
            if isinstance(part, ChannelStatistics)
        }

    def on_test_start(self) -> None:
        self.results = Results()

    @property
    def data(self) -> Any:
        """The trainer's DataModule."""
        return self.trainer.datamodule  # type: ignore[attr-defined]
