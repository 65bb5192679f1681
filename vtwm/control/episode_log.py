"""Reads a user's log of executed episodes: a table such as `vtwm evaluate` writes, or an episode store."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vtwm.control.certificate import Record
from vtwm.control.log_columns import flags, text, violations
from vtwm.control.log_rows import require_a_row_an_episode
from vtwm.episodes.names import label
from vtwm.episodes.store import Store
from vtwm.errors import InputError
from vtwm.importers.tables import CsvTable, read_table
from vtwm.tasks.lift import spec


@dataclass(frozen=True)
class Log:
    records: dict[str, Record]
    """Each candidate's episodes."""
    rule: str
    """What counts as a violation, such as `budget 8 N`."""


def read_log(path: Path, budget: float | None = None) -> Log:
    """Peak forces are judged against `budget` in N, or else as the log itself judged them."""
    if path.is_dir():
        return _from_store(Store(path), budget)
    return _from_table(read_table(path, ["dropped"]), budget)


def _from_store(store: Store, budget: float | None) -> Log:
    if not {"peak", "dropped"} <= store.layout.shapes.keys():
        raise InputError(f"{store.root} needs the signals peak and dropped to be certified")
    if (unit := store.layout.signals["peak"].unit) != "N":
        raise InputError(f"{store.root}: peak must be in N to be held against a budget, not in {unit!r}")
    budget = budget or store.source.get("budget") or spec.BUDGET
    episodes: dict[str, list[str]] = {}
    for name, entry in store.entries.items():
        episodes.setdefault(str(entry.tags.get("controller", store.root.name)), []).append(name)
    _require_one_spelling((f"{store.root}, episode {names[0]}", each) for each, names in episodes.items())
    records = {candidate: _record(store, names, budget) for candidate, names in episodes.items()}
    return Log(records, f"budget {budget:g} N")


def _record(store: Store, names: list[str], budget: float) -> Record:
    """A safe episode counts once for each fingerprint. A failure counts unless it is surely a copy."""
    recordings: dict[str, dict[str, tuple[bool, bool]]] = {}
    for name in names:
        entry, episode = store.entries[name], store.read(name, ["peak", "dropped"])
        signals, outside = episode.signals(), entry.tags.get("outside_steps", {})
        normals = episode.force[:, list(store.layout.normals)]
        peak = max(signals["peak"].max(), normals.max(initial=0), outside.get("peak", 0))
        outcome = bool(peak > budget), bool(signals["dropped"].any() or outside.get("dropped"))
        failures = recordings.setdefault(entry.fingerprint, {})
        if any(outcome):
            facts = signals["peak"].tobytes() + signals["dropped"].tobytes() + json.dumps(entry.tags).encode()
            # Grasps that touch nothing, or whose sensor is dead, look alike without being copies.
            flat = not np.ptp(episode.force, axis=0).any()
            failures[name if flat else hashlib.sha256(facts).hexdigest()] = outcome
    outcomes = [each for failures in recordings.values() for each in failures.values() or [(False, False)]]
    return Record(*np.array(outcomes).T)


def _from_table(table: CsvTable, budget: float | None) -> Log:
    require_a_row_an_episode(table)
    dropped = flags(table, "dropped")
    violated, rule = violations(table, budget)
    success = None
    if "lifted" in table or "success" in table:
        success = flags(table, "lifted" if "lifted" in table else "success") & ~violated & ~dropped
    names = _candidates(table)
    rows = {str(name): names == name for name in dict.fromkeys(names)}
    records = {
        name: Record(violated[own], dropped[own], None if success is None else success[own])
        for name, own in rows.items()
    }
    return Log(records, rule)


def _candidates(table: CsvTable) -> np.ndarray:
    """(rows,) names. A method's training seeds meet the same environments, so each is a candidate."""
    controllers, runs = text(table, "controller", table.path.stem), text(table, "run")
    _require_one_spelling(zip((f"{table.path}, line {n}" for n in table.lines), controllers, strict=True))
    places = list(zip(controllers, text(table, "domain"), text(table, "seed"), strict=True))
    last_run = dict(zip(places, runs, strict=True))
    several = {p[0] for p, run in zip(places, runs, strict=True) if "seed" in table and last_run[p] != run}
    return np.array([f"{c} run {r}" if c in several else c for c, r in zip(controllers, runs, strict=True)])


def _require_one_spelling(controllers: Iterable[tuple[str, str]]) -> None:
    """Left apart, a controller's failures could hide under its other spelling. Each comes with its place."""
    spellings: dict[str, str] = {}
    for where, name in controllers:
        if not name:
            raise InputError(f"{where}: the controller is empty")
        if (other := spellings.setdefault(label(name).lstrip("#"), name)) != name:
            raise InputError(f"{where}: controller {name} is also spelled {other}")
