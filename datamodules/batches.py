"""Batches cut from episodes by array indexing, with a bounded number of episodes in memory."""

import math
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import IterableDataset

from vtwm.episodes.schema import Episode
from vtwm.episodes.store import Store
from vtwm.parallel import threaded

B = TypeVar("B")
SAMPLE_BYTES = 150
"""What indexing and drawing a sample takes. It outweighs a recording of few channels."""
MAX_ROWS = 2**24
"""The most that `torch.multinomial` draws from."""


def moved(values: Tensor, device: torch.device) -> Tensor:
    """From pinned memory, so that the host does not wait for a GPU."""
    return (values.pin_memory() if device.type == "cuda" else values).to(device, non_blocking=True)


@dataclass
class PackedEpisodes:
    """Episodes laid end to end."""

    signals: dict[str, Tensor]
    """(rows, ...) each. Row t of `action` is the action that led to observation t; zero at the start."""
    first: Tensor
    """(E,) each episode's first row."""
    length: Tensor
    """(E,) each episode's number of rows."""
    ids: Tensor
    """(E,) each episode's place in its split."""

    @classmethod
    def of(cls, episodes: Sequence[dict[str, Tensor]]) -> "PackedEpisodes":
        """From what `Sampler.prepare` gives."""
        length = torch.tensor([len(episode["action"]) for episode in episodes])
        signals = {name: torch.cat([episode[name] for episode in episodes]) for name in episodes[0]}
        return cls(signals, length.cumsum(0) - length, length, torch.arange(len(length)))

    def rows(self, episode: Tensor, steps: Tensor) -> Tensor:
        """The rows of `steps` (B, K) in `episode` (B,). Past either end of an episode, that end repeats."""
        return self.first[episode, None] + steps.clamp(min=0).minimum(self.length[episode, None] - 1)

    def to(self, device: torch.device) -> "PackedEpisodes":
        if device == self.first.device:
            return self
        signals = {name: moved(values, device) for name, values in self.signals.items()}
        return PackedEpisodes(
            signals, *(moved(values, device) for values in (self.first, self.length, self.ids))
        )

    def take(self, signal: str, rows: Tensor) -> Tensor:
        return self.signals[signal].index_select(0, rows.flatten()).unflatten(0, rows.shape)


class Sampler(Generic[B]):
    """Says what a sample is: a window, a transition or a frame."""

    signals: Collection[str]
    """What to read from the store."""

    def starts(self, length: int) -> range:
        """The steps at which an episode of `length` observations has a sample."""
        return range(length)

    def read(self, store: Store, name: str) -> dict[str, Tensor]:
        return self.prepare(store.read(name, self.signals))

    def prepare(self, episode: Episode) -> dict[str, Tensor]:
        """An episode's signals as they are kept in memory, each with a row for every observation."""
        signals = {name: torch.from_numpy(values) for name, values in episode.signals().items()}
        if "action" in signals:
            signals["action"] = torch.nn.functional.pad(signals["action"], (0, 0, 1, 0))
        return signals

    def complete(self, packed: PackedEpisodes) -> None:
        """Add signals that are quicker to work out for many episodes at once."""

    def priority(self, packed: PackedEpisodes, episode: Tensor, start: Tensor) -> Tensor | None:
        """How often to draw each sample in training, or None to take each once an epoch."""
        return None

    def sample(self, packed: PackedEpisodes, episode: Tensor, start: Tensor, weight: Tensor) -> B:
        """The batch of samples at `start` (B,) in `episode` (B,). `weight` (B,) undoes the priority."""
        raise NotImplementedError


class Loaded(NamedTuple):
    """A group of episodes on the device, with their samples, (N,) each."""

    group: np.ndarray
    packed: PackedEpisodes
    episode: Tensor
    start: Tensor
    weight: Tensor
    priority: Tensor | None
    """On the host, which draws them."""


