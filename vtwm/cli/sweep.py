"""`vtwm sweep`: run a W&B sweep file with no account, and compare its settings over seeds."""

import argparse
import hashlib
import re
from pathlib import Path

from vtwm import conf
from vtwm.cli.jobs import add_cluster_options, run_jobs
from vtwm.errors import InputError
from vtwm.experiments.sweeps import SEED, Sweep, TrialOptions, arguments
from vtwm.files import read_json
from vtwm.folders import continued, wait_for
from vtwm.report.comparison import compare
from vtwm.runs import Run


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="vtwm sweep",
        description="Run a grid or random sweep, skipping finished trials. Other options go to every trial.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "file", metavar="FILE", help="a W&B sweep file, or a shipped one such as sweeps/modality"
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="by default a folder in runs/sweeps")
    parser.add_argument(
        "--count", type=int, metavar="N", help="the number of trials; by default run_cap, or the grid"
    )
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="of a random sweep's draws")
    add_cluster_options(parser)
    args, overrides = parser.parse_known_args(argv)
    sweep = Sweep.read(conf.find(args.file))
    if args.seed < 0:
        raise InputError(f"--seed must be at least 0, not {args.seed}")
    drawn = sweep.trials(args.count, args.seed)
    trials = {_slug(_label(trial), sorted(trial.items())): trial for trial in drawn}
    labels = {name: _label({k: v for k, v in trial.items() if k != SEED}) for name, trial in trials.items()}
    command = sweep.command + overrides
    if any(word.startswith("--run_dir") for word in command + arguments(drawn[0])):
        raise InputError("each trial gets a run folder of its own: use --out, not --run_dir")
    out = args.out or Path("runs", "sweeps", _slug(sweep.name, command))

    def unfinished() -> list[str]:
        wait_for(out / name for name in trials)
        return [name for name in trials if not Run(out / name).finished]

    with continued(record := out / "sweep.json", command):
        waiting = unfinished()
        print(f"{len(trials) - len(waiting)} of {len(trials)} trials are already finished.")
        commands = []
        for name in waiting:
            naming = [f"--run_dir={out / name}", f"--wandb.group={sweep.name} {labels[name]}".strip()]
            commands.append(sweep.command + naming + _ordered(arguments(trials[name]), overrides))
        run_jobs(commands, args, out / "logs")
        failed = unfinished()
        groups: dict[str, list[dict[str, float]]] = {}
        for name in trials:
            if name not in failed:
                groups.setdefault(labels[name] or "default", []).append(read_json(Run(out / name).metrics))
        if groups:
            results = compare(
                f"Sweep {sweep.name}: mean ± standard deviation over seeds",
                groups,
                sweep.metric,
                sweep.maximise,
            )
            print(
                f"\n{results}\n",
                *(f"Figure: {path}" for path in results.save(out)),
                f"Sweep: {out}",
                sep="\n",
            )
        elif not any(out.glob("*/run.json")):
            record.unlink()  # nothing ran, so a corrected command may use the folder
    if failed:
        where = f"; see {out / 'logs'}" if args.cluster else ""
        raise InputError(f"{len(failed)} of {len(trials)} trials failed, the first being {failed[0]}{where}")


def _ordered(trial: list[str], overrides: list[str]) -> list[str]:
    """A trial's preset, then the user's overrides, then the values that are being swept."""
    presets = [word for word in trial if word.startswith("--config=")]
    return presets + overrides + trial[len(presets) :]


def _label(trial: TrialOptions) -> str:
    """The trial's values, each under as short a name as tells it from the others."""
    ends = [name.rpartition(".")[2].replace(SEED, "seed") for name in trial]
    return " ".join(
        f"{end if ends.count(end) == 1 else name}={f'{value:g}' if isinstance(value, float) else value}"
        for end, (name, value) in zip(ends, trial.items(), strict=True)
    )


def _slug(label: str, identity: object) -> str:
    """A readable folder name that no other `identity` shares."""
    readable = re.sub(r"[^\w=.]+", "-", label)[:80].strip(".-")
    return f"{readable or 'trial'}-{hashlib.sha256(repr(identity).encode()).hexdigest()[:8]}"
