"""A model, a cost, limits and a solver, as a `Policy`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from vtwm.control.guard import Reading
from vtwm.control.limits import Limit
from vtwm.control.policy import Policy
from vtwm.errors import InputError
from vtwm.planning.mppi import MPPI
from vtwm.planning.protocols import Cost, Model, Rollout

TEMPERATURE = 0.05
"""As a share of how far the average plan costs more than the best, so that a cost may have any unit."""
MARGIN = 3.0
"""Fair errors by which a forecast must clear a limit. They are fixed, so no plan can shrink them."""


class Planner(Policy):
    def __init__(
        self,
        model: Model,
        cost: Cost,
        limits: Callable[[Any], Sequence[Limit]],
        solver: MPPI,
        margin: float = MARGIN,
    ) -> None:
        """`limits` is as a task's: a function of the budget."""
        super().__init__(model.guard, model.reads)
        self.model, self.cost, self.limits, self.solver = model, cost, limits, solver
        self.state_size, self.margin = model.state_size, margin
        if not isinstance(margin, int | float) or not 0 <= margin <= 1000:
            raise InputError(f"the planner's margin must be from 0 to 1000, not {margin!r}")
        for limit in limits(self.interface.budget or 1.0):
            if limit.signal not in model.units:
                raise InputError(
                    f"a limit is on {limit.signal}, but the model forecasts only {', '.join(model.units)}"
                )

    def observe(self, state: Tensor, reading: Reading) -> Tensor:
        return self.model.observe(state, reading)

    def act(self, state: Tensor, step: Tensor, budget: Tensor) -> Tensor:
        def energy(rollout: Rollout) -> Tensor:
            costs = standardised(self.cost(rollout, step, budget), self.cost.noise)
            return costs / TEMPERATURE + self.cost.penalty * self.excess(rollout, step, budget)

        imagine, columns = self.model.imagine(state, step, budget), self.interface.command
        return self.solver.solve(imagine, energy, len(state), len(columns))[:, 0, columns]

    def excess(self, rollout: Rollout, step: Tensor, budget: Tensor) -> Tensor:
        """(B, K): by how many fair errors a plan's steps come too near the limits, on average."""
        total, signals = torch.zeros(rollout.actions.shape[:3]), rollout.signals
        reached = step[:, None, None] + 1 + torch.arange(total.shape[2])
        for limit in self.limits(budget.numpy()[:, None, None]):
            values = signals[limit.signal].flatten(1, 2)
            beyond = (values - torch.tensor(limit.high)).maximum(torch.tensor(limit.low) - values)
            errors = (beyond / self.model.units[limit.signal] + self.margin).amax(2).relu()
            total += errors.view_as(total) * (reached >= limit.first)
        return total.mean(2)


def standardised(costs: Tensor, noise: float) -> Tensor:
    """(B, K) above the least, in units of the mean of that plus `noise`. NaN counts as infinite."""
    finite = (costs := costs.double()).isfinite()
    above = costs - costs.where(finite, torch.inf).amin(1, keepdim=True)
    spread = above.where(finite, torch.nan).nanmean(1, keepdim=True) + noise
    return (above / spread.clamp(min=1e-30)).where(finite, torch.inf).float()
