"""A press as an episode: a step is a frame, and its label the latest force."""

from collections.abc import Sequence

import numpy as np

from vtwm.episodes.presses import AXES, press
from vtwm.errors import InputError
from vtwm.importers import clock
from vtwm.importers.conversion import Converted
from vtwm.importers.mapping import Map
from vtwm.importers.recording import Recording, Series
from vtwm.importers.tracks import Track, read_signal
from vtwm.importers.units import name_and_unit

BY_NAME = "*"
"""In place of the force's keys: each table's columns of the usual names."""
SPELLINGS = {
    "fx": ("fx", "f_x", "force_x", "field.wrench.force.x"),
    "fy": ("fy", "f_y", "force_y", "field.wrench.force.y"),
    "fn": ("fn", "normal", "normal_force", "fz", "f_z", "force_z", "field.wrench.force.z", "force", "load"),
}
SLOWEST = 0.5
"""s between force samples. A slower table most likely counts in milliseconds."""


def convert_press(
    name: str,
    recording: Recording,
    mapping: Map,
    rate_hz: None,
    negate: bool = False,
    align_starts: bool = False,
    force_range: Sequence[float] | None = None,
) -> Converted:
    """A frame has no label where no row is fresh, or its normal force is outside `force_range`, in N."""
    spec, series = mapping.signals["force"], recording.series["forces"]
    keys = _force_keys(series) if spec.keys == [BY_NAME] else spec.keys
    signal, tracks = read_signal(recording, "force", spec.model_copy(update={"keys": keys}))
    if signal.width not in AXES:
        raise InputError(f"it has {signal.width} forces a frame, but needs one or three")
    stamps, images = zip(*recording.cameras["frames"](), strict=True)
    times, rows = np.array(stamps), series.times()
    if clocked := series.measured and not np.isnan(times).any():
        clock.check_times(times, "the clock of its frames")
        _check_clocks(rows, times)
        times = times + (rows[0] - times[0]) * align_starts
    elif len(rows) != len(times) or spec.offset:
        lacking = (
            "the images have no times (see --fps)" if series.measured else "the table has no time column"
        )
        need = "--offset needs two clocks" if spec.offset else f"{len(rows)} rows for {len(times)} frames"
        raise InputError(f"{need}, and {lacking}")
    forces = np.hstack([_labels(track, times if clocked else rows, clocked) for track in tracks])
    forces += 0.0  # mends −0.0
    forces[:, -1] *= -1 if negate else 1
    low, high = force_range or (-np.inf, np.inf)
    labelled = np.isfinite(forces).all(axis=1) & (low <= forces[:, -1]) & (forces[:, -1] <= high)
    if not len(normal := forces[labelled, -1]):
        raise InputError(f"it has no normal force from {low:g} to {high:g} N")
    if np.quantile(normal, 0.1) < -0.1 - 3 * max(normal.max(), 0):
        advice = f"{'leave out' if negate else 'give'} --negate"
        raise InputError(f"the normal force is mostly negative, but compression must be positive; {advice}")
    if "rest" not in recording.cameras and labelled[0] and forces[0, -1] > max(0.1, normal.max() / 4):
        recording.tags["rest"] = "pressed"
    rest = next(recording.cameras["rest"]())[1] if "rest" in recording.cameras else images[0]
    episode = press(name, rest, np.stack(images), forces, recording.tags, np.flatnonzero(~labelled).tolist())
    return Converted(name, [episode], {}, [signal.width - 1], {}, {})


def _force_keys(series: Series) -> list[str]:
    if series.channels[0] == "0":
        return ["forces"]
    names = [name_and_unit(column)[0] for column in series.channels]
    found = [[i for i, name in enumerate(names) if name in usual] for usual in SPELLINGS.values()]
    if [len(columns) for columns in found] not in ([1, 1, 1], [0, 0, 1]):
        raise InputError(
            "its table needs one column `fn`, or `fx`, `fy` and `fz`, or else --columns; "
            f"it has: {', '.join(series.channels)}"
        )
    return [f"forces[{columns[0]}]" for columns in found if columns]


def _check_clocks(rows: np.ndarray, frames: np.ndarray) -> None:
    if (step := clock.period(rows)) > SLOWEST:
        raise InputError(f"its table has a row every {step:g} s; if those are not seconds, give --time-unit")
    # Recorders that log a row with each frame often write a nominal rate into the video.
    if len(rows) == len(frames) and abs(np.ptp(rows) - np.ptp(frames)) > step:
        raise InputError(
            f"its table has a row for each frame, but lasts {np.ptp(rows):.2f} s and the frames "
            f"{np.ptp(frames):.2f} s; give the true --fps, or the frames' times in NAME_times.csv"
        )


def _labels(track: Track, at: np.ndarray, clocked: bool) -> np.ndarray:
    """(frames, C) N, with NaN where there is none."""
    if not clocked and len(track.times) == len(at):
        return track.values
    fresh = clock.covered(track.times, at) if clocked else np.isin(at, track.times)
    if clocked and fresh.mean() < 0.5:
        raise InputError(
            f"its table runs from {track.times[0]:.3f} to {track.times[-1]:.3f} s, but the frames from "
            f"{at[0]:.3f} to {at[-1]:.3f} s; give --align-starts if both began together, or --offset"
        )
    return np.where(fresh[:, None], track.values[track.latest(at)], np.nan)
