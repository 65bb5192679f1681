"""`vtwm inspect`: what a store holds, what looks wrong with it, and a plot of an episode."""

import argparse
import re
from collections import Counter
from pathlib import Path

import numpy as np

from vtwm.datamodules.splits import SplitConfig, resolve_splits
from vtwm.episodes.store import Store
from vtwm.errors import InputError
from vtwm.files import atomic
from vtwm.folders import require_unused
from vtwm.importers.health import Health, channel_names, examine
from vtwm.importers.recording import listed
from vtwm.report.signals_figure import signals_figure
from vtwm.results import Cell, Table

MAX_CHANNELS = 12


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="vtwm inspect", description="Check a store and plot an episode.")
    add = parser.add_argument
    add("data", type=Path, metavar="DATA", help="an episode store")
    add("--episode", metavar="NAME", help="the episode to plot (default: the one with the strongest touch)")
    add("--plot", type=Path, metavar="FILE.png", help="a new file for the plot (default: in DATA/plots)")
    args = parser.parse_args(argv)
    store = Store(args.data)
    if args.episode is not None and args.episode not in store.entries:
        raise InputError(
            f"{store.root} has no episode {args.episode!r}; it has: {listed(list(store.entries))}"
        )
    if args.plot:
        require_unused(args.plot)
        if args.plot.suffix.lower() not in (".png", ".pdf", ".svg"):
            raise InputError(f"--plot must end in .png, .pdf or .svg, and {args.plot} does not")

    health = examine(store)
    flags = health.flags + _split_flags(store)
    tables = [_splits(store), _signals(store), _ranges(store, health), _clocks(health)]
    print(_headline(store), *(table for table in tables if table.rows), sep="\n\n")
    print("\nFlags", *(f"- {flag}" for flag in flags or ["none"]), sep="\n", flush=True)

    name = args.episode or health.strongest
    path = args.plot or store.root / "plots" / (re.sub(r"[^\w-]", "_", name) + ".png")
    channels = {signal: channel_names(store, signal) for signal in health.ranges}
    with atomic(path) as scratch:
        signals_figure(store.read(name), store.layout, channels).savefig(scratch, dpi=110)
    print(f"\nPlotted {name} in {path}")


def _headline(store: Store) -> str:
    layout, steps = store.layout, sum(entry.length for entry in store.entries.values())
    rate = f"at {layout.rate_hz:g} Hz" if layout.rate_hz else "at an unknown rate"
    normals = ", ".join(channel_names(store, "force")[i] for i in layout.normals)
    force = f"Normal forces: {normals}" if normals else "Force: one sensor, whose peak is its magnitude"
    tags = dict.fromkeys(
        tag
        for entry in store.entries.values()
        for tag in entry.tags
        if tag not in ("clocks", "outside_steps")
    )
    lines = [f"{store.root}: {len(store)} episodes, {steps} observations {rate}"]
    lines += [force] if "force" in layout.signals else []
    lines += [f"Task: {layout.task}"] if layout.task else []
    lines += [f"Mirrored: {', '.join(layout.symmetries.mirror)}"] if layout.symmetries.mirror else []
    return "\n".join([*lines, f"Tags: {', '.join(tags) or 'none'}"])


def _signals(store: Store) -> Table:
    rows: list[list[Cell]] = [
        [name, "×".join(map(str, signal.shape)), signal.unit, signal.role, signal.kind]
        for name, signal in store.layout.signals.items()
    ]
    return Table("Signals", ["signal", "shape", "unit", "role", "kind"], rows)


def _splits(store: Store) -> Table:
    assigned = {name for names in store.splits.values() for name in names}
    splits = store.splits | {"(no split)": [name for name in store.entries if name not in assigned]}
    rows: list[list[Cell]] = []
    for split, names in splits.items():
        if lengths := [store.entries[name].length for name in names]:
            rows.append([split, len(names), min(lengths), int(np.median(lengths)), max(lengths)])
    return Table(
        "Splits, with lengths in observations", ["split", "episodes", "shortest", "median", "longest"], rows
    )


def _ranges(store: Store, health: Health) -> Table:
    rows: list[list[Cell]] = []
    for signal, ranges in health.ranges.items():
        names = channel_names(store, signal)
        rows += [
            [signal, name, *span] for name, span in zip(names[:MAX_CHANNELS], ranges.T.tolist(), strict=False)
        ]
        if len(names) > MAX_CHANNELS:
            low, mean, high = ranges[:, MAX_CHANNELS:].astype(float)
            rows.append([signal, f"{len(low)} more", low.min(), mean.mean(), high.max()])
    return Table("Ranges, in each signal's unit", ["signal", "channel", "min", "mean", "max"], rows)


def _clocks(health: Health) -> Table:
    rows = [[origin, facts[:, 0].min(), *facts.max(axis=0)] for origin, facts in health.clocks.items()]
    return Table("Clocks as recorded", ["clock", "slowest, Hz", "fastest, Hz", "longest gap, s"], rows)


def _split_flags(store: Store) -> list[str]:
    counts = Counter(entry.fingerprint for entry in store.entries.values())
    copies = [name for name, entry in store.entries.items() if counts[entry.fingerprint] > 1]
    flags = [f"copies: {listed(copies)} each equal another episode"] if copies else []
    try:
        resolve_splits(store, SplitConfig())
    except InputError as error:
        flags.append(f"splits: {error}")
    return flags
