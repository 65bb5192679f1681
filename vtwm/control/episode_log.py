"""Reads a user's log of executed episodes: a table such as `vtwm evaluate` writes, or an episode store."""

from collections.abc import Hashable, Iterable
from pathlib import Path

import numpy as np

from vtwm.control.certificate import Record
from vtwm.episodes.names import label
from vtwm.episodes.store import Store
from vtwm.errors import InputError
from vtwm.importers.tables import CsvTable, read_table
from vtwm.importers.units import newtons

FLAGS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


def read_log(path: Path, budget: float) -> dict[str, Record]:
    """Each candidate's episodes. Peak forces are judged against `budget` in N."""
    return (
        _from_store(Store(path), budget)
        if path.is_dir()
        else _from_table(read_table(path, ["dropped"]), budget)
    )


def _from_store(store: Store, budget: float) -> dict[str, Record]:
    if not {"peak", "dropped"} <= store.layout.shapes.keys():
        raise InputError(f"{store.root} needs the signals peak and dropped to be certified")
    flags: dict[str, dict[str, tuple[bool, bool]]] = {}
    for name, entry in store.entries.items():
        signals = store.read(name, ["peak", "dropped"]).signals()
        # By fingerprint, as a copy of an episode is no further evidence.
        own = flags.setdefault(str(entry.tags.get("controller", store.root.name)), {})
        outside = entry.tags.get("outside_steps", {})
        peak = max(signals["peak"].max(), outside.get("peak", 0))
        own[entry.fingerprint] = bool(peak > budget), bool(signals["dropped"].any() or outside.get("dropped"))
    return {candidate: Record(*np.array(list(own.values())).T) for candidate, own in flags.items()}


def _from_table(table: CsvTable, budget: float) -> dict[str, Record]:
    if "peak_force" not in table and "violated" not in table:
        raise InputError(f"{table.path} needs a column peak_force, in N, or violated")
    dropped = _flags(table, "dropped")
    violated = _violations(table, budget)
    success = None
    if "lifted" in table or "success" in table:
        success = _flags(table, "lifted" if "lifted" in table else "success") & ~violated & ~dropped

    def column(name: str, default: str = "") -> list[str]:
        return table.text(name) if name in table else [default] * len(dropped)

    controllers, runs = column("controller", table.path.stem), column("run")
    spellings: dict[str, str] = {}
    for line, name in zip(table.lines, controllers, strict=True):
        if not name:
            raise InputError(f"{table.path}, line {line}: the controller is empty")
        # Left apart, a controller's failures could hide under its other spelling.
        if (other := spellings.setdefault(label(name), name)) != name:
            raise InputError(f"{table.path}, line {line}: controller {name} is also spelled {other}")
    # A method's training seeds meet the same environments, so each is a candidate of its own.
    places = list(zip(controllers, column("domain"), column("seed"), strict=True))
    last_run = dict(zip(places, runs, strict=True))
    several = {p[0] for p, run in zip(places, runs, strict=True) if "seed" in table and last_run[p] != run}
    names = np.array([f"{c} run {r}" if c in several else c for c, r in zip(controllers, runs, strict=True)])
    if "seed" in table:
        _require_distinct(table, zip(places, runs, strict=True))
    elif all(column("episode")):  # its numbers may begin again with each day or object
        _require_distinct(table, (tuple(table.rows.row(i)) for i in range(len(table.lines))))
    rows = {str(name): names == name for name in dict.fromkeys(names)}
    return {
        name: Record(violated[own], dropped[own], None if success is None else success[own])
        for name, own in rows.items()
    }


def _require_distinct(table: CsvTable, episodes: Iterable[Hashable]) -> None:
    seen: dict[Hashable, int] = {}
    for line, episode in zip(table.lines, episodes, strict=True):
        if (first := seen.setdefault(episode, line)) != line:
            raise InputError(
                f"{table.path}, lines {first} and {line}: the same episode, which can count only once; "
                "remove one, or number them apart"
            )


def _violations(table: CsvTable, budget: float) -> np.ndarray:
    if "peak_force" not in table:
        return _flags(table, "violated")
    flagged = np.zeros(len(table.lines), bool)
    if "violated" in table:
        flagged = np.array([FLAGS.get(cell, False) for cell in _words(table, "violated")])
    peaks = newtons(table, "peak_force")
    if peaks.min() < -0.1 * budget:  # a little under zero is a sensor's offset
        line = table.lines[peaks.argmin()]
        raise InputError(f"{table.path}, line {line}: peak_force is negative; compression must be positive")
    # Flags that a threshold explains were judged by another budget. Any others contradict the peaks.
    explained = flagged.any() and not flagged.all() and peaks[flagged].min() > peaks[~flagged].max()
    if (odd := flagged & (peaks < budget)).any() and not explained:
        raise InputError(
            f"{table.path}, line {table.lines[odd.argmax()]}: violated is set, but peak_force is within "
            "the budget; keep one of those columns"
        )
    return peaks > budget


def _words(table: CsvTable, name: str) -> list[str]:
    return [cell.casefold().removesuffix(".0").removesuffix(",0") for cell in table.text(name)]


def _flags(table: CsvTable, name: str) -> np.ndarray:
    cells = _words(table, name)
    for line, cell in zip(table.lines, cells, strict=True):
        if cell not in FLAGS:
            raise InputError(f"{table.path}, line {line}: {name} {cell!r} is not one of {', '.join(FLAGS)}")
    return np.array([FLAGS[cell] for cell in cells])
