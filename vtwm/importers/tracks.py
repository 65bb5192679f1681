"""A signal's keys, picked from a recording and converted to its unit, each still on its own clock."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from PIL import Image

from vtwm.episodes.names import key
from vtwm.episodes.signals import STANDARD, Signal
from vtwm.errors import InputError
from vtwm.importers import clock
from vtwm.importers.mapping import SignalSpec
from vtwm.importers.recording import Recording, Series
from vtwm.importers.units import MAYBE_WEIGHT, factor, is_unit, spelled

MAX_IMAGE_BYTES = 2**31
BRIEF = ("peak", "dropped")
"""The signals of which a step keeps the largest value since the step before."""


@dataclass
class Track:
    """Some channels of one signal that share a clock."""

    signal: str
    origin: str
    channels: list[str]
    times: np.ndarray
    """(N,) s"""
    values: np.ndarray
    """(N, C), or images."""
    measured: bool = False
    stated: list[str | None] = field(default_factory=list)
    """Each channel's unit, as the file states it."""
    window: np.ndarray | None = None
    """(N, S, C) where each row brought S samples."""

    @property
    def samples(self) -> np.ndarray:
        """(rows, samples in a row, channels). Most files have one sample a row."""
        return self.values[:, None] if self.window is None else self.window

    @cached_property
    def period(self) -> float:
        return clock.period(self.times if self.measured else self.times[:64])  # else they are even

    @cached_property
    def _step(self) -> float:
        return clock.period(self.times, 1) if self.measured else self.period

    def latest(self, at: np.ndarray) -> np.ndarray:
        return clock.latest(self.times, at, self._step)

    def between(self, since: float, until: float) -> slice:
        """The rows from one time up to another, in s."""
        return slice(*np.searchsorted(self.times, [since, until]))


@dataclass
class Pick:
    """What one key picks."""

    origin: str
    series: Series
    samples: np.ndarray
    """(S, C) channel numbers: the signal's own in the last row, under their earlier samples."""

    @property
    def names(self) -> list[str]:
        names = [self.series.channels[i] for i in self.samples[-1]]
        return [f"{self.origin}[{name}]" if name.isdigit() else name for name in names]


def read_signal(recording: Recording, name: str, spec: SignalSpec) -> tuple[Signal, list[Track]]:
    offsets = _each(spec.offset, 0, len(spec.keys), f"{name}.offset", "keys")
    if _is_image(recording, name, spec):
        track = _frames(recording, name, spec, offsets[0])
        return Signal(name, track.values.shape[1:], "", spec.role, spec.kind or "camera"), [track]
    picks = [_pick(recording, name, spec, text) for text in spec.keys]
    unit, sizes, stated = _units(name, spec, picks)
    zero, scale, sign = (
        _each(getattr(spec, option), default, len(sizes), f"{name}.{option}", "channels")
        for option, default in (("zero", 0), ("scale", 1), ("sign", 1))
    )
    tracks, own, gain = [], slice(0, 0), scale * sign * sizes
    for pick, offset in zip(picks, offsets, strict=True):
        own = slice(own.stop, own.stop + pick.samples.shape[1])
        times = pick.series.times() + offset
        window = pick.series.values(pick.samples.ravel().tolist()).reshape(-1, *pick.samples.shape)
        if zero.any() or (gain != 1).any():
            window = (window - zero[own]) * gain[own]
        whole = Track(name, pick.origin, pick.names, times, window[:, -1], pick.series.measured, stated[own])
        tracks += [_tared(track, spec.tare) for track in _filled(replace(whole, window=window), pick.series)]
    if spec.sum:
        tracks = list(_summed(tracks, spec.sum))
    channels = tuple(channel for track in tracks for channel in track.channels)
    if name in STANDARD:
        return Signal.standard(name, (len(channels),)), tracks
    recorded = picks[0].series.shape
    whole_array = len(picks) == 1 and math.prod(recorded) == len(channels)
    shape = tuple(spec.shape or (recorded if recorded and whole_array else [len(channels)]))
    if math.prod(shape) != len(channels):
        raise InputError(
            f"its keys have {len(channels)} channels, but the shape {list(shape)} has {math.prod(shape)}"
        )
    return Signal(name, shape, unit, spec.role, "numbers", channels, spec.threshold), tracks


