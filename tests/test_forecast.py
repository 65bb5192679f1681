"""`vtwm forecast`, `vtwm effects` and `vtwm.load`."""

import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

import toy_grasps
from helpers import SHARED, needs_shared, refusal, vtwm
from vtwm import load
from vtwm.episodes.store import Store
from vtwm.errors import InputError

pytestmark = pytest.mark.usefixtures("undrawn")


def forecast(run, data, split, folder, stride=None):
    out = folder / f"{data.name}-{split}-{stride}.npz"
    vtwm("forecast", run, data, "--split", split, "--out", out, *[f"--stride={stride}"] * bool(stride))
    with np.load(out, allow_pickle=False) as arrays:
        return dict(arrays)


def truth(data, arrays, signal, steps=range(1, 6)):
    store = Store(data)
    values = {name: getattr(store.read(name, [signal]), signal) for name in set(arrays["episode"])}
    return np.stack(
        [values[e][np.add(t, steps)] for e, t in zip(arrays["episode"], arrays["start"], strict=True)]
    )


@pytest.fixture
def run_copy(toy_run, tmp_path):
    return Path(shutil.copytree(toy_run, tmp_path / "copy"))


def test_the_arrays_have_the_documented_shapes_and_give_the_runs_metrics(toy_run, toy_store, tmp_path):
    arrays, store = forecast(toy_run, toy_store, "test_id", tmp_path), Store(toy_store)
    starts = [(e, t) for e in store.splits["test_id"] for t in range(0, store.entries[e].length - 5, 5)]
    assert list(zip(arrays["episode"], arrays["start"], strict=True)) == starts
    shapes = {"force": (5, 6), "peak": (5, 2), "peak_upper": (5, 2), "height": (5,), "trusted": ()}
    assert {name: arrays[name].shape[1:] for name in shapes} == shapes
    assert (arrays["peak_upper"] >= arrays["peak"]).all()

    force, peak, height, contact = (
        truth(toy_store, arrays, s) for s in ("force", "peak", "height", "contact")
    )
    now = truth(toy_store, arrays, "force", [0])
    expected = {
        "force_mae": np.abs(arrays["force"] - force).mean(),
        "force_mae_h3": np.abs(arrays["force"] - force)[:, 2].mean(),
        "force_mae_contact": np.abs(arrays["force"] - force)[contact.any(-1)].mean(),
        "force_mae_persistence": np.abs(now - force).mean(),
        "peak_mae": np.abs(arrays["peak"] - peak).mean(),
        "peak_mae_persistence": np.abs(now[..., [0, 3]] - peak).mean(),
        "height_mae": np.abs(arrays["height"] - height[..., 0]).mean(),
    }
    every = forecast(toy_run, toy_store, "test_id", tmp_path, stride=1)
    force, peak = (truth(toy_store, every, signal) for signal in ("force", "peak"))
    expected |= {
        "peak_margin": (every["peak_upper"] - every["peak"]).mean(),
        "peak_coverage_frame": (peak <= every["peak_upper"]).all((1, 2)).mean(),
        "force_margin": (every["force_upper"] - every["force_lower"]).mean() / 2,
        "force_coverage_frame": ((every["force_lower"] <= force) & (force <= every["force_upper"]))
        .all((1, 2))
        .mean(),
    }
    metrics = toy_grasps.read(toy_run)
    assert {name: metrics[f"test_id/{name}"] for name in expected} == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("data", ["toy_store", "blind_toy_store"])
def test_with_or_without_the_camera_the_bounds_just_hold_on_the_calibration_split(
    data, toy_run, tmp_path, request
):
    """At a miss rate of 0.05, the margin of 21 episodes is their largest score."""
    data = request.getfixturevalue(data)
    arrays = forecast(toy_run, data, "calibration", tmp_path, stride=1)
    assert (truth(data, arrays, "peak") - arrays["peak_upper"]).max() == pytest.approx(0, abs=1e-5)
    miss = np.abs(truth(data, arrays, "height")[..., 0] - arrays["height"])
    assert (miss - arrays["height_margin"]).max() == pytest.approx(0, abs=1e-6)


