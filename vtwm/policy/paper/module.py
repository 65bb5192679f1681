"""What the LightningModules of policies share."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor
from torchmetrics import MeanMetric

from vtwm.control.policy import Policy
from vtwm.datamodules.control import Start, StartSampler
from vtwm.episodes.store import Store
from vtwm.errors import InputError
from vtwm.module import RunModule
from vtwm.results import Table
from vtwm.tasks.lift import spec
from vtwm.world.module import WorldModel


def world_model(world: dict[str, Any]) -> WorldModel:
    """Untrained, from the settings that a policy keeps of its world model."""
    model = WorldModel(**{name: value for name, value in world.items() if name not in ("digest", "margins")})
    spec.require_standard(model.layout, "a policy's world model")
    if model.latents:
        raise InputError("a policy's world model can neither forecast images nor have a pretrained encoder")
    return model


class PolicyModule(RunModule):
    policy: Policy
    """The one that is handed over."""

    def __init__(self, layout: dict[str, Any]) -> None:
        super().__init__(layout)
        self.means: dict[str, MeanMetric] = defaultdict(
            lambda: MeanMetric(nan_strategy="disable").to(self.device)
        )

    def cutter(self, training: bool) -> StartSampler:
        raise NotImplementedError

    def measure(self, batch: Start) -> dict[str, Tensor]:
        """What validation and testing average, (B,) each."""
        raise NotImplementedError

    def adopt(self, world: WorldModel, store: Store) -> None:
        """Take the weights of the world model whose settings were given as `world`, to train on `store`."""

    def require_positive(self, *names: str) -> None:
        for name in names:
            if not self.hparams[name] > 0:
                raise InputError(f"model.{name} must be positive, not {self.hparams[name]}")

    def total(self, terms: dict[str, Tensor]) -> Tensor:
        """The sum of loss terms, which are logged at the trainer's interval."""
        if (self.global_step + 1) % self.trainer.log_every_n_steps == 0:  # type: ignore[attr-defined]
            self.log_dict({f"train/{name}": term for name, term in terms.items()})
        return torch.stack(list(terms.values())).sum()

    def _add(self, split: str, batch: Start) -> None:
        for name, values in self.measure(batch).items():
            self.means[f"{split}/{name}"].update(values)

    def _computed(self) -> dict[str, float]:
        return {name: float(self.means.pop(name).compute()) for name in list(self.means)}

    def validation_step(self, batch: Start) -> None:
        self._add("valid", batch)

    def on_validation_epoch_end(self) -> None:
        self.log_dict(self._computed(), sync_dist=True)

    def test_step(self, batch: Start, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._add(self.data.test_splits[dataloader_idx], batch)

    def on_test_epoch_end(self) -> None:
        values, splits = self._computed(), self.data.test_splits
        names = list(dict.fromkeys(name.rpartition("/")[2] for name in values))
        rows = [[split, *(values[f"{split}/{name}"] for name in names)] for split in splits]
        title = f"From recorded states of {self.data.store.root.name}, with nothing executed"
        self.results.tables["recorded"] = Table(title, ["split", *names], rows)
        self.results.metrics |= values
