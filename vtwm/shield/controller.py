"""Any controller behind a shield, as the `Controller` of a batch of episodes."""

from typing import Any

import numpy as np

from vtwm.control.base import Arrays, Controller, Observation
from vtwm.control.policy import GuardedController, Policy
from vtwm.envs.vector import checked


class Shielded(GuardedController):
    def __init__(self, shield: Policy, controller: Controller, budget: float | None = None) -> None:
        super().__init__(shield, budget)
        self.controller, self.needs_camera = controller, shield.needs_camera or controller.needs_camera
        self.rate_hz = getattr(controller, "rate_hz", None) or self.rate_hz

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("controller"), name)

    def reset(self, batch_size: int) -> None:
        super().reset(batch_size)
        self.controller.reset(batch_size)
        self.steps: list[Arrays] = []

    def step(self, observation: Observation) -> np.ndarray:
        interface = self.policy.interface
        # The controller may write into what it is shown.
        signals = {name: observation[name].copy() for name in self.policy.reads}
        proposal = self.controller.step(observation)
        if not interface.controls(observation.step):
            return proposal
        proposal = checked(proposal, (len(self.state), len(interface.command)), observation.step)
        command = super().step(
            Observation(observation.action, observation.step, **signals, proposal=proposal)
        )
        report = {name: values.numpy() for name, values in self.report.items()}
        self.steps.append(report | {"proposal": proposal, "command": command})
        return command

    def history(self) -> Arrays:
        """(B, steps, ...) of the last batch: the shield's reports, the proposals and the commands."""
        return {name: np.stack([step[name] for step in self.steps], axis=1) for name in self.steps[0]}
