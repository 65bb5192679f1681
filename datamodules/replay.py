"""A replay buffer on the training device, which grows between epochs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from lightning import LightningDataModule
from torch import Tensor
from torch.nn import functional as F
from torch.utils.data import IterableDataset

from vtwm.datamodules.base import loader
from vtwm.datamodules.samples import Signals, Window
from vtwm.datamodules.splits import SplitConfig, resolve_splits
from vtwm.episodes.store import Store
from vtwm.errors import InputError


class Buffer:
    """Episodes end to end. `rows` has (N, ...) for each name, and `starts` those that an action follows."""

    def __init__(self) -> None:
        self.rows, self.size, self.episodes = Signals(), 0, 0
        self.starts = torch.zeros(0, dtype=torch.long)
        self.newest = slice(0)
        """Of `starts`."""
        self.returns, self.lengths = torch.zeros(0, 2), torch.zeros(0, dtype=torch.long)
        """Of each episode: the sums of its rewards and of its costs, and its rows."""

    def best(self, count: int, costs: float) -> Tensor:
        """The `starts` of the `count` episodes that earned most, if the share `costs` of costs counts."""
        returns = self.returns @ torch.tensor([1.0, 1 - costs])
        chosen = returns >= returns.topk(min(count, self.episodes)).values[-1]
        return self.starts[chosen.repeat_interleave(self.lengths - 1).to(self.starts.device)]

    def strain(self, episodes: slice) -> float:
        """The mean over the rows of some episodes to which it applies, or 0."""
        first, stop, _ = episodes.indices(self.episodes)
        values = self.rows["/strain"][int(self.lengths[:first].sum()) : int(self.lengths[:stop].sum())]
        return float(values.sum() / values.count_nonzero().clamp(min=1))

    def add(self, episodes: Sequence[Signals], device: torch.device) -> None:
        lengths = torch.tensor([len(each.action) for each in episodes])
        ends = self.size + lengths.cumsum(0)
        new = Signals({name: torch.cat([each[name] for each in episodes]) for name in episodes[0]})
        new |= {
            "/first": (ends - lengths).repeat_interleave(lengths),
            "/last": (ends - 1).repeat_interleave(lengths),
        }
        numbers = torch.arange(self.size, end := int(ends[-1]))
        for name, values in new.items():
            held = self.rows.get(name, values[:0].to(device))
            if len(held) < end:  # with room to spare, so that adding stays linear in time
                held = self.rows[name] = F.pad(held, (0, 0) * (held.ndim - 1) + (0, 3 * end // 2 - len(held)))
            held[self.size : end] = values
        self.size, self.episodes, self.newest = (
            end,
            self.episodes + len(episodes),
            slice(len(self.starts), None),
        )
        self.starts = torch.cat([self.starts.to(device), numbers[numbers < new["/last"]].to(device)])
        sums = torch.tensor([[each[name][1:].sum() for name in ("/reward", "/cost")] for each in episodes])
        self.returns = torch.cat([self.returns, sums])
        self.lengths = torch.cat([self.lengths, lengths])


@dataclass
class Transitions:
    """B starts in a buffer, from which a module takes what it needs."""

    rows: Any
    start: Tensor
    """(B,) The first `imitated` are from the best episodes."""
    imitated: int = 0

    def take(self, name: str, at: Tensor) -> Tensor:
        return self.rows[name].index_select(0, at.flatten()).unflatten(0, at.shape)

    def ahead(self, steps: int) -> tuple[Tensor, Tensor]:
        """(B, 1 + steps) each: the present and future rows, and whether each lies within its episode."""
        wanted = self.start[:, None] + torch.arange(steps + 1, device=self.start.device)
        last = self.rows["/last"][self.start, None]
        return wanted.minimum(last), wanted <= last

    def window(self, read: Sequence[str], scored: Sequence[str], lags: Tensor, steps: int) -> Window:
        rows, start = self.rows, self.start
        past = (start[:, None] - lags).maximum(rows["/first"][start, None])
        future, recorded = self.ahead(steps)
        history, outcome = (
            Signals({n: self.take(n, at) for n in names}) for names, at in ((read, past), (scored, future))
        )
        return Window(history, rows["action"][future[:, 1:]], outcome, recorded, start, start, recorded[:, 0])


class Draws(IterableDataset):
    """An epoch of batches. Some of each is from the best episodes, and some from the newest."""

    def __init__(self, data: "ReplayDataModule") -> None:
        self.data = data

    def __len__(self) -> int:
        return self.data.updates

    def __iter__(self) -> Iterator[Transitions]:
        data, buffer = self.data, self.data.buffer
        assert data.trainer is not None
        size, starts = data.batch_size // data.trainer.world_size, buffer.starts
        shown = round(size * data.imitated_share)
        parts = [
            (data.imitated, shown),
            (starts[buffer.newest], size // 16),
        ]
        parts.append((starts, size - shown - size // 16))
        generator = torch.Generator().manual_seed(int(torch.randint(2**31, ())) + data.trainer.global_rank)
        drawn = [x[torch.randint(len(x), (len(self), n), generator=generator)] for x, n in parts if n]
        yield from (Transitions(buffer.rows, start, shown) for start in torch.cat(drawn, dim=1))


class ReplayDataModule(LightningDataModule):
    def __init__(
        self,
        root: str | None = None,
        split: SplitConfig | None = None,
        updates: int = 400,
        batch_size: int = 256,
    ) -> None:
        """Transitions of the episodes that training executes, and of any recordings.

        Args:
            root: A store, whose training split serves as demonstrations.
            split: How to make the splits that the store lacks.
            updates: Batches in an epoch, which is a round.
            batch_size: Samples in a batch, over all processes.
        """
        super().__init__()
        if updates < 1 or batch_size < 16:
            raise InputError("data.updates must be at least 1, and data.batch_size at least 16")
        self.store = Store(root) if root else None
        self.splits = resolve_splits(self.store, split or SplitConfig()) if self.store else {}
        self.updates, self.batch_size = updates, batch_size
        self.buffer = Buffer()

    def imitate(self, share: float, episodes: int, costs: float = 1.0) -> None:
        """Draw this `share` of each batch from `Buffer.best`, for the round that begins."""
        self.imitated_share, self.imitated = share, self.buffer.best(episodes, costs)

    def train_dataloader(self) -> Any:
        return loader(Draws(self))

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch  # the buffer is there already
