"""`vtwm effects`: the action-effect test of a world model."""

import argparse
from pathlib import Path

from vtwm.cli.episode_options import add_network_option
from vtwm.experiments.action_effects import action_effects
from vtwm.folders import require_unused, staged
from vtwm.runs import Run
from vtwm.tasks.lift.conditions import DOMAINS


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="vtwm effects",
        description="Compare predicted and executed effects of actions from the same states.",
    )
    parser.add_argument("run", type=Path, metavar="RUN", help="a world model's run folder")
    parser.add_argument("--domain", choices=DOMAINS, default="id")
    parser.add_argument("--episodes", type=int, default=12, metavar="N")
    parser.add_argument("--seed", type=int, default=0, metavar="S")
    parser.add_argument("--out", type=Path, metavar="DIR", help="also save the table here")
    add_network_option(parser)
    args = parser.parse_args(argv)
    if args.out:
        require_unused(args.out)
    results = action_effects(
        Run.open(args.run, "wm").load(args.network), args.domain, args.episodes, args.seed
    )
    if args.out:
        with staged(args.out) as folder:
            results.save(folder)
    print(results)
