"""robosuite's Panda as a simulator: an episode in each of several worker processes."""

import json
import os
import select
import shutil
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from vtwm.errors import InputError
from vtwm.parallel import usable_cores
from vtwm.sim.base import SimulatorError
from vtwm.tasks.lift import spec
from vtwm.tasks.lift.conditions import LiftCondition
from vtwm.tasks.lift.state import State

PYTHON_VARIABLE = "VTWM_ROBOSUITE_PYTHON"
WORKER = Path(__file__).with_name("robosuite_worker.py")
PATIENCE = 300.0
"""s to wait for a reply. The very first needs a while, as robosuite compiles its controller."""
DEFAULT_WORKERS = 8
"""The most that start unasked: each takes about 0.5 GB."""


def interpreter() -> Path:
    """The Python that has robosuite: the one that the variable names, or else `make robosuite`'s."""
    if named := os.environ.get(PYTHON_VARIABLE):
        if not (found := shutil.which(named)):
            raise InputError(f"{PYTHON_VARIABLE} is {named}, which is no program")
        return Path(found)
    for folder in (Path.cwd(), Path(__file__).parents[3]):
        if (python := folder / ".venv-robosuite" / "bin" / "python").exists():
            return python
    raise InputError(
        "robosuite is not installed: run `make robosuite` in a checkout, "
        f"or set {PYTHON_VARIABLE} to a Python with robosuite 1.5.2 and MuJoCo 3.3.7"
    )


class Robosuite:
    """It has the Panda's own dynamics, so it ignores a condition's `hand`."""

    name = "robosuite"

    def __init__(self, workers: int | None = None, loop: spec.Loop = spec.STUDY) -> None:
        if loop != spec.STUDY:
            raise InputError(
                f"robosuite's Panda runs at {spec.RATE_HZ} Hz with a stiffness of {spec.STIFFNESS:g} N/m; "
                "for another rate or stiffness, use the simulator builtin"
            )
        self.python = interpreter()
        self.batch_size = workers or min(usable_cores(), DEFAULT_WORKERS)
        self.workers: list[Worker] = []

    def reset(self, conditions: Sequence[LiftCondition]) -> State:
        while len(self.workers) < len(conditions):
            self.workers.append(Worker(self.python))
        names = ("size", "mass", "friction", "cap", "start")
        return self._ask(
            [
                {name: getattr(c, name) for name in names} | {"cylinder": c.box == "cylinder"}
                for c in conditions
            ]
        )

    def step(self, actions: np.ndarray) -> State:
        return self._ask([{"action": action} for action in actions.tolist()])

    def close(self) -> None:
        while self.workers:
            self.workers.pop().stop()

    def _ask(self, requests: list[dict[str, Any]]) -> State:
        busy = self.workers[: len(requests)]
        for worker, request in zip(busy, requests, strict=True):
            worker.send(request)
        replies = [worker.receive() for worker in busy]
        return State(*(np.array([reply[name] for reply in replies]) for name in State._fields))


class Worker:
    """One process. It also ends by itself when this one dies, as its input then closes."""

    def __init__(self, python: Path) -> None:
        self.log = tempfile.TemporaryFile()  # noqa: SIM115
        settings = {"MUJOCO_GL": "disable", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        self.process = subprocess.Popen(
            # Isolated, so that neither this folder nor PYTHONPATH shadows robosuite's own packages.
            [python, "-I", WORKER],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            bufsize=0,
            env=os.environ | settings,
        )
        assert self.process.stdin and self.process.stdout
        self.requests, self.replies = self.process.stdin, self.process.stdout

    def send(self, request: dict[str, Any]) -> None:
        with suppress(BrokenPipeError):  # `receive` reports the death, with its cause.
            self.requests.write(json.dumps(request).encode() + b"\n")

    def receive(self) -> dict[str, list[float]]:
        line, deadline = b"", time.monotonic() + PATIENCE
        while not line.endswith(b"\n"):
            if not select.select([self.replies], [], [], max(deadline - time.monotonic(), 0))[0]:
                raise SimulatorError(f"a robosuite worker gave no reply in {PATIENCE:g} s")
            if not (chunk := self.replies.read(65536)):
                raise SimulatorError(f"a robosuite worker died: {self._cause()}")
            line += chunk
        try:
            return json.loads(line)
        except ValueError:
            raise SimulatorError(f"a robosuite worker replied {line[:80]!r}, which is no state") from None

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
        for file in (self.requests, self.replies, self.log):
            file.close()

    def _cause(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            if (status := self.process.wait(5)) < 0:
                return f"killed by signal {-status}"
        self.log.seek(0)
        lines = self.log.read().decode(errors="replace").strip().splitlines() or ["it printed nothing"]
        return lines[-1] + ("; run `make robosuite`" if "ModuleNotFoundError" in lines[-1] else "")
