"""Imports follow the flow of data."""

import ast
import subprocess
import sys

import pytest

from helpers import ROOT

PLUMBING = ["errors", "files", "folders", "parallel"]
SHARED = [*PLUMBING, "stats", "results", "calibration", "runs"]
TRAINING = ["conf", "datamodules", "scaling", "module", "world", "policy", "gelsight"]
LAYERS = [
    *SHARED,
    "episodes",
    "importers",
    "touch",
    "control",
    "sim",
    *TRAINING,
    "callbacks",
    "experiments",
    "report",
    "cli",
]


def imported(layer):
    files = [*ROOT.glob(f"{layer}/*.py"), *ROOT.glob(f"vtwm/{layer}/*.py"), *ROOT.glob(f"vtwm/{layer}.py")]
    nodes = [node for path in files for node in ast.walk(ast.parse(path.read_text()))]
    names = [f"{n.module}.{alias.name}" for n in nodes if isinstance(n, ast.ImportFrom) for alias in n.names]
    return {name.split(".")[1] for name in names if name.startswith("vtwm.")}


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_those_before_it(layer):
    assert imported(layer) <= set(LAYERS[: LAYERS.index(layer) + 1])


@pytest.mark.parametrize("layer", TRAINING)
def test_training_imports_no_simulator(layer):
    assert "sim" not in imported(layer)


def test_commands_that_run_no_network_do_without_torch():
    commands = ["collect", "import_", "inspect", "evaluate", "certify", "sweep", "study", "report"]
    code = "".join(f"import vtwm.cli.{name}; " for name in commands) + "exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", f"import sys; {code}"]).returncode == 0
