"""Times every command and Python entry point at the usual size and at ten times it, with peak memory.

python benchmarks/commands.py [--scales 1 10]

Each runs in a new process, so its time includes starting Python. Training is timed for one epoch. What uses a
trained run uses the first scale's. `vtwm study` is these commands, and `gelsight download` needs the network.
"""

import argparse
import contextlib
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import av
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from PIL import Image

from vtwm.results import Table

PYTHON = {
    "forecaster": """
forecaster, force, proprio, past = vtwm.load(RUN), np.ones((30, 6)), np.ones((30, 9)), np.zeros((29, 7))
call = lambda: forecaster(force, np.zeros((5, 7)), proprio=proprio, past_actions=past)
""",
    "policy step": """
runtime, observation = vtwm.load(RUN), {"force": np.ones(6), "proprio": np.ones(9)}
call = lambda: runtime.step(observation)
""",
    "step of 64 environments": """
import vtwm.envs
envs = vtwm.envs.make_vec("lift", 64)
envs.reset(seed=0)
call = lambda: envs.step(np.full((64, 2), 0.1))
""",
    "force estimator": """
estimator = vtwm.load(RUN)
rest, frame = np.random.default_rng(0).integers(256, size=(2, 320, 240, 3), dtype="u1")
estimator.tare(rest)
call = lambda: estimator(frame)
""",
}
TIMED = """
import sys, timeit, numpy as np, torch, vtwm
torch.set_num_threads(1)
RUN = sys.argv[1]
{}
print("median {{:.2f}} ms, 99th percentile {{:.2f}} ms".format(
    *1000 * np.quantile(timeit.repeat(call, number=1, repeat=int(sys.argv[2])), [0.5, 0.99])))
"""


LAUNCHER = """
import os, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.executable, [sys.executable, *sys.argv[1:]], os.environ), 0)
print("\\n", time.perf_counter() - began, usage.ru_maxrss, end="")
sys.exit(status != 0)
"""
"""A process's peak memory begins at its parent's, so the parent must be small."""


def forces(index: int, rows: int, channels: int) -> np.ndarray:
    return np.random.default_rng(index).uniform(0, 5, (rows, channels))


def picture(width: int, height: int) -> np.ndarray:
    noise = np.random.default_rng(0).integers(256, size=(8, 6, 3), dtype=np.uint8)
    return np.asarray(Image.fromarray(noise).resize((width, height)))


def robomimic(path: Path, count: int) -> None:
    with h5py.File(path, "w") as file:
        file.create_group("data").attrs["env_args"] = json.dumps({"env_kwargs": {"control_freq": 20}})
        for index in range(count):
            file[f"data/demo_{index}/obs/finger_force"] = forces(index, 150, 6)
            file[f"data/demo_{index}/actions"] = forces(index, 150, 7)


def logs(folder: Path, count: int) -> None:
    """7.5 s at 1 kHz each."""
    folder.mkdir()
    for index in range(count):
        columns = {"time": np.arange(7500) / 1000} | dict(zip("xyz", forces(index, 7500, 3).T, strict=True))
        pyarrow.csv.write_csv(pa.table(columns), folder / f"{index}.csv")
    Path("logs.yaml").write_text(
        "rate_hz: 20\nfiles: {force: '*.csv'}\nforce: {keys: [z, x, y], normals: [z]}"
    )


def filmed(folder: Path, count: int) -> None:
    """Logs, each with 7.5 s of H.264 video at 640×480 and 30 Hz."""
    logs(folder, count)
    with av.open(first := folder / "0.mp4", "w") as container:
        stream = container.add_stream("libx264", 30, options={"preset": "veryfast"})
        stream.width, stream.height = 640, 480
        for index in range(225):
            moved = np.roll(picture(640, 480), 2 * index, axis=1)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(moved, format="rgb24")))
        container.mux(stream.encode())
    for index in range(1, count):
        os.link(first, folder / f"{index}.mp4")
    Path("filmed.yaml").write_text(
        "rate_hz: 20\nfiles: {log: '*.csv', camera: '*.mp4'}\nforce: z\nimage: camera"
    )


