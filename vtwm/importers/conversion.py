"""One recording to one episode: the map's keys, in SI units, resampled causally onto one clock."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from vtwm.episodes.names import key
from vtwm.episodes.schema import Episode
from vtwm.errors import InputError
from vtwm.importers import clock
from vtwm.importers.mapping import UNITS, Signal
from vtwm.importers.recording import Recording
from vtwm.importers.units import MAYBE_WEIGHT, name_and_unit, size_of

MAX_STEPS = 2_000_000
MAX_IMAGE_BYTES = 2**31


@dataclass
class Track:
    """One key of one signal, converted, and still on its own clock."""

    signal: str
    origin: str
    channels: list[str]
    times: np.ndarray
    """(N,) s"""
    values: np.ndarray
    """(N, C), or images."""
    measured: bool = False


@dataclass
class Converted:
    episode: Episode
    normals: list[int]
    channels: dict[str, list[str]]
    """Each signal's channels, as the recording names them."""


def convert(name: str, recording: Recording, signals: dict[str, Signal], rate_hz: float) -> Converted:
    tracks = [track for signal, spec in signals.items() for track in _tracks(recording, signal, spec)]
    channels = {s: [c for t in tracks if t.signal == s for c in t.channels] for s in signals if s != "image"}
    normals = _normals(signals["force"], channels["force"])
    at = _steps(tracks, signals, rate_hz)
    latest: dict[str, list[np.ndarray]] = {signal: [] for signal in signals}
    largest, faster = [], False
    for track in tracks:
        times = at[:-1] if track.signal == "action" else at  # the command in force as each step begins
        rows = clock.latest(track.times, times)
        _check_gaps(track, times - track.times[rows], signals[track.signal], rate_hz)
        brief = track.signal in ("peak", "dropped")
        values = clock.peaks(track.values, rows) if brief else track.values[rows]
        latest[track.signal].append(np.maximum.accumulate(values) if track.signal == "dropped" else values)
        if track.signal == "force":
            largest.append(clock.peaks(track.values, rows))
            faster |= track.measured or clock.period(track.times) * rate_hz < 0.999
    arrays: dict[str, Any] = {signal: np.concatenate(parts, axis=-1) for signal, parts in latest.items()}
    if faster and "peak" not in arrays:
        arrays["peak"] = np.concatenate(largest, axis=1)[:, normals]
    if signals["force"].sign is None:
        _check_sign(arrays["force"][:, normals], [channels["force"][i] for i in normals])
    measured = {track.origin: track.times for track in tracks if track.measured}
    clocks = {origin: clock.summary(times) for origin, times in measured.items()}
    episode = Episode(name, **arrays)
    facts = {"clocks": clocks, "outside_steps": _outside(tracks, episode, normals, at, signals["force"].tare)}
    episode.tags = recording.tags | {tag: found for tag, found in facts.items() if found}
    return Converted(episode, normals, channels)


def _outside(
    tracks: list[Track], episode: Episode, normals: list[int], at: np.ndarray, tare: float
) -> dict[str, float]:
    """What happened outside the steps and the tare: a long time in s, a higher peak in N, or a drop."""
    forces = [track for track in tracks if track.signal == "force"]

    def largest(signal: str, since: float) -> np.ndarray:
        own = (t.values[t.times >= since].max(0, initial=0) for t in tracks if t.signal == signal)
        return np.concatenate([*own, [0]])

    tared = max(track.times[0] for track in forces) + tare
    peak = max(largest("force", tared)[normals].max(), largest("peak", tared).max())
    kept = max(episode.force[:, normals].max(), -np.inf if episode.peak is None else episode.peak.max())
    seconds = max(np.ptp(track.times) for track in forces) - tare - np.ptp(at)
    found = {
        "seconds": round(seconds, 3) * (seconds > max(0.1 * np.ptp(at), 2 * (at[1] - at[0]))),
        "peak": peak * (np.float32(peak) > kept),
        "dropped": largest("dropped", at[-1]).any() and not np.any(episode.dropped),
    }
    return {fact: float(value) for fact, value in found.items() if value}


