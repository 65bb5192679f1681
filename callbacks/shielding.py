"""Executes a shield's episodes between epochs, so that it learns about the states that it leads to."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from lightning import Callback
from torch import Tensor

from vtwm.callbacks.rounds import FOLDER, on_cpu
from vtwm.control.guard import Reading
from vtwm.control.policy import Policy
from vtwm.datamodules.samples import Signals
from vtwm.files import write_bytes
from vtwm.policy import replaying
from vtwm.runs.checkpoints import read_checkpoint
from vtwm.shield import episodes
from vtwm.shield.episodes import Seen
from vtwm.shield.shield import Shield

MARGINS = -0.12, 0.16
"""The range of a training episode's margin. Under zero it shows what lies past a limit."""
NOISES, SHAKEN = (0.02, 0.25), 0.3
"""The range of an episode's noise as a share of the commands' reach, and the share of steps that have it."""


class Exploring(Policy):
    """A shield with a random margin, or none at all, and with noise on what it lets through.

    A controller's actions follow from its readings, so without noise nothing would show what they do.
    """

    def __init__(self, shield: Shield, shielding: bool, generator: torch.Generator) -> None:
        super().__init__(shield.guard, shield.reads)
        self.shield, self.shielding, self.generator = shield, shielding, generator
        self.state_size, self.given = shield.state_size, shield.given

    def decide(self, state: Tensor, reading: Reading, step: Tensor, budget: Tensor) -> tuple[Tensor, Tensor]:
        shield, size, command = self.shield, len(state), reading["proposal"]
        if not hasattr(self, "noise"):
            drawn = torch.rand(size, 1 + len(shield.sides), generator=self.generator)
            self.noise = shield.reach * NOISES[0] * (NOISES[1] / NOISES[0]) ** drawn[:, :1]
            shield.margin = MARGINS[0] + (MARGINS[1] - MARGINS[0]) * drawn[:, 1:]
        if self.shielding:
            state, command = shield.decide(state, reading, step, budget)
            shield.memory(state).widening.zero_()
        shaken = torch.rand(size, 1, generator=self.generator) < SHAKEN
        return state, command + shaken * self.noise * torch.randn(command.shape, generator=self.generator)


Source = Callable[[Callable[[], Policy], int], list[Seen]]
"""A round's episodes, from what makes a shield for one batch of them, and the round's number."""


class ShieldRounds(Callback):
    """An epoch is a round. The first one's episodes are not shielded."""

    def __init__(self, source: Source, seed: int) -> None:
        self.source, self.seed, self.loaded = source, seed, 0

    def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        number = trainer.current_epoch
        for earlier in range(self.loaded, number):  # a run that continues
            saved = read_checkpoint(_path(Path(trainer.ckpt_path).parents[1], earlier))
            self._add(trainer, earlier, list(map(Signals, saved["episodes"])))
        shield: Any = on_cpu(pl_module.shield)
        generator = torch.Generator().manual_seed(self.seed * 100_000 + number)
        with torch.random.fork_rng([]):
            torch.manual_seed(self.seed)
            seen = self.source(lambda: Exploring(on_cpu(shield), number > 0, generator), number)  # type: ignore[arg-type]
            if not number:
                episodes.measure(shield, seen)
                for own in (pl_module.online, pl_module.shield):
                    own.load_state_dict(shield.state_dict())
        self._add(trainer, number, rows := episodes.replayed(shield, seen))
        trainer.datamodule.imitate(0, 1)
        if rows:
            pl_module.log(
                "train/episodes", float(trainer.datamodule.buffer.episodes), prog_bar=True, sync_dist=True
            )

    def _add(self, trainer: Any, number: int, rows: list[Signals]) -> None:
        module, self.loaded = trainer.lightning_module, number + 1
        if trainer.is_global_zero:
            torch.save({"episodes": [dict(each.map(torch.clone)) for each in rows]}, file := io.BytesIO())
            write_bytes(_path(Path(trainer.default_root_dir).parent, number), file.getvalue())
        shield = on_cpu(module.shield)
        for first in range(0, len(rows), replaying.BATCH):
            ready = replaying.with_features(shield, rows[first : first + replaying.BATCH])
            trainer.datamodule.buffer.add(ready, module.device)


def _path(run: Path, number: int) -> Path:
    return run / FOLDER / f"round-{number + 1}.pt"
