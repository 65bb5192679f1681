"""Conformal calibration by trajectory, and its coverage on each test split."""

from collections import defaultdict
from typing import Any, Protocol

import numpy as np
import torch.distributed as dist
from lightning import Callback, Trainer

from vtwm.calibration import Calibration, check_alpha
from vtwm.results import Results
from vtwm.runs.checkpoints import digest
from vtwm.stats import conformal

Records = dict[str, np.ndarray]
"""What `test_step` returned over a whole split, in order of `episode` and `start`: a row a sample."""


class Calibratable(Protocol):
    """A LightningModule whose `test_step` returns tensors with a row a sample, `episode` and `start` too."""

    shares: dict[str, float]
    """The part of alpha that each score's bound gets."""
    results: Results

    def scores(self, records: Records) -> dict[str, np.ndarray]:
        """(N, ...) each: how far the truth lay beyond the prediction. A bound holds where score ≤ margin."""

    def summarise(self, records: dict[str, Records], calibration: Calibration) -> None:
        """Add the module's own metrics, tables and figures to `results`."""


class ConformalCalibration(Callback):
    def __init__(self, alpha: float = 0.1) -> None:
        """Calibrates during `trainer.test`, on the calibration split.

        Args:
            alpha: The share of episodes on which the bounds may fail.
        """
        check_alpha(alpha)
        self.alpha = alpha
        self.calibration: Calibration | None = None
        self._outputs: dict[int, list[Records]] = defaultdict(list)

    def on_test_batch_end(
        self,
        trainer: Trainer,
        pl_module: Any,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        self._outputs[dataloader_idx].append({name: values.cpu().numpy() for name, values in outputs.items()})

    def on_test_end(self, trainer: Any, pl_module: Any) -> None:
        splits = trainer.datamodule.test_splits
        records = {split: _gather(self._outputs.pop(i)) for i, split in enumerate(splits)}
        self.calibration = self.calibrate(pl_module, records["calibration"], digest(pl_module))
        results: Results = pl_module.results
        results.metrics |= {
            f"calibration/{name}_margin": self.calibration.margin(name) for name in self.calibration.scores
        }
        results.metrics["calibration/episodes"] = self.calibration.episodes
        for split in splits[1:]:
            for name, scores in pl_module.scores(records[split]).items():
                covered = conformal.coverage(scores, records[split]["episode"], self.calibration.margin(name))
                results.metrics[f"{split}/{name}_coverage_frame"] = covered[0]
                results.metrics[f"{split}/{name}_coverage_trajectory"] = covered[1]
        if shortfall := self.calibration.shortfall():
            results.notes.append(shortfall)
        pl_module.summarise(records, self.calibration)

    def calibrate(self, module: Calibratable, records: Records, model: str) -> Calibration:
        return Calibration.from_frames(
            self.alpha, module.shares, module.scores(records), records["episode"], model
        )


def _gather(batches: list[Records]) -> Records:
    """Join every process's batches, in an order that does not depend on the number of processes."""
    if dist.is_available() and dist.is_initialized():
        parts: list[Any] = [None] * dist.get_world_size()
        dist.all_gather_object(parts, batches)
        batches = [batch for part in parts for batch in part]
    records = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    order = np.lexsort((records["start"], records["episode"]))
    return {name: values[order] for name, values in records.items()}
