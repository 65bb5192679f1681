"""World models of robots other than the lift's: any signals, under any names, each in its own unit."""

import csv
from dataclasses import replace

import numpy as np
import pytest
import torch

import made_up
import toy_grasps
from helpers import refusal, vtwm
from made_up import SIGNALS, episodes, fit, fit_command, forecast, truth, write
from toy_grasps import read
from vtwm import load
from vtwm.datamodules.batches import Batches
from vtwm.episodes.schema import Episode
from vtwm.episodes.signals import Signal
from vtwm.episodes.store import Store
from vtwm.errors import InputError
from vtwm.world.module import WorldModel

pytestmark = pytest.mark.usefixtures("undrawn")
FEW = "--calibration.alpha=0.5"
"""Lets a handful of episodes give finite bounds."""


def changed(each, **arrays):
    return Episode(each.name, arrays=each.arrays | arrays)


def test_every_forecast_signal_has_its_shape_a_band_and_errors_in_its_own_unit(
    named_run, named_store, tmp_path
):
    arrays, store = forecast(named_run, named_store, tmp_path / "f.npz"), Store(named_store)
    shapes = {"torque": (3,), "pad": (2, 3, 3), "depth": (1,), "left_gel": (32,), "right_gel": (32,)}
    bands = {name + end: (5, *shape) for name, shape in shapes.items() for end in ("", "_lower", "_upper")}
    others = {"jam": (5, 1), "episode": (), "start": (), "familiarity": (), "trusted": ()}
    assert {name: values.shape[1:] for name, values in arrays.items()} == bands | others
    assert ((arrays["jam"] > 0) & (arrays["jam"] < 1)).all()
    for name in shapes:
        assert np.isfinite(np.diff([arrays[name + end] for end in ("_lower", "", "_upper")], axis=0)).all()
        assert (arrays[name + "_lower"] <= arrays[name]).all() and (
            arrays[name] <= arrays[name + "_upper"]
        ).all()

    metrics = read(named_run)
    for name in ("torque", "pad"):
        true, now = truth(store, arrays, name), truth(store, arrays, name, [0])
        assert metrics[f"test/{name}_mae"] == pytest.approx(np.abs(arrays[name] - true).mean(), rel=1e-3)
        assert metrics[f"test/{name}_mae_persistence"] == pytest.approx(np.abs(now - true).mean(), rel=1e-4)
    with (named_run / "tables" / "errors.csv").open() as table:
        units = {row["signal"]: row["unit"] for row in csv.DictReader(table)}
    assert {"torque": "N*m", "pad": "counts", "depth": "mm"}.items() <= units.items()
    assert {"forecast_left_gel", "forecast_right_gel"} <= {path.stem for path in named_run.rglob("*.png")}


def test_a_signal_in_another_unit_changes_only_its_own_numbers(tmp_path):
    results = []
    for unit, factor in (("N*m", 1), ("mN*m", 1000)):
        scaled = [changed(each, torque=factor * each.torque) for each in episodes(8)]
        data = write(tmp_path / f"data{factor}", scaled, [replace(SIGNALS["torque"], unit=unit)])
        results.append(read(fit(data, tmp_path / f"run{factor}", FEW)))
    for name, factor in {"torque_mae": 1000, "torque_margin": 1000, "pad_mae": 1, "pad_margin": 1}.items():
        assert results[1][f"test/{name}"] == pytest.approx(factor * results[0][f"test/{name}"], rel=0.02)


def test_a_picture_of_a_frames_true_latent_is_close_to_that_frame(named_run):
    forecaster, frames = load(named_run), made_up.blob(np.array([0.0, 0.5, 1.0]), SIGNALS["left_gel"].shape)
    latents = forecaster.model.latents["left_gel"](torch.from_numpy(frames)).numpy()
    pictures = forecaster.picture("left_gel", latents, frames[0])
    assert (
        np.abs(pictures.astype(int) - frames).mean()
        < 1
        < 10
        < np.abs(frames[2].astype(int) - frames[0]).mean()
    )
    with pytest.raises(InputError, match="no image front"):
        forecaster.picture("front", latents, frames[0])
    with pytest.raises(InputError, match="picture of left_gel needs"):
        forecaster.picture("left_gel", latents[0], frames[0])


