"""What the study's learners share: they clone the recordings, and then improve on the clone."""

from typing import Any

import torch
from torch import Tensor, nn

from vtwm.errors import InputError
from vtwm.policy.paper.module import PolicyModule


class CloningFirst(PolicyModule):
    """Subclasses have the settings `cloning` and `clone_only`, and a parameter group for each network."""

    schedule: tuple[int, int]
    """The study's updates of cloning, and after it."""

    def __init__(self, layout: dict[str, Any]) -> None:
        super().__init__(layout)
        self.register_buffer("format", torch.tensor(2))
        self.register_load_state_dict_pre_hook(CloningFirst._accept_format_1)

    def on_fit_start(self) -> None:
        total, self.cloning = self.trainer.estimated_stepping_batches, self.hparams["cloning"]
        if self.hparams["clone_only"]:
            self.cloning = total
        elif self.cloning is None:
            self.cloning = round(self.schedule[0] * min(total / sum(self.schedule), 1))
        elif not 0 <= self.cloning < total:
            raise InputError(
                f"model.cloning is {self.cloning}, but must be from 0 to under the run's {total} updates; "
                "for a clone alone, set model.clone_only"
            )

    def on_fit_end(self) -> None:
        """A time limit or a callback can stop the trainer short of its plan."""
        if not self.hparams["clone_only"] and self.global_step <= self.cloning:
            raise InputError(
                f"training stopped after {self.global_step} updates, and the first {self.cloning} only "
                "clone; allow it longer, or shorten both phases with trainer.max_steps"
            )

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: Any = None, gradient_clip_algorithm: Any = None
    ) -> None:
        """Each network by itself, so that a critic's large gradient does not shrink the actor's."""
        clip = nn.utils.clip_grad_value_ if gradient_clip_algorithm == "value" else nn.utils.clip_grad_norm_
        for group in optimizer.param_groups:
            if gradient_clip_val and (weights := [each for each in group["params"] if each.grad is not None]):
                clip(weights, gradient_clip_val)

    def adam(self, *groups: dict[str, Any]) -> torch.optim.Optimizer:
        return torch.optim.Adam(groups, fused=self.device.type == "cpu" or None)

    def setup(self, stage: str) -> None:
        if stage == "fit" and self.format == 1:
            raise InputError("this checkpoint has the networks of vtwm 0.2.0, which act but train no further")

    def use_format_1_policy(self) -> None:
        layers = self.policy.get_submodule("actor.layers")
        layers.add_module("1", nn.Mish())
        layers.add_module("3", nn.Mish())

    def _accept_format_1(self, state: dict[str, Tensor], *_: Any) -> None:
        """Of a run in format 1, only the policy is loaded. The rest serves training alone."""
        if "format" not in state:
            self.use_format_1_policy()
            unused = {key: value for key, value in self.state_dict().items() if not key.startswith("policy.")}
            policy = {key: value for key, value in state.items() if key.startswith("policy.")}
            state.clear()
            state |= unused | policy | {"format": torch.tensor(1)}
