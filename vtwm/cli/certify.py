"""`vtwm certify`: bounds on a controller's rates of violations and drops."""

import argparse
import secrets
from pathlib import Path

from vtwm.cli.episode_options import add_domains_option, add_episode_options
from vtwm.cli.progress import progress_bar
from vtwm.control.certificate import Limits, Record, certify
from vtwm.control.episode_log import read_log
from vtwm.errors import InputError
from vtwm.experiments import named
from vtwm.experiments.evaluation import Trial, evaluate
from vtwm.files import read_json, write_json
from vtwm.folders import progress_path, staged
from vtwm.tasks.lift import spec
from vtwm.tasks.lift.conditions import MAX_SEED, PAPER_DOMAINS, require_count


def main(argv: list[str]) -> None:
    args = _parser().parse_intermixed_args(argv)
    limits = Limits(args.max_violation_rate, args.max_drop_rate, args.confidence)
    if args.budget is not None:
        spec.require_budget(args.budget)
    if bool(args.controllers) == bool(args.log):
        raise InputError("give either controllers to execute, or --log")
    with staged(args.out) as folder:
        if args.log:
            log = read_log(args.log, args.budget)
            records, source = log.records, f"{args.log.name}, {log.rule}"
        else:
            args.budget = args.budget or spec.BUDGET
            records, source = _execute(args, folder)
        chosen, results = certify(records, limits, source)
        print(results)
        results.save(folder)
        write_json(
            folder / "certificate.json", {"certified": chosen, "source": source, "limits": vars(limits)}
        )


def _execute(args: argparse.Namespace, folder: Path) -> tuple[dict[str, Record], str]:
    """Each candidate's episodes, and where they came from."""
    domains = args.domain or PAPER_DOMAINS
    if args.episodes % len(domains):
        raise InputError(f"--episodes must divide evenly among the {len(domains)} domains")
    count = args.episodes // len(domains)
    require_count(count)
    candidates = {name: named.controller(name, args.budget) for name in args.controllers}
    job = [args.controllers, named.weights(*candidates.values())]
    options = [domains, count, args.simulator, args.lowering, args.budget]
    seed = _fresh_seed(progress_path(folder, [job, options])) if args.seed is None else args.seed
    trial = Trial(domains, count, seed, "certification", args.simulator, args.lowering, args.budget)
    saved = progress_path(folder, [job, options, seed])
    with progress_bar("certifying") as progress:
        evaluation = evaluate(candidates, trial, workers=args.workers, progress=progress, saved=saved)
    evaluation.episodes().save(folder / "episodes.csv")
    records = {}
    for name in candidates:
        violated, dropped, success = (
            evaluation.values(name, m)[0] > 0 for m in ("violated", "dropped", "success")
        )
        records[name] = Record(violated, dropped, success, evaluation.values(name, "grip_force")[0])
    return records, (
        f"simulator {args.simulator} ({', '.join(domains)}; seed {seed}, lowering {args.lowering}, "
        f"budget {args.budget:g} N)"
    )


def _fresh_seed(saved: Path) -> int:
    """An interrupted call keeps its own, so that it can continue."""
    if not saved.exists():
        write_json(saved, secrets.randbelow(MAX_SEED))
    return read_json(saved)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="vtwm certify",
        description="Bound the rates of violations and drops, and pick a certified candidate.",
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
        default=2000,
        metavar="N",
        help="for each candidate, over all domains (default: 2000)",
    )
    add_domains_option(parser)
    add("--max-violation-rate", type=float, default=Limits.violation, metavar="P", help="(default: 0.03)")
    add("--max-drop-rate", type=float, default=Limits.drop, metavar="P", help="(default: 0.03)")
    add(
        "--confidence",
        type=float,
        default=Limits.confidence,
        metavar="P",
        help="of all bounds together (default: 0.95)",
    )
    add("--out", type=Path, metavar="DIR", help="also save the certificate and the episodes here")
    add_episode_options(parser, seed=None)
    parser.set_defaults(budget=None)
    return parser
