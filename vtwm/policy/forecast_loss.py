"""Trains an observer's forecasts of signals on replayed transitions, for the learner and the shield."""

import torch
from torch import Tensor

from vtwm.datamodules.replay import Transitions
from vtwm.policy.observer import Observer
from vtwm.world.objectives import ForecastLoss


def forecast_loss(
    observer: Observer,
    objective: ForecastLoss,
    lags: Tensor,
    batch: Transitions,
    state: Tensor,
    features: Tensor,
) -> Tensor:
    """Over the objective's horizon, from the `state` and the `features` of the batch's starts."""
    scored = [name for name in observer.world.numeric if name in batch.rows]
    window = batch.window(list(observer.series), scored, lags, objective.horizon)
    predicted = observer.forecast(state, features, window.history, window.actions)
    terms = objective.scored(observer.world, predicted, window, slice(None))
    return torch.stack(list(terms.values())).sum(0).mean()
