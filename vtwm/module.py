"""What the project's LightningModules have in common."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from lightning import LightningModule
from lightning.pytorch.plugins import Precision
from lightning.pytorch.utilities import GradClipAlgorithmType, move_data_to_device

from vtwm.episodes.schema import Layout
from vtwm.errors import InputError
from vtwm.results import Results
from vtwm.scaling import ChannelStatistics

B = TypeVar("B")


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
        self.losses_sum: torch.Tensor | float = 0.0

    def inputs(self) -> tuple[str, ...]:
        """The signals that the model cannot do without."""
        return tuple(signal for signal in ("force", "proprio", "action") if signal in self.layout.shapes)

    def check_layout(self, other: Layout, source: Path | str) -> None:
        """Refuse data that the model was not built for."""
        self.check_shapes(other.shapes, source)
        for name in self.layout.signals.keys() & other.signals.keys():
            mine, theirs = self.layout.signals[name], other.signals[name]
            if mine.is_image and not theirs.is_image:
                raise InputError(f"the model takes {name} as an image, but {source} has numbers")
            if mine.unit != theirs.unit:
                units = mine.unit or "no unit", theirs.unit or "none"
                raise InputError(f"the model takes {name} in {units[0]}, but {source} has {units[1]}")
            if mine.channels != theirs.channels and sorted(mine.channels) == sorted(theirs.channels):
                orders = ", ".join(mine.channels), ", ".join(theirs.channels)
                raise InputError(f"the model takes {name} as {orders[0]}, but {source} has {orders[1]}")
        if "force" in self.layout.signals and self.layout.normals != other.normals:
            raise InputError(
                f"the model takes normal forces in channels {self.layout.normals}, "
                f"but {source} has {other.normals or 'none'}"
            )
        ours, found = self.layout.rate_hz, other.rate_hz
        if bool(ours) != bool(found) or (ours and found and abs(found / ours - 1) > 0.05):
            rates = [f"{rate:g} Hz" if rate else "an unknown rate" for rate in (ours, found)]
            advice = "" if ours and found else "; give `rate_hz` in the maps of both imports"
            raise InputError(f"the model runs at {rates[0]}, but {source} at {rates[1]}{advice}")

    def check_shapes(self, shapes: Mapping[str, tuple[int, ...]], source: Path | str) -> None:
        """Of a step of each signal. Images may have any size."""
        for name, signal in self.layout.signals.items():
            if name not in shapes and name not in self.inputs():
                continue
            if signal.is_image and name not in shapes:
                sensor = "a camera" if signal.kind == "camera" else "a tactile image"
                raise InputError(f"the model needs {sensor}, and {source} has none named {name}")
            if not signal.is_image and shapes.get(name) != signal.shape:
                found = shapes.get(name, "none")
                raise InputError(f"the model takes {name} of shape {signal.shape}, but {source} has {found}")

    def on_device(self, batch: B) -> B:
        return batch if self.device.type == "cpu" else move_data_to_device(batch, self.device)

    def on_train_epoch_start(self) -> None:
        # An epoch's randomness depends only on the seed and its number, so resuming changes nothing.
        seed = int(os.environ.get("PL_GLOBAL_SEED", 0))
        torch.manual_seed(int(np.random.SeedSequence([seed, self.current_epoch]).generate_state(1)[0]))

    def on_before_backward(self, loss: torch.Tensor) -> None:
        self.losses_sum = self.losses_sum + loss.detach()

    def require_finite_loss(self) -> None:
        """Between steps the host does not look, as it would have to wait for the device."""
        total, self.losses_sum = self.losses_sum, 0.0
        if not math.isfinite(total):
            raise InputError(f"the loss is not finite by step {self.global_step}; try a lower learning rate")

    def on_validation_start(self) -> None:
        self.require_finite_loss()

    def on_train_epoch_end(self) -> None:
        self.require_finite_loss()

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: Any = None, gradient_clip_algorithm: Any = None
    ) -> None:
        # Mixed precision refuses to clip for a fused optimizer, in case of loss scaling. Only float16 has it.
        precision = self.trainer.precision_plugin if self.trainer.precision == "16-mixed" else Precision()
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
