"""`vtwm collect`"""

import argparse
import time
from pathlib import Path

from vtwm.cli.episode_options import add_episode_options, add_estimator_option, chosen_task
from vtwm.cli.jobs import add_cluster_options, run_jobs
from vtwm.cli.progress import progress_bar
from vtwm.errors import InputError
from vtwm.experiments.collection import SHARDS, Recipe, collect, collect_in_shards
from vtwm.experiments.named import NAMES, trained_on

DEFAULT_SHARDS = 4


def main(argv: list[str]) -> None:
    args = _parser().parse_args(argv)
    if args.cluster is None and (args.shards is not None or args.cluster_option):
        raise InputError("--shards and --cluster-option need --cluster slurm or --cluster local")
    recipe = Recipe(
        episodes=args.episodes,
        seed=args.seed,
        simulator=args.simulator,
        domain=args.domain,
        version=args.paper_version,
        controllers=tuple(args.controller or ()),
        camera=not args.no_camera,
        budget=args.budget,
        sensors=args.sensors,
        estimator=args.estimator,
        task=chosen_task(args, trained_on(args.controller or ())),
    )
    count = DEFAULT_SHARDS if args.shards is None else args.shards

    def submit(folders: dict[int, Path]) -> None:
        # A job is this same command: the later --out wins, and --job-index keeps it from submitting more.
        commands = [
            ["collect", *argv, f"--out={folder}", f"--job-index={index}", "--exist-ok"]
            for index, folder in folders.items()
        ]
        run_jobs(commands, args, args.out / SHARDS / "logs")

    began = time.perf_counter()
    if args.cluster and args.job_index is None:
        store = collect_in_shards(args.out, recipe, count, submit, args.exist_ok)
    else:
        shard = None if args.job_index is None else (args.job_index, count)
        with progress_bar("collecting") as progress:
            store = collect(args.out, recipe, args.workers, args.exist_ok, progress, shard)
    splits = ", ".join(f"{split} {len(names)}" for split, names in store.splits.items()) or "one shard"
    print(f"{args.out} holds {len(store)} episodes ({splits}); took {time.perf_counter() - began:.1f} s")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="vtwm collect",
        description="Record a task's episodes into a store. Run it again to continue an interrupted one.",
    )
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="DATA", help="the store to make")
    add(
        "--episodes",
        type=int,
        metavar="N",
        help="the total over all splits (default: 336, and 30 a test domain)",
    )
    add("--domain", metavar="NAME", help="one for all splits (default: the first, and the test domains)")
    add(
        "--paper-version",
        type=int,
        choices=(1, 2),
        default=2,
        help="the lift's conditions and counts (default: 2)",
    )
    add(
        "--controller",
        nargs="+",
        action="extend",
        metavar="C",
        help=f"{NAMES}; several take turns (default: the task's mix)",
    )
    add("--no-camera", action="store_true", help="record no images")
    add("--exist-ok", action="store_true", help="succeed if DATA is already finished with these settings")
    add_episode_options(parser)
    add_estimator_option(parser)
    add_cluster_options(parser)
    add("--shards", type=int, metavar="N", help=f"the cluster's number of jobs (default: {DEFAULT_SHARDS})")
    add("--job-index", type=int, help=argparse.SUPPRESS)
    return parser
