"""What the commands that run episodes share."""

import argparse
from dataclasses import replace

from vtwm.envs.sensors import SENSORS
from vtwm.errors import InputError
from vtwm.experiments.named import Origin
from vtwm.tasks.base import Task
from vtwm.tasks.registry import BUILT_IN, load_task
from vtwm.touch.pads import TOUCHES

INHERITED = ("touch", "rate_hz", "stiffness")
"""The settings that a run hands on."""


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
    add("--touch", choices=TOUCHES, help="what the pads give (default: force)")
    add("--sensors", choices=SENSORS, default="ideal", help="the force sensor's errors (default: ideal)")
    add("--budget", type=float, metavar="NEWTONS", help="the force budget (default: the task's; lift 8)")
    add("--rate", type=float, metavar="HZ", help="of actions (default: the task's; lift 20)")
    add("--stiffness", type=float, metavar="N_PER_M", help="of the lift's finger servo")
    add(
        "--lowering",
        choices=("hold", "squeeze"),
        help="hold the lift's grip while lowering, or keep squeezing as Ma and Peng do (default: hold)",
    )
    add("--simulator", default="builtin", metavar="NAME", help="builtin (default), or for the lift robosuite")


def add_estimator_option(parser: argparse.ArgumentParser) -> None:
    text = "with --touch gel, a `gelsight fit` run whose estimates controllers read as the force"
    parser.add_argument("--estimator", metavar="RUN", help=text)


def chosen_task(args: argparse.Namespace, origin: Origin | None = None) -> Task:
    """The task of the options. What they leave open is as in the run or store that `origin` describes."""
    theirs = (origin and origin.task) or "lift"
    if origin and args.task is None and theirs not in BUILT_IN:
        raise InputError(
            f"{origin.path} is of the task {theirs}; files never choose code, so name it with --task"
        )
    options = {
        "touch": args.touch,
        "rate_hz": args.rate,
        "stiffness": args.stiffness,
        "lowering": args.lowering,
    }
    given = {name: value for name, value in options.items() if value is not None}
    task = load_task(args.task or theirs, **given)
    if not origin or task.name != theirs:
        return task
    settings = {name: origin.settings.get(name) for name in INHERITED if hasattr(task, name)} | given
    task = load_task(args.task or theirs, **settings)
    candidates = (replace(task, touch=touch) for touch in TOUCHES if settings["touch"] is None)
    return next((each for each in candidates if set(origin.reads) <= set(each.layout.observed)), task)


def add_network_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--network", metavar="CLASS_PATH", help="of a world model with a network of your own")