def _each(given: Sequence[float] | None, default: float, count: int, option: str, what: str) -> np.ndarray:
    if given and len(given) not in (1, count):
        raise InputError(f"the map's `{option}` has {len(given)} entries for {count} {what}")
    return np.resize(np.array(given or [default], dtype=float), count)


def _pick(recording: Recording, name: str, spec: SignalSpec, text: str) -> Pick:
    origin, picked = recording.pick(text)
    series = recording.series[origin]
    if series.samples is not None and (spec.samples or name in ("force", *BRIEF)):
        columns = (np.argsort(series.samples.ravel())[picked] % series.samples.shape[1]).tolist()
        # A map whose `normals` count through a whole window keeps each sample as a channel.
        if len(set(columns)) == len(columns) or (spec.normals and not spec.samples):
            return Pick(origin, series, np.vstack([series.samples[:, columns], picked]))
        return Pick(origin, series, series.samples[:, list(dict.fromkeys(columns))])
    if len(picked) % (spec.samples or 1):
        raise InputError(f"{text} has {len(picked)} values a row, which are not {spec.samples} equal samples")
    return Pick(origin, series, np.reshape(picked, (spec.samples or 1, -1)))


def _units(name: str, spec: SignalSpec, picks: list[Pick]) -> tuple[str, np.ndarray, list[str | None]]:
    """The signal's unit, what converts each channel to it, and each channel's unit in the file."""
    unit = STANDARD[name].unit if name in STANDARD else spelled(spec.unit or "")
    if spec.unit and not (factor(spec.unit, unit) if name in STANDARD else is_unit(unit)):
        needed = (
            f"convert to {unit}" if name in STANDARD else "be a unit such as N*m, rad/s or kPa, or counts"
        )
        raise InputError(f"the map's `{name}.unit` must {needed}, not {spec.unit!r}; `scale` converts others")
    channels = [channel for pick in picks for channel in pick.names]
    stated = [pick.series.unit(i, unit) for pick in picks for i in pick.samples[-1].tolist()]
    if name not in STANDARD:
        stated = [each if each and is_unit(each) else None for each in stated]  # `x (left)` states none
        if not (unit or spec.scale) and any(stated):
            unit = spelled(next(filter(None, stated)))
            if None in stated:
                raise InputError(
                    f"some channels are in {unit}, but {channels[stated.index(None)]} states no unit"
                )
    sizes = [_size(name, spec, unit, *each) if unit else 1.0 for each in zip(stated, channels, strict=True)]
    return unit, np.array(sizes), stated


def _size(name: str, spec: SignalSpec, unit: str, stated: str | None, channel: str) -> float:
    filed, mapped = (factor(each, unit) if each else None for each in (stated, spec.unit))
    if name in STANDARD and filed and mapped and filed != mapped:
        raise InputError(f"{channel} is in {stated!r}, but the map's `{name}.unit` is {spec.unit}")
    if not (stated or mapped or spec.scale) and unit == "N" and MAYBE_WEIGHT.fullmatch(key(channel)):
        raise InputError(f"{channel} may be a weight; give `{name}` a `unit`, such as gf, kgf, lbf or N")
    if (size := filed or mapped or 1.0) != 1 and np.isclose(np.abs(spec.scale or []), size, 0.25, 0).any():
        raise InputError(
            f"{channel} is converted from {stated or spec.unit!r} already; "
            f"leave out `{name}.scale`, which would do it again"
        )
    if stated and not filed and not spec.scale:
        raise InputError(
            f"{channel} is in {stated!r}, which does not convert to {unit}; "
            f"make it another entry of `signals`, or convert it with `{name}.scale`"
        )
    return size