def test_a_store_without_the_cameras_and_targets_is_forecast_but_one_without_touch_is_not(
    named_run, tmp_path, capsys
):
    felt = ["action", "torque", "pad", "joints", "left_gel", "right_gel"]
    blind = write(tmp_path / "blind", episodes(2, felt, first=100))
    arrays = forecast(named_run, blind, tmp_path / "f.npz", split="all")
    assert np.isfinite(arrays["torque_upper"]).all() and np.isfinite(arrays["depth_upper"]).all()
    numb = write(tmp_path / "numb", episodes(2, felt[:-1], first=100))
    assert "none named right_gel" in refusal(
        capsys, "forecast", named_run, numb, "--split=all", "--out", tmp_path / "g.npz"
    )


@pytest.mark.parametrize(
    ("declared", "change", "cause"),
    [
        (replace(SIGNALS["torque"], unit="N*mm"), None, "takes torque in N*m, but"),
        (replace(SIGNALS["torque"], channels=("tz", "ty", "tx")), None, "takes torque as tx, ty, tz"),
        (replace(SIGNALS["pad"], shape=(18,)), lambda x: x.reshape(-1, 18), "takes pad of shape (2, 3, 3)"),
        (Signal("front", (3,)), lambda x: x[:, 0, 0] / 255, "takes front as an image"),
        (SIGNALS["joints"], lambda x: 1e30 * x, "joints reaches"),
    ],
    ids=["unit", "order", "shape", "kind", "size"],
)
def test_a_wrong_signal_is_named(declared, change, cause, named_run, tmp_path, capsys):
    each = made_up.episode("e", 100, SIGNALS)
    each = changed(each, **{declared.name: change(each[declared.name])}) if change else each
    data = write(tmp_path / "data", [each], [declared])
    assert cause in refusal(capsys, "forecast", named_run, data, "--split=all", "--out", tmp_path / "f.npz")


@pytest.mark.parametrize(("rate", "cause"), [(None, "an unknown rate"), (20.0, "at 20 Hz")])
def test_an_unknown_rate_is_as_wrong_as_another(rate, cause, named_run, tmp_path, capsys):
    data = write(tmp_path / "data", episodes(1, SIGNALS, first=100), rate_hz=rate)
    assert cause in refusal(capsys, "forecast", named_run, data, "--split=all", "--out", tmp_path / "f.npz")


@pytest.mark.parametrize(
    ("signals", "declared", "length", "cause"),
    [
        (
            ["torque"],
            [replace(SIGNALS["torque"], unit="")],
            None,
            "torque is to be forecast, so its 3 channels",
        ),
        (["action", "joints", "jam"], [], None, "nothing to forecast"),
        (["torque"], [], 5, "too short"),
    ],
)
def test_a_store_that_cannot_be_forecast_is_refused_before_training(
    signals, declared, length, cause, tmp_path, capsys
):
    some = episodes(6, signals) + episodes(2, signals, first=6, length=length)
    data = write(tmp_path / "data", some, declared, train=slice(6), test=slice(6, 8))
    assert cause in refusal(capsys, *fit_command(data, tmp_path / "run"))
    assert not list(tmp_path.rglob("*.ckpt"))


@pytest.mark.parametrize(
    ("signals", "options", "output", "shape"),
    [
        (["left_gel"], [], "left_gel", (5, 32)),
        (["action", "left_gel"], [], "left_gel", (5, 32)),
        (["front", "depth"], [], "depth", (5, 1)),
        (["pad"], ["--model.horizon=1"], "pad", (1, 2, 3, 3)),
        (["action", "torque", "left_gel"], ["--model.horizon=12"], "torque", (12, 3)),
        *(
            (["action", "torque", "left_gel", "front"], [f"--model.inputs={inputs}"], "torque", (5, 3))
            for inputs in ("touch", "vision", "shuffled-touch", "shuffled-actions")
        ),
    ],
    ids=str,
)
def test_any_signals_fit_and_forecast(signals, options, output, shape, tmp_path):
    data = write(tmp_path / "data", episodes(8, signals))
    arrays = forecast(fit(data, tmp_path / "run", FEW, *options), data, tmp_path / "f.npz")
    assert arrays[output].shape[1:] == shape
    assert np.isfinite(arrays[output + "_upper"]).all() and (arrays[output + "_lower"] < arrays[output]).any()


