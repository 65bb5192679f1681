"""A world model's bounds under other episodes than those it was calibrated on."""

from collections.abc import Sequence

import numpy as np

from vtwm.calibration import Calibration
from vtwm.episodes.pieces import recordings
from vtwm.episodes.store import Store
from vtwm.errors import InputError
from vtwm.stats import conformal
from vtwm.world.calibrating import calibrate
from vtwm.world.forecaster import Forecaster

SPLITS = 200


def recalibrate(
    forecaster: Forecaster, store: Store, names: Sequence[str]
) -> tuple[Calibration, dict[str, float]]:
    """A calibration on episodes that the model never saw, and how its headline bound fares before and after.

    Coverage afterwards is the mean over random splits into halves, one to calibrate on and one to test.
    """
    model, old, name = forecaster.model, forecaster.calibration, forecaster.model.headline
    if missing := [
        s for s in ("peak", "height", name) if s in model.layout.signals and s not in store.layout.signals
    ]:
        raise InputError(f"{store.root} has no {missing[0]}, which the model bounds")
    windows = forecaster.trajectories(store, names)
    new = calibrate(model, windows, old.alpha, old.stride, old.model, recordings=recordings(store, names))
    before, after = (Forecaster(model, each).scored(store, names, old.stride)[1] for each in (old, new))
    maxima = np.array(new.scores[key := name + model.views_of(store.layout.signals)[0]])
    return new, {
        "episodes": len(maxima),
        "coverage_before": before[f"{name}_coverage_trajectory"],
        "margin_before": before[f"{name}_margin"],
        "coverage_after": conformal.split_coverage(maxima, new.miss_rate(key), SPLITS),
        "margin_after": after[f"{name}_margin"],
    }
