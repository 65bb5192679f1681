"""Trains the default policy. Each epoch refits the world model, then improves the policy inside it."""

import copy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from vtwm.control import task
from vtwm.datamodules.batches import Pack
from vtwm.datamodules.control import Start, StartCutter
from vtwm.datamodules.samples import Signals, WindowShape
from vtwm.episodes.schema import Episode
from vtwm.episodes.store import Store
from vtwm.errors import InputError
from vtwm.policy.base import as_action
from vtwm.policy.grip import Grasp, GripPolicy, remember
from vtwm.policy.imagination import (
    Dream,
    at_lags,
    every_step,
    frozen,
    imagined_success,
)
from vtwm.policy.module import PolicyModule, world_model
from vtwm.world.module import WorldModel
from vtwm.world.objectives import ForecastLoss

REFIT_STEPS = 2
"""Imagination uses only the first predicted step, so a refit need not look far."""
DREAMS = 64
"""Imagined episodes in an update."""
CARRIED = 90
"""The step from which whole episodes are imagined for validation: by then, an object is off the table."""


class GripLearner(PolicyModule):
    label = "grip"
    policy: GripPolicy

    def __init__(
        self,
        layout: dict[str, Any],
        world: dict[str, Any] | None = None,
        imagined_share: float = 0.1,
        lr: float = 5e-3,
        refit_lr: float = 2e-3,
        horizon: int = 12,
        slip_cost: float = 4.0,
        doubt: float = 0.002,
    ) -> None:
        """Learns how much reserve to grip with.

        Args:
            layout: The store's `Layout`, as JSON.
            world: The world model's settings, filled in from `--world_model`.
            imagined_share: Of an epoch's updates, those at its end that improve the policy.
            lr: The policy's learning rate.
            refit_lr: The world model's.
            horizon: Steps in an imagined episode.
            slip_cost: The N of grip that avoiding a step of certain slip, or of a drop, is worth.
            doubt: Imagined surfaces have up to this share less friction than the policy measured.
        """
        super().__init__(layout)
        self.save_hyperparameters(logger=False)
        self.require_positive("lr", "refit_lr", "horizon", "slip_cost")
        if not (0 <= imagined_share <= 1 and 0 <= doubt < 1):
            raise InputError("model.imagined_share and model.doubt must be from 0 to 1")
        if not world or world["network"] != "residual" or world["inputs"] not in ("both", "touch"):
            raise InputError(
                "the default policy needs a default world model with touch as --world_model; "
                "for the study's, add --config paper/policy"
            )
        self.network = world_model(world).network
        # The network's history is too short for what the whole grasp has shown of friction.
        self.network.add_module("memory", memory := nn.Linear(5, world["width"], bias=False))
        nn.init.zeros_(memory.weight)
        self.objective = ForecastLoss(self.network.layout, REFIT_STEPS, risk=8.0)
        self.candidate = GripPolicy()
        """The one that learns. It becomes `policy` through `accept`."""
        self.policy = copy.deepcopy(self.candidate).requires_grad_(False)

    def adopt(self, world: WorldModel, store: Store) -> None:
        world.check_layout(store.layout, store.root)
        self.network.load_state_dict(self.network.state_dict() | world.network.state_dict())

    def accept(self) -> None:
        self.policy.load_state_dict(self.candidate.state_dict())

    def cutter(self, training: bool) -> StartCutter:
        shape = WindowShape(every_step(self.network.window), 0, max(self.hparams["horizon"], REFIT_STEPS))
        steps = range(task.CONTROL_START + 26, task.STEPS) if training else range(CARRIED, CARRIED + 1)
        return StartCutter(self.layout, shape, steps, grasps)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        groups = [
            {"params": self.network.parameters(), "weight_decay": 0.05},
            {"params": self.candidate.parameters(), "weight_decay": 0.0},
        ]
        return torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=self.device.type == "cpu" or None)

    def training_step(self, batch: Start, batch_idx: int) -> Tensor:
        updates = int(self.trainer.num_training_batches)
        refits = round(updates * (1 - self.hparams["imagined_share"]))
        world, policy = self.trainer.optimizers[0].param_groups
        if batch_idx < refits:
            world["lr"] = self.hparams["refit_lr"] * min((batch_idx + 1) / 30, 1 - batch_idx / refits)
            return self.total(self._refit(batch))
        policy["lr"] = self.hparams["lr"] * (updates - batch_idx) / (updates - refits)
        return self.total(self._improve(batch))

    def _remembered(self, batch: Start, share: Tensor | float = 1.0) -> Signals:
        """The history, with `friction` (B,): the least that the coefficient can be, from all touch so far."""
        assert batch.state is not None
        return batch.history | {"friction": share * Grasp.of(batch.state).friction}

    def _recall(self, history: Signals) -> Signals:
        force, friction = history.force[:, -1], history["friction"]
        needed = (force[:, task.SHEARS_UP].mean(1).clamp(min=0.02) / friction).log()
        reserve = force[:, task.NORMALS].mean(1).clamp(min=0.02).log() - needed
        cues = [friction.log(), needed, *(torch.tanh(gain * reserve) for gain in (3, 12, 40))]
        return history | {"recalled": self.network.get_submodule("memory")(3 * torch.stack(cues, dim=1))}

    def _refit(self, batch: Start) -> dict[str, Tensor]:
        window = replace(
            batch,
            history=self._remembered(batch),
            actions=batch.actions[:, :REFIT_STEPS],
            outcome=batch.outcome[:, : REFIT_STEPS + 1],
            recorded=batch.recorded[:, : REFIT_STEPS + 1],
        )
        window = self.objective.augmentation(window)
        window.history = self._recall(at_lags(window.history, self.network.window))
        return {
            f"refit_{name}": term.mean() for name, term in self.objective.terms(self.network, window).items()
        }

    def _improve(self, batch: Start) -> dict[str, Tensor]:
        """Costs in N a step, over imagined episodes that begin with the object held in the air."""
        assert batch.state is not None
        grasp = Grasp.of(batch.state)
        holding = grasp.normal * grasp.friction > 0.99 * grasp.weight
        usable = (grasp.rise > 0.002) & (grasp.weight > 0.05) & holding & (batch.start < task.CONTROL_END)
        rows = usable.float().argsort(descending=True, stable=True)[:DREAMS]
        batch, weight = batch[rows], usable[rows] / usable[rows].sum().clamp(min=1)
        budget = task.BUDGET * (1 + 0.25 * torch.randn_like(weight).clamp(-2, 2))
        budget = budget.maximum(1.3 * grasp.normal[rows])
        steps = self._imagine(self.candidate, batch, self.hparams["horizon"], budget, self.hparams["doubt"])

        def mean(values: list[Any]) -> Tensor:
            return weight @ torch.cat(values, dim=1).mean(1)

        # Softplus is the risk's log-survival: like the probability where that is small, but never flat.
        risk = torch.nn.functional.softplus
        return {
            "grip": mean([step.force[:, task.NORMALS] for step in steps]),
            "slip": self.hparams["slip_cost"] * mean([risk(step.slip) for step in steps]),
            "drop": self.hparams["slip_cost"] * mean([risk(step.dropped) for step in steps]),
            "violation": 10 * mean([(step.peak - 0.9 * budget[:, None]).relu() for step in steps]),
        }

    def _imagine(
        self, policy: GripPolicy, batch: Start, count: int, budget: Tensor, doubt: float = 0.0
    ) -> list[Signals]:
        assert batch.state is not None
        state, steps = batch.state, []
        with frozen(self.network):
            dream = Dream(
                self.network,
                self._remembered(batch, 1 - doubt * torch.rand_like(budget)),
                recall=self._recall,
            )
            for k in range(count):
                step = batch.start + k
                action = as_action(policy.act(state, step.float(), budget))
                if k < batch.actions.shape[1]:  # the lowering is the script's, with the grip held
                    lowering = torch.cat([batch.actions[:, k, :-1], torch.zeros_like(action[:, -1:])], dim=1)
                    action = torch.where(step[:, None] < task.CONTROL_END, action, lowering)
                steps.append(predicted := dream.step(action))
                state = remember(state, predicted.force, predicted.proprio)
        return steps

    def measure(self, batch: Start) -> dict[str, Tensor]:
        return self._endings(self.policy, batch)

    def expectation(self, policy: GripPolicy, episodes: list[Episode]) -> dict[str, float]:
        """What the model expects of executed episodes, knowing them until the object is off the table."""
        cutter = self.cutter(training=False)
        pack = Pack.of([cutter.prepare(episode) for episode in episodes])
        cutter.complete(pack)
        batch = cutter.cut(pack, pack.ids, torch.full_like(pack.ids, CARRIED), torch.ones(len(episodes)))
        endings = self._endings(policy, self.transfer_batch_to_device(batch, self.device, 0))
        return {name.replace("_", "/", 1): float(values.mean()) for name, values in endings.items()}

    @torch.no_grad()
    def _endings(self, policy: GripPolicy, batch: Start) -> dict[str, Tensor]:
        """How the model expects episodes to end, from windows that start at `CARRIED`."""
        budget = torch.full_like(batch.weight, task.BUDGET, dtype=torch.float)
        steps = self._imagine(policy, batch, task.CONTROL_END - CARRIED, budget)
        return {
            "imagined_success": imagined_success(steps, task.BUDGET, risks=True),
            "imagined_grip_force": torch.cat([step.force[:, task.NORMALS] for step in steps], dim=1).mean(1),
        }


def grasps(pack: Pack) -> Tensor:
    """(rows, 10) the policy's state at every observation."""
    states = torch.zeros(len(pack.signals["force"]), GripPolicy.state_size)
    state = torch.zeros(len(pack.length), GripPolicy.state_size)
    for step in range(int(pack.length.max())):
        running = pack.length > step
        rows = pack.first[running] + step
        state[running] = remember(state[running], pack.signals["force"][rows], pack.signals["proprio"][rows])
        states[rows] = state[running]
    return states
