"""What imagination reads of a model's episodes: the numbers, and no images."""

from dataclasses import replace

from torch import Tensor

from vtwm.datamodules.samples import WindowShape
from vtwm.datamodules.windows import WindowCutter
from vtwm.episodes.schema import Layout
from vtwm.episodes.store import Store
from vtwm.world.module import WorldModel


def numbers_of(model: WorldModel) -> Layout:
    """As windows carry them: with a `peak` for any force."""
    return replace(model.network.layout, signals=dict(model.network.numeric))


def read(model: WorldModel, store: Store, name: str) -> dict[str, Tensor]:
    """(T, channels) each. `action` has the one that led to each row."""
    return WindowCutter(numbers_of(model), WindowShape(lags=(0,)), stride=1).read(store, name)
