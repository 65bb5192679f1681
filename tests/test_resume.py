"""No lost work: kills, failed writes, and runs that start together."""

import multiprocessing
import shutil
import signal
from pathlib import Path

import pytest
import torch

from helpers import refusal, vtwm
from toy_grasps import TINY, contents, fit, fit_command, read
from vtwm import load
from vtwm.errors import InputError
from vtwm.folders import exclusive
from vtwm.world.module import WorldModel

pytestmark = pytest.mark.usefixtures("undrawn")

# Forked from one server, processes share the cost of their imports.
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(["vtwm.cli.wm", "torch._dynamo", "pytest"])
CHILD = """
import os, signal, sys
from vtwm.cli.main import main
from vtwm.results import Results
from vtwm.world.module import WorldModel

def before_batch(model, *_):
    if (model.current_epoch, model.trainer.fit_loop.epoch_loop.batch_idx) == (1, 1):
        if barrier:
            barrier.wait(300)
        if kill and os.environ["PL_GLOBAL_SEED"] == "0":
            os.kill(os.getpid(), kill)

signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it
WorldModel.on_train_batch_start = before_batch
save = Results.save
Results.save = lambda results, folder: results.figures.clear() or save(results, folder)
sys.exit(main(command))
"""


def start(command, kill=None, barrier=None):
    """Run a command in a new process. In the second epoch it waits at `barrier`, and seed 0 gets `kill`."""
    names = {"command": list(map(str, command)), "kill": kill, "barrier": barrier}
    process = processes.Process(target=exec, args=(CHILD, names))
    process.start()
    return process


def status(process):
    process.join(300)
    return process.exitcode


def assert_same_training(run, other):
    ours, theirs = (torch.load(r / "checkpoints" / "last.ckpt", weights_only=True) for r in (run, other))
    torch.testing.assert_close(ours["state_dict"], theirs["state_dict"], rtol=0, atol=0)
    assert read(run) == read(other)
    assert read(run, "calibration") == read(other, "calibration")


def epochs_logged(run, attempt):
    lines = (run / "curves" / f"version_{attempt}" / "metrics.csv").read_text().splitlines()
    column = lines[0].split(",").index("epoch")
    return {int(line.split(",")[column]) for line in lines[1:]}