def _filled(track: Track, series: Series) -> Iterator[Track]:
    """The track, or, where each message has a row of its own, each channel on the rows that have it."""
    if np.isfinite(track.samples).all():
        yield track
        return
    empty = np.isnan(track.values) & series.sparse
    if (bad := ~np.isfinite(track.samples).all(axis=1) & ~empty).any():
        row, channel = np.argwhere(bad)[0]
        raise InputError(f"{track.channels[channel]} is not finite at step {row}")
    for i, rows in enumerate(~empty.T):
        if not rows.any():
            raise InputError(f"{track.channels[i]} is empty in every row")
        own, window = slice(i, i + 1), track.samples[rows, :, i : i + 1]
        facts = track.channels[own], track.times[rows], window[:, -1], track.measured, track.stated[own]
        yield Track(track.signal, track.channels[i], *facts, window)


def _tared(track: Track, tare: float) -> Track:
    window = track.samples
    if tare:
        window = window - track.values[track.times <= track.times[0] + tare].mean(axis=0)
    return replace(
        track, values=window.max(axis=1) if track.signal in BRIEF else window[:, -1], window=window
    )


def _summed(tracks: list[Track], count: int) -> Iterator[Track]:
    """Each `count` channels in a row as one, such as a finger's taxels."""
    places = [(track, i) for track in tracks for i in range(len(track.channels))]
    if len(places) % count:
        raise InputError(f"its {len(places)} channels cannot be summed in groups of {count}")
    for start in range(0, len(places), count):
        (first, i), (last, j) = (group := places[start : start + count])[0], group[-1]
        name = f"{first.channels[i]} to {last.channels[j]}"
        if not all(np.array_equal(track.times, first.times) for track, _ in group):
            raise InputError(f"{name} cannot be summed, as they are on different clocks")
        window = np.sum([track.samples[..., c : c + 1] for track, c in group], axis=0)
        yield replace(first, channels=[name], values=window[:, -1], stated=[first.stated[i]], window=window)


def _is_image(recording: Recording, name: str, spec: SignalSpec) -> bool:
    if name in STANDARD:
        return STANDARD[name].is_image
    return bool(spec.size or spec.kind) or (not spec.shape and any(map(recording.is_camera, spec.keys)))


def _frames(recording: Recording, signal: str, spec: SignalSpec, offset: float) -> Track:
    name, times, images = recording.camera(spec.keys[0]), [], []
    if len(spec.keys) > 1:
        raise InputError("an image must name one camera; give each its own entry in `signals`")
    for setting in ("unit", "zero", "scale", "sign", "tare", "shape", "sum", "samples"):
        if getattr(spec, setting):
            raise InputError(f"{name} is a camera, which has a `size` but no `{setting}`")
    size = spec.size or STANDARD[signal].shape[:2] if signal in STANDARD else spec.size
    for time, image in recording.cameras[name]():
        if image.dtype.kind == "f" and image.max() > 1 and np.array_equal(image, image.clip(0, 255).round()):
            image = image.astype(np.uint8)  # as Diffusion Policy keeps its simulators' frames
        if image.ndim != 3 or image.shape[2] != 3 or image.dtype != np.uint8:
            raise InputError(f"{name} must hold (H, W, 3) uint8 images, not {image.shape} {image.dtype}")
        if size:
            height, width = size[0], size[-1]
            image = np.asarray(Image.fromarray(image).resize((width, height), Image.Resampling.BILINEAR))
        times.append(time)
        images.append(image)
        if image.shape != images[0].shape:
            raise InputError(f"{name} has images of several sizes; give it a `size`")
        if len(images) * image.nbytes > MAX_IMAGE_BYTES:
            raise InputError(
                f"{name} is over the limit of {MAX_IMAGE_BYTES >> 30} GiB of images an episode; "
                "give it a smaller `size`"
            )
    clock.check_times(np.array(times), f"the clock of {name}")
    measured = any(series.measured for series in recording.series.values())
    return Track(signal, name, [], np.array(times) + offset, np.stack(images), measured)
