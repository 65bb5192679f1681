"""Imports follow the flow of data."""

import ast
import subprocess
import sys

import pytest

from helpers import ROOT

PLUMBING = ["errors", "files", "folders", "parallel", "plugins"]
SHARED = [*PLUMBING, "stats", "results", "calibration", "runs"]
EXECUTION = ["control", "sim", "touch", "tasks", "envs"]
TRAINING = ["conf", "datamodules", "scaling", "module", "world", "imagined", "policy", "shield", "gelsight"]
LAYERS = [
    *SHARED,
    "episodes",
    "importers",
    *EXECUTION,
    *TRAINING,
    "planning",
    "callbacks",
    "experiments",
    "report",
    "cli",
]
DOCUMENTED = "vtwm/control/tuned.py"
"""The manual imports the lift's baselines from there."""
OF_THE_STUDY = (
    *("vtwm/policy/paper/", "datamodules/control.py", "vtwm/policy/methods.py", DOCUMENTED),
    *(
        "callbacks/execution.py",
        "vtwm/experiments/action_effects.py",
        "vtwm/cli/effects.py",
        "vtwm/cli/study.py",
    ),
)


def imports(path):
    nodes = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
    return [f"{node.module}.{alias.name}" for node in nodes for alias in node.names]


FILES = [path for top in ("vtwm", "datamodules", "callbacks", "conf") for path in (ROOT / top).rglob("*.py")]
IMPORTS = {path.relative_to(ROOT).as_posix(): imports(path) for path in FILES}


def layer_of(name):
    return name.removeprefix("vtwm/").split("/")[0].removesuffix(".py")


def test_every_package_has_its_place():
    assert set(map(layer_of, IMPORTS)) - {"__init__", "__main__"} == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_those_before_it(layer):
    later = tuple(f"vtwm.{each}." for each in LAYERS[LAYERS.index(layer) + 1 :])
    files = [file for file in IMPORTS if layer_of(file) == layer and file != DOCUMENTED]
    assert not [(file, name) for file in files for name in IMPORTS[file] if name.startswith(later)]


@pytest.mark.parametrize("task", ["lift", "insert", "wipe"])
def test_the_framework_knows_no_task(task):
    allowed = (f"vtwm/tasks/{task}/", *(OF_THE_STUDY if task == "lift" else ()))
    users = [
        file for file, names in IMPORTS.items() if any(n.startswith(f"vtwm.tasks.{task}") for n in names)
    ]
    assert not [file for file in users if not file.startswith(allowed)]


def test_commands_that_run_no_network_do_without_torch(tmp_path):
    commands = ["collect", "import_", "inspect", "evaluate", "certify", "sweep", "study", "report"]
    code = "".join(f"import vtwm.cli.{name}; " for name in commands)
    code += (
        "vtwm.cli.certify.main(['noisy:reflex', '--episodes=1', '--domain=id']); exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", f"import sys; {code}"]).returncode == 0
