"""What the commands that run episodes share."""

import argparse
from collections.abc import Sequence

from vtwm.envs.sensors import SENSORS
from vtwm.errors import InputError
from vtwm.experiments import named
from vtwm.tasks.base import Task
from vtwm.tasks.registry import BUILT_IN, load_task

SIMULATORS = ("builtin", "robosuite")


def add_domains_option(parser: argparse.ArgumentParser, default: str = "its test domains") -> None:
    text = f"any of the task's (default: {default})"
    parser.add_argument("--domain", nargs="+", action="extend", metavar="NAME", help=text)


def add_episode_options(parser: argparse.ArgumentParser, seed: int | None = 0) -> None:
    add = parser.add_argument
    default = "a fresh one" if seed is None else seed
    add("--seed", type=int, default=seed, metavar="S", help=f"each gives other episodes (default: {default})")
    add("--workers", type=int, metavar="N", help="the simulator's threads or processes (default: one a core)")
    add = parser.add_argument_group("the task; defaults are those of a run that is named").add_argument
    add("--task", metavar="TASK", help=f"{', '.join(BUILT_IN)} or module:Class (default: lift)")
    add("--touch", choices=("force", "taxels", "gel"), help="what the pads give (default: force)")
    add("--sensors", choices=SENSORS, default="ideal", help="the force sensor's errors (default: ideal)")
    add("--budget", type=float, metavar="NEWTONS", help="the force budget (default: the task's; lift 8)")
    add("--rate", type=float, metavar="HZ", help="of actions (default: the task's; lift 20)")
    add("--stiffness", type=float, metavar="N_PER_M", help="of the lift's finger servo")
    add(
        "--lowering",
        choices=("hold", "squeeze"),
        help="hold the lift's grip while lowering, or keep squeezing as the study does (default: hold)",
    )
    add("--simulator", default="builtin", metavar="NAME", help="builtin (default), or for the lift robosuite")


def add_estimator_option(parser: argparse.ArgumentParser) -> None:
    text = "with --touch gel, a `gelsight fit` run whose estimates controllers read as the force"
    parser.add_argument("--estimator", metavar="RUN", help=text)


def chosen_task(
    args: argparse.Namespace, controllers: Sequence[str] = (), trained: dict | None = None
) -> Task:
    """The task of the options. What they leave open is as a run among `controllers` was `trained`."""
    trained = dict(named.trained_on(controllers) if trained is None else trained)
    run, theirs = trained.pop("run", None), trained.pop("name", None) or "lift"
    if args.task is None and theirs not in BUILT_IN:
        raise InputError(f"{run} is for a task of your own, {theirs}; a run loads no code, so give --task")
    given = {
        "touch": args.touch,
        "rate_hz": args.rate,
        "stiffness": args.stiffness,
        "lowering": args.lowering,
    }
    given = {name: value for name, value in given.items() if value is not None}
    task = load_task(args.task or theirs, **given)
    return load_task(args.task or theirs, **trained | given) if task.name == theirs else task


def add_network_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--network", metavar="CLASS_PATH", help="of a world model with a network of your own")
