"""One recording to one episode: the map's signals, resampled causally onto one clock."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from vtwm.episodes.names import key
from vtwm.episodes.schema import Episode
from vtwm.episodes.signals import Signal
from vtwm.errors import InputError
from vtwm.importers import clock
from vtwm.importers.mapping import SignalSpec
from vtwm.importers.preamble import quantity
from vtwm.importers.recording import Recording
from vtwm.importers.tracks import BRIEF, Track, read_signal
from vtwm.importers.units import name_and_unit

MAX_STEPS = 2_000_000
WRENCH = re.compile(r"(wrench|force.?torque|(?<![a-z])ft)\w*\[[345]\]")
"""The last three of a wrist sensor's six numbered channels."""


@dataclass
class Converted:
    episode: Episode
    signals: dict[str, Signal]
    normals: list[int]
    channels: dict[str, list[str]]
    """Each signal's channels, as the recording names them."""
    stated: dict[str, list[str | None]]
    """Their units, where the recording states them."""


def convert(name: str, recording: Recording, specs: dict[str, SignalSpec], rate_hz: float) -> Converted:
    signals, parts = {}, {}
    for signal, spec in specs.items():
        try:
            signals[signal], parts[signal] = read_signal(recording, signal, spec)
        except InputError as error:
            if str(error).startswith(f"signal {signal}: "):
                raise
            raise InputError(f"signal {signal}: {error}") from None
    numbers = {signal: own for signal, own in parts.items() if not signals[signal].is_image}
    channels = {signal: [c for track in own for c in track.channels] for signal, own in numbers.items()}
    stated = {signal: [unit for track in own for unit in track.stated] for signal, own in numbers.items()}
    tracks = [track for own in parts.values() for track in own]
    sensed = [track for signal in numbers if signals[signal].role == "forecast" for track in parts[signal]]
    at = _steps(tracks, sensed, specs, rate_hz)
    arrays = {}
    for signal, own in parts.items():
        values = np.concatenate([_resampled(track, at, specs[signal], rate_hz) for track in own], axis=-1)
        arrays[signal] = values.reshape(-1, *signals[signal].shape)
    normals, peaks = [], []
    if "force" in specs:
        normals = _normals(specs["force"], channels["force"])
        if normals and specs["force"].sign is None:
            _check_sign(arrays["force"][:, normals], [channels["force"][i] for i in normals])
        peaks = list(_peaks(parts["force"], normals))
        if "peak" not in arrays and any(_is_faster(track, rate_hz) for track in parts["force"]):
            arrays["peak"] = np.hstack([clock.peaks(t.values, clock.latest(t.times, at)) for t in peaks])
    episode = Episode(name, arrays=arrays)
    clocks = {track.origin: track.times for track in tracks if track.measured}
    facts = {
        "clocks": {origin: clock.summary(times) for origin, times in clocks.items()},
        "outside_steps": _outside(tracks + peaks, sensed, episode, normals, at, specs),
    }
    episode.tags = recording.tags | {tag: found for tag, found in facts.items() if found}
    return Converted(episode, signals, normals, channels, stated)


def _resampled(track: Track, at: np.ndarray, spec: SignalSpec, rate_hz: float) -> np.ndarray:
    times = at[:-1] if track.signal == "action" else at  # the command in force as each step begins
    rows = clock.latest(track.times, times)
    _check_gaps(track, times - track.times[rows], spec, rate_hz)
    values = clock.peaks(track.values, rows) if track.signal in BRIEF else track.values[rows]
    return np.maximum.accumulate(values) if track.signal == "dropped" else values


def _is_faster(track: Track, rate_hz: float) -> bool:
    return track.measured or track.samples.shape[1] > 1 or clock.period(track.times) * rate_hz < 0.999


def _peaks(forces: list[Track], normals: list[int]) -> Iterator[Track]:
    """At the sensor's own rate: each normal force, or with no normals the magnitude."""
    places = [(track, i) for track in forces for i in range(len(track.channels))]
    for track, i in map(places.__getitem__, normals):
        yield replace(track, signal="peak", values=track.samples[..., [i]].max(axis=1))
    if normals:
        return
    times, squares = forces[0].times, [np.square(track.samples).sum(axis=2) for track in forces]
    if not all(np.array_equal(t.times, times) for t in forces) or len({x.shape for x in squares}) > 1:
        times = reduce(np.union1d, [track.times for track in forces])
        squares = [
            x.max(axis=1, keepdims=True)[clock.latest(track.times, times).clip(min=0)]
            for track, x in zip(forces, squares, strict=True)
        ]
    yield replace(forces[0], signal="peak", times=times, values=np.sqrt(sum(squares)).max(1, keepdims=True))


