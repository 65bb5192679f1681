"""What ends a world model's test: its metrics, tables, notes and figures."""

from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from vtwm.calibration import Calibration
from vtwm.datamodules.windows import LATENT
from vtwm.results import Results
from vtwm.world import figures
from vtwm.world.evaluation import ForecastEvaluation
from vtwm.world.forecast import array_name
from vtwm.world.summary import summarise

if TYPE_CHECKING:
    from vtwm.world.module import WorldModel


def conclude(
    model: "WorldModel", calibration: Calibration, splits: dict[str, ForecastEvaluation], data: Any
) -> Results:
    metrics = {f"{split}/{name}": x for split, each in splits.items() for name, x in each.compute().items()}
    metrics |= {f"calibration/{name}_margin": calibration.margin(name) for name in calibration.scores}
    metrics["calibration/episodes"] = calibration.episodes
    metrics["model/parameters"] = sum(weights.numel() for weights in model.network.parameters())
    scores = {split: each.scores[~np.isnan(each.scores)] for split, each in splits.items()}
    signals = [model.network.layout.signals[name] for name in model.bounded]
    counts = {split: len(values) for split, values in scores.items()}
    results = summarise(metrics, counts, model, calibration, data.store.root.name)

    drawn = [s for s in signals if (s.role == "forecast" or s.name in (model.headline, "force"))]
    examples = {split: _example(split, each, data) for split, each in splits.items()}
    view = next(iter(next(iter(splits.values())).views))
    results.figures = {
        "forecast": figures.forecasts([example for _, example in examples.values()], drawn),
        "error_by_horizon": figures.errors_by_horizon(metrics, list(splits), drawn, model.horizon),
        "coverage": figures.coverage(
            model.headline, np.array(calibration.scores[model.headline + view]), scores
        ),
    }
    name, example = next(iter(examples.values()))
    for image, latent in model.latents.named():
        if image + LATENT in model.bounded:
            true = example.truth[image + LATENT]
            row = int(np.abs(true[:, -1] - true[:, 0]).sum(1).argmax())
            stored, first = chain.from_iterable(data.store.frames(name, image)), int(example.start[row])
            frames = np.stack([*islice(stored, first, first + model.horizon + 1)])
            forecast = torch.from_numpy(example.forecast[image + LATENT][row])
            drawing = latent.decode(forecast, torch.from_numpy(frames[0])).numpy()
            results.figures[f"forecast_{image}"] = figures.pictures(image, frames, drawing)
    return results


def _example(split: str, evaluation: ForecastEvaluation, data: Any) -> tuple[str, figures.Example]:
    """The episode of median error, among those in which anything happens."""
    model, totals = evaluation.model, evaluation.totals
    order = np.argsort(totals)
    lively = order[(totals[order] >= 0.2 * totals.mean()) & ~np.isnan(evaluation.scores[order])]
    name = data.splits[split][lively[len(lively) // 2]]
    pairs = list(next(iter(evaluation.views.values())).follow(data.trajectories([name])))
    start = torch.cat([window.start for window, _ in pairs]).cpu().numpy()
    rows = start % model.horizon == 0
    arrays = {key: np.concatenate([each[key] for _, each in pairs])[rows] for key in vars(pairs[0][1])}
    truth, forecast = {}, {}
    for signal in (signal for signal in model.bounded if signal in pairs[0][0].outcome):
        truth[signal] = torch.cat([window.outcome[signal][:, 1:] for window, _ in pairs]).cpu().numpy()[rows]
        for end in ("", "_lower", "_upper"):
            if (key := array_name(signal) + end) in arrays:
                forecast[signal + end] = arrays[key].reshape(truth[signal].shape)
    return name, figures.Example(f"{split}: {name}", start[rows], truth, forecast, arrays["trusted"])