def lerobot(folder: Path, count: int) -> None:
    (folder / "meta").mkdir(parents=True)
    for index in range(count):
        steps = np.arange(150)
        columns = {"force": forces(index, 150, 2).tolist(), "timestamp": steps / 20, "frame_index": steps}
        table = pa.table(columns | {"episode_index": np.full(150, index)})
        pyarrow.parquet.write_table(table, folder / f"{index}.parquet")
    listing = (json.dumps({"episode_index": index, "length": 150}) for index in range(count))
    (folder / "meta/episodes.jsonl").write_text("\n".join(listing))
    info = {
        "codebase_version": "v2.1",
        "fps": 20,
        "chunks_size": 1000,
        "data_path": "{episode_index}.parquet",
    }
    features = {"force": {"dtype": "float32", "shape": [2]}, "timestamp": {"dtype": "float32", "shape": [1]}}
    (folder / "meta/info.json").write_text(json.dumps(info | {"features": features}))
    Path("lerobot.yaml").write_text("force: {keys: force, normals: [0, 1]}")


def press(folder: Path, frames: int) -> None:
    """320×240 JPEG frames with a force table."""
    folder.mkdir(parents=True)
    Image.fromarray(picture(240, 320)).save(first := folder / "0.jpg")
    for index in range(1, frames):
        os.link(first, folder / f"{index}.jpg")
    (folder / "forces.csv").write_text("fn\n" + "0\n" * frames)


def copies(folders: list[str], count: int) -> None:
    for folder in folders:
        for index in range(count):
            shutil.copytree(folder, f"results-{count}/{folder}-{index}", copy_function=os.link, symlinks=True)


def write_inputs(k: int) -> None:
    for write in (robomimic, logs, lerobot):
        write(Path(f"{write.__name__}-{k}"), 456 * k)
    filmed(Path(f"filmed-{k}"), 20 * k)
    press(Path(f"frames-{k}/a"), 600 * k)
    Path(f"{k}.csv").write_text("peak_force,dropped\n" + "5.0,0\n" * 2000 * k)


