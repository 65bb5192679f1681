"""When a recording's steps fall: evenly, over the time that its signals share, in one piece or several."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from vtwm.errors import InputError
from vtwm.importers.mapping import Map, SignalSpec
from vtwm.importers.recording import Recording
from vtwm.importers.tracks import Track

MAX_STEPS = 2_000_000


class Piece(NamedTuple):
    at: np.ndarray
    """(T,) s, its steps."""
    since: float
    until: float
    """s. The pieces divide all of time among them, so that what falls outside the steps is some piece's."""


def is_cut(mapping: Map) -> bool:
    return bool(mapping.cut.by or mapping.cut.gap or mapping.cut.length)


def pieces(
    recording: Recording, tracks: list[Track], sensed: list[Track], mapping: Map, rate_hz: float
) -> list[Piece]:
    """`sensed` are the tracks that are to be forecast."""
    specs, cut = mapping.signals, mapping.cut
    start, end = _shared(tracks, sensed, specs, rate_hz)
    steady = [track for track in tracks if not _held(specs[track.signal])]
    edges = [_changes(recording, cut.by)] if cut.by else []
    edges += [track.times[1:][np.diff(track.times) > cut.gap] for track in steady if cut.gap]
    steps = round(cut.length * rate_hz) if cut.length else MAX_STEPS
    if not steps:
        raise InputError(f"the map's `cut.length` is shorter than one step at {rate_hz:g} Hz")
    found = []
    for since, until in pairwise([-np.inf, *np.unique(np.concatenate([[], *edges])), np.inf]):
        own = [track.times[track.between(since, until)] for track in steady]
        if not all(map(len, own)):
            continue
        first = max(start, since, *(times[0] for times in own))
        last = end if until == np.inf else min(end, until, *(times[-1] for times in own))
        if (count := int((last - first) * rate_hz + 1e-3) + 1) > MAX_STEPS:
            raise InputError(f"its {last - first:.6g} s are over the limit of {MAX_STEPS} steps")
        at = first + np.arange(count) / rate_hz
        # Neighbours share an observation, so that no action or peak falls between them.
        found += [(at[i : i + steps + 1], at[i] if i else since) for i in range(0, count - 1, steps)]
    if not found:
        raise InputError(f"it is shorter than one step at {rate_hz:g} Hz, after any tare or cut")
    bounds = pairwise([-np.inf, *(since for _, since in found[1:]), np.inf])
    return [Piece(at, *span) for (at, _), span in zip(found, bounds, strict=True)]


def _changes(recording: Recording, text: str) -> np.ndarray:
    """s at which a channel takes a new value."""
    name, picked = recording.pick(text)
    if len(picked) != 1:
        raise InputError(f"the map's `cut.by` must name one channel, and {text} has {len(picked)}")
    series = recording.series[name]
    values = np.array(series.text(picked[0])) if series.text else series.values(picked)[:, 0]
    filled = values != "" if series.text else ~np.isnan(values)
    return series.times()[filled][1:][values[filled][1:] != values[filled][:-1]]


def _shared(
    tracks: list[Track], sensed: list[Track], specs: dict[str, SignalSpec], rate_hz: float
) -> tuple[float, float]:
    """s, from when to when every track has a value."""

    def end_of(track: Track) -> float:  # a command holds for the step that it begins
        return track.times[-1] + max(_held(specs[track.signal]), (track.signal == "action") / rate_hz)

    for track in sensed:
        if (step := track.period) * rate_hz > 1.05:
            raise InputError(
                f"{track.origin} has a row every {step:.4g} s, too seldom for `rate_hz: {rate_hz:g}`; "
                f"lower that to {1 / step:.3g} or less, or give a log that is not in seconds its `time_unit`"
            )
    last, first = max(tracks, key=lambda track: track.times[0]), min(tracks, key=end_of)
    if end_of(first) - last.times[0] < 0.5 * min(np.ptp(first.times), np.ptp(last.times)):
        raise InputError(
            f"{first.origin} runs from {first.times[0]:.3f} to {first.times[-1]:.3f} s, but {last.origin} "
            f"from {last.times[0]:.3f} to {last.times[-1]:.3f} s; align them with `offset`, a file's "
            "`starts_with`, or a bag's `time: received`"
        )
    # A tare is known only once its time is over, so no step may come before that.
    return max(track.times[0] + specs[track.signal].tare for track in tracks), end_of(first)


def _held(spec: SignalSpec) -> float:
    """s for which the map lets a signal's last value stand. What is forecast must be measured."""
    return 0 if spec.role == "forecast" else spec.max_gap or 0
