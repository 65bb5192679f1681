"""What the commands that run episodes share."""

import argparse

from vtwm.tasks.lift import spec
from vtwm.tasks.lift.conditions import DOMAINS
from vtwm.tasks.lift.simulators import SIMULATORS


def add_domains_option(parser: argparse.ArgumentParser, default: str = "the first four") -> None:
    text = f"any of {', '.join(DOMAINS)} (default: {default})"
    parser.add_argument("--domain", nargs="+", action="extend", choices=DOMAINS, metavar="NAME", help=text)


def add_episode_options(parser: argparse.ArgumentParser, seed: int | None = 0) -> None:
    add = parser.add_argument
    default = "a fresh one" if seed is None else seed
    add("--seed", type=int, default=seed, metavar="S", help=f"each gives other episodes (default: {default})")
    add("--simulator", choices=SIMULATORS, default="builtin", help="(default: builtin)")
    add(
        "--lowering",
        choices=spec.LOWERINGS,
        default="hold",
        help="hold the grip while lowering, or keep squeezing as the study does (default: hold)",
    )
    add("--budget", type=float, default=spec.BUDGET, metavar="NEWTONS", help="the force budget (default: 8)")
    add("--workers", type=int, metavar="N", help="the simulator's threads or processes (default: one a core)")


def add_network_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--network", metavar="CLASS_PATH", help="of a world model with a network of your own")
