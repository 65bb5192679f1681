"""What reaches W&B when nobody has logged in."""

import json
import os
import socket
from pathlib import Path

import pytest
import wandb
from wandb.sdk.lib.config_util import save_config_file_from_dict

from helpers import refusal, vtwm
from toy_grasps import fit_command, read
from vtwm.runs.tracking import Tracking, tracked


@pytest.fixture
def logged_out(tmp_path, monkeypatch):
    """A user with no W&B settings, whose network is one local socket that must stay unvisited."""
    wandb.teardown()
    for name in [
        name for name in os.environ if name.upper().startswith(("WANDB_", "NO_PROXY", "NETRC", "XDG_"))
    ]:
        monkeypatch.delenv(name)
    with socket.create_server(("127.0.0.1", 0)) as server:
        for name in ("WANDB_BASE_URL", "HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{server.getsockname()[1]}")
        monkeypatch.setenv("HOME", str(tmp_path))
        monkeypatch.chdir(tmp_path)
        yield
        wandb.teardown()
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            print("A request arrived:", server.accept()[0].recv(400))


@pytest.fixture
def seen(monkeypatch):
    """Each W&B run's settings, config and logged values, noted on their way to the real library."""
    runs, init, log = [], wandb.init, wandb.Run.log

    def noting_init(**options):
        run = init(**options)
        facts = {"offline": run.offline, "id": run.id, "group": run.group, "name": run.name, "logged": {}}
        runs.append(facts | {"sweep": run.settings.sweep_id, "config": dict(run.config)})
        return run

    def noting_log(run, data, *args, **options):
        runs[-1]["logged"] |= data
        log(run, data, *args, **options)

    monkeypatch.setattr(wandb, "init", noting_init)
    monkeypatch.setattr(wandb.Run, "log", noting_log)
    return runs


def test_without_a_login_everything_is_logged_offline(logged_out, seen, blind_toy_store, tmp_path):
    vtwm(*fit_command(blind_toy_store, "--run_dir=run", "--trainer.log_every_n_steps=1"))
    ((run,), metrics) = seen, read(tmp_path / "run")
    assert run["offline"] and run["config"]["model.width"] == 16
    assert {"train/loss", "train/seconds", "figures/forecast", "tables/errors"} <= run["logged"].keys()
    assert {name: run["logged"][name] for name in metrics} == pytest.approx(metrics)
    (folder,) = (tmp_path / "run" / "wandb").glob("offline-run-*")
    assert b"test_id/force_mae" in next(folder.glob("*.wandb")).read_bytes()
    assert len(list(folder.rglob("*.png"))) == len(list((tmp_path / "run" / "figures").glob("*.png")))
    # A copy of the run can sync only what the run folder holds.
    (errors,) = folder.glob("files/media/table/tables/errors*")
    assert json.loads(errors.read_text())["data"][0][0] == "test_id"
    assert errors.name.encode() in next(folder.glob("*.wandb")).read_bytes()
    assert not any(path.is_symlink() for path in folder.glob("files/**/*"))
    assert not list(tmp_path.rglob("staging/*"))


def test_long_names_fit_wandbs_limit_and_stay_apart(logged_out, seen, tmp_path):
    for end in "aab":
        with tracked(tmp_path, "wm", {}, Tracking(group="g" * 200 + end, name="n" * 129)):
            pass
    assert {len(run[fact]) for run in seen for fact in ("group", "name")} == {128}
    assert seen[0]["group"] == seen[1]["group"] != seen[2]["group"]


def test_an_agents_runs_join_its_sweep_and_share_a_group_over_seeds(
    logged_out, seen, undrawn, blind_toy_store, tmp_path, monkeypatch
):
    monkeypatch.setattr("vtwm.callbacks.wandb_media.log_results", lambda *_: None)
    for number, (inputs, seed) in enumerate([("touch", 0), ("touch", 1), ("shuffled-touch", 1)]):
        # What wandb_agent.py prepares before it starts a trial.
        trial, file = {"model.inputs": inputs, "seed_everything": seed}, tmp_path / f"config-{number}.yaml"
        save_config_file_from_dict(str(file), {name: {"value": value} for name, value in trial.items()})
        for name, value in {"SWEEP_ID": "sweep1", "RUN_ID": f"run{number}", "SWEEP_PARAM_PATH": file}.items():
            monkeypatch.setenv(f"WANDB_{name}", str(value))
        wandb.teardown()
        vtwm(
            *fit_command(blind_toy_store, "--trainer.max_epochs=1", *(f"--{k}={v}" for k, v in trial.items()))
        )
        assert (seen[-1]["sweep"], seen[-1]["id"]) == ("sweep1", f"run{number}")
        assert trial.items() <= seen[-1]["config"].items()
        assert "valid/peak_mae" in seen[-1]["logged"]
    assert seen[0]["group"] == seen[1]["group"] != seen[2]["group"]
    assert seen[2]["name"] == f"{seen[2]['group']}-seed1" and "shuffled-touch" in seen[2]["group"]
    assert [read(run, "run")["finished"] for run in Path("runs", "wm").iterdir()] == [True] * 3


def test_a_setting_that_wandb_rejects_gets_a_short_message(blind_toy_store, tmp_path, capsys):
    assert "W&B: " in refusal(
        capsys, *fit_command(blind_toy_store, "--run_dir", tmp_path / "run", "--wandb.project=a/b")
    )
    assert not (tmp_path / "run").exists()
