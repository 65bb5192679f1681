"""SLURM, as its commands and a job's environment make it look."""

import os
import shutil
import signal
import subprocess
import sys

import pytest
import torch
from lightning.pytorch.utilities import rank_zero_only

from helpers import refusal, vtwm
from toy_grasps import fit, fit_command, read
from vtwm.world.module import WorldModel

pytestmark = pytest.mark.usefixtures("undrawn")
PROGRAMS = {
    "srun": "",
    "sbatch": 'cp "$1" "$0.script"; echo "sbatch: error: invalid partition specified" >&2; exit 1',
    "scontrol": 'echo "$@" > "$0.called"',
}
ONE_TASK = {"NTASKS": 1, "JOB_ID": 7, "JOB_NAME": "fit", "PROCID": 0, "LOCALID": 0, "NODEID": 0}


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """The folder of made-up SLURM programs, which note what they are given. sbatch refuses every job."""
    (folder := tmp_path / "bin").mkdir()
    for name, text in PROGRAMS.items():
        (folder / name).write_text(f"#!/bin/sh\n{text}\n")
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)
    return folder


@pytest.fixture
def job(cluster, monkeypatch):
    for name, value in ONE_TASK.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    return cluster


def submit(capsys, option):
    return refusal(capsys, "sweep", "sweeps/modality", "--cluster=slurm", "--cluster-option", option)


@pytest.mark.parametrize(
    ("option", "line"),
    [
        ("slurm_time=12:00:00", "#SBATCH --time=720"),
        ("slurm_time=90:01", "#SBATCH --time=91"),
        ("slurm_time=2-12", "#SBATCH --time=3600"),
        ("slurm_time=1-01:30:00", "#SBATCH --time=1530"),
        ("timeout_min=30", "#SBATCH --time=30"),
        ("slurm_additional_parameters={time: 12:00:00, requeue: true}", "#SBATCH --time=12:00:00"),
        ("slurm_account=007", "#SBATCH --account=007"),
        ("slurm_qos=no", "#SBATCH --qos=no"),
        ("slurm_constraint=[a|b]", "#SBATCH --constraint='[a|b]'"),
        ("slurm_exclusive=true", "#SBATCH --exclusive"),
        ("mem_gb=1.5", "#SBATCH --mem=1536MB"),
        ("slurm_setup=module load cuda", "module load cuda"),
        ("slurm_setup=[ulimit -n 4096, module load cuda]", "module load cuda"),
    ],
)
def test_sbatch_gets_an_option_as_meant_and_its_refusal_is_a_message(option, line, cluster, capsys):
    assert "refused the jobs: sbatch: error: invalid partition" in submit(capsys, option)
    assert line in (cluster / "sbatch.script").read_text().splitlines()


@pytest.mark.parametrize("option", ["timeout_min=12:00:00", "slurm_time", "slurm_additional_parameters=x"])
def test_an_unclear_option_submits_nothing(option, cluster, capsys):
    assert option.partition("=")[0] in submit(capsys, option)
    assert not (cluster / "sbatch.script").exists()


def test_a_requeue_changes_no_result(job, toy_store, toy_run, tmp_path, monkeypatch):
    def warn(model, _, index):
        if (model.current_epoch, index) == (0, 1):
            signal.raise_signal(signal.SIGUSR1)

    monkeypatch.setattr(WorldModel, "on_train_batch_start", warn)
    run = fit(toy_store, tmp_path / "run")
    assert (job / "scontrol.called").read_text() == "requeue 7\n"
    assert read(run) == read(toy_run) and read(run, "calibration") == read(toy_run, "calibration")


def test_a_requeues_checkpoint_that_lies_about_is_not_loaded(job, toy_run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(run := shutil.copytree(toy_run, tmp_path / "run"))
    checkpoint = torch.load("checkpoints/best.ckpt", weights_only=True)
    checkpoint["state_dict"] = {name: 2 * values for name, values in checkpoint["state_dict"].items()}
    torch.save(checkpoint, "hpc_ckpt_1.ckpt")
    vtwm("wm", "validate", "--run_dir", run)
    lines = map(str.split, capsys.readouterr().out.splitlines())
    assert ["valid/loss", f"{read(toy_run)['valid/loss']:.3f}"] in lines


def test_a_job_of_one_task_starts_a_process_for_each_device(job, blind_toy_store):
    (job / "counting.py").write_text(
        "import lightning\nclass Count(lightning.Callback):\n"
        "    def on_train_start(self, trainer, _): open(f'rank-{trainer.global_rank}', 'w').close()\n"
    )
    options = ["--trainer.devices=2", "--trainer.max_epochs=1", "--trainer.callbacks=counting.Count"]
    command = [sys.executable, "-m", "vtwm", *fit_command(blind_toy_store, *options)]
    environment = os.environ | {"PYTHONPATH": str(job)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert sorted(path.name for path in job.parent.glob("rank-*")) == ["rank-0", "rank-1"]


@pytest.mark.parametrize(("rank", "devices"), [(0, 3), (1, 1)])
def test_tasks_that_do_not_match_the_devices_are_refused(rank, devices, job, toy_store, monkeypatch, capsys):
    for name, value in {"NTASKS": 2, "NTASKS_PER_NODE": 2, "PROCID": rank}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    monkeypatch.setattr(rank_zero_only, "rank", rank)
    command = fit_command(toy_store, "--run_dir=run", f"--trainer.devices={devices}")
    assert "another number of processes" in refusal(capsys, *command)
