"""`vtwm study`: runs the study's steps side by side, each as soon as its inputs exist."""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from vtwm.cli.jobs import interruptible
from vtwm.episodes.store import MANIFEST, Store
from vtwm.errors import InputError
from vtwm.experiments.study import SIZES, Step, Study
from vtwm.folders import continued, is_occupied, wait_for
from vtwm.parallel import usable_cores
from vtwm.report.page import write_page
from vtwm.results import CONTENTS
from vtwm.runs import Run
from vtwm.tasks.lift.simulators import SIMULATORS

MAX_SEEDS = 30


def main(argv: list[str]) -> None:
    args = _parser().parse_args(argv)
    size = SIZES[args.size]
    size = size if args.seeds is None else replace(size, seeds=args.seeds)
    if not 1 <= size.seeds <= MAX_SEEDS or args.jobs < 1:
        raise InputError(f"--seeds must be from 1 to {MAX_SEEDS}, and --jobs at least 1")
    out = args.out or Path("runs", "study", args.size)
    if "," in str(out):
        raise InputError(f"--out must have no comma, which separates a method's runs: {out}")
    presses = Store(args.presses).root.resolve() if args.presses else None
    steps = Study(out, size, args.simulator, presses).steps
    if args.list:
        return print(*(f"vtwm {' '.join(step.command)}" for step in steps), sep="\n")
    settings = {"size": args.size, "simulator": args.simulator, "presses": presses and str(presses)}
    with continued(out / "study.json", settings), interruptible():
        wait_for(step.out for step in steps)
        failed = run_steps(steps, args.jobs, out)
        if found := [step.out for step in steps if (step.out / CONTENTS).exists() and finished(step)]:
            write_page(found, out / "report.html", f"The study, {args.size} size")
            print(f"Report: {out / 'report.html'}")
    if failed:
        raise InputError(f"{len(failed)} steps failed; see {_log(failed[0], out)}, then run this again")


def finished(step: Step) -> bool:
    if "fit" in step.command[:2]:
        return Run(step.out).finished
    if step.command[0] == "collect" or "synthetic" in step.command[:2]:
        return (step.out / MANIFEST).exists()
    return is_occupied(step.out)  # the other commands show nothing until they have finished


def run_steps(steps: Sequence[Step], jobs: int, root: Path) -> list[Step]:
    """Run the unfinished steps, `jobs` at a time, and return those that failed. Their readers are left."""
    waiting = [step for step in steps if not finished(step)]
    failed: list[Step] = []
    done = len(steps) - len(waiting)
    print(f"{done} of {len(steps)} steps are already finished. Logs go to {root / 'logs'}.", flush=True)
    # These models are small, so a core for each step beats all cores for one.
    environment = os.environ | {"OMP_NUM_THREADS": str(max(usable_cores() // jobs, 1))}
    running: dict[subprocess.Popen[bytes], tuple[Step, float]] = {}
    try:
        while True:
            unmade = [*waiting, *failed, *(step for step, _ in running.values())]
            ready = [step for step in waiting if not any(map(step.reads, unmade))]
            # First those that most others wait for, so that no core idles at the end.
            ready.sort(key=lambda step: -sum(other.reads(step) for other in waiting))
            for step in ready[: jobs - len(running)]:
                waiting.remove(step)
                (log := _log(step, root)).parent.mkdir(exist_ok=True)
                with log.open("ab") as file:
                    command = [sys.executable, "-P", "-m", "vtwm", *step.command]
                    process = subprocess.Popen(command, stdout=file, stderr=file, env=environment)
                running[process] = step, time.monotonic()
            if not running:
                return failed
            while not (ended := [process for process in running if process.poll() is not None]):
                time.sleep(0.1)
            for process in ended:
                step, began = running.pop(process)
                failed += [step] * bool(process.returncode)
                verdict = "failed" if process.returncode else f"{time.monotonic() - began:.0f} s"
                print(
                    f"[{(done := done + 1)}/{len(steps)}] {step.out.relative_to(root)}: {verdict}", flush=True
                )
    finally:
        for process in running:
            process.terminate()
            process.wait()


def _log(step: Step, root: Path) -> Path:
    return root / "logs" / f"{'-'.join(step.out.relative_to(root).parts)}.log"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="vtwm study", description="Repeat Ma and Peng's study of lifting. Run it again to continue."
    )
    add = parser.add_argument
    add("--size", choices=SIZES, default="quick", help="(default: quick)")
    add("--seeds", type=int, metavar="N", help="training seeds (default: 1 for quick, 3 for full)")
    add("--out", type=Path, metavar="DIR", help="(default: runs/study/SIZE)")
    add("--simulator", choices=SIMULATORS, default="builtin", help="(default: builtin)")
    add("--presses", type=Path, metavar="DATA", help="a GelSight store (default: synthetic presses)")
    add("--jobs", type=int, default=usable_cores(), metavar="N", help="steps at a time (default: one a core)")
    add("--list", action="store_true", help="print the commands, and run nothing")
    return parser
