"""Labelled GelSight frames, each with its press's view of the gel at rest."""

from dataclasses import dataclass

import torch
from torch import Tensor

from vtwm.datamodules.base import EpisodeDataModule
from vtwm.datamodules.batches import PackedEpisodes, Sampler
from vtwm.episodes.presses import frame_numbers
from vtwm.episodes.schema import Episode


@dataclass
class Frames:
    image: Tensor
    """(B, 64, 48, 3) uint8"""
    rest: Tensor
    """(B, 64, 48, 3) uint8"""
    force: Tensor
    """(B, axes) N"""
    episode: Tensor
    """(B,) the press's place in its split."""
    frame: Tensor
    """(B,) the frame's number in its recording."""


class FrameSampler(Sampler[Frames]):
    signals = ("image",)

    def starts(self, length: int) -> range:
        return range(1, length)

    def prepare(self, episode: Episode) -> dict[str, Tensor]:
        return super().prepare(episode) | {"frame": torch.from_numpy(frame_numbers(episode))}

    def sample(self, packed: PackedEpisodes, episode: Tensor, start: Tensor, weight: Tensor) -> Frames:
        first = packed.first[episode]
        image, force, frame = (packed.take(signal, first + start) for signal in ("image", "force", "frame"))
        return Frames(image, packed.take("image", first), force, packed.ids[episode], frame)


class FrameDataModule(EpisodeDataModule):
    """Every labelled frame of every press, split by whole press."""

    def sampler(self, training: bool) -> FrameSampler:
        return FrameSampler()
