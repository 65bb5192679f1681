"""Runs many vtwm commands: one after another here, or side by side through submitit."""

import argparse
import gc
import sys
import traceback
from collections.abc import Sequence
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


def run_jobs(commands: Sequence[list[str]], args: argparse.Namespace, logs: Path) -> list[bool]:
    """Whether each command succeeded. One's failure does not stop the others."""
    if args.cluster is None:
        succeeded = []
        for number, command in enumerate(commands, 1):
            print(f"\n[{number}/{len(commands)}] vtwm {' '.join(command)}", flush=True)
            try:
                status = main(command)
            except Exception:  # such as a trial that runs out of memory
                traceback.print_exc()
                status = 1
            if status == 130:
                raise KeyboardInterrupt
            succeeded.append(status == 0)
            gc.collect()  # a trainer's cycles hold its episodes
        return succeeded
    if not commands:
        return []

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
    return [job.exception() is None for job in jobs]
