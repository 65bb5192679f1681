"""A recording's estimated forces, and a store's errors, as tables."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from vtwm.episodes.presses import frame_numbers
from vtwm.episodes.store import Store
from vtwm.errors import InputError
from vtwm.gelsight import figures
from vtwm.gelsight.envelope import FACES
from vtwm.gelsight.estimator import ForceEstimator
from vtwm.gelsight.recordings import PressFiles
from vtwm.importers.video import read_image
from vtwm.parallel import threaded
from vtwm.results import Results, Table


def predict(estimator: ForceEstimator, source: Path, rest: Path | None, fps: float | None) -> Results:
    """The table and figure `forces` for a video, a folder of images or one image, with any cautions."""
    recording = PressFiles(source.name, source.resolve())
    rest = rest or recording.rest
    familiar = rest is not None and estimator.tare(estimator.prepare(read_image(rest), rest))
    places: list[tuple[Any, ...]] = []
    forces: list[np.ndarray] = []
    frames = threaded(
        lambda frame: frame._replace(image=estimator.prepare(frame.image, frame.name)),
        recording.read(fps, without=rest),
    )
    while part := list(islice(frames, 256)):
        if rest is None and not forces:
            familiar = estimator.tare(part[0].image)
        places += [(number, frame.name, frame.time) for number, frame in enumerate(part, len(places))]
        forces.append(estimator.estimate(np.stack([frame.image for frame in part])))
    if rest is None and estimator.needs_rest and len(places) == 1:
        raise InputError(f"{source} is a single frame; give --rest, an image of the untouched gel")

    force = np.concatenate(forces).astype(float)
    bounds = estimator.bounds(force)
    faces = [f"{face}_upper" for face in FACES[: bounds.upper.shape[1]]]
    newtons = np.hstack([force, np.full((len(force), 1), bounds.error), bounds.upper]).round(5).tolist()
    rows = [[*p, *n, int(ok)] for p, n, ok in zip(places, newtons, bounds.accepted, strict=True)]
    columns = ["frame", "file", "time", *estimator.axes, "error_bound", *faces, "accepted"]
    synthetic = bool(estimator.model.sensor.synthetic)
    title = source.name + " (model trained on synthetic data)" * synthetic
    cautions = {
        "The first frame was taken as the untouched gel; give --rest if it is not.": rest is None
        and estimator.needs_rest,
        "The model was trained on synthetic data.": synthetic,
        "The gel does not look like the training sensor's, so neither forces nor bounds can be trusted. "
        "`vtwm gelsight recalibrate` adapts a model to a new sensor.": not familiar,
    }
    return Results(
        tables={"forces": Table(title, columns, rows)},
        figures={"forces": figures.trace(force, estimator.axes, bounds.error, title)},
        notes=[text for text, applies in cautions.items() if applies],
    )


def errors(estimator: ForceEstimator, store: Store, names: Sequence[str]) -> Table:
    """Estimated minus true normal force, N, for each labelled frame of the presses `names`."""
    estimator.model.check_layout(store.layout, store.root)
    rows: list[list[Any]] = []
    for name in names:
        press = store.read(name)
        assert press.image is not None
        error = estimator.estimate(press.image[1:], press.image[0])[:, -1] - press.force[1:, -1]
        frames = frame_numbers(press)[1:].tolist()
        rows += [[name, frame, round(float(e), 6)] for frame, e in zip(frames, error, strict=True)]
    return Table("Errors of the normal force, N", ["trajectory", "frame", "error"], rows)