class Batches(IterableDataset, Generic[B]):
    """One split's batches. Each process of `world` gets its part of every batch, with none repeated.

    Episodes lie on `device`, where batches are cut. With `keep`, a split within `memory_mb` stays there.
    A larger one comes in groups of half that, and the next is read while one is used.
    Training order comes from torch's global generator. `repeats` lengthens a training epoch.
    """

    def __init__(
        self,
        store: Store,
        names: Sequence[str],
        sampler: Sampler[B],
        batch_size: int,
        shuffle: bool = False,
        memory_mb: float = 1024,
        rank: int = 0,
        world: int = 1,
        repeats: int = 1,
        keep: bool = False,
        device: torch.device | None = None,
    ) -> None:
        self.store, self.names, self.sampler, self.batch_size = store, names, sampler, batch_size
        self.shuffle, self.rank, self.world, self.repeats = shuffle, rank, world, repeats
        self.keep, self.device = keep, device or torch.device("cpu")
        self.lengths = np.array([store.entries[name].length for name in names], dtype=int)
        self.counts = np.array([len(sampler.starts(length)) for length in self.lengths], dtype=int)
        usable = np.flatnonzero(self.counts)
        self.groups: list[np.ndarray] = []
        if len(usable):
            row_bytes = sum(values[0].nbytes for values in self._read(usable[0]).values())
            row_bytes += SAMPLE_BYTES * self.counts[usable].sum() / self.lengths[usable].sum()
            rows = min(memory_mb * 2**20 / row_bytes, MAX_ROWS)
            self.groups = self._divide(usable, rows if self.lengths[usable].sum() <= rows else rows / 2)
        self._kept: Loaded | None = None

    def _divide(self, usable: np.ndarray, rows: float) -> list[np.ndarray]:
        """Groups of at most `rows` rows, or of one episode."""
        count = max(math.ceil(self.lengths[usable].sum() / rows), 1)
        while True:
            count = min(count, len(usable))
            # Dealt like cards, so that each training group spans the split whatever its order.
            dealt = [usable[i::count] for i in range(count)]
            groups = dealt if self.shuffle else np.array_split(usable, count)
            if all(len(group) == 1 or self.lengths[group].sum() <= rows for group in groups):
                return groups
            count = math.ceil(1.1 * count)

    def __len__(self) -> int:
        return sum(map(self._batches, self.groups))

    def _batches(self, group: np.ndarray) -> int:
        return math.ceil(self.counts[group].sum() * self.repeats / self.batch_size)

    def __iter__(self) -> Iterator[B]:
        generator = torch.Generator()
        order = list(range(len(self.groups)))
        if self.shuffle:
            generator.manual_seed(int(torch.randint(2**62, ())))
            order = torch.randperm(len(order), generator=generator).tolist()
        if len(order) == 1:
            loaded = self._kept or self._load(self.groups[0])
            self._kept = loaded if self.keep else None
            yield from self._group_batches(loaded, generator)
            return
        with ThreadPoolExecutor(1) as reader:
            loads = (reader.submit(self._load, self.groups[index]) for index in order)
            coming = next(loads, None)
            while coming:
                loaded = coming.result()
                coming = next(loads, None)
                yield from self._group_batches(loaded, generator)

    def _group_batches(self, loaded: Loaded, generator: torch.Generator) -> Iterator[B]:
        group, packed, episode, start, weight, priority = loaded
        draws = len(start) * self.repeats
        if priority is not None:
            chosen = torch.multinomial(priority, draws, replacement=True, generator=generator)
        elif self.shuffle:
            chosen = torch.randperm(draws, generator=generator) % len(start)
        else:
            chosen = torch.arange(draws)
        for batch in moved(chosen, self.device).tensor_split(self._batches(group)):
            mine = batch.tensor_split(self.world)[self.rank]
            yield self.sampler.sample(packed, episode[mine], start[mine], weight[mine])

    def _read(self, index: int) -> dict[str, Tensor]:
        return self.sampler.read(self.store, self.names[index])

    def _load(self, group: np.ndarray) -> Loaded:
        length = torch.from_numpy(self.lengths[group])
        first = length.cumsum(0) - length
        signals: dict[str, Tensor] = {}
        # One thread reads while this one copies. HDF5 takes no more than one.
        for row, episode_signals in zip(first.tolist(), threaded(self._read, group, 1, 2), strict=True):
            for name, values in episode_signals.items():
                if name not in signals:
                    signals[name] = values.new_empty((int(length.sum()), *values.shape[1:]))
                signals[name][row : row + len(values)] = values
        packed = PackedEpisodes(signals, first, length, torch.from_numpy(group))
        self.sampler.complete(packed)
        episode = torch.repeat_interleave(torch.from_numpy(self.counts[group]))
        starts = map(self.sampler.starts, length.tolist())
        start = torch.cat([torch.arange(each.start, each.stop, each.step) for each in starts])
        priority = self.sampler.priority(packed, episode, start) if self.shuffle else None
        weight = torch.ones(len(start)) if priority is None else priority.mean() / priority
        episode, start, weight = (moved(values, self.device) for values in (episode, start, weight))
        return Loaded(group, packed.to(self.device), episode, start, weight, priority)
