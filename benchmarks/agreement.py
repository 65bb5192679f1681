"""How far a simulator agrees with robosuite, episode by episode.

python benchmarks/agreement.py lift_touch.hdf5                       # recordings, replayed on the built-in
python benchmarks/agreement.py lift_touch.hdf5 --simulator robosuite --every 20
python benchmarks/agreement.py --explore 16                          # light grips and drops, on both
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from vtwm.envs.runner import run
from vtwm.episodes.schema import Episode
from vtwm.experiments import named
from vtwm.importers.importing import import_source
from vtwm.importers.robomimic import Robomimic
from vtwm.results import Table
from vtwm.tasks.lift import spec
from vtwm.tasks.lift.conditions import PAPER_DOMAINS, LiftCondition, conditions
from vtwm.tasks.lift.metrics import outcome
from vtwm.tasks.lift.simulators import SIMULATORS, Slips
from vtwm.tasks.lift.task import Lift

Pair = tuple[Episode, Episode]
"""robosuite's episode, then the other."""


def replayed(path: Path, simulator_name: str, every: int) -> list[Pair]:
    with tempfile.TemporaryDirectory() as folder:
        source = Robomimic(path)
        store = import_source(source, source.usual_map(), Path(folder) / "store")
        recorded = [with_drops(store.read(name)) for name in list(store.entries)[::every]]
    pairs: list[Pair] = []
    task = Lift(lowering="squeeze")
    for name in ("script", "feedback"):
        own = [episode for episode in recorded if episode.tags["controller"] == name]
        chosen = [LiftCondition.from_tags(episode.tags) for episode in own]
        pairs += zip(own, run(task, named.controller(task, name), chosen, simulator_name), strict=True)
    return pairs


def with_drops(episode: Episode) -> Episode:
    slips = Slips(1)
    rows = episode.height, episode.proprio[:, [spec.HAND_Z]], episode.contact.any(axis=1, keepdims=True)
    episode.slip, episode.dropped = map(np.array, zip(*map(slips.after, *rows), strict=True))
    return episode


def explored(count: int) -> list[Pair]:
    chosen = [each for domain in PAPER_DOMAINS for each in conditions(domain, count, "evaluation")]
    explore = named.controller(Lift(), "explore")
    return list(zip(run(Lift(), explore, chosen, "robosuite"), run(Lift(), explore, chosen), strict=True))


def row(label: str, pairs: list[Pair]) -> list:
    def error(signal) -> float:
        return float(np.mean([np.abs(signal(ours) - signal(theirs)).mean() for theirs, ours in pairs]))

    outcomes = [(outcome(theirs), outcome(ours)) for theirs, ours in pairs]
    flags = np.array([[(each.success, each.lifted, each.dropped) for each in pair] for pair in outcomes])
    return [
        label,
        len(pairs),
        error(lambda episode: episode.force[:, spec.NORMALS]),
        error(lambda episode: episode.force[:, spec.SHEARS_UP].mean(axis=1)),
        error(lambda episode: episode.peak.max()),
        error(lambda episode: 1000 * episode.height),
        *(f"{theirs:.1f} / {ours:.1f}" for theirs, ours in 100 * flags.mean(axis=0).T),
        f"{100 * np.mean(flags[:, 0, 0] == flags[:, 1, 0]):.1f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("recordings", nargs="?", type=Path, help="robomimic HDF5 with `condition` attributes")
    source.add_argument("--explore", type=int, metavar="N", help="episodes a domain, run on both simulators")
    parser.add_argument("--simulator", choices=SIMULATORS, default="builtin")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="replay only every Nth recording")
    args = parser.parse_args()
    pairs = explored(args.explore) if args.explore else replayed(args.recordings, args.simulator, args.every)

    rows = []
    for tag in ("controller", "domain"):
        for value in dict.fromkeys(theirs.tags[tag] for theirs, _ in pairs):
            rows.append(row(value, [pair for pair in pairs if pair[0].tags[tag] == value]))
    errors = ["normal, N", "load, N", "episode peak, N", "height, mm"]
    columns = ["episodes of", "number", *errors, "success, %", "lift, %", "drop, %", "same verdict, %"]
    print(Table(f"Mean absolute differences, and rates as robosuite / {args.simulator}", columns, rows))


if __name__ == "__main__":
    main()