def _outside(
    tracks: list[Track],
    sensed: list[Track],
    episode: Episode,
    normals: list[int],
    at: np.ndarray,
    specs: dict[str, SignalSpec],
) -> dict[str, float]:
    """What happened outside the steps and the tare: a long time in s, a higher peak in N, or a drop."""

    def largest(signal: str, since: float) -> float:
        own = (t.values[t.times >= since].max(initial=0) for t in tracks if t.signal == signal)
        return max(own, default=0)

    seconds = max((np.ptp(t.times) - specs[t.signal].tare for t in sensed), default=0) - np.ptp(at)
    found = {
        "seconds": round(seconds, 3) * (seconds > max(0.1 * np.ptp(at), 2 * (at[1] - at[0]))),
        "dropped": largest("dropped", at[-1]) > 0 and not np.any(episode.dropped),
    }
    if "force" in specs:
        peak = largest("peak", max(t.times[0] for t in tracks if t.signal == "force") + specs["force"].tare)
        sampled = episode.force[:, normals] if normals else np.linalg.norm(episode.force, axis=1)
        kept = max(sampled.max(), -np.inf if episode.peak is None else episode.peak.max())
        found["peak"] = peak * (peak > kept * (1 + 1e-6))  # float32 rounds what is kept
    return {fact: float(value) for fact, value in found.items() if value}


def _normals(spec: SignalSpec, channels: list[str]) -> list[int]:
    choices = ", ".join(f"{i} ({channel})" for i, channel in enumerate(channels[:12]))
    if spec.normals is None and len(channels) > 1:
        for channel in channels:
            if quantity(channel) == "torque" or WRENCH.search(key(channel)):
                raise InputError(f"force has {channel}, which seems a torque; torques go under `signals`")
        return []
    normals = []
    for text in spec.normals or ["0"]:
        found = [i for i, c in enumerate(channels) if key(text) in (str(i), key(c), name_and_unit(c)[0])]
        if len(found) != 1 or found[0] in normals:
            raise InputError(f"{text!r} in the map's `force.normals` must name one, once, of {choices}")
        normals += found
    return normals


def _steps(
    tracks: list[Track], sensed: list[Track], signals: dict[str, SignalSpec], rate_hz: float
) -> np.ndarray:
    """(T,) s, evenly spaced over the time that every track covers. Those `sensed` are to be forecast."""
    for track in sensed:
        if (step := clock.period(track.times)) * rate_hz > 1.05:
            raise InputError(
                f"{track.origin} has a row every {step:.4g} s, too seldom for `rate_hz: {rate_hz:g}`; "
                f"lower that to {1 / step:.3g} or less, or give a log that is not in seconds its `time_unit`"
            )
    last = max(tracks, key=lambda track: track.times[0])
    first = min(tracks, key=lambda track: _end(track, signals[track.signal], rate_hz))
    start, end = last.times[0], _end(first, signals[first.signal], rate_hz)
    if end - start < 0.5 * min(np.ptp(first.times), np.ptp(last.times)):
        raise InputError(
            f"{first.origin} runs from {first.times[0]:.3f} to {first.times[-1]:.3f} s, but {last.origin} "
            f"from {start:.3f} to {last.times[-1]:.3f} s; align them with `starts_with` or `offset`"
        )
    # A tare is known only once its time is over, so no step may come before that.
    start = max(track.times[0] + signals[track.signal].tare for track in tracks)
    count = int((end - start) * rate_hz + 1e-3) + 1
    if count < 2:
        raise InputError(f"it is shorter than one step at {rate_hz:g} Hz, after any tare")
    if count > MAX_STEPS:
        raise InputError(f"its {end - start:.6g} s are over the limit of {MAX_STEPS} steps an episode")
    return start + np.arange(count) / rate_hz


def _end(track: Track, spec: SignalSpec, rate_hz: float) -> float:
    """s. A command holds for the step that it begins. What is not forecast holds as the map allows."""
    held = 0 if spec.role == "forecast" else spec.max_gap or 0
    return track.times[-1] + max(held, (track.signal == "action") / rate_hz)


def _check_gaps(track: Track, age: np.ndarray, spec: SignalSpec, rate_hz: float) -> None:
    allowed = spec.max_gap or max(clock.MAX_GAP * clock.period(track.times), 2 / rate_hz)
    if age.max() > allowed:
        raise InputError(
            f"{track.origin} has a gap of over {age.max():.3g} s, before step {age.argmax()}; "
            f"split the recording there, or raise `{track.signal}.max_gap` to hold the last value"
        )


def _check_sign(normals: np.ndarray, names: list[str]) -> None:
    low, high = np.quantile(normals, 0.02, axis=0), normals.max(axis=0).clip(min=0)
    if (wrong := low < -0.1 - 3 * high).any():
        raise InputError(
            f"{names[wrong.argmax()]} is mostly negative, down to {low[wrong.argmax()]:.3g} N, but "
            "compression must be positive; give `force` a `tare`, or a `sign` of -1 (1 if it is right)"
        )
