"""The tables of `forecasters.py`: errors, bands and times, from saved forecasts."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from peers import HORIZON, PEERS, starts

from vtwm.episodes.schema import role_of
from vtwm.episodes.store import Store
from vtwm.errors import InputError
from vtwm.results import show
from vtwm.stats.conformal import quantile, trajectory_maxima

Arrays = dict[str, np.ndarray]
"""One seed's forecasts, under the names that `vtwm forecast` gives them."""
Runs = dict[str, list[Arrays]]
"""Each model's seeds."""
Row = dict[str, Any]

STRIDE = 5
ALPHA = 0.1


class Recordings:
    """What forecasters may read of a store, and which episodes they learn from and are scored on."""

    def __init__(self, store: Store, signals: Sequence[str]) -> None:
        known = {name: x for name, x in store.layout.signals.items() if x.observed and not x.is_image}
        if "action" in known:
            raise InputError(f"{store.root} has actions, which the peers are not set up to read")
        for name in signals:
            if name not in known or known[name].role != "forecast":
                raise InputError(f"{store.root} has no numeric signal {name} with the role forecast")
        self.root, self.signals = store.root, {name: known[name] for name in known if name in signals}
        alike: dict[tuple, list[str]] = {}
        for name, signal in self.signals.items():
            alike.setdefault((signal.shape, signal.unit), []).append(name)
        self.groups = list(alike.values())
        """Signals of one shape and unit, such as two pads, share a model and a score."""
        self.lengths = {name: x.length for name, x in store.entries.items() if x.length > HORIZON}
        tests = {split: x for split, x in store.splits.items() if (role_of(split) or "").startswith("test")}
        self.tests = {split: own for split, x in tests.items() if (own := sorted(self.lengths.keys() & x))}
        self.test = sorted(set().union(*self.tests.values()))
        self.train = sorted(self.lengths.keys() - set(self.test))
        if not self.test or len(self.train) < 2:
            raise InputError(f"{store.root} needs a split named test..., and episodes outside it")
        self.held_out = self.train[::4]
        episodes = (store.read(name, known) for name in self.lengths)
        self.episodes = {x.name: {name: x[name] for name in known} for x in episodes}


class Windows:
    """Those that start at 0, `stride`, ... of some episodes. Values are (windows, HORIZON, channels)."""

    def __init__(self, data: Recordings, names: Sequence[str], signals: Sequence[str], stride: int) -> None:
        self.signals = signals
        self.keys = [(name, int(start)) for name in names for start in starts(data.lengths[name], stride)]
        self.episode = np.array([name for name, _ in self.keys])
        spans = {x: [data.episodes[e][x][t : t + HORIZON + 1] for e, t in self.keys] for x in signals}
        whole = self._joined([np.array(own) for own in spans.values()])
        self.now, self.truth = whole[:, :1], whole[:, 1:]

    @staticmethod
    def _joined(parts: list[np.ndarray]) -> np.ndarray:
        return np.concatenate([x.reshape(*x.shape[:2], -1) for x in parts], axis=2, dtype=np.float64)

    def rows(self, run: Arrays) -> list[int] | None:
        """Where these windows are in a run's arrays; None if it lacks any."""
        where = {key: i for i, key in enumerate(zip(run["episode"], run["start"].tolist(), strict=True))}
        return [where[key] for key in self.keys] if where.keys() >= set(self.keys) else None

    def read(self, run: Arrays, ending: str = "") -> np.ndarray:
        if (rows := self.rows(run)) is None:
            raise InputError("saved forecasts lack some windows; delete them, and run that model again")
        return self._joined([run[name + ending][rows, :HORIZON] for name in self.signals])

    def errors(self, run: Arrays) -> np.ndarray:
        return np.abs(self.read(run) - self.truth)

    def worst(self, values: np.ndarray) -> np.ndarray:
        """Each episode's largest of `values`, (windows, ...)."""
        return trajectory_maxima(values.astype(float), self.episode)


