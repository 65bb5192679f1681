"""A run folder may come from a stranger, so nothing in it chooses code."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml

import lifting
from helpers import refusal, vtwm
from toy_grasps import read

pytestmark = pytest.mark.usefixtures("undrawn")
CLASS = {"class_path": "planted.Thing"}
PLANTED = """
import pathlib
pathlib.Path(__file__).with_name("executed").touch()
from lightning import Callback
class Thing(Callback): ...
"""


@pytest.fixture
def executed(tmp_path, monkeypatch):
    """The file that importing `planted` makes. The module is within reach, as any installed one is."""
    (tmp_path / "planted.py").write_text(PLANTED)
    (tmp_path / "other").write_text(yaml.safe_dump(CLASS))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    yield tmp_path / "executed"
    sys.modules.pop("planted", None)


def tampered(run, name, value, dotted=False):
    copy = Path(shutil.copytree(run, "run"))
    config = part = yaml.safe_load((copy / "config.yaml").read_text())
    *sections, last = [name] if dotted else name.split(".")
    for section in sections:
        part = part[section]
    part[last] = value
    (copy / "config.yaml").write_text(yaml.safe_dump(config))
    return copy


@pytest.mark.parametrize(
    ("name", "value", "dotted"),
    [
        ("trainer.callbacks", [CLASS], True),
        ("trainer.callbacks+", CLASS, True),
        ("trainer.strategy", "planted.Thing", False),
        ("trainer.profiler", "other", False),
        ("config", "{trainer: {callbacks: planted.Thing}}", False),
        ("data.split", CLASS, False),
        ("data.split", "{class_path: planted.Thing}", False),
        ("wandb", CLASS, False),
        ("model.layout", {"x": CLASS}, False),
    ],
)
def test_a_runs_config_imports_nothing(name, value, dotted, toy_run, executed, capsys):
    run = tampered(toy_run, name, value, dotted)
    vtwm("wm", "validate", "--run_dir", run)
    assert f"{read(toy_run)['valid/loss']:.3f}" in capsys.readouterr().out
    assert "never choose code" in refusal(capsys, "wm", "fit", "--config", run / "config.yaml")
    assert not executed.exists()


def test_a_class_is_imported_where_the_user_names_it(toy_run, executed):
    run = tampered(toy_run, "trainer.callbacks", [{"class_path": "absent.Thing"}])
    vtwm("wm", "fit", "--config", run / "config.yaml", "--trainer.callbacks=planted.Thing", "--run_dir=again")
    assert executed.exists() and read(Path("again")) == read(toy_run)


def test_the_checkpoint_alone_says_what_the_model_is(toy_run, executed, capsys):
    run = tampered(toy_run, "model", {"network": CLASS, "width": -1})
    vtwm("wm", "test", "--run_dir", run, "--model.width=16")
    assert f"{read(toy_run)['test_id/peak_margin']:.3f}" in capsys.readouterr().out
    assert "only fit can set" in refusal(capsys, "wm", "test", "--run_dir", run, "--model.inputs=touch")
    assert not executed.exists()


def test_a_policy_imports_nothing_from_its_world_models_run(lift_world, executed, capsys):
    world = tampered(lift_world, "data.split", CLASS)
    checkpoint = torch.load(best := world / "checkpoints" / "best.ckpt", weights_only=True)
    checkpoint["hyper_parameters"]["layout"]["note"] = CLASS
    torch.save(checkpoint, best)
    short = ["--data.updates=1", "--trainer.max_epochs=1", "--episodes=3", "--judging.validation_episodes=1"]
    assert "never choose code" in refusal(capsys, *lifting.policy_command("policy", "--world_model", world))
    checkpoint["hyper_parameters"]["layout"]["note"] = "{class_path: planted.Thing}"
    torch.save(checkpoint, best)
    policy = lifting.fit_policy("policy", "--world_model", world, *short)
    vtwm("policy", "validate", "--run_dir", policy, "--config", "policy/config.yaml")
    assert not executed.exists()


@pytest.mark.parametrize("option", ["task", "env", "demonstrator"])
def test_a_policys_config_names_no_task_or_controller_to_import(policy_run, option, executed, capsys):
    run = tampered(policy_run, option, "planted:Thing")
    assert "never choose code" in refusal(capsys, "policy", "fit", "--config", run / "config.yaml")
    assert not executed.exists()


def test_files_in_the_working_directory_stand_in_for_no_module(tmp_path):
    for name in ("argparse", "yaml", "numpy"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit(9)")
    command = [sys.executable, "-m", "vtwm", "sweep", "--help"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 0
