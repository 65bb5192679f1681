"""A world model's bounds under other episodes than those it was calibrated on."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from vtwm.calibration import Calibration
from vtwm.episodes.store import Store
from vtwm.errors import InputError
from vtwm.stats import conformal
from vtwm.world.forecaster import Forecaster
from vtwm.world.module import BLIND

SPLITS = 200


@torch.inference_mode()
def recalibrate(
    forecaster: Forecaster, store: Store, names: Sequence[str]
) -> tuple[Calibration, dict[str, float]]:
    """A calibration on these episodes, and how the peak bound fares on them before and after.

    Coverage afterwards is the mean over random splits into halves, one to calibrate on and one to test.
    """
    model, old = forecaster.model, forecaster.calibration
    if missing := [
        s for s in ("peak", "height") if s in model.layout.shapes and s not in store.layout.shapes
    ]:
        raise InputError(f"{store.root} has no {missing[0]}, which the model bounds")
    parts = [model.records(window)[0] for window in forecaster.windows(store, names)]
    if not parts:
        raise InputError(f"{store.root} has no episode long enough for a forecast")
    records = {name: torch.cat([part[name] for part in parts]).numpy() for name in parts[0]}
    new = Calibration.from_frames(old.alpha, old.shares, model.scores(records), records["episode"], old.model)
    view = ""
    if model.camera and "image" not in store.layout.shapes:
        # These episodes say nothing of forecasts with the camera, whose bounds become infinite.
        view = BLIND
        unknown = {name: [] for name in new.scores if name + BLIND in new.scores}  # type: ignore[var-annotated]
        new = replace(new, scores=new.scores | unknown)
    maxima, scale = np.array(new.scores["peak" + view]), float(records["peak_scale" + view].mean())
    alpha = old.alpha * old.shares["peak"]
    return new, {
        "episodes": len(maxima),
        "coverage_before": float(np.mean(maxima <= old.margin("peak" + view))),
        "margin_before": scale * old.margin("peak" + view),
        "coverage_after": conformal.split_coverage(maxima, alpha, SPLITS),
        "margin_after": scale * new.margin("peak" + view),
    }
