"""Forecast windows for world models."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from einops import rearrange
from torch import Tensor

from vtwm.datamodules.base import EpisodeDataModule, loader
from vtwm.datamodules.batches import Batches, Loaded, PackedEpisodes, Sampler
from vtwm.datamodules.samples import HORIZON, Signals, Window, WindowShape
from vtwm.datamodules.scratch import Scratch
from vtwm.datamodules.splits import cross_fitted, names_of_tests
from vtwm.episodes.schema import Episode, Layout
from vtwm.episodes.store import Store
from vtwm.errors import InputError

LATENT = "_latent"
"""Ends the name of an image's latent, which windows carry like any vector."""
LARGEST = 1e12
"""Squares of larger numbers, and their sums, come near the end of single precision."""


def resized(images: Tensor, size: tuple[int, int]) -> Tensor:
    """(T, H, W, 3) uint8 at another height and width."""
    if images.shape[1:3] == size:
        return images
    planes = rearrange(images, "t h w c -> t c h w")
    small = torch.nn.functional.interpolate(planes, size, mode="bilinear", antialias=True)
    return rearrange(small, "t c h w -> t h w c")


def sampled_peak(force: Tensor, layout: Layout) -> Tensor:
    """(..., C) N → (..., fingers): the normal forces, or one sensor's magnitude."""
    if layout.normals:
        return torch.stack([force[..., channel] for channel in layout.normals], dim=-1)
    return force.norm(dim=-1, keepdim=True)


class WindowSampler(Sampler[Window]):
    """Windows that start every `stride` steps and have `scored` steps ahead inside their episode."""

    def __init__(
        self,
        layout: Layout,
        shape: WindowShape,
        stride: int,
        focus: bool = False,
        scored: int = HORIZON,
        latents: dict[str, Callable[[Tensor], Tensor]] | None = None,
        scratch: Scratch | None = None,
    ) -> None:
        """`latents` has, for some images, the function from frames to (T, size). `scratch` keeps both
        those and shrunk frames."""
        self.layout, self.shape, self.stride, self.focus, self.scored = layout, shape, stride, focus, scored
        self.latents, self.scratch = latents or {}, scratch
        self.sizes = shape.sizes if shape.frames else {}
        self.targets = {"peak", *(name for name, signal in layout.signals.items() if not signal.observed)}
        self.signals = [
            name
            for name, signal in layout.signals.items()
            if not signal.is_image or name in self.sizes or name in self.latents
        ]

    def starts(self, length: int) -> range:
        return range(0, length - self.scored, self.stride)

    def read(self, store: Store, name: str) -> dict[str, Tensor]:
        """Frames that shrink or have a latent are never all in memory at their stored size."""
        shapes = store.layout.shapes
        costly = [
            image
            for image in shapes
            if image in self.latents or self.sizes.get(image, shapes[image][:2]) != shapes[image][:2]
        ]
        rest = [signal for signal in self.signals if signal in shapes and signal not in costly]
        signals = {"action": torch.zeros(store.entries[name].length, 0)}
        if rest:
            signals = self.prepare(store.read(name, rest))
        for image in costly:
            make, key = (
                partial(self._read_image, store, name, image),
                (store.root, name, image, bool(self.sizes)),
            )
            signals |= self.scratch.get(key, make) if self.scratch else make()
        return signals

    def _read_image(self, store: Store, name: str, image: str) -> dict[str, Tensor]:
        parts = [self._image(image, torch.from_numpy(frames)) for frames in store.frames(name, image)]
        return {key: torch.cat([part[key] for part in parts]) for key in parts[0]}

    def _image(self, name: str, frames: Tensor) -> dict[str, Tensor]:
        latent = {name + LATENT: self.latents[name](frames)} if name in self.latents else {}
        return latent | ({name: resized(frames, self.sizes[name])} if name in self.sizes else {})

    def prepare(self, episode: Episode) -> dict[str, Tensor]:
        signals = {"action": torch.zeros(len(episode), 0)}
        for name, values in super().prepare(episode).items():
            if values.dtype == torch.uint8:
                signals |= self._image(name, values)
            elif name in self.signals:
                if (largest := float(values.abs().max())) > LARGEST:
                    raise InputError(
                        f"episode {episode.name}: {name} reaches {largest:.3g}, which no sensor reads"
                    )
                signals[name] = values.flatten(1)
        if "force" in signals and "peak" not in signals:  # the only peak that is known, with no faster record
            signals["peak"] = sampled_peak(signals["force"], self.layout)
        return signals

    def priority(self, packed: PackedEpisodes, episode: Tensor, start: Tensor) -> Tensor | None:
        """Where most windows are idle, most error is in the few where signals change: draw those more."""
        forecast = [name for name, signal in self.layout.signals.items() if signal.role == "forecast"]
        if not self.focus or not forecast:
            return None
        changes = []
        for name in (name + LATENT * (name in self.latents) for name in forecast):
            now = packed.take(name, packed.first[episode] + start)
            ahead = (packed.rows(episode, start[:, None] + k + 1)[:, 0] for k in range(self.scored))
            change = torch.stack([(packed.take(name, rows) - now).abs().mean(1) for rows in ahead]).mean(0)
            changes.append(change / change.mean().clamp(min=1e-9))
        change = torch.stack(changes).mean(0)
        return (change + 0.1 + 3 * change.median()).clamp(max=8)

    def sample(self, packed: PackedEpisodes, episode: Tensor, start: Tensor, weight: Tensor) -> Window:
        past = start[:, None] - torch.tensor(self.shape.lags).to(start.device, non_blocking=True)
        ahead = start[:, None] + torch.arange(self.shape.horizon + 1, device=start.device)
        rows, images = packed.rows(episode, ahead), [name for name in self.sizes if name in packed.signals]
        later = [name for name in packed.signals if name not in ("action", "state", *images)]
        outcome = Signals({name: packed.take(name, rows) for name in later})
        history = self._history(packed, episode, past, images)
        for name in images * self.shape.future_frames:
            outcome[name] = packed.take(name, rows)
        actions, recorded = packed.take("action", rows[:, 1:]), ahead < packed.length[episode, None]
        window = Window(history, actions, outcome, recorded, packed.ids[episode], start, weight)
        if self.shape.other:
            other = (episode + 1) % len(packed.length)
            felt = [name for name in images if self.layout.signals[name].kind == "tactile"]
            window.other = self._history(packed, other, past, felt)
            window.other_actions = packed.take("action", packed.rows(other, ahead[:, 1:]))
        return window

    def _history(self, packed: PackedEpisodes, episode: Tensor, steps: Tensor, images: list[str]) -> Signals:
        rows, hidden = packed.rows(episode, steps), {"state", *self.targets, *self.sizes}
        history = Signals({name: packed.take(name, rows) for name in packed.signals if name not in hidden})
        history |= {name: packed.take(name, rows[:, -self.shape.frames :]) for name in images}
        return history | {"step": steps[:, -1:, None].float()}