def _tracks(recording: Recording, signal: str, spec: Signal) -> Iterator[Track]:
    offsets = _each(spec.offset, 0, len(spec.keys), f"{signal}.offset", "keys")
    if signal == "image":
        yield _frames(recording, spec, offsets[0])
        return
    picks = [recording.pick(text) for text in spec.keys]
    width = sum(len(picked) for _, picked in picks)
    zero, scale, sign = (
        _each(getattr(spec, option), default, width, f"{signal}.{option}", "channels")
        for option, default in (("zero", 0), ("scale", 1), ("sign", 1))
    )
    own = slice(0, 0)
    for (origin, picked), offset in zip(picks, offsets, strict=True):
        series, own = recording.series[origin], slice(own.stop, own.stop + len(picked))
        names = [series.channels[i] for i in picked]
        names = [f"{origin}[{name}]" if name.isdigit() else name for name in names]
        times, values = series.times() + offset, series.values(picked)
        if not np.isfinite(values).all():
            row, channel = np.argwhere(~np.isfinite(values))[0]
            raise InputError(f"{names[channel]} is not finite at step {row}")
        unit = [_unit(signal, spec, series.units.get(i), n) for i, n in zip(picked, names, strict=True)]
        values = (values - zero[own]) * scale[own] * sign[own] * unit
        if spec.tare:
            values -= values[times <= times[0] + spec.tare].mean(axis=0)
        yield Track(signal, origin, names, times, values + 0.0, series.measured)  # + 0.0 mends −0.0


def _each(given: list[float] | None, default: float, count: int, option: str, what: str) -> np.ndarray:
    if given and len(given) not in (1, count):
        raise InputError(f"the map's `{option}` has {len(given)} entries for {count} {what}")
    return np.resize(np.array(given or [default], dtype=float), count)


def _unit(signal: str, spec: Signal, stated: str | None, channel: str) -> float:
    """The SI size of a channel's unit, on which the file and the map must not disagree."""
    if signal not in UNITS:
        return 1.0
    filed, mapped = (size_of(unit, UNITS[signal]) if unit else None for unit in (stated, spec.unit))
    if filed and mapped and filed != mapped:
        raise InputError(f"{channel} is in {stated!r}, but the map's `{signal}.unit` is {spec.unit}")
    if not (stated or mapped or spec.scale) and signal != "height" and MAYBE_WEIGHT.fullmatch(key(channel)):
        raise InputError(f"{channel} may be a weight; give `{signal}` a `unit`, such as gf, kgf, lbf or N")
    if (size := filed or mapped or 1.0) != 1 and np.isclose(np.abs(spec.scale or []), size, 0.25, 0).any():
        raise InputError(
            f"{channel} is converted from {stated or spec.unit!r} already; "
            f"leave out `{signal}.scale`, which would do it again"
        )
    if stated and not filed and not spec.scale:
        raise InputError(
            f"{channel} is in {stated!r}, not {', '.join(UNITS[signal])}; convert it with `{signal}.scale`"
        )
    return size


def _frames(recording: Recording, spec: Signal, offset: float) -> Track:
    name, times, images = recording.camera(spec.keys[0]), [], []
    for time, image in recording.cameras[name]():
        if image.ndim != 3 or image.shape[2] != 3 or image.dtype != np.uint8:
            raise InputError(f"{name} must hold (H, W, 3) uint8 images, not {image.shape} {image.dtype}")
        if spec.size:
            image = np.asarray(Image.fromarray(image).resize((spec.size,) * 2, Image.Resampling.BILINEAR))
        times.append(time)
        images.append(image)
        if len(images) * image.nbytes > MAX_IMAGE_BYTES:
            raise InputError(f"{name} is over the limit of {MAX_IMAGE_BYTES >> 30} GiB of images an episode")
    clock.check_times(np.array(times), f"the clock of {name}")
    measured = any(series.measured for series in recording.series.values())
    return Track("image", name, [], np.array(times) + offset, np.stack(images), measured)


def _normals(spec: Signal, channels: list[str]) -> list[int]:
    choices = ", ".join(f"{i} ({channel})" for i, channel in enumerate(channels[:12]))
    if spec.normals is None and len(channels) > 1:
        raise InputError(f"the map's `force.normals` must say which are normal forces, of {choices}")
    normals = []
    for text in spec.normals or ["0"]:
        found = [i for i, c in enumerate(channels) if key(text) in (str(i), key(c), name_and_unit(c)[0])]
        if len(found) != 1 or found[0] in normals:
            raise InputError(f"{text!r} in the map's `force.normals` must name one, once, of {choices}")
        normals += found
    return normals


def _steps(tracks: list[Track], signals: dict[str, Signal], rate_hz: float) -> np.ndarray:
    """(T,) s, evenly spaced over the time that every track covers."""
    for track in tracks:
        if track.signal == "force" and (step := clock.period(track.times)) * rate_hz > 1.05:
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


def _end(track: Track, spec: Signal, rate_hz: float) -> float:
    """s. A command holds for the step that it begins. All but force hold for as long as the map allows."""
    held = 0 if track.signal == "force" else spec.max_gap or 0
    return track.times[-1] + max(held, (track.signal == "action") / rate_hz)


def _check_gaps(track: Track, age: np.ndarray, spec: Signal, rate_hz: float) -> None:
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
