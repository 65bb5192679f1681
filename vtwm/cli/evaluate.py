"""`vtwm evaluate`"""

import argparse
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from vtwm.cli.episode_options import (
    add_domains_option,
    add_episode_options,
    add_estimator_option,
    chosen_task,
)
from vtwm.cli.progress import progress_bar
from vtwm.envs.error_runs import read_error_runs
from vtwm.envs.sensors import TouchErrors
from vtwm.errors import InputError
from vtwm.experiments import named
from vtwm.experiments.evaluation import Evaluation, Trial, evaluate
from vtwm.files import write_json
from vtwm.folders import progress_path, require_unused, staged
from vtwm.results import Results

MAX_VIDEOS = 20


def main(argv: list[str]) -> None:
    args = _parser().parse_intermixed_args(argv)
    require_unused(args.out)
    if not 0 <= args.videos <= MAX_VIDEOS:
        raise InputError(f"--videos must be from 0 to {MAX_VIDEOS}, not {args.videos}")
    runs = read_error_runs(args.sensor_errors) if args.sensor_errors else ()
    task, realistic = chosen_task(args, named.trained_on(args.controllers)), args.sensors == "realistic"
    trial = Trial(
        task=task,
        domains=args.domain or (),
        episodes=args.episodes,
        seed=args.seed,
        simulator=args.simulator,
        budget=task.budget if args.budget is None else args.budget,
        errors=TouchErrors(args.touch_noise, args.touch_delay, args.touch_drift, runs, realistic),
        estimator=args.estimator,
    )
    methods = named.methods(task, args.controllers, trial.budget, args.estimator)
    if args.baseline is not None and args.baseline not in methods:
        raise InputError(f"--baseline {args.baseline} is not among the controllers: {', '.join(methods)}")
    settings = vars(args) | {"task": task.name, "domain": list(trial.domains), "budget": trial.budget}
    settings |= task.settings()
    settings = {name: str(value) if isinstance(value, Path) else value for name, value in settings.items()}

    with staged(args.out) as folder:
        job = {
            name: x for name, x in settings.items() if name not in ("out", "videos", "workers", "baseline")
        }
        saved = progress_path(folder, [job, named.weights(*chain(*methods.values())), runs])
        with progress_bar("evaluating") as progress:
            evaluation = evaluate(methods, trial, args.videos, args.workers, progress, saved)
        results = _report(evaluation, folder, settings)
    _track(results, args.out, settings)
    print(f"\nThe episodes are in {args.out / 'episodes.csv'}, and the rest of the results beside it.")


def _report(evaluation: Evaluation, folder: Path, settings: dict[str, Any]) -> Results:
    # Matplotlib and W&B take seconds to import, which neither --help nor a refusal should wait for.
    from vtwm.report.controllers import summarise
    from vtwm.report.video import write_videos

    episodes, results = evaluation.episodes(), summarise(evaluation, settings["baseline"])
    print(results, flush=True)
    episodes.save(folder / "episodes.csv")
    write_json(folder / "settings.json", settings)
    results.save(folder)
    write_videos(folder / "videos", evaluation.examples, evaluation.trial)
    return replace(results, tables=results.tables | {"episodes": episodes})


def _track(results: Results, out: Path, settings: dict[str, Any]) -> None:
    import wandb

    from vtwm.runs.tracking import Tracking, log_results, tracked

    with tracked(out, "evaluate", settings, Tracking(name=out.name)) as run:
        log_results(run, results)
        for path in sorted(out.glob("videos/*.mp4")):
            run.log({f"videos/{path.stem}": wandb.Video(str(path), format="mp4")})


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="vtwm evaluate",
        description="Compare controllers on the same environments. Run it again to continue.",
    )
    add = parser.add_argument
    add(
        "controllers",
        nargs="+",
        metavar="CONTROLLER",
        help=f"{named.NAMES}; or NAME=RUN_A,RUN_B to average runs",
    )
    add("--out", type=Path, required=True, metavar="DIR", help="a new folder for the results")
    add("--episodes", type=int, default=100, metavar="N", help="in each domain (default: 100)")
    add_domains_option(parser)
    add(
        "--baseline", metavar="NAME", help="the controller that others are compared with (default: the first)"
    )
    add("--videos", type=int, default=1, metavar="N", help="environments to film in each domain (default: 1)")
    add_episode_options(parser)
    add_estimator_option(parser)
    add = parser.add_argument_group("faults in the touch that controllers sense").add_argument
    add("--touch-noise", type=float, default=0.0, metavar="NEWTONS", help="white noise's standard deviation")
    add("--touch-delay", type=int, default=0, metavar="STEPS", help="lateness, in steps")
    add(
        "--touch-drift",
        type=float,
        default=0.0,
        metavar="NEWTONS",
        help="the final offset's standard deviation",
    )
    add(
        "--sensor-errors",
        type=Path,
        metavar="CSV",
        help="measured errors to replay: trajectory, frame, error",
    )
    return parser