def error_rows(data: Recordings, runs: Runs, stride: int) -> Iterator[Row]:
    for signals in data.groups:
        for split, names in data.tests.items():
            windows = Windows(data, names, signals, stride)
            still = np.abs(windows.truth - windows.now).mean()
            errors = {"persistence": np.array([still])} | {
                model: np.array([windows.errors(run).mean() for run in seeds])
                for model, seeds in runs.items()
                if model == "vtwm" or (model in PEERS and windows.rows(seeds[0]))
            }
            best = min((own.mean() for model, own in errors.items() if model in PEERS), default=math.nan)
            for model, own in errors.items():
                yield {
                    "signal": f"{', '.join(signals)} ({data.signals[signals[0]].unit})",
                    "split": split,
                    "windows": len(windows.keys),
                    "model": model,
                    "seeds": len(own),
                    "MAE": own.mean(),
                    "÷ persistence": own.mean() / still,
                    "best seed": own.min() / still,
                    "worst seed": own.max() / still,
                    "÷ best peer": own.mean() / best,
                }


def least_width(scores: np.ndarray, covered: int) -> float:
    """Of a constant band that wholly covers so many episodes, whose largest errors are `scores`."""
    return 2 * float(np.sort([0, *scores])[covered])


def band(windows: Windows, run: Arrays, lightgbm: Arrays | None) -> dict[str, float]:
    """How one seed's band did, and the narrowest constant one around LightGBM that does as well."""
    lower, upper = windows.read(run, "_lower"), windows.read(run, "_upper")
    missed = ~((lower <= windows.truth) & (windows.truth <= upper)).all(axis=(1, 2))
    trusted = run["trusted"][windows.rows(run)]
    covered = windows.worst(missed) == 0
    least = least_width(windows.worst(windows.errors(lightgbm)), covered.sum()) if lightgbm else math.nan
    return {
        "vtwm coverage": covered.mean(),
        "vtwm width": (upper - lower).mean(),
        "LightGBM width at vtwm's coverage": least,
        "flagged": windows.worst(~trusted).mean(),
        "trusted miss": windows.worst(missed & trusted).mean(),
    }


def band_rows(data: Recordings, runs: Runs) -> Iterator[Row]:
    """vtwm's figures are means over seeds, each paired with one of LightGBM's."""
    for signal in data.signals:
        for split, names in data.tests.items():
            windows = Windows(data, names, [signal], 1)
            row: Row = {"signal": f"{signal} ({data.signals[signal].unit})", "split": split}
            for run in runs.get("conformal", []):
                held_out = Windows(data, data.held_out, [signal], 1)
                margin = quantile(held_out.worst(held_out.errors(run)), ALPHA)
                row["LightGBM width at 90%"] = 2 * margin
                row["its coverage"] = (windows.worst(windows.errors(run)) <= margin).mean()
            trees = runs.get("lightgbm") or [{}]
            if seeds := [band(windows, x, trees[i % len(trees)]) for i, x in enumerate(runs.get("vtwm", []))]:
                row |= {name: np.mean([seed[name] for seed in seeds]) for name in seeds[0]}
                for level in ("90%", "vtwm's coverage"):
                    width = row.get(f"LightGBM width at {level}")
                    row[f"ratio at {level}"] = row["vtwm width"] / width if width else math.nan
            yield row


def time_rows(runs: Runs) -> Iterator[Row]:
    for model, seeds in runs.items():
        fit, forecast = (np.mean([run[f"{x}.seconds"] for run in seeds], axis=0) for x in ("fit", "forecast"))
        each = 1000 * forecast / len(seeds[0]["start"])
        yield {
            "model": model,
            "fit, wall s": fit[0],
            "fit, processor s": fit[1],
            "a window, wall ms": each[0],
            "a window, processor ms": each[1],
        }


def score(data: Recordings, runs: Runs) -> dict[str, list[Row]]:
    """Tables by title. Where Chronos-2 skipped windows, one more compares all models on those it has."""
    strides = {STRIDE, *(int(np.gcd.reduce(run["start"])) or STRIDE for run in runs.get("chronos", []))}
    tables = {f"Error at starts 0, {n}, …": list(error_rows(data, runs, n)) for n in sorted(strides)}
    tables["Bands over whole episodes, at every start"] = list(band_rows(data, runs))
    tables["Times"] = list(time_rows(runs))
    return {title: rows for title, rows in tables.items() if rows}


def markdown(title: str, rows: list[Row]) -> str:
    lines = [list(rows[0]), ["---"] * len(rows[0]), *([show(x) for x in row.values()] for row in rows)]
    return "\n".join([f"### {title}\n", *(f"| {' | '.join(line)} |" for line in lines)])
