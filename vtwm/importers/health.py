"""A store's ranges and clocks, and what looks wrong with it. Episodes are read one at a time."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from vtwm.episodes.schema import Episode
from vtwm.episodes.store import Store
from vtwm.importers.recording import listed

SENSED = ("force", "action", "proprio", "peak", "height")
"""The signals that ought to vary. A flag such as `dropped` may rightly never change."""


@dataclass
class Health:
    ranges: dict[str, np.ndarray] = field(default_factory=dict)
    """(3, C) for each signal: each channel's minimum, mean and maximum."""
    clocks: dict[str, np.ndarray] = field(default_factory=dict)
    """(E, 2) for each recorded clock: each episode's rate in Hz and longest gap in s."""
    flags: list[str] = field(default_factory=list)
    strongest: str = ""
    """The episode with the largest normal force."""


def channel_names(store: Store, signal: str) -> list[str]:
    recorded = store.source.get("channels", {}).get(signal)
    return recorded or [f"{signal}[{i}]" for i in range(store.layout.width(signal))]


def examine(store: Store) -> Health:
    spans: dict[str, list[np.ndarray]] = defaultdict(list)
    problems: dict[str, list[str]] = defaultdict(list)
    for name in store.entries:
        episode = store.read(name)
        for signal, values in episode.signals().items():
            if signal != "image" and len(values):
                spans[signal].append(np.array([values.min(0), values.mean(0), values.max(0)]))
        for problem in _problems(store, episode):
            problems[problem].append(name)
    health = Health()
    for signal, each in spans.items():
        low, mean, high = np.stack(each, axis=1)
        weights = [entry.length for entry in store.entries.values() if entry.length > (signal == "action")]
        health.ranges[signal] = np.array([low.min(0), np.average(mean, axis=0, weights=weights), high.max(0)])
    low, _, high = np.stack(spans["force"], axis=1)
    names = np.array(list(store.entries))
    health.strongest = str(names[high[:, store.layout.normals].max(axis=1).argmax()])
    for channel, title in enumerate(channel_names(store, "force")):
        # A finger that never touches reads 0 too, so a channel counts only beside others that move.
        flat = (low == high)[:, channel] & (low != high).any(axis=1)
        if flat.any() and (low != high)[:, channel].any():
            problems[f"dead channel: {title} is constant while other force channels move"] = names[
                flat
            ].tolist()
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
        "seconds": "up to {:.3g} s of force, which another signal does not cover",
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


def _problems(store: Store, episode: Episode) -> list[str]:
    found = []
    changes = np.flatnonzero(np.diff(episode.force, axis=0).any(axis=1))
    if not len(changes):
        found.append("no touch, or a dead sensor: the force never changes")
    elif len(changes) >= 10 and np.mean(np.diff(changes) > 1) > 0.9:
        found.append("broken clock: the force repeats each value, so its sensor is slower than the store")
    elif (
        len(changes) >= 10
        and len(episode) - changes[-1] > max(len(episode) / 2, 20)
        and episode.force[-1].any()
    ):
        found.append("dead channel: the force freezes partway")
    if episode.image is not None and len(episode) > 1 and (episode.image == episode.image[0]).all():
        found.append("dead channel: the camera's image never changes")
    return found


def _channel_flags(store: Store, ranges: dict[str, np.ndarray]) -> list[str]:
    flags = []
    for signal in filter(ranges.__contains__, SENSED):
        for channel, (title, (low, _, high)) in enumerate(
            zip(channel_names(store, signal), ranges[signal].T, strict=True)
        ):
            if low == high:
                flags.append(f"dead channel: {title} is always {round(float(low), 9) + 0.0:g}")
            elif signal == "force" and channel in store.layout.normals and -low > max(high, 0.1):
                flags.append(f"sign or tare: {title} is a normal force, but spans {low:.3g} to {high:.3g} N")
            elif signal == "force" and max(high, -low) > 2000:
                flags.append(f"unit: {title} spans {low:.3g} to {high:.3g} N, which looks like mN or counts")
            elif signal == "force" and channel in store.layout.normals and high < 0.02:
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
