"""Runs many vtwm commands: one after another here, or side by side through submitit."""

import argparse
import gc
import math
import re
import signal
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

import yaml

from vtwm.cli.main import main
from vtwm.errors import InputError

LISTS = ("slurm_setup", "slurm_teardown", "slurm_srun_args")
SLURM_TIME = (
    r"(?P<minutes>\d+)(:(?P<seconds>\d+))?",
    r"(?P<hours>\d+):(?P<minutes>\d+):(?P<seconds>\d+)",
    r"(?P<days>\d+)-(?P<hours>\d+)(:(?P<minutes>\d+)(:(?P<seconds>\d+))?)?",
)
"""The forms that sbatch takes."""


def add_cluster_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cluster", choices=("slurm", "local"), help="submit the jobs through submitit, and wait"
    )
    parser.add_argument(
        "--cluster-option",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="a submitit setting, such as slurm_partition=gpu or timeout_min=120; may be repeated",
    )


@contextmanager
def interruptible() -> Iterator[None]:
    """Take SIGTERM as Ctrl-C, so that a command can stop its jobs."""
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)


def run_jobs(commands: Sequence[list[str]], args: argparse.Namespace, logs: Path) -> None:
    """One's failure does not stop the others. Their folders tell which succeeded."""
    if args.cluster and commands:
        return _submit(commands, args, logs)
    for number, command in enumerate(commands, 1):
        print(f"\n[{number}/{len(commands)}] vtwm {' '.join(command)}", flush=True)
        try:
            if main(command) == 130:
                raise KeyboardInterrupt
        except Exception:  # such as a trial that runs out of memory
            traceback.print_exc()
        gc.collect()  # a trainer's cycles hold its episodes


def cluster_option(option: str) -> tuple[str, Any]:
    """A submitit setting. Text stays as typed, where YAML would make 43200 of 12:00:00 and 7 of 007."""
    key, equals, text = option.partition("=")
    if not equals:
        raise InputError(f"--cluster-option takes KEY=VALUE, not {option}")
    if key == "slurm_time":  # submitit counts in minutes, to tell a timeout from a preemption
        for form in SLURM_TIME:
            if found := re.fullmatch(form, text):
                time = timedelta(**{unit: int(count) for unit, count in found.groupdict("0").items()})
                return key, math.ceil(time / timedelta(minutes=1))
    if key in LISTS:
        return key, yaml.load(text, yaml.BaseLoader) if text.startswith("[") else [text]
    if key == "slurm_additional_parameters":
        if not isinstance(flags := yaml.load(text, yaml.BaseLoader), dict):
            raise InputError(f"{key} takes a mapping, such as {{requeue: true}}")
        return key, {name: _scalar(str(value)) for name, value in flags.items()}
    return key, _scalar(text)


def _scalar(text: str) -> Any:
    if re.fullmatch(r"(0|[1-9]\d*)(\.\d+)?|true|false|null", text, re.IGNORECASE):
        return yaml.safe_load(text)
    return text


def _submit(commands: Sequence[list[str]], args: argparse.Namespace, logs: Path) -> None:
    import submitit
    from submitit.core.utils import CommandFunction, FailedJobError, FailedSubmissionError

    try:
        executor = submitit.AutoExecutor(logs, cluster=args.cluster)
        options = dict(map(cluster_option, args.cluster_option))
        executor.update_parameters(**{"timeout_min": 240, "cpus_per_task": 2} | options)
    except (RuntimeError, NameError, AssertionError, TypeError, ValueError, yaml.YAMLError) as error:
        raise InputError(f"--cluster {args.cluster}: {error}") from None
    program = [sys.executable, "-P", "-m", "vtwm"]
    try:
        jobs = executor.submit_array([CommandFunction([*program, *command]) for command in commands])
    except (FailedJobError, FailedSubmissionError) as error:
        raise InputError(f"--cluster {args.cluster} refused the jobs: {str(error).strip()}") from None
    print(f"Submitted {len(jobs)} jobs; their logs are in {logs}.", flush=True)
    try:
        with interruptible():
            for job in jobs:
                job.wait()
    except KeyboardInterrupt:
        for job in jobs:
            job.cancel(check=False)
        raise
