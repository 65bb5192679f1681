"""The study's model-assisted feedback: force feedback, nudged by a world model's forecasts."""

from dataclasses import replace

import torch
from torch import Tensor

from vtwm.control import task
from vtwm.control.scripted import FEEDBACK_SHARE
from vtwm.datamodules.samples import HORIZON
from vtwm.errors import InputError
from vtwm.policy.base import HistoryPolicy, Reading, as_action
from vtwm.policy.rewards import height_reward
from vtwm.world.module import WorldModel
from vtwm.world.paper import PaperNetwork

GRASP_STEPS, RAMP_STEPS, RAMP = 18, 50, 0.14
GUARD_SHARE = 7.25 / 8
"""The guard acts at 7.25 N under the study's budget of 8 N."""


class AssistedFeedback(HistoryPolicy):
    """Its state ends with the steps seen, the hand's height when control began, and the ramp's steps."""

    def __init__(self, world: WorldModel, guard: bool, budget: float) -> None:
        if not task.is_standard(world.layout) or "height" not in world.layout.shapes:
            raise InputError(
                "assisted feedback needs a world model of the lifting task's signals, height too"
            )
        super().__init__(world.window)
        self.state_size += 3
        self.network, self.limit = world.network, GUARD_SHARE * budget if guard else float("inf")

    def observe(self, state: Tensor, reading: Reading) -> Tensor:
        step, base, ramp = state[:, -3:].unbind(1)
        normals = reading.force[:, task.NORMALS]
        base = torch.where(step <= task.CONTROL_START, reading.proprio[:, task.HAND_Z], base)
        rising = (normals.amin(1) >= 0.25) & (normals.amax(1) < self.limit)
        ramp = (ramp + (rising & (step >= task.CONTROL_START + GRASP_STEPS))).clamp(max=RAMP_STEPS)
        return torch.cat([super().observe(state, reading), torch.stack([step + 1, base, ramp], dim=1)], dim=1)

    def act(self, state: Tensor, step: Tensor, budget: Tensor) -> Tensor:
        history, (_, base, ramp) = self.history(state), state[:, -3:].unbind(1)
        normals, height = history.force[:, -1, task.NORMALS], history.proprio[:, -1, task.HAND_Z]
        vertical = (12 * (base + RAMP * ramp / RAMP_STEPS - height)).clamp(-0.6, 0.6)
        rate = (0.12 * (FEEDBACK_SHARE * budget - normals.mean(1))).clamp(-0.25, 0.35)
        guarding = normals.amax(1) >= self.limit
        plain = torch.stack([vertical, torch.where(guarding, -0.25, rate)], dim=1)

        offsets = state.new_tensor(task.OFFSETS)
        options = plain[:, None] + offsets
        latent = self.network.encode(history)
        rows = torch.arange(len(state)).repeat_interleave(len(offsets))
        held = as_action(options.flatten(0, 1))[:, None].expand(-1, HORIZON, -1)
        predicted = self.network.unroll(latent[rows], replace(history, image=None)[rows], held)
        peak = predicted.peak.unflatten(0, options.shape[:2])
        if isinstance(self.network, PaperNetwork):  # the default network starts from the measured force
            peak = peak + (normals - self.network.decode(latent).force[:, task.NORMALS])[:, None, None]
        score = (
            height_reward(predicted.height).mean((1, 2)).view(len(state), -1)
            - 0.02 * peak.mean((2, 3)) / budget[:, None]
            - 0.002 * offsets.square().sum(1)
        )
        # With no option within the budget, the first wins, which is the base.
        best = score.masked_fill(peak.amax((2, 3)) > budget[:, None], -torch.inf).argmax(1)
        return options[torch.arange(len(state)), best * ~guarding]