def test_a_model_that_needs_its_camera_says_so(toy_store, blind_toy_store, tmp_path, capsys):
    run = toy_grasps.fit(toy_store, tmp_path / "run", "--model.inputs=vision")
    message = refusal(capsys, "forecast", run, blind_toy_store, "--split=all", "--out", tmp_path / "f.npz")
    assert f"needs a camera, and {blind_toy_store} has none" in message


@needs_shared
def test_persistence_on_the_shared_recordings_has_the_reference_values(tmp_path):
    reference = {
        "test_id": [0.136, 0.337],
        "test_geometry": [0.304, 0.269],
        "test_physics": [0.137, 0.316],
        "test_combined": [0.194, 0.210],
    }
    with (
        h5py.File(SHARED / "robosuite_lift" / "lift_touch.hdf5") as whole,
        h5py.File(tmp_path / "part.hdf5", "w") as part,
    ):
        for split, mask in whole["mask"].items():
            part[f"mask/{split}"] = names = mask[: None if split in reference else 2]
            for name in names.astype(str):
                whole.copy(f"data/{name}", part, f"data/{name}")
        part["data"].attrs.update(whole["data"].attrs)
    vtwm("import", tmp_path / "part.hdf5", "--out", data := tmp_path / "data")
    run = toy_grasps.fit(data, tmp_path / "run", "--trainer.max_steps=1", "--model.members=1")
    metrics = toy_grasps.read(run)
    for split, errors in reference.items():
        assert [round(metrics[f"{split}/{q}_mae_persistence"], 3) for q in ("force", "peak")] == errors
    arrays = forecast(run, data, "test_id", tmp_path)
    assert arrays["start"].tolist() == list(range(0, 150, 5)) * 30
    assert all(name.startswith("demo_") for name in arrays["episode"])


def test_forecast_refuses_bad_input_and_writes_nothing(toy_run, toy_store, tmp_path, capsys):
    narrow = [replace(e, force=e.force[:, :4]) for e in toy_grasps.grasps({"test": 1})["test"]]
    stores = {
        "takes force of shape (6,)": toy_grasps.write_store(tmp_path / "a", {"test": narrow}),
        "runs at 20 Hz": toy_grasps.write_store(tmp_path / "b", toy_grasps.grasps({"test": 1}), rate_hz=100),
        "the 6 observations": toy_grasps.write_store(tmp_path / "c", {"test": [toy_grasps.grasp("e", 0, 5)]}),
        "no episode store": tmp_path / "missing",
    }
    out = tmp_path / "out" / "f.npz"
    for cause, data in stores.items():
        assert cause in refusal(capsys, "forecast", toy_run, data, "--split=test", "--out", out)
    assert "it has: train, valid" in refusal(
        capsys, "forecast", toy_run, toy_store, "--split=x", "--out", out
    )
    assert "is not a run" in refusal(capsys, "forecast", toy_store, toy_store, "--split=all", "--out", out)
    assert not out.parent.exists()


def test_forecast_replaces_a_file_only_when_asked(toy_run, toy_store, tmp_path, capsys):
    (out := tmp_path / "f.npz").write_text("mine")
    command = ("forecast", toy_run, toy_store, "--split=valid", "--out", out)
    assert "already exists" in refusal(capsys, *command)
    assert out.read_text() == "mine"
    vtwm(*command, "--overwrite")
    assert set(np.load(out)["episode"]) == set(Store(toy_store).splits["valid"])


def test_one_observation_is_enough_and_bounds_end_after_five_steps(toy_run):
    forecaster, episode = (
        load(toy_run),
        toy_grasps.grasp("e", 0, length=20, signals=["force", "proprio", "action"]),
    )
    expected = forecaster.after(episode, 0, episode.action[:8])
    for past in (None, [], episode.action[:0]):
        found = forecaster(episode.force[:1].tolist(), episode.action[:8], episode.proprio[:1], past)
        np.testing.assert_array_equal(found.force, expected.force)
    assert found.force.shape == (8, 6)
    assert np.isfinite(found.peak_upper).all(1).tolist() == [True] * 5 + [False] * 3