def commands(k: int, first: int) -> dict[str, str]:
    """What is timed, at `k` times the usual size."""
    world, policy, gel = (f"{kind}-{first}" for kind in ("wm", "policy", "gel"))
    epoch, short = "--trainer.max_epochs=1", f"--trainer.limit_train_batches=20 --data.root blind-{first}"
    share = f"--episodes {100 * k} --data.updates 100"
    gel_touch, insertion = "--touch gel --controller script", "tuned-feedback --task insert"
    presses = f"--spheres {300 * k} --others {40 * k} --seed {k}"
    return {
        "--help": "--help",
        "collect, 456 episodes": f"collect --out lift-{k} --episodes {456 * k}",
        "collect --no-camera": f"collect --out blind-{k} --episodes {456 * k} --no-camera",
        "collect --task insert, 456 episodes": f"collect --task insert --out insert-{k} --episodes {456 * k}",
        "collect --task wipe, 456 episodes": f"collect --task wipe --out wipe-{k} --episodes {456 * k}",
        "collect --touch gel, 46 episodes": f"collect {gel_touch} --out touch-{k} --episodes {46 * k}",
        "import robomimic, 456 episodes": f"import robomimic-{k} --out a-{k}",
        "import CSV at 1 kHz, 456 episodes": f"import logs-{k} --out b-{k} --map logs.yaml",
        "import CSV and VGA video, 20 episodes": f"import filmed-{k} --out f-{k} --map filmed.yaml",
        "import LeRobot, 456 episodes": f"import lerobot-{k} --out c-{k} --map lerobot.yaml",
        "inspect, 456 episodes": f"inspect lift-{k}",
        "wm fit, an epoch": f"wm fit --data.root lift-{k} --run_dir wm-{k} {epoch}",
        "wm test": f"wm test --run_dir {world} --data.root lift-{k}",
        "forecast, 30 episodes": f"forecast {world} lift-{k} --split test_id --out {k}.npz",
        "effects, 12 episodes": f"effects {world} --episodes {12 * k}",
        "recalibrate, 200 episodes": f"recalibrate {world} feedback --episodes {200 * k}",
        "sweep, a short trial": f"sweep sweeps/learning --out sweep-{k} --count {k} {epoch} {short}",
        "policy fit, 0.1 round": f"policy fit --world_model {world} --run_dir policy-{k} {epoch} {share}",
        "evaluate, 400 episodes": f"evaluate {policy} --episodes {100 * k} --out evaluation-{k}",
        "evaluate --task insert, 400 episodes": f"evaluate {insertion} --episodes {100 * k} --out i-{k}",
        "certify, 200 episodes": f"certify {policy} --episodes {200 * k}",
        "certify --log, 2,000 rows": f"certify --log {k}.csv",
        "export": f"export {policy} --out {k}.onnx",
        "gelsight synthetic, 380 presses": f"gelsight synthetic --out presses-{k} {presses}",
        "gelsight import, 600 frames": f"gelsight import frames-{k} --out d-{k}",
        "gelsight fit, an epoch": f"gelsight fit --data.root presses-{k} --run_dir gel-{k} {epoch}",
        "gelsight recalibrate, an epoch": f"gelsight recalibrate {gel} presses-{k} --out e-{k} {epoch}",
        "gelsight predict, 600 frames": f"gelsight predict {gel} frames-{k}/a --out forces-{k}.csv",
        "gelsight errors": f"gelsight errors {gel} --data presses-{k} --out errors-{k}.csv",
        "report, 4 results": f"report results-{k} --out {k}.html",
    }


def measure(words: list[str]) -> tuple[float, float, str]:
    """Seconds, the peak memory in MB, and the last line printed."""
    command = [sys.executable, "-c", LAUNCHER, *words]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        raise SystemExit(f"{shlex.join(words)} failed:\n{done.stdout}")
    printed, _, figures = done.stdout.rpartition("\n")
    seconds, memory = map(float, figures.split())
    return seconds, memory / (2**20 if sys.platform == "darwin" else 2**10), printed.splitlines()[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--scales", type=int, nargs="+", default=[1, 10])
    scales = parser.parse_args().scales
    os.environ.setdefault("WANDB_MODE", "offline")
    rows: dict[str, list[str]] = {}
    latencies = []

    def add(name: str, k: int, words: list[str]) -> str:
        seconds, memory, last = measure(words)
        rows.setdefault(name, []).extend([f"{seconds:.1f}", f"{memory:.0f}"])
        print(f"{k}× {name}: {seconds:.1f} s, {memory:.0f} MB", flush=True)
        return last

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for k in scales:
            write_inputs(k)
            for name, command in commands(k, scales[0]).items():
                if name.startswith("report"):
                    copies([f"{kind}-{scales[0]}" for kind in ("wm", "policy", "gel", "evaluation")], k)
                add(name, k, ["-m", "vtwm", *command.split()])
            for (name, code), kind in zip(PYTHON.items(), ("wm", "policy", "lift", "gel"), strict=True):
                words = ["-c", TIMED.format(code), f"{kind}-{scales[0]}", str(1000 * k)]
                latencies.append(f"{name}, {1000 * k} calls: {add(f'{name}, 1,000 calls', k, words)}")
    columns = ["at the usual size", *(f"{k}×, {unit}" for k in scales for unit in ("s", "MB"))]
    table = Table("Wall time and peak memory", columns, [[name, *cells] for name, cells in rows.items()])
    print("", table, "", *latencies, sep="\n")


if __name__ == "__main__":
    main()
