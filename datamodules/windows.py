"""Forecast windows for world models."""

from dataclasses import fields, replace
from typing import Any

import torch
from einops import rearrange
from torch import Tensor

from vtwm.control.task import IMAGE_SIZE
from vtwm.datamodules.base import EpisodeDataModule
from vtwm.datamodules.batches import Cutter, Pack
from vtwm.datamodules.samples import HORIZON, History, Outcome, Window, WindowShape
from vtwm.episodes.schema import Episode, Layout
from vtwm.errors import InputError

TARGETS = [field.name for field in fields(Outcome) if field.name not in ("recorded", "image")]


def resized(image: Tensor) -> Tensor:
    """(T, H, W, 3) uint8 at the size that world models take."""
    if image.shape[1:3] == (IMAGE_SIZE, IMAGE_SIZE):
        return image
    planes = rearrange(image, "t h w c -> t c h w")
    small = torch.nn.functional.interpolate(planes, IMAGE_SIZE, mode="bilinear", antialias=True)
    return rearrange(small, "t c h w -> t h w c")


class WindowCutter(Cutter[Window]):
    """Windows that start every `stride` steps and have the scored horizon inside their episode."""

    def __init__(self, layout: Layout, shape: WindowShape, stride: int, focus: bool = False) -> None:
        self.layout, self.shape, self.stride, self.focus = layout, shape, stride, focus
        self.signals = [signal for signal in layout.signals if signal != "image" or shape.frames]

    def starts(self, length: int) -> range:
        return range(0, length - HORIZON, self.stride)

    def prepare(self, episode: Episode) -> dict[str, Tensor]:
        signals = super().prepare(episode)
        for signal in ("proprio", "action"):
            if signal not in self.layout.shapes:
                signals[signal] = torch.zeros(len(episode), 0)
        # With no faster record, the sampled normal force is the only peak that is known.
        signals.setdefault("peak", signals["force"][:, self.layout.normals])
        if (image := signals.pop("image", None)) is not None and self.shape.frames:
            signals["image"] = resized(image)
        return signals

    def priority(self, pack: Pack, episode: Tensor, start: Tensor) -> Tensor | None:
        """Most windows are idle, and most error is in the few where force changes: draw those more."""
        if not self.focus:
            return None
        force = pack.take("force", pack.rows(episode, start[:, None] + torch.arange(HORIZON + 1)))
        change = (force - force[:, :1]).abs().mean((1, 2))
        return (change / change.mean().clamp(min=1e-9) + 0.15).clamp(max=8)

    def cut(self, pack: Pack, episode: Tensor, start: Tensor, weight: Tensor) -> Window:
        past = start[:, None] - torch.tensor(self.shape.lags)
        ahead = start[:, None] + torch.arange(self.shape.horizon + 1)
        rows = pack.rows(episode, ahead)
        targets = {signal: pack.take(signal, rows) for signal in TARGETS if signal in pack.signals}
        outcome = Outcome(ahead < pack.length[episode, None], **targets)
        history = self._history(pack, episode, past)
        if "image" in pack.signals:
            history.image = pack.take("image", pack.rows(episode, past[:, -self.shape.frames :]))
            if self.shape.future_frames:
                outcome.image = pack.take("image", rows)
        window = Window(history, pack.take("action", rows[:, 1:]), outcome, pack.ids[episode], start, weight)
        if self.shape.other:
            other = (episode + 1) % len(pack.length)
            window.other = self._history(pack, other, past)
            window.other_actions = pack.take("action", pack.rows(other, ahead[:, 1:]))
        return window

    @staticmethod
    def _history(pack: Pack, episode: Tensor, steps: Tensor) -> History:
        rows = pack.rows(episode, steps)
        return History(pack.take("force", rows), pack.take("proprio", rows), pack.take("action", rows))


class WindowDataModule(EpisodeDataModule):
    def __init__(self, stride: int = 1, eval_stride: int = 5, focus: bool = True, **kwargs: Any) -> None:
        """Windows of the shape that the trainer's model asks for.

        Args:
            stride: Steps between the starts of training windows.
            eval_stride: Likewise for validation, calibration and tests. Bounds hold for these starts.
            focus: Draw windows in which force changes more often, and weight them less.
        """
        if min(stride, eval_stride) < 1:
            raise InputError("data.stride and data.eval_stride must be at least 1")
        super().__init__(**kwargs)
        self.stride, self.eval_stride, self.focus = stride, eval_stride, focus

    def cutter(self, training: bool) -> WindowCutter:
        assert self.trainer is not None, "the model says what a window is"
        shape: Any = self.trainer.lightning_module.window
        if training:
            return WindowCutter(self.layout, shape, self.stride, self.focus)
        return WindowCutter(self.layout, replace(shape, horizon=HORIZON, other=True), self.eval_stride)
