"""Commands that execute episodes continue where they stopped."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from helpers import refusal, vtwm
from toy_grasps import read
from vtwm.folders import exclusive, wait_for
from vtwm.tasks.lift.builtin import Builtin

pytestmark = pytest.mark.usefixtures("undrawn")


@pytest.fixture
def batches(monkeypatch):
    """The seeds of each executed batch of two. The third batch fails."""
    begun, reset = [], Builtin.reset

    def failing_once(simulator, conditions):
        begun.append([each.seed for each in conditions])
        if len(begun) == 3:
            raise OSError("the node went down")
        return reset(simulator, conditions)

    monkeypatch.setattr(Builtin, "batch_size", 2)
    monkeypatch.setattr(Builtin, "reset", failing_once)
    return begun


EVALUATE = ["evaluate", "feedback", "reflex", "--domain=id", "--episodes=4", "--videos=0"]


def test_an_evaluation_continues_and_equals_an_uninterrupted_one(batches, tmp_path, capsys):
    assert "went down" in refusal(capsys, *EVALUATE, "--out", tmp_path / "a")
    assert not list((tmp_path / "a").glob("[!.]*"))
    vtwm(*EVALUATE, "--out", tmp_path / "a")
    assert len(batches) == 3 + 2 and not (tmp_path / "a" / ".progress").exists()
    vtwm(*EVALUATE, "--out", tmp_path / "b")
    for file in ("episodes.csv", "metrics.json"):
        assert (tmp_path / "a" / file).read_text() == (tmp_path / "b" / file).read_text()


@pytest.mark.parametrize("change", ["--budget=6", "--touch-noise=0.1", "--seed=1", "--lowering=squeeze"])
def test_other_settings_reuse_nothing(batches, tmp_path, capsys, change):
    refusal(capsys, *EVALUATE, "--out", tmp_path)
    vtwm(*EVALUATE, "--out", tmp_path, change)
    assert len(batches) == 3 + 4


def test_a_name_that_now_means_other_weights_reuses_nothing(
    policy_run, batches, tmp_path, capsys, monkeypatch
):
    command = ["evaluate", policy_run, "--domain=id", "--episodes=6", "--videos=0", "--out", tmp_path]
    refusal(capsys, *command)
    monkeypatch.setattr("vtwm.runs.checkpoints.digest", lambda policy: "retrained")
    vtwm(*command)
    assert len(batches) == 3 + 3


def test_a_certification_continues_with_the_seed_that_it_drew(batches, tmp_path, capsys):
    command = ["certify", "reflex", "--domain=id", "--episodes=6", "--out", tmp_path]
    refusal(capsys, *command)
    vtwm(*command)
    assert batches[3:] == batches[2:3]
    assert len((tmp_path / "episodes.csv").read_text().splitlines()) == 1 + 6


def test_a_recalibration_keeps_its_recorded_episodes(lift_world, batches, tmp_path, capsys):
    command = ["recalibrate", lift_world, "feedback", "--episodes=6"]
    refusal(capsys, *command, "--out", tmp_path / "a")
    vtwm(*command, "--out", tmp_path / "a")
    assert not set(batches[0]) & {seed for batch in batches[3:] for seed in batch}
    vtwm(*command, "--out", tmp_path / "b")
    assert read(tmp_path / "a", "calibration") == read(tmp_path / "b", "calibration")


def test_a_collection_does_not_continue_with_other_weights(
    policy_run, batches, tmp_path, capsys, monkeypatch
):
    command = ["collect", "--controller", policy_run, "--episodes=7", "--no-camera", "--out", tmp_path]
    assert "went down" in refusal(capsys, *command)
    monkeypatch.setattr("vtwm.runs.checkpoints.digest", lambda policy: "retrained")
    assert "other settings" in refusal(capsys, *command)


def test_a_command_waits_for_a_job_that_still_holds_its_folder(tmp_path, monkeypatch):
    said = threading.Event()
    monkeypatch.setattr("builtins.print", lambda *_, **__: said.set())
    with ThreadPoolExecutor(1) as pool:
        with exclusive(tmp_path):
            waiting = pool.submit(wait_for, [tmp_path / "unused", tmp_path])
            assert said.wait(60) and not waiting.done()
        waiting.result(60)


@pytest.mark.parametrize(
    ("command", "result"),
    [
        (EVALUATE, "metrics.json"),
        (["certify", "reflex", "--episodes=40", "--seed=1"], "metrics.json"),
        (["gelsight", "synthetic", "--spheres=10", "--others=0"], "store.json"),
    ],
    ids=["evaluate", "certify", "synthetic"],
)
def test_a_full_disk_leaves_no_half_result_and_a_rerun_finishes(
    command, result, tmp_path, capsys, limit_files
):
    limit_files(1000)
    message = refusal(capsys, *command, "--out", tmp_path / "a")
    limit_files()
    assert "File too large" in message and not (tmp_path / "a" / result).exists()
    for name in "ab":
        vtwm(*command, "--out", tmp_path / name)
    assert (tmp_path / "a" / result).read_text() == (tmp_path / "b" / result).read_text()
