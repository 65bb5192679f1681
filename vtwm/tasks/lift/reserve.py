"""What saved runs of the method `grip` hold: `probe`, with a small network that sets its reserve."""

import torch
from torch import Tensor, nn

from vtwm.tasks.lift.guard import LiftGuard
from vtwm.tasks.lift.probe import HEIGHT, Grasp, Probe, Settings
from vtwm.tasks.lift.task import Lift

SAVED = Settings(
    reserve=1.15,
    lift_off=1.7,
    wary=4.0,
    discount=3.5,
    gain=0.15,
    damping=0.1,
    firmest=0.85,
    impact=0.052,
    speed=0.38,
)
"""Those that the networks were trained with."""
REACH = 0.14
"""The most by which the network changes the reserve's logarithm."""


class LearnedReserve(Probe):
    def __init__(self) -> None:
        super().__init__(LiftGuard(Lift().interface), SAVED)
        self.network = nn.Sequential(
            nn.Linear(6, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 1)
        )

    def reserve(self, grasp: Grasp, needed: Tensor, budget: Tensor) -> Tensor:
        cues = [
            needed.log(),
            2 * grasp.friction.log() + 1,
            3 * needed / budget - 1,
            (15 * grasp.rise - 1).clamp(max=2),
            (grasp.rise / 0.02 - 1).clamp(max=1),
            ((grasp.rise - HEIGHT) / 0.015 + 1.3).clamp(0, 1),
        ]
        return SAVED.reserve * (REACH * self.network(torch.stack(cues, dim=1))[:, 0].tanh()).exp()
