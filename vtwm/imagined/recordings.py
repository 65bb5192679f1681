"""What imagination reads of a run's episodes: the numbers, and no images."""

from dataclasses import replace
from pathlib import Path

from torch import Tensor

from vtwm.datamodules.batches import PackedEpisodes
from vtwm.datamodules.samples import WindowShape
from vtwm.datamodules.windows import WindowSampler
from vtwm.episodes.schema import Layout
from vtwm.episodes.store import Store
from vtwm.errors import InputError
from vtwm.module import RunModule
from vtwm.runs import Run
from vtwm.runs.checkpoints import read_checkpoint
from vtwm.world.senses import windowed

MAX_EPISODES, MAX_NUMBERS = 1000, 2**26
"""The most that a transition network is fitted to."""


class Recordings:
    """A run's signals, and the stores that have them. The run's own network is never built."""

    def __init__(self, run: Run) -> None:
        self.run, self.model = run, RunModule(read_checkpoint(run.best)["hyper_parameters"]["layout"])
        whole = self.model.layout
        self.recorded = {name: signal for name, signal in whole.signals.items() if not signal.is_image}
        if "action" not in self.recorded:
            raise InputError(f"{run.root} was trained on episodes with no actions, so nothing can act in it")
        if sum(signal.observed for signal in self.recorded.values()) == 1:
            raise InputError(f"{run.root} observes only images, and imagination has only numbers")
        self.layout = windowed(replace(whole, signals=self.recorded), 0, pretrained=False, feeling=True)
        """With a `peak` for any force."""

    def check(self, layout: Layout, source: Path | str) -> None:
        self.model.check_layout(layout, source)
        if missing := self.recorded.keys() - layout.signals.keys():
            raise InputError(f"{source} lacks {min(missing)}, which the run's episodes have")

    def read(self, store: Store, name: str) -> dict[str, Tensor]:
        """(T, channels) each. `action` has the one that led to each row."""
        signals = WindowSampler(self.layout, WindowShape(lags=(0,)), stride=1).read(store, name)
        signals["action"][0] = signals["action"][:2][-1]  # a zero would be far from any absolute position
        return signals

    def training(self, store: Store) -> PackedEpisodes:
        """The run's training episodes: from `store` if it has them all, and else from the run's own."""
        wanted, root = self.run.fingerprints("train"), self.run.settings()["data"]["root"]
        if not wanted <= (names := self._names(store)).keys() and Path(root).is_dir():
            self.check((store := Store(root)).layout, root)
            names = self._names(store)
        if not wanted <= names.keys():
            raise InputError(
                f"the training episodes of {self.run.root} are not all in {store.root}: "
                f"give the store that it was trained on as `data`, or put it at {root}"
            )
        episodes, numbers = [], 0
        for fingerprint in sorted(wanted)[:MAX_EPISODES]:  # digests, so their order is a random one
            episodes.append(self.read(store, names[fingerprint]))
            if (numbers := numbers + sum(x.numel() for x in episodes[-1].values())) > MAX_NUMBERS:
                break
        return PackedEpisodes.of(episodes)

    def _names(self, store: Store) -> dict[str, str]:
        store.identify_by(self.model.layout)
        return {entry.fingerprint: name for name, entry in store.entries.items()}
