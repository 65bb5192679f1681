"""What the commands that run episodes share."""

import argparse
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from vtwm.control import task
from vtwm.sim.simulators import SIMULATORS


def add_episode_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--seed", type=int, default=0, metavar="S", help="each seed gives other episodes (default: 0)")
    add("--simulator", choices=SIMULATORS, default="builtin", help="(default: builtin)")
    add(
        "--lowering",
        choices=task.LOWERINGS,
        default="hold",
        help="hold the grip while lowering, or keep squeezing as the study does (default: hold)",
    )
    add("--budget", type=float, default=task.BUDGET, metavar="NEWTONS", help="the force budget (default: 8)")
    add("--workers", type=int, metavar="N", help="the simulator's threads or processes (default: one a core)")


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a function of the episodes done and their total. Only a terminal shows the bar."""
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        episodes = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(episodes, completed=done, total=total)
