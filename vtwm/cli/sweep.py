"""`vtwm sweep`: run a W&B sweep file with no account, and compare its settings over seeds."""

import argparse
import hashlib
import re
from pathlib import Path

from vtwm import conf
from vtwm.cli.jobs import add_cluster_options, run_jobs
from vtwm.errors import InputError
from vtwm.files import exclusive, read_json, require_unused, write_json
from vtwm.report.comparison import compare
from vtwm.runs import Run
from vtwm.sweeps import SEED, Sweep, Trial, arguments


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
    trials = {_slug(_label(trial), trial): trial for trial in sweep.trials(args.count, args.seed)}
    command = sweep.command + overrides
    out = args.out or Path("runs", "sweeps", _slug(sweep.name, command))
    record = out / "sweep.json"
    if not record.exists():
        require_unused(out)
    elif (other := read_json(record)) != command:
        raise InputError(f"{out} holds a sweep of `vtwm {' '.join(other)}`; choose another --out")

    with exclusive(out):
        write_json(record, command)
        waiting = [name for name in trials if not Run(out / name).finished]
        print(f"{len(trials) - len(waiting)} of {len(trials)} trials are already finished.")
        commands = []
        for name in waiting:
            naming = [f"--run_dir={out / name}", f"--wandb.group={sweep.name} {_label(trials[name])}".strip()]
            commands.append(sweep.command + naming + _ordered(arguments(trials[name]), overrides))
        failed = [
            name for name, ok in zip(waiting, run_jobs(commands, args, out / "logs"), strict=True) if not ok
        ]
        groups: dict[str, list[dict[str, float]]] = {}
        for name, trial in trials.items():
            if name not in failed:
                groups.setdefault(_label(trial) or "default", []).append(read_json(Run(out / name).metrics))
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
        raise InputError(f"{len(failed)} of {len(trials)} trials failed, the first being {failed[0]}")


def _ordered(trial: list[str], overrides: list[str]) -> list[str]:
    """A trial's preset, then the user's overrides, then the values that are being swept."""
    presets = [word for word in trial if word.startswith("--config=")]
    return presets + overrides + trial[len(presets) :]


def _label(trial: Trial) -> str:
    """The setting, without its seed."""
    shown = {name.rpartition(".")[2]: value for name, value in trial.items() if name != SEED}
    return " ".join(
        f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in shown.items()
    )


def _slug(label: str, identity: object) -> str:
    """A readable folder name that no other `identity` shares."""
    readable = re.sub(r"[^\w=.]+", "-", label)[:80].strip(".-")
    return f"{readable or 'trial'}-{hashlib.sha256(repr(identity).encode()).hexdigest()[:8]}"
