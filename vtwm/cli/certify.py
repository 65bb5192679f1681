"""`vtwm certify`: bounds on a controller's rates of violations and other failures."""

import argparse
import secrets
from pathlib import Path

from vtwm.cli.episode_options import (
    add_domains_option,
    add_episode_options,
    add_estimator_option,
    chosen_task,
)
from vtwm.cli.progress import progress_bar
from vtwm.control.certificate import Limits, Record, certify, failure_word
from vtwm.control.episode_log import read_log
from vtwm.control.limits import require_budget
from vtwm.envs.sensors import TouchErrors
from vtwm.episodes.store import Store
from vtwm.errors import InputError
from vtwm.experiments import named
from vtwm.experiments.evaluation import Trial, evaluate
from vtwm.files import read_json, write_json
from vtwm.folders import progress_path, staged
from vtwm.tasks.base import Task
from vtwm.tasks.conditions import MAX_SEED, require_count

EPISODES = 2000


def main(argv: list[str]) -> None:
    args = _parser().parse_intermixed_args(argv)
    limits = Limits(args.max_violation_rate, args.max_failure_rate, args.confidence)
    if args.budget is not None:
        require_budget(args.budget)
    if bool(args.controllers) == bool(args.log):
        raise InputError("give either controllers to execute, or --log")
    task = chosen_task(args, _collected_on(args.log) if args.log else named.trained_on(args.controllers))
    with staged(args.out) as folder:
        if args.log:
            log = read_log(args.log, task, args.budget)
            records, source, failure = log.records, f"{args.log.name}, {log.rule}", failure_word(log.failed)
        else:
            (records, source), failure = _execute(args, task, folder), failure_word(task.measures.failed)
        chosen, results = certify(records, limits, source, failure)
        print(results)
        results.task = None if args.log else task.name
        results.save(folder)
        rates = {"violation": limits.violation, failure: limits.failure, "confidence": limits.confidence}
        write_json(folder / "certificate.json", {"certified": chosen, "source": source, "limits": rates})


def _collected_on(log: Path) -> named.Origin | None:
    if not log.is_dir() or (store := Store(log)).source.get("command") != "collect":
        return None
    return named.Origin(log, store.layout.task, store.source)


def _execute(args: argparse.Namespace, task: Task, folder: Path) -> tuple[dict[str, Record], str]:
    """Each candidate's episodes, and where they came from."""
    domains, budget = args.domain or task.test_domains, args.budget or task.budget
    total = args.episodes if args.episodes is not None else EPISODES + -EPISODES % len(domains)
    if total % len(domains):
        raise InputError(f"--episodes must divide evenly among the {len(domains)} domains")
    count = total // len(domains)
    require_count(count)
    candidates = {name: named.controller(task, name, budget, args.estimator) for name in args.controllers}
    job = [args.controllers, named.weights(*candidates.values())]
    options = [domains, count, args.simulator, task.name, task.settings(), args.sensors, budget]
    seed = _fresh_seed(progress_path(folder, [job, options])) if args.seed is None else args.seed
    errors = TouchErrors.named(args.sensors)
    trial = Trial(domains, count, seed, "certification", args.simulator, budget, errors, task, args.estimator)
    saved = progress_path(folder, [job, options, seed])
    with progress_bar("certifying") as progress:
        evaluation = evaluate(candidates, trial, workers=args.workers, progress=progress, saved=saved)
    evaluation.episodes().save(folder / "episodes.csv")
    records, measures = {}, task.measures
    for name in candidates:
        flags = (evaluation.values(name, each)[0] > 0 for each in ("violated", measures.failed, "success"))
        violated, failed, success = flags
        records[name] = Record(violated, failed, success, evaluation.values(name, measures.effort)[0])
    return records, f"simulator {args.simulator} ({', '.join(domains)}; seed {seed}, {trial.setting()})"


def _fresh_seed(saved: Path) -> int:
    """An interrupted call keeps its own, so that it can continue."""
    if not saved.exists():
        write_json(saved, secrets.randbelow(MAX_SEED))
    return read_json(saved)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="vtwm certify",
        description="Bound the rates of violations and of failures such as drops, and pick a candidate.",
    )
    add = parser.add_argument
    add("controllers", nargs="*", metavar="CONTROLLER", help="candidates to execute on fresh episodes")
    add(
        "--log",
        type=Path,
        metavar="FILE",
        help="instead, a CSV log or a store of episodes already executed; its own budget is the default",
    )
    add(
        "--episodes",
        type=int,
        metavar="N",
        help="for each candidate, over all domains (default: 2000)",
    )
    add_domains_option(parser)
    add("--max-violation-rate", type=float, default=Limits.violation, metavar="P", help="(default: 0.03)")
    add(
        "--max-failure-rate",
        "--max-drop-rate",
        type=float,
        default=Limits.failure,
        metavar="P",
        help="(default: 0.03)",
    )
    add(
        "--confidence",
        type=float,
        default=Limits.confidence,
        metavar="P",
        help="of all bounds together (default: 0.95)",
    )
    add("--out", type=Path, metavar="DIR", help="also save the certificate and the episodes here")
    add_episode_options(parser, seed=None)
    add_estimator_option(parser)
    return parser
