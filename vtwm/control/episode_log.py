"""Reads a user's log of executed episodes: a table such as `vtwm evaluate` writes, or an episode store."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Protocol

import numpy as np

from vtwm.control.base import Arrays
from vtwm.control.certificate import Record
from vtwm.control.log_columns import flags, text, violations
from vtwm.control.log_rows import require_a_row_an_episode
from vtwm.episodes.names import label
from vtwm.episodes.pieces import PIECE_OF
from vtwm.episodes.schema import Layout
from vtwm.episodes.store import Store
from vtwm.errors import InputError
from vtwm.importers.tables import CsvTable, read_table

FAILED, COMPLETED = ("dropped", "failed"), ("lifted", "completed", "success")
"""The names that a log may give these flags. The first that it has counts."""


class Judge(Protocol):
    """What a log needs of a `Task`."""

    name: ClassVar[str]
    budget: ClassVar[float]

    @property
    def layout(self) -> Layout: ...

    def verdicts(self, signals: Mapping[str, np.ndarray], budget: np.ndarray) -> Arrays: ...


@dataclass(frozen=True)
class Log:
    records: dict[str, Record]
    """Each candidate's episodes."""
    rule: str
    """What counts as a violation, such as `budget 8 N`."""
    failed: str
    """Its name among `FAILED`."""


def read_log(path: Path, task: Judge, budget: float | None = None) -> Log:
    """Peak forces are judged against `budget` in N, or as the log judged them, or else by the task's."""
    if path.is_dir():
        return _from_store(Store(path), task, budget)
    try:
        table, failed = read_table(path, FAILED[:1]), FAILED[0]
    except InputError as error:
        try:
            table, failed = read_table(path, FAILED[1:]), FAILED[1]
        except InputError as other:
            raise max(error, other, key=lambda each: "no column" not in str(each)) from None
    return _from_table(table, failed, budget, task.budget)


def _from_store(store: Store, task: Judge, budget: float | None) -> Log:
    """A store of the task's own signals is held to all of the task's limits."""
    numbers = [name for name, signal in task.layout.signals.items() if not signal.is_image]
    own = store.layout.task == task.name and all(name in store.layout.signals for name in numbers)
    failed = next((name for name in FAILED if name in store.layout.signals), FAILED[1])
    if not own and not {"peak", failed} <= store.layout.signals.keys():
        raise InputError(f"{store.root} needs the signals peak and dropped, or failed, to be certified")
    if (unit := store.layout.signals["peak"].unit) != "N":
        raise InputError(f"{store.root}: peak must be in N to be held against a budget, not in {unit!r}")
    budget = budget or store.source.get("budget") or task.budget
    episodes: dict[str, list[str]] = {}
    for name, entry in store.entries.items():
        episodes.setdefault(str(entry.tags.get("controller", store.root.name)), []).append(name)
    _require_one_spelling((f"{store.root}, episode {names[0]}", each) for each, names in episodes.items())
    judge, read = (task, numbers) if own else (None, ["peak", failed])
    records = {each: _record(store, names, budget, read, judge) for each, names in episodes.items()}
    return Log(records, f"budget {budget:g} N", failed)


def _record(store: Store, names: list[str], budget: float, read: list[str], task: Judge | None) -> Record:
    """A safe episode counts once for each fingerprint. A failure counts unless it is surely a copy.

    The pieces of a recording are one episode, which fails where any of them does.
    """
    recordings: dict[str, dict[str, tuple[bool, bool]]] = {}
    pieces: dict[str, list[tuple[str, bool, bool]]] = {}
    for name in names:
        entry, episode = store.entries[name], store.read(name, read)
        signals, outside = episode.signals(), entry.tags.get("outside_steps", {})
        normals = episode.force[:, list(store.layout.normals)]
        violated = max(signals["peak"].max(), normals.max(initial=0), outside.get("peak", 0)) > budget
        flagged = [each for each in FAILED if each in signals]
        failed = any(signals[each].any() or outside.get(each) for each in flagged)
        if task:
            rows = signals | {"action": np.pad(signals["action"], ((1, 0), (0, 0)))}
            verdicts = task.verdicts({key: x[None] for key, x in rows.items()}, np.full((1, 1), budget))
            violated = violated or bool(verdicts["violated"].any())
            failed = failed or bool(verdicts["failed"].any())
        outcome = bool(violated), bool(failed)
        if PIECE_OF in entry.tags:
            pieces.setdefault(entry.tags[PIECE_OF], []).append((entry.fingerprint, *outcome))
            continue
        failures = recordings.setdefault(entry.fingerprint, {})
        if any(outcome):
            facts = b"".join(signals[each].tobytes() for each in ("peak", *flagged))
            facts += json.dumps([entry.tags, outcome]).encode()
            # Grasps that touch nothing, or whose sensor is dead, look alike without being copies.
            flat = not np.ptp(episode.force, axis=0).any()
            failures[name if flat else hashlib.sha256(facts).hexdigest()] = outcome
    for name, own in pieces.items():
        codes, over, lost = zip(*own, strict=True)
        failures = recordings.setdefault("".join(codes), {})
        if any(over + lost):
            failures[name] = any(over), any(lost)
    outcomes = [each for failures in recordings.values() for each in failures.values() or [(False, False)]]
    return Record(*np.array(outcomes).T)


def _from_table(table: CsvTable, column: str, budget: float | None, usual: float) -> Log:
    require_a_row_an_episode(table, column)
    failed = flags(table, column)
    violated, rule = violations(table, budget, usual)
    success = None
    if completed := next((name for name in COMPLETED if name in table), None):
        success = flags(table, completed) & ~violated & ~failed
    names = _candidates(table)
    rows = {str(name): names == name for name in dict.fromkeys(names)}
    records = {
        name: Record(violated[own], failed[own], None if success is None else success[own])
        for name, own in rows.items()
    }
    return Log(records, rule, column)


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
