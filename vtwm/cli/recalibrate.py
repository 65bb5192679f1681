"""`vtwm recalibrate`: a world model's coverage under other controllers, and a calibration for one of them."""

import argparse
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

import yaml

from vtwm.calibration import Calibration
from vtwm.cli.episode_options import add_domains_option, add_episode_options, add_network_option, chosen_task
from vtwm.control.limits import require_budget
from vtwm.envs.recording import Part, recorded
from vtwm.envs.runner import opened
from vtwm.envs.sensors import TouchErrors
from vtwm.episodes.store import MANIFEST, Store
from vtwm.errors import InputError
from vtwm.experiments import named
from vtwm.files import read_json, write_bytes, write_json
from vtwm.folders import progress_path, require_unused, staged
from vtwm.results import Cell, Results, Table
from vtwm.runs import Run

if TYPE_CHECKING:
    from vtwm.world.module import WorldModel


def main(argv: list[str]) -> None:
    args = _parser().parse_intermixed_args(argv)
    if args.budget is not None:
        require_budget(args.budget)
    for path in filter(None, (args.out, args.report)):
        require_unused(path)
    if args.out and len(args.sources) > 1:
        raise InputError("a calibration holds for one source, so --out takes one")
    run = Run.open(args.run, "wm")
    with staged(args.report) as report, staged(args.out) as out:
        results, calibration, episodes = _measure(args, run, report if args.report else out)
        print(results)
        if args.report:
            results.save(report)
        if args.out:
            results.save(out)
            _copy(run, Run(out), calibration, episodes)
    if args.out:
        print(f"\n{args.out} is the same model, calibrated on these episodes.", calibration.shortfall() or "")
        if not all(calibration.scores.values()):
            print("They lack a camera or a target of the model's, so the bounds that need it are infinite.")


def _measure(args: argparse.Namespace, run: Run, stage: Path) -> tuple[Results, Calibration, dict[str, str]]:
    """Each source's coverage, and the last one's calibration and episodes with their fingerprints."""
    stores = {name: Store(name) for name in args.sources if (Path(name) / MANIFEST).is_file()}

    from vtwm.world.recalibration import SPLITS, recalibrate  # after the quick checks, as it imports torch

    forecaster, used = run.load(args.network), run.fingerprints() | run.fingerprints("calibration")
    if controllers := [name for name in args.sources if name not in stores]:
        stores |= _executed(args, controllers, forecaster.model, stage)
    results = Results(task=forecaster.layout.task)
    rows: list[list[Cell]] = []
    for name in dict.fromkeys(args.sources):
        forecaster.model.check_layout(stores[name].layout, stores[name].root)
        stores[name].identify_by(forecaster.layout)
        entries = stores[name].entries
        fresh = {entry.fingerprint: each for each, entry in entries.items() if entry.fingerprint not in used}
        if not fresh:
            raise InputError(f"{args.run} has used every episode of {name}; give others, or a new --seed")
        calibration, found = recalibrate(forecaster, stores[name], list(fresh.values()))
        if len(fresh) < len(entries):
            results.notes.append(
                f"Left out {len(entries) - len(fresh)} episodes of {name}: copies, or used by the run."
            )
        rows.append([name, *found.values()])
        results.metrics |= {f"{name}/{measure}": value for measure, value in found.items()}
    signal = forecaster.model.network.layout.signals[forecaster.model.headline]
    nominal = 1 - calibration.miss_rate(signal.name)
    title = (
        f"Episodes wholly within the bound on {signal.name} (nominally {nominal:g}), and its mean margin in "
        f"{signal.unit}; coverage after recalibrating is over {SPLITS} splits into halves"
    )
    results.tables["coverage"] = Table(title, ["source", *(name.replace("_", " ") for name in found)], rows)
    return results, calibration, {name: fingerprint for fingerprint, name in fresh.items()}


def _executed(
    args: argparse.Namespace, names: list[str], model: "WorldModel", stage: Path
) -> dict[str, Store]:
    """Each controller's episodes, on the model's task."""
    layout, errors, stores = model.layout, TouchErrors.named(args.sensors), {}
    task = chosen_task(
        args, named.Origin(args.run, layout.task, {"rate_hz": layout.rate_hz}, layout.observed)
    )
    domains = args.domain or task.domains[:1]
    chosen = [c for each in domains for c in task.conditions(each, args.episodes, "recalibration", args.seed)]
    controllers = {name: named.controller(task, name, args.budget) for name in names}
    options = [domains, args.episodes, args.seed, args.simulator, args.sensors, args.budget, model.camera]
    for name, controller in controllers.items():
        out = progress_path(stage, [name, named.weights(controller), task.name, task.settings(), *options])
        with opened(task, args.simulator, args.workers) as simulator:
            stores[name] = recorded(
                out, task, [Part(name, controller, chosen)], simulator, model.camera, errors
            )
    return stores


def _copy(run: Run, copy: Run, calibration: Calibration, episodes: dict[str, str]) -> None:
    copy.best.parent.mkdir()
    for file in ("best", "statistics"):
        shutil.copyfile(getattr(run, file), getattr(copy, file))
    write_bytes(copy.config, yaml.safe_dump(run.settings(), sort_keys=False).encode())
    write_json(copy.splits, read_json(run.splits) | {"calibration": episodes})
    calibration.save(copy.calibration)
    copy.mark("wm", finished=True)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="vtwm recalibrate",
        description="Check a world model's bounds on controllers' own episodes, and recalibrate on them.",
    )
    add = parser.add_argument
    add("run", type=Path, metavar="RUN", help="a world model's run folder, which stays as it is")
    add("sources", nargs="+", metavar="SOURCE", help="a controller to execute, or a store of its episodes")
    add("--out", type=Path, metavar="RUN2", help="save the model with the one source's calibration")
    add("--report", type=Path, metavar="DIR", help="save the table")
    add("--episodes", type=int, default=200, metavar="N", help="in each domain (default: 200)")
    add_domains_option(parser, "its first")
    add_episode_options(parser)
    add_network_option(parser)
    return parser