def test_odd_names_constant_channels_and_very_short_episodes_do_no_harm(tmp_path, monkeypatch):
    monkeypatch.undo()  # draw the figures, whose labels these names reach
    names = ("type", "keys", "rows", "self", "signals", "normal")
    declared = [Signal(name, (2,), "V", "forecast", channels=("$_^$", "b")) for name in names]
    declared += [
        Signal("items", (1,), role="target", threshold=0.5),
        Signal("forward", (4, 4, 3), kind="camera"),
    ]
    odd = []
    for seed, length in enumerate([1, 2, 5, 6, 15, 15, 15, 15, 1, 6, 15]):
        each = made_up.episode("e", seed, length=length)
        arrays = {name: each.joints * [1, 0] + [0, 7] for name in names} | {"keys": 0 * each.joints}
        arrays |= {
            "action": 0 * each.action,
            "items": each.jam,
            "forward": np.zeros((length, 4, 4, 3), np.uint8),
        }
        odd.append(Episode(f"e{seed}", arrays=arrays))
    data = write(tmp_path / "data", odd, declared, train=slice(8), **{"test_$_^$": slice(8, 11)})
    run = fit(data, tmp_path / "run", FEW)
    arrays = forecast(run, data, tmp_path / "f.npz", split="test_$_^$")
    assert list(zip(arrays["episode"], arrays["start"], strict=True)) == [("e9", 0), ("e10", 0), ("e10", 5)]
    assert all(np.isfinite(arrays[name + "_upper"]).all() for name in names)
    first = {name: odd[-1][name][:1] for name in (*names, "forward")}
    np.testing.assert_allclose(
        load(run)(actions=np.zeros((5, 2)), **first)["rows"], arrays["rows"][1], atol=1e-4
    )


@pytest.mark.parametrize("name", ["file", "plan", "actions", "loss", "start", "x_upper", "2x"])
def test_a_name_that_would_collide_is_refused(name):
    with pytest.raises(InputError, match=f"signal {name}"):
        Signal(name, (1,))


@pytest.mark.parametrize("role", ["input", "forecast"])
def test_tactile_images_are_touch_to_the_variants_without_touch(role, tmp_path):
    signals = ["action", "torque", "left_gel", "front"]
    store = Store(write(tmp_path / "data", episodes(2, signals), [replace(SIGNALS["left_gel"], role=role)]))
    for inputs in ("both", "vision", "shuffled-touch"):
        model = WorldModel(store.layout.to_json(), inputs=inputs, width=8, latent=8).eval()
        window = next(iter(Batches(store, ["e0", "e1"], model.sampler(model.window), 64)))
        own = {name: x // 2 for name, x in window.history.items() if name.startswith(("left_gel", "torque"))}
        latents = [
            model.network.encode(model.sensed(replace(window, history=window.history | each)).history)
            for each in ({}, {name: x for name, x in own.items() if name != "torque"}, own)
        ]
        assert [torch.equal(latents[0], other) for other in latents[1:]] == [inputs != "both"] * 2


@pytest.mark.parametrize(
    ("before", "after", "size"),
    [
        (["action", "torque"], ["action", "torque"], None),
        (["action", "torque", "depth"], ["action", "torque", "joints"], None),
        (["torque", "front"], ["torque", "front"], (4, 6, 3)),
    ],
    ids=["more logs", "other signals", "smaller frames"],
)
def test_after_a_new_import_no_learned_episode_is_scored(before, after, size, tmp_path, capsys):
    run = fit(write(tmp_path / "old", episodes(10, before)), tmp_path / "run", FEW)
    learned = set(read(run, "splits")["train"])
    again = [changed(e, front=e.front[:, ::2, ::2]) if size else e for e in episodes(20, after)[::-1]]
    declared = [replace(SIGNALS["front"], shape=size)] if size else []
    data = write(tmp_path / "new", again, declared, train=slice(5), test=slice(5, 20))
    arrays = forecast(run, data, tmp_path / "f.npz")
    assert set(arrays["episode"]) == {f"e{seed}" for seed in range(15)} - learned
    assert "was trained on episode" in refusal(capsys, "wm", "test", "--run_dir", run, "--data.root", data)
    vtwm("recalibrate", run, data, "--out", tmp_path / "again")
    assert set(read(tmp_path / "again", "splits")["calibration"]) == {e.name for e in again} - learned


def test_huge_forces_are_refused_rather_than_given_undefined_margins(toy_run, tmp_path, capsys):
    splits = toy_grasps.grasps({"train": 4, "test": 1})
    splits["train"][0].force = 1e25 * splits["train"][0].force
    data = toy_grasps.write_store(tmp_path / "data", splits)
    for command in (
        ["forecast", toy_run, data, "--split=all", "--out", tmp_path / "f.npz"],
        fit_command(data, tmp_path / "run"),
    ):
        assert "episode train_0: force reaches" in refusal(capsys, *command)
    large = toy_grasps.grasp("e", 0, length=12)
    large.force = 1e9 * large.force
    found = load(toy_run).after(large, 6, large.action[6:])
    assert not found.trusted and np.isfinite(found.peak_upper).all()
