"""Windows of recordings, for training the study's policies."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.utils.data import IterableDataset

from vtwm.datamodules.base import EpisodeDataModule, loader
from vtwm.datamodules.batches import Batches, PackedEpisodes
from vtwm.datamodules.samples import Window, WindowShape
from vtwm.datamodules.splits import names_of_tests
from vtwm.datamodules.windows import WindowSampler
from vtwm.episodes.schema import Layout
from vtwm.errors import InputError
from vtwm.tasks.lift import spec


@dataclass
class Start(Window):
    state: Tensor | None = None
    """(B, S) what the policy makes of the episode so far."""


class StartSampler(WindowSampler):
    """Windows at the given steps, each with a state that is worked out once."""

    def __init__(
        self,
        layout: Layout,
        shape: WindowShape,
        steps: range,
        states: Callable[[PackedEpisodes], Tensor] | None = None,
    ) -> None:
        """`states` gives (rows, S) for all episodes. It has seen the camera, which then need not be kept."""
        super().__init__(layout, shape, steps.step)
        self.steps, self.states = steps, states

    def starts(self, length: int) -> range:
        return range(self.steps.start, min(self.steps.stop, length - 1), self.steps.step)

    def complete(self, packed: PackedEpisodes) -> None:
        if self.states:
            packed.signals["state"] = self.states(packed)
            packed.signals.pop("image", None)

    def sample(self, packed: PackedEpisodes, episode: Tensor, start: Tensor, weight: Tensor) -> Start:
        state = packed.signals["state"][packed.first[episode] + start] if self.states else None
        return Start(**vars(super().sample(packed, episode, start, weight)), state=state)


class Updates(IterableDataset):
    """An epoch of a fixed number of batches."""

    def __init__(self, count: int, batches: Batches) -> None:
        self.count, self.batches = count, batches

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Start]:
        yield from itertools.islice(itertools.chain.from_iterable(itertools.repeat(self.batches)), self.count)


class ControlDataModule(EpisodeDataModule):
    def __init__(self, root: str | None = None, updates: int = 500, **kwargs: Any) -> None:
        """The samples that the trainer's policy asks for.

        Args:
            root: The recordings; by default those that the world model was trained on.
            updates: Batches in an epoch.
        """
        if updates < 1:
            raise InputError("data.updates must be at least 1")
        super().__init__(root=str(root), **kwargs)
        spec.require_standard(self.layout, f"a policy of {root}")
        if min(entry.length for entry in self.store.entries.values()) <= spec.CONTROL_START + 1:
            raise InputError(
                f"{root} has episodes that end before step {spec.CONTROL_START}, where control begins"
            )
        self.updates = updates

    def sampler(self, training: bool) -> StartSampler:
        assert self.trainer is not None, "the policy says what a sample is"
        module: Any = self.trainer.lightning_module
        return module.cutter(training)

    def train_dataloader(self) -> Any:
        return loader(Updates(self.updates, self.batches("train", training=True)))

    @property
    def test_splits(self) -> list[str]:
        return names_of_tests(self.splits)