def test_a_state_far_from_the_calibration_data_is_not_trusted(toy_run, toy_store):
    episode = Store(toy_store).read("train_0")
    assert load(toy_run).after(episode, 5, episode.action[5:10]).trusted
    assert (
        not load(toy_run).after(replace(episode, force=episode.force + 500), 5, episode.action[5:10]).trusted
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"force": np.zeros((3, 5))}, r"force of shape \(6,\)"),
        ({"force": np.zeros(6)}, r"force must be \(T, channels\)"),
        ({"force": np.full((3, 6), np.nan)}, "force is not finite"),
        ({"force": [[0] * 6, [0] * 5]}, "rows of force differ"),
        ({"proprio": None}, "takes proprio"),
        ({"past_actions": np.zeros((3, 7))}, "action has 3 rows, expected 2"),
        ({"actions": None}, "actions must be .* missing"),
        ({"actions": np.zeros(7)}, "actions must be"),
        ({"actions": np.full((5, 7), np.inf)}, "actions must be finite"),
        ({"image": np.zeros((3, 8, 8, 3))}, "uint8"),
    ],
)
def test_a_call_with_a_bad_argument_names_it(toy_run, change, cause):
    shapes = {"force": (3, 6), "actions": (5, 7), "proprio": (3, 9), "past_actions": (2, 7)}
    with pytest.raises(InputError, match=cause):
        load(toy_run)(**{name: np.zeros(shape) for name, shape in shapes.items()} | change)


def test_a_calibration_refuses_other_weights(run_copy):
    checkpoint = torch.load(path := run_copy / "checkpoints" / "best.ckpt", weights_only=True)
    checkpoint["state_dict"]["network.statistics.force.mean"] += 1e-3
    torch.save(checkpoint, path)
    with pytest.raises(InputError, match=r"calibration\.json was made for another model"):
        load(run_copy)


@pytest.mark.parametrize("name", ["run.json", "calibration.json", "checkpoints/best.ckpt"])
def test_a_truncated_file_is_named(run_copy, name):
    (run_copy / name).write_bytes((run_copy / name).read_bytes()[:30])
    with pytest.raises(InputError, match=name):
        load(run_copy)


@pytest.mark.parametrize(
    ("change", "cause"), [({"version": 3}, "upgrade"), ({"finished": False}, "unfinished")]
)
def test_a_newer_or_unfinished_run_is_refused(run_copy, change, cause):
    (run_copy / "run.json").write_text(json.dumps(toy_grasps.read(run_copy, "run") | change))
    with pytest.raises(InputError, match=cause):
        load(run_copy)


def test_loading_a_checkpoint_runs_none_of_its_code(run_copy, tmp_path):
    class Toucher:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    torch.save({"state_dict": Toucher()}, run_copy / "checkpoints" / "best.ckpt")
    with pytest.raises(InputError, match="more than weights"):
        load(run_copy)
    assert not (tmp_path / "touched").exists()


def test_effects_scores_a_model_that_ignores_actions_as_persistence(toy_run, tmp_path, monkeypatch, capsys):
    vtwm("effects", toy_run, "--episodes=1", "--out", tmp_path / "model")
    assert "Action-effect error" in capsys.readouterr().out
    with (tmp_path / "model" / "tables" / "action_effects.csv").open() as table:
        assert [row["after step"] for row in csv.DictReader(table)] == ["44", "78", "112", "all"]

    forecaster = load(toy_run)
    after = forecaster.after
    forecaster.after = lambda episode, step, actions: after(episode, step, 0 * actions)
    monkeypatch.setattr("vtwm.world.forecaster.load", lambda run: forecaster)
    vtwm("effects", toy_run, "--episodes=1", "--out", tmp_path / "deaf")
    model, deaf = (toy_grasps.read(tmp_path / name) for name in ("model", "deaf"))
    assert deaf["action_effect/mae"] == pytest.approx(model["action_effect/mae_persistence"])
    assert deaf["action_effect/mae"] > 0
    assert deaf["action_effect/mae"] != model["action_effect/mae"]


def test_effects_refuses_bad_input(toy_run, capsys):
    assert "episodes" in refusal(capsys, "effects", toy_run, "--episodes=0")
    assert "seed" in refusal(capsys, "effects", toy_run, "--seed=-1")
    assert "already exists" in refusal(capsys, "effects", toy_run, "--out", toy_run)
