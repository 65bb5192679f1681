"""`vtwm shield certify`: a shield's certificate, from a robot's own episodes behind it."""

import argparse
from pathlib import Path

import numpy as np

from vtwm.control.certificate import Limits
from vtwm.control.episode_log import read_log
from vtwm.episodes.pieces import PIECE_OF
from vtwm.episodes.store import Store
from vtwm.errors import InputError
from vtwm.experiments.margins import certificate_of
from vtwm.files import read_json, write_json
from vtwm.runs import Run
from vtwm.shield.runtime import CERTIFICATE, saved_shield
from vtwm.shield.shield import Shield
from vtwm.shield.sides import Side
from vtwm.stats.risk import episodes_needed, upper_bound
from vtwm.tasks.registry import load_task


def main(argv: list[str]) -> None:
    args = _parser().parse_args(argv)
    limits = Limits(args.max_violation_rate, confidence=args.confidence)
    shield = saved_shield(run := Run.open(args.run_dir, "shield"))
    if (before := read_json(run.root / CERTIFICATE))["violation_bounds"]:
        raise InputError(
            f"{run.root} has been tested on {before['source']}; a second try would void the confidence"
        )
    logs = _from_store(Store(args.log), shield, run) if args.log.is_dir() else _from_table(args.log, shield)
    delta = 1 - limits.confidence
    if (fewest := min(map(len, logs.values()))) < (
        needed := episodes_needed(0, limits.violation, delta) or 0
    ):
        raise InputError(f"even with no violation it takes {needed} episodes a controller, not {fewest}")
    bounds = {name: upper_bound(int(flags.sum()), len(flags), delta) for name, flags in logs.items()}
    certificate = certificate_of(shield, bounds, limits, str(args.log))
    write_json(run.root / CERTIFICATE, certificate)
    for name, flags in logs.items():
        print(
            f"{name}: {flags.sum()} of {len(flags)} episodes broke a limit; the bound is {bounds[name]:.2%}."
        )
    print(certificate["statement"])


def _from_store(store: Store, shield: Shield, run: Run) -> dict[str, np.ndarray]:
    """Each controller's flags. A recording's pieces are one episode, and safe copies count once."""
    sides, known = shield.sides.each, run.fingerprints("train", "valid", "calibration", "inherited")
    for side in sides:
        ours, theirs = (each.signals.get(side.signal) for each in (shield.sides.layout, store.layout))
        if not theirs or theirs.unit != (unit := ours.unit if ours else "N"):
            raise InputError(f"{store.root} must have {side.signal}" + (f" in {unit}" if theirs else ""))
    found: dict[str, dict[str, bool]] = {}
    for name, entry in store.entries.items():
        if entry.fingerprint in known:
            raise InputError(f"{run.root} was fitted on episode {name}; give only those executed behind it")
        episode = store.read(name, [side.signal for side in sides])
        signals = {key: x.reshape(1, len(x), -1) for key, x in episode.arrays.items() if key != "action"}
        outside = {"peak": np.full((1, 1, 1), entry.tags.get("outside_steps", {}).get("peak", 0))}
        broken = any(
            side.as_limit().broken(each).any()
            for side in sides
            for each in (signals, outside)
            if side.signal in each and (side.upper or each is signals)
        )
        own = found.setdefault(str(entry.tags.get("controller", "its controller")), {})
        key = entry.tags.get(PIECE_OF) or (name if broken else entry.fingerprint)
        own[key] = own.get(key, False) or broken
    return {name: np.array(list(own.values())) for name, own in found.items()}


def _from_table(path: Path, shield: Shield) -> dict[str, np.ndarray]:
    budget = shield.interface.budget
    if shield.sides.each != [Side("peak", True, budget or 0, 1.0)]:
        raise InputError(
            "a table tells only of `peak` under the budget; give a store with the limited signals"
        )
    return {name: each.violated for name, each in read_log(path, load_task("lift"), budget).records.items()}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="vtwm shield certify", description="Certify a shield from episodes that were executed behind it."
    )
    add = parser.add_argument
    add("--run_dir", required=True, metavar="RUN", help="the shield, which keeps the certificate")
    add("--log", type=Path, required=True, metavar="FILE", help="a store, or a table with a row an episode")
    add("--max-violation-rate", type=float, default=Limits.violation, metavar="P", help="(default: 0.03)")
    add("--confidence", type=float, default=Limits.confidence, metavar="P", help="(default: 0.95)")
    return parser