@pytest.mark.parametrize(("kill", "code"), [(signal.SIGKILL, -9), (signal.SIGTERM, 130)])
def test_a_killed_fit_continues_and_equals_an_uninterrupted_one(
    kill, code, toy_store, toy_run, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    assert status(start(fit_command(toy_store), kill)) == code
    (run,) = Path("runs", "wm").iterdir()
    with pytest.raises(InputError, match="unfinished"):
        load(run)
    other = fit_command(toy_store, "--run_dir", run, "--model.lr=0.5")
    assert "unfinished run with model.lr=" in refusal(capsys, *other)
    (run / "checkpoints" / ".partial-1-last.ckpt").write_text("cut short")

    vtwm(*fit_command(toy_store))
    assert Path("runs", "wm", "latest").resolve() == run.resolve()
    assert min(epochs_logged(run, len(list((run / "curves").iterdir())) - 1)) == 1
    assert not list(run.rglob(".partial*"))
    assert_same_training(run, toy_run)


def test_the_paper_model_and_its_target_encoder_resume_after_ctrl_c(toy_store, tmp_path):
    options = ["--model.network=paper", "--model.anneal=false", "--data.stride=9", "--data.batch_size=8"]
    assert status(start(fit_command(toy_store, "--run_dir", tmp_path / "a", *options), signal.SIGINT)) == 130
    assert_same_training(*(fit(toy_store, tmp_path / name, *options) for name in "ab"))


def test_a_killed_sweep_keeps_its_finished_trial_and_continues_the_next(toy_store, toy_run, tmp_path):
    file, out = tmp_path / "seeds.yaml", tmp_path / "out"
    file.write_text("method: grid\ncommand: [vtwm, wm, fit]\nparameters: {seed_everything: {values: [1, 0]}}")
    command = ["sweep", file, "--out", out, "--data.root", toy_store, *TINY]
    assert status(start(command, signal.SIGKILL)) == -9
    killed, finished = sorted(out.glob("seed=*"))
    before = contents(finished)
    vtwm(*command)
    assert contents(finished) == before
    assert_same_training(killed, toy_run)
    assert read(out)["default/test_id/peak_ratio"] == pytest.approx(
        (read(finished)["test_id/peak_ratio"] + read(killed)["test_id/peak_ratio"]) / 2
    )


def test_a_failed_write_keeps_the_last_checkpoint(
    toy_store, toy_run, tmp_path, capsys, monkeypatch, limit_files
):
    run, before = tmp_path / "run", {}

    def fill_the_disk(model, *_):
        if model.current_epoch == 1:
            before.update(contents(run / "checkpoints"))
            limit_files(50_000)

    with monkeypatch.context() as patch:
        patch.setattr(WorldModel, "on_train_batch_start", fill_the_disk)
        message = refusal(capsys, *fit_command(toy_store, "--run_dir", run))
    limit_files()
    assert "File too large" in message and f"{run}/checkpoints/" in message
    assert len(before) == 2 and contents(run / "checkpoints") == before
    assert_same_training(fit(toy_store, run), toy_run)


def test_a_failed_write_keeps_the_earlier_forecast(toy_store, toy_run, tmp_path, capsys, limit_files):
    (out := tmp_path / "f.npz").write_text("earlier")
    limit_files(10_000)
    message = refusal(capsys, "forecast", toy_run, toy_store, "--split=all", "--out", out, "--overwrite")
    limit_files()
    assert "File too large" in message and str(out) in message
    assert contents(tmp_path) == {out: b"earlier"}


def test_two_runs_started_together_get_a_folder_each(toy_store, toy_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    barrier = processes.Barrier(2)
    assert list(map(status, [start(fit_command(toy_store), barrier=barrier) for _ in range(2)])) == [0, 0]
    first, second = Path("runs", "wm").glob("[0-9]*")
    assert read(first) == read(second) == read(toy_run)
    assert Path("runs", "wm", "latest").resolve() in (first.resolve(), second.resolve())


def test_without_the_right_to_link_latest_is_a_copy(blind_toy_store, tmp_path, monkeypatch, capsys):
    def denied(*_, **__):
        raise PermissionError(1, "Operation not permitted")

    def fit_seed(seed, *options):
        vtwm(*fit_command(blind_toy_store, "--trainer.max_epochs=1", f"--seed_everything={seed}", *options))
        return load(capsys.readouterr().out.split("Run: ")[-1].strip()).calibration.model

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("os.symlink", denied)
    latest = Path("runs", "wm", "latest")
    for seed in (0, 1):
        assert fit_seed(seed) == load(latest).calibration.model
    last = latest / "checkpoints" / "last.ckpt"
    further = fit_seed(1, "--run_dir", latest, "--ckpt_path", last, "--trainer.max_epochs=2")
    assert fit_seed(2) != further == load(latest).calibration.model


def test_a_folder_that_is_in_use_is_refused(toy_store, tmp_path, capsys):
    with exclusive(tmp_path):
        assert "another process is writing" in refusal(capsys, *fit_command(toy_store, "--run_dir", tmp_path))
        assert (tmp_path / ".lock").exists()


def test_a_finished_run_trains_further_only_when_that_can_work(toy_store, toy_run, tmp_path, capsys):
    run = Path(shutil.copytree(toy_run, tmp_path / "run"))
    further = fit_command(toy_store, "--run_dir", run, "--ckpt_path", run / "checkpoints" / "last.ckpt")
    before = contents(run)
    for option, cause in {
        "--model.width=24": "is of another model",
        "--trainer.max_epochs=1": "already past",
        "--trainer.accelerator=abacus": "abacus",
    }.items():
        assert cause in refusal(capsys, *further, option)
        assert contents(run) == before
    vtwm(*further, "--trainer.max_epochs=3")
    assert torch.load(run / "checkpoints" / "last.ckpt", weights_only=True)["epoch"] == 2
    (earlier,) = (run / "earlier").iterdir()
    assert load(run).calibration.model != load(toy_run).calibration.model == load(earlier).calibration.model


def test_a_run_begun_from_another_continues_from_its_own_last_epoch(
    toy_store, toy_run, tmp_path, monkeypatch, capsys
):
    epochs = []

    def noting(model):
        epochs.append(model.current_epoch)
        if epochs == [2, 3]:
            raise OSError("the disk is full")

    monkeypatch.setattr("vtwm.world.module.WorldModel.on_train_epoch_start", noting)
    plain = fit_command(toy_store, "--run_dir", tmp_path / "run", "--trainer.max_epochs=4")
    warm = [*plain, "--ckpt_path", toy_run / "checkpoints" / "last.ckpt"]
    assert "disk is full" in refusal(capsys, *warm)
    assert "unfinished run with ckpt_path" in refusal(capsys, *plain)
    vtwm(*warm)
    assert epochs == [2, 3, 3]


def test_a_failed_extension_puts_every_result_back(toy_store, toy_run, tmp_path, capsys, monkeypatch):
    run = Path(shutil.copytree(toy_run, tmp_path / "run"))
    before = contents(run)
    monkeypatch.setattr("vtwm.results.Results.png", lambda *_: (tmp_path / "gone").read_bytes())
    again = ["--run_dir", run, "--ckpt_path", run / "checkpoints" / "last.ckpt", "--calibration.alpha=0.9"]
    assert "gone" in refusal(capsys, *fit_command(toy_store, *again))
    assert before.items() <= contents(run).items() and load(run).calibration == load(toy_run).calibration


def test_a_moved_run_remembers_its_best_checkpoint(toy_store, toy_run, tmp_path, monkeypatch):
    run, log = Path(shutil.copytree(toy_run, tmp_path / "moved")), WorldModel.log

    def worse(model, name, value, **options):
        log(model, name, value + 100 * (name == model.monitor), **options)

    monkeypatch.setattr(WorldModel, "log", worse)
    fit(toy_store, run, "--ckpt_path", run / "checkpoints" / "last.ckpt", "--trainer.max_epochs=3")
    assert load(run).calibration.model == load(toy_run).calibration.model
