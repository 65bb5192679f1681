"""Runs of every released format open, and predict what they did when they were saved."""

import json
import tarfile

import numpy as np
import pytest

import made_up
import vtwm as package
from helpers import ROOT, refusal, vtwm
from lifting import fit_policy
from made_up import fit_command
from made_up import forecast as forecast_split
from toy_grasps import read
from vtwm.runs.folder import VERSION

FIXTURES = ROOT / "tests" / "fixtures"
NAMED = ("torque", "pad", "joints", "left_gel")
WAVE = np.sin(np.arange(64 * 48 * 3.0))


def forecast(run):
    force, proprio, actions = 2 + WAVE[:60].reshape(10, 6), WAVE[:90].reshape(10, 9), WAVE[:98].reshape(14, 7)
    image = (128 + 100 * WAVE[:1920]).astype(np.uint8).reshape(10, 8, 8, 3)
    result = package.load(run)(force, actions[9:], 0.01 * proprio, actions[:9], image)
    return [*result.force.ravel(), *result.peak_upper.ravel(), *result.height]


def commands(run):
    policy = package.load(run)
    readings = ({"force": [2, 1, 0] * 2, "proprio": [0, 0, 0.8 + t / 2000, *[0] * 6]} for t in range(40))
    return np.ravel([policy.step(reading).action[[2, 6]] for reading in readings])


def estimate(run):
    estimator, rest = package.load(run), np.full((64, 48, 3), (90, 120, 160), np.uint8)
    force = estimator((rest + 20 * WAVE.reshape(rest.shape)).astype(np.uint8), rest)
    return [*force, *estimator.bounds(force).upper]


USES = {"wm": forecast, "policy": commands, "gelsight": estimate}


@pytest.mark.parametrize("kind", USES)
@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_saved_run_predicts_as_it_did_and_makes_a_report(version, kind, tmp_path):
    folder = FIXTURES / f"run-v{version}"
    expected = json.loads((folder / "expected.json").read_text())[kind]
    assert np.isfinite(expected).all() and np.ptp(expected) > 0
    np.testing.assert_allclose(USES[kind](folder / kind), expected, rtol=1e-3, atol=1e-4)
    vtwm("report", folder / kind, "--out", tmp_path / "page.html")


def named_forecast(run):
    signals = made_up.episode("e", 0, NAMED).signals()
    result = package.load(run)(**signals)
    return [
        float(x)
        for name in ("torque", "pad_upper", "left_gel_lower", "familiarity")
        for x in result[name].ravel()
    ]


def test_a_cross_fitted_run_of_named_signals_and_no_actions_predicts_as_it_did(tmp_path):
    with tarfile.open(FIXTURES / "named-v2.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    expected = json.loads((tmp_path / "expected.json").read_text())
    assert package.load(tmp_path / "run").calibration.folds and np.isfinite(expected).all()
    np.testing.assert_allclose(named_forecast(tmp_path / "run"), expected, rtol=1e-3, atol=1e-3)


def test_a_format_1_run_keeps_its_drawn_split_its_stride_and_its_figures(
    tmp_path, capsys, monkeypatch, undrawn
):
    """0.2.0 fitted it on 40 episodes with no splits, at `eval_stride` 10, and forecast their `test`."""
    with tarfile.open(FIXTURES / "drawn-v1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    found, metrics = forecast_split("run", "data", "found.npz"), read(tmp_path / "run")
    with np.load("expected.npz") as expected:
        calibrated = expected["start"] % 10 == 0
        np.testing.assert_array_equal(found.pop("episode"), expected["episode"][calibrated])
        for name in set(expected) - {"episode"}:
            np.testing.assert_allclose(found[name], expected[name][calibrated], atol=1e-4, err_msg=name)
    capsys.readouterr()
    for command, metric in (("validate", "valid/force_mae"), ("test", "test/peak_margin")):
        vtwm("wm", command, "--run_dir=run")
        assert f"{metrics[metric]:.3f}" in capsys.readouterr().out
    assert "train no further" in refusal(
        capsys, *fit_command("data", "new", "--ckpt_path=run/checkpoints/best.ckpt")
    )


def test_every_command_builds_on_format_1_runs(lift_store, tmp_path, undrawn):
    world, policy = (FIXTURES / "run-v1" / kind for kind in ("wm", "policy"))
    vtwm("effects", world, "--episodes=1")
    vtwm("recalibrate", world, lift_store, "--out", tmp_path / "again")
    assert package.load(tmp_path / "again").calibration.episodes == 14
    old, new = (
        forecast_split(run, lift_store, tmp_path / "f.npz", split="all")
        for run in (world, tmp_path / "again")
    )
    np.testing.assert_array_equal(old["force"], new["force"])
    short = ["--method=actor-critic", "--data.root", lift_store, "--trainer.max_steps=3"]
    learned = package.load(fit_policy(tmp_path / "policy", "--world_model", world, *short))
    assert learned.policy.reads[:2] == ("force", "proprio")
    vtwm("evaluate", policy, "--episodes=1", "--domain=id", "--videos=0", "--out", tmp_path / "evaluated")


def test_a_run_of_a_later_format_asks_for_an_upgrade(tmp_path, capsys):
    (tmp_path / "run.json").write_text(json.dumps({"format": "vtwm-run", "version": VERSION + 1}))
    assert "upgrade vtwm" in refusal(capsys, "export", tmp_path, "--out", tmp_path / "policy.onnx")


def learned_actions(run):
    policy, actions = package.load(run), []
    for step in range(4):
        wave = np.sin(np.arange(32 * 32 * 3.0) * (1 + step))
        lift = {"force": wave[:6] / 9, "proprio": [0, 0, 0.82, 1, 0, 0, 0, 0.04, -0.04]}
        image = (128 + 100 * wave).astype(np.uint8).reshape(32, 32, 3)
        wipe = {"force": wave[:3] / 9, "proprio": wave[3:6] / 500, "image": image}
        command = policy.step(lift if run.name == "lift" else wipe)
        assert command.status == "ok"
        actions.append(command.action.tolist())
    return actions


def test_the_learners_runs_act_as_they_did(tmp_path):
    """To keep the files small, what only training needs is left out or zero."""
    with tarfile.open(FIXTURES / "learner-v2.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    for task, expected in json.loads((tmp_path / "expected.json").read_text()).items():
        assert np.ptp(expected, axis=0).max() > 0.005
        np.testing.assert_allclose(learned_actions(tmp_path / task), expected, atol=1e-3)
