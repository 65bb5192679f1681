"""One recording to its episodes: the map's signals, resampled causally onto one clock."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from vtwm.episodes.names import key
from vtwm.episodes.pieces import PIECE_OF, STILL
from vtwm.episodes.schema import Episode
from vtwm.episodes.signals import Signal
from vtwm.errors import InputError
from vtwm.importers import clock
from vtwm.importers.mapping import Map, SignalSpec
from vtwm.importers.preamble import quantity
from vtwm.importers.recording import Recording
from vtwm.importers.steps import Piece, is_cut, pieces
from vtwm.importers.tracks import BRIEF, Track, read_signal
from vtwm.importers.units import name_and_unit

WRENCH = re.compile(r"(wrench|force.?torque|(?<![a-z])ft)\w*\[[345]\]")
"""The last three of a wrist sensor's six numbered channels."""


@dataclass
class Converted:
    name: str
    episodes: list[Episode]
    """One, unless the recording was cut."""
    signals: dict[str, Signal]
    normals: list[int]
    channels: dict[str, list[str]]
    """Each signal's channels, as the recording names them."""
    stated: dict[str, list[str | None]]
    """Their units, where the recording states them."""


def convert(name: str, recording: Recording, mapping: Map, rate_hz: float | None) -> Converted:
    specs, signals, parts = mapping.signals, {}, {}
    timed = mapping.cut.gap or mapping.cut.length or any(s.tare or s.offset for s in specs.values())
    if not rate_hz and (timed or any(series.measured for series in recording.series.values())):
        raise InputError("it has no rate of its own; give the map a `rate_hz`, such as 20")
    rate_hz = rate_hz or 1.0
    for signal, spec in specs.items():
        try:
            signals[signal], parts[signal] = read_signal(recording, signal, spec)
        except InputError as error:
            raise InputError(f"signal {signal}: {str(error).removeprefix(f'signal {signal}: ')}") from None
    numbers = {signal: own for signal, own in parts.items() if not signals[signal].is_image}
    channels = {signal: [c for track in own for c in track.channels] for signal, own in numbers.items()}
    stated = {signal: [unit for track in own for unit in track.stated] for signal, own in numbers.items()}
    tracks = [track for own in parts.values() for track in own]
    sensed = [track for signal in numbers if signals[signal].role == "forecast" for track in parts[signal]]
    normals = _normals(specs["force"], channels["force"]) if "force" in specs else []
    peaks = list(_peaks(parts["force"], normals)) if "force" in specs else []
    faster = "peak" not in specs and any(_is_faster(track, rate_hz) for track in parts.get("force", []))
    episodes: list[Episode] = []
    for piece in pieces(recording, tracks, sensed, mapping, rate_hz):
        arrays = {}
        for signal, own in parts.items():
            values = [_resampled(track, piece.at, specs[signal], rate_hz) for track in own]
            arrays[signal] = np.concatenate(values, axis=-1).reshape(-1, *signals[signal].shape)
        if faster:
            arrays["peak"] = np.hstack([clock.peaks(t.values, t.latest(piece.at)) for t in peaks]) + 0.0
        episode = Episode(f"{name}/{len(episodes)}" if is_cut(mapping) else name, arrays=arrays)
        clocks = {t.origin: t.times[t.between(piece.since, piece.until)] for t in tracks if t.measured}
        facts = {
            "clocks": {origin: clock.summary(times) for origin, times in clocks.items() if len(times)},
            "outside_steps": _outside(tracks + peaks, sensed, episode, normals, piece, specs),
        }
        episode.tags = recording.tags | {tag: found for tag, found in facts.items() if found}
        if is_cut(mapping):
            episode.tags.setdefault(PIECE_OF, name)
        if mapping.cut.independent:
            episode.tags.pop(PIECE_OF, None)
        if PIECE_OF in episode.tags and all((x == x[0]).all() for x in episode.arrays.values()):
            episode.tags[STILL] = True
        episodes.append(episode)
    if normals and specs["force"].sign is None:
        forces = np.concatenate([episode.force[:, normals] for episode in episodes])
        check_sign(forces, [channels["force"][i] for i in normals])
    return Converted(name, episodes, signals, normals, channels, stated)


def _resampled(track: Track, at: np.ndarray, spec: SignalSpec, rate_hz: float) -> np.ndarray:
    times = at[:-1] if track.signal == "action" else at  # the command in force as each step begins
    rows = track.latest(times)
    _check_gaps(track, times - track.times[rows], spec, rate_hz)
    values = clock.peaks(track.values, rows) if track.signal in BRIEF else track.values[rows]
    values = values + 0.0 if values.dtype.kind == "f" else values  # mends −0.0
    return np.maximum.accumulate(values) if track.signal == "dropped" else values


def _is_faster(track: Track, rate_hz: float) -> bool:
    return track.measured or track.samples.shape[1] > 1 or track.period * rate_hz < 0.999


def _peaks(forces: list[Track], normals: list[int]) -> Iterator[Track]:
    """At the sensor's own rate: each normal force, or with no normals the magnitude."""
    places = [(track, i) for track in forces for i in range(len(track.channels))]
    for track, i in map(places.__getitem__, normals):
        yield replace(track, signal="peak", values=track.samples[..., [i]].max(axis=1))
    if normals:
        return
    times, squares = forces[0].times, [np.einsum("nsc,nsc->ns", t.samples, t.samples) for t in forces]
    if not all(np.array_equal(t.times, times) for t in forces) or len({x.shape for x in squares}) > 1:
        times = reduce(np.union1d, [track.times for track in forces])
        squares = [
            x.max(axis=1, keepdims=True)[track.latest(times).clip(min=0)]
            for track, x in zip(forces, squares, strict=True)
        ]
    yield replace(forces[0], signal="peak", times=times, values=np.sqrt(sum(squares)).max(1, keepdims=True))


def _outside(
    tracks: list[Track],
    sensed: list[Track],
    episode: Episode,
    normals: list[int],
    piece: Piece,
    specs: dict[str, SignalSpec],
) -> dict[str, float]:
    """What happened outside the steps and the tare: a long time in s, a higher peak in N, or a drop."""

    def rows(track: Track, since: float) -> slice:
        return track.between(max(since, piece.since), piece.until)

    def largest(signal: str, since: float) -> float:
        return max((t.values[rows(t, since)].max(initial=0) for t in tracks if t.signal == signal), default=0)

    at, recorded = piece.at, (t.times[rows(t, t.times[0] + specs[t.signal].tare)] for t in sensed)
    seconds = max((times[-1] - times[0] for times in recorded if len(times)), default=0) - np.ptp(at)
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


def _check_gaps(track: Track, age: np.ndarray, spec: SignalSpec, rate_hz: float) -> None:
    allowed = spec.max_gap or max(clock.MAX_GAP * track.period, 2 / rate_hz)
    if age.max() > allowed:
        raise InputError(
            f"{track.origin} has a gap of over {age.max():.3g} s, before step {age.argmax()}; "
            f"end an episode there with `cut.gap`, or raise `{track.signal}.max_gap` to hold the last value"
        )


def check_sign(normals: np.ndarray, names: list[str]) -> None:
    low, high = np.quantile(normals, 0.02, axis=0), normals.max(axis=0).clip(min=0)
    if (wrong := low < -0.1 - 3 * high).any():
        raise InputError(
            f"{names[wrong.argmax()]} is mostly negative, down to {low[wrong.argmax()]:.3g} N, but "
            "compression must be positive; give `force` a `tare`, or a `sign` of -1 (1 if it is right)"
        )
