"""The study's model-assisted feedback: force feedback, nudged by a world model's forecasts."""

import torch
from torch import Tensor

from vtwm.control.guard import Reading
from vtwm.datamodules.samples import HORIZON, Signals
from vtwm.errors import InputError
from vtwm.policy.paper.history import HistoryPolicy, as_action
from vtwm.policy.paper.rewards import height_reward
from vtwm.tasks.lift import spec
from vtwm.tasks.lift.scripted import FEEDBACK_SHARE
from vtwm.world.module import WorldModel
from vtwm.world.paper import PaperNetwork

GRASP_STEPS, RAMP_STEPS, RAMP = 18, 50, 0.14
LOWEST, HIGHEST = (-0.6, -0.25), (0.6, 0.35)
"""The limits of the vertical command and the gripper rate."""
CONTACT = 0.25
"""N that both fingers must feel for the hand to rise."""
GUARD_SHARE = 7.25 / 8
"""The guard acts at 7.25 N under the study's budget of 8 N."""


class AssistedFeedback(HistoryPolicy):
    """Its state ends with the steps seen, and the hand's height when control began."""

    def __init__(self, world: WorldModel, guard: bool, budget: float) -> None:
        spec.require_standard(world.layout, "assisted feedback's world model")
        if (
            "height" not in world.layout.signals
            or world.latents
            or set(world.window.sizes.values()) - {(64, 64)}
        ):
            raise InputError("assisted feedback needs a world model of the lifting task's height and camera")
        super().__init__(world.window)
        self.state_size += 2
        self.network, self.limit = world.network, GUARD_SHARE * budget if guard else float("inf")

    def observe(self, state: Tensor, reading: Reading) -> Tensor:
        seen, origin = state[:, -2:].unbind(1)
        origin = torch.where(seen <= spec.CONTROL_START, reading["proprio"][:, spec.HAND_Z], origin)
        return torch.cat([super().observe(state, reading), torch.stack([seen + 1, origin], dim=1)], dim=1)

    def act(self, state: Tensor, step: Tensor, budget: Tensor) -> Tensor:
        history, origin = self.history(state), state[:, -1]
        normals, height = history.force[:, -1, spec.NORMALS], history.proprio[:, -1, spec.HAND_Z]
        touching, guarding = normals.amin(1) >= CONTACT, normals.amax(1) >= self.limit
        ramp = ((step + 1 - spec.CONTROL_START - GRASP_STEPS) / RAMP_STEPS).clamp(0, 1)
        vertical = 12 * (origin + RAMP * ramp - height)
        vertical = torch.where(touching & ~guarding, vertical, vertical.clamp(max=0))
        rate = torch.where(guarding, LOWEST[1], 0.12 * (FEEDBACK_SHARE * budget - normals.mean(1)))
        limits = state.new_tensor(LOWEST), state.new_tensor(HIGHEST)
        base = torch.stack([vertical, rate], dim=1).clamp(*limits)

        offsets = state.new_tensor(spec.OFFSETS).repeat(len(state), 1, 1)
        offsets[..., 0] *= (touching & (ramp > 0))[:, None]
        candidates = (base[:, None] + offsets).clamp(*limits)
        peak, lift = self._forecast(history, candidates)
        score = height_reward(lift) - 0.02 * peak.mean(2) / budget[:, None] - 0.002 * offsets.square().sum(2)
        # With no candidate within the budget, the first wins, which is the base.
        best = score.masked_fill(peak.amax(2) > budget[:, None], -torch.inf).argmax(1)
        return candidates[torch.arange(len(state)), best * ~guarding]

    def _forecast(self, history: Signals, candidates: Tensor) -> tuple[Tensor, Tensor]:
        """Holding `candidates` (B, K, 2): peaks (B, K, steps × fingers) N, and the last height (B, K) m."""
        latent, shape = self.network.encode(history), candidates.shape[:2]
        rows = torch.arange(shape[0]).repeat_interleave(shape[1])
        held = as_action(candidates.flatten(0, 1))[:, None].expand(-1, HORIZON, -1)
        predicted = self.network.unroll(latent[rows], history.without("image")[rows], held)
        peak = predicted["peak"]
        if isinstance(self.network, PaperNetwork):  # the default network starts from the measured force
            missed = (history.force[:, -1] - self.network.decode(latent).force)[:, spec.NORMALS]
            peak = peak + missed[rows, None]
        return peak.reshape(*shape, -1), predicted["height"][:, -1].reshape(shape)
