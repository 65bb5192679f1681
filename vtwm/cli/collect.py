"""`vtwm collect`"""

import argparse
import time
from pathlib import Path

from vtwm.cli.episode_options import add_episode_options, progress_bar
from vtwm.control.named import BUILT_IN
from vtwm.sim.collection import Recipe, collect
from vtwm.sim.conditions import DOMAINS


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="vtwm collect",
        description="Record lifting episodes into a store. Run it again to continue an interrupted one.",
    )
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="DATA", help="the store to make")
    add("--episodes", type=int, metavar="N", help="the total over all splits (default: the study's, 456)")
    add("--domain", choices=DOMAINS, help="one domain for all splits (default: id, and four test domains)")
    add(
        "--paper-version",
        type=int,
        choices=(1, 2),
        default=2,
        help="whose conditions and counts (default: 2)",
    )
    add(
        "--controller",
        nargs="+",
        action="extend",
        metavar="C",
        help=f"{', '.join(BUILT_IN)} or a policy's run folder; several take turns "
        "(default: script and feedback; explore for broad)",
    )
    add("--no-camera", action="store_true", help="record no images")
    add("--exist-ok", action="store_true", help="succeed if DATA is already finished with these settings")
    add_episode_options(parser)
    args = parser.parse_args(argv)

    recipe = Recipe(
        episodes=args.episodes,
        seed=args.seed,
        simulator=args.simulator,
        domain=args.domain,
        version=args.paper_version,
        controllers=tuple(args.controller or ()),
        lowering=args.lowering,
        camera=not args.no_camera,
        budget=args.budget,
    )
    began = time.perf_counter()
    with progress_bar("collecting") as progress:
        store = collect(args.out, recipe, args.workers, args.exist_ok, progress)
    splits = ", ".join(f"{split} {len(names)}" for split, names in store.splits.items())
    print(f"{args.out} holds {len(store)} episodes ({splits}); took {time.perf_counter() - began:.1f} s")
