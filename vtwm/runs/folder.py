"""The files of a run folder, and whether it is finished."""

import importlib
from pathlib import Path
from typing import Any

from vtwm.errors import InputError
from vtwm.files import read_json, read_yaml, write_json

FORMAT = "vtwm-run"
VERSION = 2
LOADERS = {
    "wm": "vtwm.world.forecaster",
    "policy": "vtwm.policy.methods",
    "shield": "vtwm.shield.runtime",
    "gelsight": "vtwm.gelsight.estimator",
}
"""For each kind of run, the module whose `load(run)` gives the object that users call."""

LEARNED = ("train", "valid", "inherited")
"""`inherited` is what the run that training began with had learned from."""


class Run:
    """The paths of a run folder. `Run.open` also checks that it holds a finished run."""

    def __init__(self, root: Path | str) -> None:
        self.root = Path(root)
        self.marker = self.root / "run.json"
        self.config = self.root / "config.yaml"
        self.splits = self.root / "splits.json"
        self.statistics = self.root / "statistics.json"
        self.calibration = self.root / "calibration.json"
        self.metrics = self.root / "metrics.json"
        self.best = self.root / "checkpoints" / "best.ckpt"
        self.last = self.root / "checkpoints" / "last.ckpt"

    @classmethod
    def open(cls, root: Path | str, kind: str | None = None) -> "Run":
        run = cls(root)
        if not run.marker.is_file():
            cause = f"it has no {run.marker.name}" if run.root.exists() else "it does not exist"
            raise InputError(f"{root} is not a run: {cause}")
        if kind and run.kind != kind:
            raise InputError(f"{root} is a {run.kind} run, but a {kind} run is needed")
        if not run.finished:
            raise InputError(f"{root} is unfinished; repeat its `fit` command to continue it")
        return run

    def _state(self) -> dict[str, Any]:
        state = read_json(self.marker)
        state = state if isinstance(state, dict) and state.get("format") == FORMAT else {}
        if isinstance(version := state.get("version"), int) and version > VERSION:
            raise InputError(f"{self.root} has run format {version}; upgrade vtwm to read it")
        if str(state.get("kind")) not in LOADERS or "finished" not in state:
            raise InputError(f"{self.marker} does not describe a vtwm run")
        return state

    @property
    def kind(self) -> str:
        return self._state()["kind"]

    @property
    def version(self) -> int:
        return self._state()["version"]

    @property
    def finished(self) -> bool:
        return self.marker.is_file() and self._state()["finished"]

    @property
    def start(self) -> str | None:
        """Of an unfinished run, the other run's checkpoint that it began from."""
        return self._state().get("start")

    def mark(self, kind: str, finished: bool, start: str | None = None) -> None:
        state = {"format": FORMAT, "version": VERSION, "kind": kind, "finished": finished}
        write_json(self.marker, state | ({"start": start} if start else {}))

    def holds(self, path: Path | str | None) -> bool:
        return path is not None and self.root.resolve() in Path(path).resolve().parents

    def fingerprints(self, *splits: str) -> set[str]:
        """Of the episodes in `splits`. By default, of all that shaped the weights, which can test nothing."""
        saved = read_json(self.splits)
        return {code for split in splits or LEARNED for code in saved.get(split, {}).values()}

    def settings(self) -> dict[str, Any]:
        """The resolved configuration that the run was trained with."""
        settings = read_yaml(self.config)
        if self.version == 1 and isinstance(data := settings.get("data"), dict):
            data["split"] = data.get("split") or {"valid": 0.1, "calibration": 0.15}  # its defaults
            if "eval_stride" in data and isinstance(settings.get("calibration"), dict):
                settings["calibration"]["stride"] = data["eval_stride"]  # it calibrated the starts it tested
        return settings

    def load(self, network: str | None = None) -> Any:
        """`network` names the class of a world model's own network."""
        if network and self.kind != "wm":
            raise InputError(f"{self.root} is a {self.kind} run, which has no network of your own")
        return importlib.import_module(LOADERS[self.kind]).load(self, *filter(None, [network]))
