"""Times every command and Python call at the usual size and at ten times it, with peak memory.

python benchmarks/commands.py [--scales 1 10] [--only PATTERN] [--folder DIR]

Each runs in a new process, so its time includes starting Python. Training is timed for one epoch or round.
What uses a trained run uses the usual size's, so time that size first. With a --folder, a later call keeps
what is already timed. `vtwm study` is these commands, and `gelsight download` needs the network.
"""

import argparse
import contextlib
import io
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml
from PIL import Image
from synthetic_files import WRITERS, picture

from vtwm.files import read_json, write_json
from vtwm.results import Table

EPISODES, ROWS = 100, 750
"""Of an import: 7.5 s each."""
IMPORTS = {name: EPISODES for name in WRITERS if name != "presses"} | {"filmed": 10}
CALLS = 100
LIFT = 'seen = {"force": np.ones(6), "proprio": [0, 0, 0.82, 1, 0, 0, 0, 0.04, -0.04]}\n'
STREAM = LIFT + 'stream = vtwm.load("wm-1").stream()\nstream.observe(seen)\n'
ENVS = """
import gymnasium, vtwm.envs
envs = gymnasium.make_vec({})
envs.reset(seed=0)
call = lambda: envs.step(envs.action_space.sample())
"""
PYTHON = {
    "forecaster": """
forecaster, force, proprio, past = vtwm.load("wm-1"), np.ones((30, 6)), np.ones((30, 9)), np.zeros((29, 7))
call = lambda: forecaster(force, np.zeros((5, 7)), proprio=proprio, past_actions=past)
""",
    "stream, 256 plans": STREAM
    + "call = lambda: (stream.observe(seen, np.zeros(7)), stream.forecast(np.zeros((256, 5, 7))))",
    "policy step": LIFT + 'policy = vtwm.load("policy-1")\ncall = lambda: policy.step(seen)',
    "planner step": LIFT + 'planner = vtwm.load("plan:policy-1")\ncall = lambda: planner.step(seen)',
    "shield step": LIFT + 'shield = vtwm.load("shield-1")\ncall = lambda: shield.step(seen, [0, 0.2])',
    "64 lifts' step": ENVS.format('"vtwm/Lift-v0", 64'),
    "64 lifts' step with taxels": ENVS.format('"vtwm/Lift-v0", 64, touch="taxels", sensors="realistic"'),
    "64 lifts' step with gels": ENVS.format('"vtwm/Lift-v0", 64, touch="gel", sensors="realistic"'),
    "64 insertions' step": ENVS.format('"vtwm/Insert-v0", 64'),
    "64 wipes' step": ENVS.format('"vtwm/Wipe-v0", 64'),
    "64 imagined lifts' step": ENVS.format('"vtwm/Imagined-v0", 64, run="wm-1", updates=100'),
    "force estimator": """
estimator = vtwm.load("gel-1")
rest, frame = np.random.default_rng(0).integers(256, size=(2, 320, 240, 3), dtype="u1")
estimator.tare(rest)
call = lambda: estimator(frame)
""",
}
TIMED = """
import time, timeit, numpy as np, vtwm
{}
print(1000 * np.median(timeit.repeat(call, timer=time.process_time, number=1, repeat={})))
"""
LAUNCHER = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.executable, [sys.executable, *sys.argv[1:]], os.environ), 0)
print("\\n", usage.ru_utime + usage.ru_stime, usage.ru_maxrss, end="")
sys.exit(status != 0)
"""
"""A process's peak memory begins at its parent's, so the parent must be small."""


def commands(k: int) -> dict[str, str]:
    """What is timed, at `k` times the usual size."""
    epoch, short = "--trainer.max_epochs=1", "--trainer.limit_train_batches=20 --data.root blind-1"
    rounds, few = f"--episodes {20 * k} --data.updates {20 * k}", f"--episodes {5 * k} --videos 0"
    learn = f"{rounds} --judging.validations 1 --demonstrator"
    proof = f"--margin 0.1 --certifying.episodes {20 * k} --video false"
    touch, sized = f"collect --controller script --episodes {46 * k} --touch", f"--episodes {456 * k}"
    judge = f"--episodes {25 * k} --videos 0 --sensors realistic"
    presses = f"--spheres {300 * k} --others {40 * k} --seed {k}"
    return {
        "--help": "--help",
        "collect, 456 episodes": f"collect --out lift-{k} {sized}",
        "collect --no-camera": f"collect --out blind-{k} {sized} --no-camera",
        "collect --task insert": f"collect --task insert --out insert-{k} {sized}",
        "collect --task wipe": f"collect --task wipe --out wipe-{k} {sized}",
        "collect --touch taxels, 46 episodes": f"{touch} taxels --no-camera --out taxels-{k}",
        "collect --touch gel, 46 episodes": f"{touch} gel --no-camera --out gels-{k}",
        **{
            f"import {name}, {count} episodes": f"import {name}-{k} --map {name}.yaml --out {name}-store-{k}"
            for name, count in IMPORTS.items()
        },
        "inspect, 456 episodes": f"inspect lift-{k}",
        "wm fit, an epoch": f"wm fit --data.root lift-{k} --run_dir wm-{k} {epoch}",
        "wm test": f"wm test --run_dir wm-1 --data.root lift-{k}",
        "forecast, 30 episodes": f"forecast wm-1 lift-{k} --split test_id --out {k}.npz",
        "effects, 12 episodes": f"effects wm-1 --episodes {12 * k}",
        "recalibrate, 200 episodes": f"recalibrate wm-1 feedback --episodes {200 * k}",
        "sweep, a short trial": f"sweep sweeps/learning --out sweep-{k} --count {k} {epoch} {short}",
        "policy fit, a short first round": f"policy fit --run_dir policy-{k} {epoch} {learn} probe",
        "policy fit --env Pendulum-v1": f"policy fit --env Pendulum-v1 --run_dir p-{k} {epoch} {learn} none",
        "shield fit, a short first round": f"shield fit --run_dir shield-{k} {epoch} {rounds} {proof}",
        "evaluate, 400 episodes and 4 videos": f"evaluate policy-1 --episodes {100 * k} --out evaluation-{k}",
        "evaluate --task insert, 100 episodes": f"evaluate tuned-feedback --task insert {judge} --out i-{k}",
        "evaluate --task wipe, 100 episodes": f"evaluate tuned-feedback --task wipe {judge} --out w-{k}",
        "evaluate plan:RUN, 20 episodes": f"evaluate plan:policy-1 {few} --out planned-{k}",
        "evaluate a shield, 20 episodes": f"evaluate shield-1 {few} --out shielded-{k}",
        "certify, 200 episodes": f"certify policy-1 --episodes {200 * k}",
        "certify --log, 2,000 rows": f"certify --log log-{k}.csv",
        "export": f"export policy-1 --out {k}.onnx",
        "gelsight synthetic, 380 presses": f"gelsight synthetic --out presses-{k} {presses}",
        "gelsight synthetic --task, 30": f"gelsight synthetic --task lift --presses {30 * k} --out pads-{k}",
        "gelsight import, 600 frames": f"gelsight import frames-{k} --out d-{k}",
        "gelsight fit, an epoch": f"gelsight fit --data.root presses-{k} --run_dir gel-{k} {epoch}",
        "gelsight recalibrate, an epoch": f"gelsight recalibrate gel-1 presses-{k} --out e-{k} {epoch}",
        "gelsight predict, 600 frames": f"gelsight predict gel-1 frames-{k}/a --out forces-{k}.csv",
        "gelsight errors": f"gelsight errors gel-1 --data presses-{k} --out errors-{k}.csv",
        "report, 3 results": f"report results-{k} --out {k}.html",
    }


def write_input(path: Path, k: int) -> None:
    """Make `path` if it is something that no command makes."""
    kind = path.parts[0].partition("-")[0]
    if kind in IMPORTS:
        path.mkdir()
        Path(f"{kind}.yaml").write_text(yaml.safe_dump(WRITERS[kind](path, ROWS, IMPORTS[kind] * k)))
    elif kind == "log":
        path.write_text("peak_force,dropped\n" + "5.0,0\n" * 2000 * k)
    elif kind == "frames":
        (press := Path(path.parts[0], "a")).mkdir(parents=True)
        Image.fromarray(picture(240, 320)).save(jpeg := io.BytesIO(), "JPEG")
        for index in range(600 * k):
            (press / f"{index}.jpg").write_bytes(jpeg.getvalue())
        (press / "forces.csv").write_text("fn\n" + "0\n" * 600 * k)
    elif kind == "results":
        for index in range(k):
            for folder in ("wm-1", "policy-1", "evaluation-1"):
                shutil.copytree(folder, path / f"{folder}-{index}", copy_function=os.link, symlinks=True)


def measure(words: list[str]) -> tuple[float, float, str]:
    """Processor seconds, the peak memory in MB, and the last line printed."""
    command = [sys.executable, "-c", LAUNCHER, *words]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        raise SystemExit(f"{shlex.join(words)} failed:\n{done.stdout}")
    printed, _, figures = done.stdout.rpartition("\n")
    seconds, memory = map(float, figures.split())
    return seconds, memory / (2**20 if sys.platform == "darwin" else 2**10), printed.splitlines()[-1]


def timed(name: str, k: int) -> list[str]:
    """Seconds, MB and, for a Python call, the median ms of one."""
    if name in PYTHON:
        seconds, memory, last = measure(["-c", TIMED.format(PYTHON[name], CALLS * k)])
        return [f"{seconds:.1f}", f"{memory:.0f}", f"{float(last):.1f}"]
    words = commands(k)[name].split()
    for word in words[1:4]:
        if re.fullmatch(rf"\w+-{k}(/a|\.csv)?", word) and not Path(word).exists():
            write_input(Path(word), k)
    seconds, memory, _ = measure(["-m", "vtwm", *words])
    return [f"{seconds:.1f}", f"{memory:.0f}", ""]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--scales", type=int, nargs="+", default=[1, 10])
    parser.add_argument("--only", default="", metavar="PATTERN", help="a regular expression of rows' names")
    parser.add_argument(
        "--folder", type=Path, help="for inputs, outputs and times; by default a temporary one"
    )
    args, names = parser.parse_args(), [*commands(1), *PYTHON]
    os.environ.setdefault("WANDB_MODE", "offline")
    with tempfile.TemporaryDirectory() as scratch:
        (folder := args.folder or Path(scratch)).mkdir(parents=True, exist_ok=True)
        os.environ["XDG_CACHE_HOME"] = str(folder.resolve() / "cache")  # for imagination's network
        with contextlib.chdir(folder):
            times = read_json(saved) if (saved := Path("times.json")).exists() else {}
            for k in args.scales:
                for name in names:
                    if re.search(args.only, name) and (key := f"{k}× {name}") not in times:
                        times[key] = timed(name, k)
                        write_json(saved, times)
                        print(f"{key}: {times[key][0]} s, {times[key][1]} MB", flush=True)
    units = ("s", "MB", "ms a call")
    rows = [[name, *(x for k in args.scales for x in times.get(f"{k}× {name}", [""] * 3))] for name in names]
    columns = ["at the usual size", *(f"{k}×, {unit}" for k in args.scales for unit in units)]
    title = f"Processor time and peak memory. The usual size of a Python call is {CALLS} calls."
    print("", Table(title, columns, [row for row in rows if any(row[1:])]), sep="\n")


if __name__ == "__main__":
    main()
