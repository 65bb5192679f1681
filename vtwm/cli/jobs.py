"""Runs many vtwm commands: one after another here, or side by side through submitit."""

import argparse
import gc
import signal
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import yaml

from vtwm.cli.main import main
from vtwm.errors import InputError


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


def _submit(commands: Sequence[list[str]], args: argparse.Namespace, logs: Path) -> None:
    import submitit

    try:
        executor = submitit.AutoExecutor(logs, cluster=args.cluster)
        options = {
            key: yaml.safe_load(value) for key, _, value in (o.partition("=") for o in args.cluster_option)
        }
        executor.update_parameters(**{"timeout_min": 240, "cpus_per_task": 2} | options)
    except (RuntimeError, NameError, AssertionError, ValueError, yaml.YAMLError) as error:
        raise InputError(f"--cluster {args.cluster}: {error}") from None
    with executor.batch():
        jobs = [
            executor.submit(submitit.helpers.CommandFunction([sys.executable, "-m", "vtwm", *command]))
            for command in commands
        ]
    print(f"Submitted {len(jobs)} jobs; their logs are in {logs}.", flush=True)
    try:
        with interruptible():
            for job in jobs:
                job.wait()
    except KeyboardInterrupt:
        for job in jobs:
            job.cancel(check=False)
        raise
