"""What every DataModule does: open a store, split it by trajectory, and serve each split's batches."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from lightning import LightningDataModule
from torch.utils.data import DataLoader

from vtwm.datamodules.batches import Batches, Sampler
from vtwm.datamodules.splits import SplitConfig, names_of_tests, resolve_splits
from vtwm.episodes.store import Store
from vtwm.errors import InputError


def loader(batches: Iterable[Any]) -> DataLoader:
    """Of whole batches: for models this small, collating samples would cost more than the step."""
    # With a generator of its own, it leaves the training order's random numbers alone.
    return DataLoader(batches, batch_size=None, collate_fn=lambda batch: batch, generator=torch.Generator())  # type: ignore[arg-type]


class EpisodeDataModule(LightningDataModule):
    """Subclasses say what a sample is, in `sampler`."""

    def __init__(
        self,
        root: str,
        split: SplitConfig | None = None,
        batch_size: int = 256,
        min_batches: int = 1,
        memory_mb: float = 1024.0,
    ) -> None:
        """Episodes, split by trajectory.

        Args:
            root: The episode store.
            split: How to make the splits that the store lacks.
            batch_size: Samples in a training batch, over all processes.
            min_batches: A small training split repeats until an epoch has this many batches.
            memory_mb: The most that the training split keeps in memory; the others get a quarter of it.
                A larger split is read in parts.
        """
        super().__init__()
        for option, value in {
            "batch_size": batch_size,
            "min_batches": min_batches,
            "memory_mb": memory_mb,
        }.items():
            if value <= 0:
                raise InputError(f"data.{option} must be positive, not {value}")
        self.store = Store(root)
        self.layout = self.store.layout
        self.split_config = split or SplitConfig()
        self.splits = resolve_splits(self.store, self.split_config)
        self.batch_size, self.min_batches, self.memory_mb = batch_size, min_batches, memory_mb

    def sampler(self, training: bool) -> Sampler:
        raise NotImplementedError

    def batches(self, split: str, training: bool = False) -> Batches:
        sampler = self.sampler(training)
        store, names = self.store, self.splits[split]
        samples = sum(len(sampler.starts(store.entries[name].length)) for name in names)
        batches = Batches(
            store,
            names,
            sampler,
            self.batch_size if training else max(self.batch_size, 256),
            shuffle=training,
            memory_mb=self.memory_mb if training else self.memory_mb / 4,
            rank=self.trainer.global_rank if self.trainer else 0,
            world=self.trainer.world_size if self.trainer else 1,
            repeats=math.ceil(self.min_batches / math.ceil((samples or 1) / self.batch_size))
            if training
            else 1,
            keep=split in ("train", "valid"),
            device=self.device,
        )
        return self.require_samples(batches, split)

    def require_samples(self, batches: Batches, split: str) -> Batches:
        if not batches.groups:
            raise InputError(
                f"{batches.store.root}: every episode of split {split} is too short for a sample"
            )
        return batches

    @property
    def device(self) -> torch.device | None:
        return self.trainer.strategy.root_device if self.trainer else None

    def train_dataloader(self) -> Any:
        return loader(self.batches("train", training=True))

    def val_dataloader(self) -> Any:
        return loader(self.batches("valid"))

    @property
    def test_splits(self) -> list[str]:
        """The splits of `test_dataloader`, by `dataloader_idx`."""
        return ["calibration", *names_of_tests(self.splits)]

    def test_dataloader(self) -> Any:
        return [loader(self.batches(split)) for split in self.test_splits]