class Trajectories(Batches[Window]):
    """Every window in order, an episode to a batch, as a robot meets them.

    A long episode takes several batches. Each begins with those windows of the one before it that end
    in it, so that their errors can be scored as their outcomes arrive.
    """

    sampler: WindowSampler

    def __init__(self, store: Store, names: list[str], sampler: WindowSampler, **options: Any) -> None:
        super().__init__(store, names, sampler, batch_size=256, **options)

    def _batches(self, group: Any) -> int:
        return int((-(-self.counts[group] // self.batch_size)).sum())

    def _group_batches(self, loaded: Loaded, generator: torch.Generator) -> Iterator[Window]:
        for episode, count in enumerate(self.counts[loaded.group].tolist()):
            for first in range(0, count, self.batch_size):
                steps = max(first - self.sampler.scored, 0), min(first + self.batch_size, count)
                start = torch.arange(*steps, device=self.device)
                yield self.sampler.sample(
                    loaded.packed, torch.full_like(start, episode), start, start * 0 + 1.0
                )


class WindowDataModule(EpisodeDataModule):
    def __init__(self, stride: int = 1, eval_stride: int = 5, focus: bool = True, **kwargs: Any) -> None:
        """Windows of the shape that the trainer's model asks for.

        Args:
            stride: Steps between the starts of training windows.
            eval_stride: Likewise for the errors of validation and tests. It does not touch the bounds.
            focus: Draw windows in which the forecast signals change more often, and weight them less.
        """
        if min(stride, eval_stride) < 1:
            raise InputError("data.stride and data.eval_stride must be at least 1")
        super().__init__(**kwargs)
        self.stride, self.eval_stride, self.focus = stride, eval_stride, focus
        self.folds: dict[str, int] = {}
        """With cross-fitting, a number for each episode that calibrates. A group's episodes share it."""

    def cross_fit(self, known: Mapping[str, int]) -> None:
        """Let the training episodes calibrate too, unless enough others are set aside for that.

        A model that has cross-fitted always does: its `known` fingerprints keep their numbers, and their
        groups join them.
        """
        self.splits, drawn = cross_fitted(self.store, self.splits, self.split_config, always=bool(known))
        codes = {name: self.store.entries[name].fingerprint for name in drawn}
        kept = {drawn[name]: known[code] for name, code in codes.items() if code in known}
        self.folds = {name: known.get(codes[name], kept.get(place, place)) for name, place in drawn.items()}

    def require_windows(self, horizon: int) -> None:
        """Before training, not after it."""
        for split, names in (self.splits | {"calibration": self.calibration_episodes}).items():
            if all(self.store.entries[name].length <= horizon for name in names):
                raise InputError(
                    f"{self.store.root}: every episode of split {split} is too short for a sample, "
                    f"which takes {horizon + 1} observations"
                )

    def sampler(self, training: bool) -> WindowSampler:
        assert self.trainer is not None, "the model says what a window is"
        model: Any = self.trainer.lightning_module
        if training:
            return model.sampler(model.window, self.stride, self.focus)
        return model.sampler(replace(model.window, horizon=model.horizon), self.eval_stride)

    @property
    def valid_split(self) -> str:
        """With no episodes set aside, each of the training episodes validates the member that left it out."""
        return "valid" if "valid" in self.splits else "train"

    def val_dataloader(self) -> Any:
        return loader(self.batches(self.valid_split))

    @property
    def calibration_episodes(self) -> list[str]:
        return list(self.folds) or self.splits["calibration"]

    @property
    def test_splits(self) -> list[str]:
        return names_of_tests(self.splits)

    def trajectories(self, names: list[str]) -> Trajectories:
        """All processes get all of them, so that their calibrations agree."""
        assert self.trainer is not None
        model: Any = self.trainer.lightning_module
        sampler = model.sampler(replace(model.window, horizon=model.horizon, other=True))
        return Trajectories(self.store, names, sampler, memory_mb=self.memory_mb / 4, device=self.device)

    def test_dataloader(self) -> Any:
        return [loader(self.trajectories(self.splits[split])) for split in self.test_splits]
