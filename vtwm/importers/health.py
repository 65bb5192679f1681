"""A store's ranges and clocks, and what looks wrong with it. Episodes are read one at a time."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from vtwm.episodes.schema import Episode
from vtwm.episodes.store import Store
from vtwm.importers.preamble import quantity
from vtwm.importers.recording import listed

FLAGS = ("support", "contact", "reward", "slip", "dropped")
"""The signals that may rightly never change."""


@dataclass
class Health:
    ranges: dict[str, np.ndarray] = field(default_factory=dict)
    """(3, C) for each signal: each channel's minimum, mean and maximum."""
    clocks: dict[str, np.ndarray] = field(default_factory=dict)
    """(E, 2) for each recorded clock: each episode's rate in Hz and longest gap in s."""
    flags: list[str] = field(default_factory=list)
    strongest: str = ""
    """The episode with the largest force, or else the widest span of the first touch signal."""


def channel_names(store: Store, signal: str) -> list[str]:
    recorded = store.source.get("channels", {}).get(signal) or list(store.layout.signals[signal].channels)
    return recorded or [f"{signal}[{i}]" for i in range(store.layout.width(signal))]


def _sensed(store: Store) -> list[str]:
    """The force, and the other numbers that are forecast."""
    return [name for name, s in store.layout.signals.items() if s.role == "forecast" and not s.is_image]


def examine(store: Store) -> Health:
    spans: dict[str, list[np.ndarray]] = defaultdict(list)
    problems: dict[str, list[str]] = defaultdict(list)
    for name in store.entries:
        episode = store.read(name)
        for signal, values in episode.signals().items():
            if not store.layout.signals[signal].is_image and len(values):
                values = values.reshape(len(values), -1)
                spans[signal].append(np.array([values.min(0), values.mean(0), values.max(0)]))
        for problem in _problems(store, episode):
            problems[problem].append(name)
    health = Health()
    for signal, each in spans.items():
        low, mean, high = np.stack(each, axis=1)
        weights = [entry.length for entry in store.entries.values() if entry.length > (signal == "action")]
        health.ranges[signal] = np.array([low.min(0), np.average(mean, axis=0, weights=weights), high.max(0)])
    names = np.array(list(store.entries))
    health.strongest = str(names[0])
    for signal in reversed(_sensed(store)):
        low, _, high = np.stack(spans[signal], axis=1)
        normals = store.layout.normals if signal == "force" else ()
        strength = (
            high[:, normals] if normals else np.maximum(high, -low) if signal == "force" else high - low
        )
        health.strongest = str(names[strength.max(axis=1).argmax()])
        # A finger that never touches reads 0 too, so a channel counts only beside others that move.
        flat = (low == high) & (low != high).any(axis=1, keepdims=True) & (low != high).any(axis=0)
        if len(dead := np.flatnonzero(flat.any(axis=0))):
            titles = listed(np.take(channel_names(store, signal), dead).tolist(), 3)
            problem = f"dead channel: {titles} is constant while other {signal} channels move"
            problems[problem] = names[flat.any(axis=1)].tolist()
    _clocks(store, health, problems)
    health.flags = _channel_flags(store, health.ranges) + _located(store, problems) + left_out(store)
    return health


def _located(store: Store, problems: dict[str, list[str]]) -> list[str]:
    return [
        f"{problem}, in {len(where)} of {len(store)} episodes: {listed(where, 3)}"
        for problem, where in problems.items()
        if where
    ]


def left_out(store: Store) -> list[str]:
    """From the tag that an import leaves where an episode does not hold all that was recorded."""
    texts = {
        "seconds": "up to {:.3g} s of force or touch, which another signal does not cover",
        "peak": "a higher force, of up to {:.3g} N, before the first step or after the last",
        "dropped": "a drop after the last step",
    }
    problems = {}
    for fact, text in texts.items():
        found = {
            name: entry.tags.get("outside_steps", {}).get(fact, 0) for name, entry in store.entries.items()
        }
        problems[f"left out: {text.format(max(found.values()))}"] = list(filter(found.get, found))
    return _located(store, problems)


def _problems(store: Store, episode: Episode) -> Iterator[str]:
    for signal in _sensed(store):
        values = episode[signal].reshape(len(episode), -1)
        changes = np.flatnonzero(np.diff(values, axis=0).any(axis=1))
        if not len(changes):
            yield f"no touch, or a dead sensor: the {signal} never changes"
        elif len(changes) >= 10 and np.mean(np.diff(changes) > 1) > 0.9:
            yield f"broken clock: the {signal} repeats each value, so its sensor is slower than the store"
        elif len(changes) >= 10 and len(values) - changes[-1] > max(len(values) / 2, 20) and values[-1].any():
            yield f"dead channel: the {signal} freezes partway"
    for name, declared in store.layout.signals.items():
        if declared.is_image and len(episode) > 1 and (episode[name] == episode[name][0]).all():
            yield f"dead channel: the camera's {name} never changes"


def _channel_flags(store: Store, ranges: dict[str, np.ndarray]) -> list[str]:
    flags = []
    for signal, (lows, _, highs) in ranges.items():
        if signal in FLAGS or store.layout.signals[signal].threshold is not None:
            continue
        titles = channel_names(store, signal)
        dead = [
            f"{titles[i]} is always {round(float(lows[i]), 9) + 0.0:g}" for i in np.flatnonzero(lows == highs)
        ]
        flags += [f"dead channel: {listed(dead, 4)}, of {signal}"] if dead else []
        for channel in np.flatnonzero(lows != highs) if signal == "force" else ():
            title, low, high = titles[channel], lows[channel], highs[channel]
            if quantity(title) == "torque":
                flags.append(f"unit: {title} is stored in N; a torque belongs under the map's `signals`")
            elif channel in store.layout.normals and -low > max(high, 0.1):
                flags.append(f"sign or tare: {title} is a normal force, but spans {low:.3g} to {high:.3g} N")
            elif max(high, -low) > 2000:
                flags.append(f"unit: {title} spans {low:.3g} to {high:.3g} N, which looks like mN or counts")
            elif channel in store.layout.normals and high < 0.02:
                flags.append(f"unit: {title} never passes {high:.3g} N, as if it was scaled twice")
    return flags


def _clocks(store: Store, health: Health, problems: dict[str, list[str]]) -> None:
    """From the `clocks` tag, which an import leaves on each episode."""
    facts: dict[str, dict[str, list[float]]] = defaultdict(dict)
    for name, entry in store.entries.items():
        for origin, summary in entry.tags.get("clocks", {}).items():
            facts[origin][name] = [summary["rate_hz"], summary["longest_gap_s"]]
    for origin, episodes in facts.items():
        health.clocks[origin] = np.array(list(episodes.values()))
        usual = np.median(health.clocks[origin][:, 0])
        for name, (rate, gap) in episodes.items():
            if abs(rate - usual) > 0.1 * usual:
                problems[f"broken clock: {origin} is not at its usual {usual:g} Hz"].append(name)
            if gap * rate > 2.5 and gap * (store.layout.rate_hz or rate) > 1:
                problems[f"broken clock: {origin} has a gap longer than a step"].append(name)
