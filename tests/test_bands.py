"""Bands against their definition and their promise, and the cross-fitting that they rest on."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import made_up
from helpers import refusal, vtwm
from made_up import episodes, fit, fit_command, forecast, truth, write
from toy_grasps import read
from vtwm import load
from vtwm.calibration import Calibration
from vtwm.datamodules.samples import Signals
from vtwm.episodes.store import Store
from vtwm.runs.checkpoints import digest
from vtwm.world.bands import Bands
from vtwm.world.calibrating import calibrate
from vtwm.world.forecaster import Forecaster
from vtwm.world.layers import consensus
from vtwm.world.module import WorldModel

pytestmark = pytest.mark.usefixtures("undrawn")
PLAIN = ["action", "torque", "joints"]


def members_by_name(run):
    model = load(run).model
    return {
        name: model.folds[code] % model.network.members for name, code in read(run, "splits")["train"].items()
    }


@given(st.integers(1, 40), st.integers(1, 5), st.sampled_from([5, 10, 20, 45]), st.integers(0, 99))
def test_a_band_is_the_cv_plus_interval_widened_to_hold_the_forecast(n, members, percent, seed):
    """Barber et al. (2021), equation 11, with each residual in units of its member's scale."""
    rng = np.random.default_rng(seed)
    scores, folds = rng.exponential(size=n), rng.integers(members, size=n)
    value, scale = rng.normal(size=(members, 3, 2, 2)), rng.uniform(0.1, 2, (members, 3, 2, 2))
    calibration = Calibration(percent / 100, {"x": 1.0}, {"x": scores.tolist()}, "", folds.tolist())
    predicted = Signals(x=torch.tensor(value), x_scale=torch.tensor(scale))
    lower, upper = Bands(calibration, members, "", []).around("x", predicted)
    middle = consensus(predicted["x"]).numpy()
    rank = math.ceil((n + 1) * (100 - percent) / 100)
    for sign, found in ((-1, lower), (1, upper)):
        ends = [sign * value[fold] + score * scale[fold] for fold, score in zip(folds, scores, strict=True)]
        end = np.sort([*ends, np.full_like(ends[0], np.inf)], axis=0)[rank - 1]
        np.testing.assert_allclose(sign * found, np.maximum(end, sign * middle), rtol=1e-5, atol=1e-5)


@pytest.fixture(scope="module")
def plain_store(tmp_path_factory):
    return write(tmp_path_factory.mktemp("plain") / "data", episodes(25, PLAIN))


@pytest.fixture(scope="module")
def plain_run(plain_store):
    return fit(plain_store, plain_store.parent / "run")


@pytest.mark.parametrize("crossed", [False, True], ids=["split", "cross-fitted"])
def test_over_repeated_splits_whole_episodes_are_covered_at_every_start_as_promised(
    crossed, plain_run, tmp_path
):
    """With 19 scores and a miss rate of 0.2, split conformal covers exactly 16 ÷ 20."""
    model, store = load(plain_run).model, Store(write(tmp_path / "data", episodes(80, PLAIN, 100, length=12)))
    names, folds = list(store.entries), np.arange(80) % model.network.members
    windows = list(load(plain_run).trajectories(store, names))
    pool = calibrate(model, windows, 0.2, 1, "", folds.tolist() if crossed else None)
    monitor = Forecaster(model, pool).calibrated("").monitor
    predicted = [monitor().follow(window)[1].predicted for window in windows]
    predicted = Signals({name: torch.cat([each[name] for each in predicted], 1) for name in predicted[0]})
    starts = {"episode": np.repeat(names, 7), "start": np.tile(np.arange(7), 80)}
    true, covered = truth(store, starts, "torque"), []
    for order in (np.random.default_rng(seed).permutation(80) for seed in range(150)):
        scores = {"torque": np.array(pool.scores["torque"])[order[:19]].tolist()}
        some = replace(pool, scores=scores, folds=folds[order[:19]].tolist() if crossed else None)
        lower, upper = Bands(some, model.network.members, "", []).around("torque", predicted)
        covered.append(((lower <= true) & (true <= upper)).reshape(80, -1).all(1)[order[19:]].mean())
    assert np.mean(covered) == pytest.approx(0.8, abs=0.05 if crossed else 0.03)


@pytest.mark.parametrize(
    ("masks", "options"),
    [
        ({}, []),
        ({}, ["--model.members=1"]),
        ({}, ["--data.split.group_by=object"]),
        ({"train": slice(14), "calibration": slice(14, 17), "test": slice(17, 25)}, []),
        ({"train": slice(7), "valid": slice(7, 13), "test": slice(13, 25)}, []),
    ],
    ids=["drawn", "one member", "groups", "masks", "few to train"],
)
def test_bounds_are_finite_from_25_episodes(masks, options, tmp_path):
    some = [made_up.episode(f"e{seed}", seed, PLAIN, tags={"object": seed % 5}) for seed in range(25)]
    run = fit(write(tmp_path / "data", some, **masks), tmp_path / "run", *options)
    assert 0 < read(run)["test/torque_margin"] < np.inf


def test_bounds_are_finite_for_25_collected_lifts(tmp_path):
    vtwm("collect", "--episodes=25", "--no-camera", "--out", tmp_path / "data")
    metrics = read(fit(tmp_path / "data", tmp_path / "run", "--trainer.max_steps=2", "--data.eval_stride=50"))
    assert all(0 < metrics[f"test_id/{name}_margin"] < np.inf for name in ("force", "peak", "height"))


def test_a_member_gets_no_gradient_and_no_reference_from_its_own_fold(plain_store, tmp_path, monkeypatch):
    """Wrecking the outcomes of one fold's windows must change every member's gradient but its own."""
    step, batches = WorldModel.training_step, []

    def recorded(model, window):
        batches.append((model, window))
        return step(model, window)

    monkeypatch.setattr(WorldModel, "training_step", recorded)
    run = fit(plain_store, tmp_path / "run", "--data.batch_size=512")
    (model, window), owners = batches[0], members_by_name(run)
    folds = torch.tensor(list(owners.values()))[window.episode]
    assert sorted(set(owners.values())) == list(range(model.network.members))
    model.eval().log = model.log_dict = lambda *_, **__: None

    def stepped(window):
        """Each member's forecasts after a plain step of gradient descent."""
        weights = dict(model.network.named_parameters())
        gradients = torch.autograd.grad(step(model, window), [*weights.values()], materialize_grads=True)
        before = {name: values.clone() for name, values in model.network.state_dict().items()}
        after = {name: before[name] - 0.1 * each for name, each in zip(weights, gradients, strict=True)}
        model.network.load_state_dict(before | after)
        latent = model.network.encode(window.history)
        forecasts = model.network.unroll_members(latent, window.history, window.actions)["torque"]
        model.network.load_state_dict(before)
        return forecasts

    wrecked = window.outcome.map(lambda x: x + 50 * (folds == 1)[:, None, None])
    same = [
        torch.equal(*pair)
        for pair in zip(stepped(window), stepped(replace(window, outcome=wrecked)), strict=True)
    ]
    assert same == [member == 1 for member in range(model.network.members)]

    distances = model.unfamiliarity(window.history, window.actions[:, :5])[0]
    own = folds == torch.arange(model.network.members)[:, None]
    assert distances[~own].median() < 0.1 * distances[own].median()


def test_each_episode_is_scored_by_the_member_that_left_it_out(plain_run, plain_store):
    forecaster, store, owners = load(plain_run), Store(plain_store), members_by_name(plain_run)
    assert forecaster.calibration.folds == list(owners.values())
    for (name, member), score in zip(owners.items(), forecaster.calibration.scores["torque"], strict=True):
        (window,) = forecaster.trajectories(store, [name])
        predicted = forecaster.calibrated("").monitor().follow(window)[1].predicted[member]
        misses = (predicted["torque"] - window.outcome["torque"][:, 1:]).abs() / predicted["torque_scale"]
        assert score == pytest.approx(float(misses.max()), rel=1e-4)


def test_no_test_or_calibration_episode_shapes_the_model_and_no_test_episode_its_bands(tmp_path):
    signals = [*PLAIN, "left_gel"]
    masks, runs = {"train": slice(8), "calibration": slice(8, 11), "test": slice(11, 13)}, []
    for kept in (13, 11, 8):
        some = episodes(kept, signals) + episodes(13 - kept, signals, first=100)
        runs.append(load(fit(write(tmp_path / f"data{kept}", some, **masks), tmp_path / f"run{kept}")))
    assert len({digest(each.model) for each in runs}) == 1
    assert runs[0].calibration == runs[1].calibration != runs[2].calibration


def test_testing_again_repeats_the_run_and_keeps_the_folds_in_a_grown_store(
    plain_run, tmp_path, capsys, monkeypatch
):
    folds = []
    monkeypatch.setattr(
        "vtwm.callbacks.bands.calibrate", lambda *args: folds.append(args[5]) or calibrate(*args)
    )
    vtwm("wm", "test", "--run_dir", plain_run)
    assert (plain_run / "tables" / "bounds.csv").is_file() and folds == [
        read(plain_run, "calibration")["folds"]
    ]
    owners, some = members_by_name(plain_run), episodes(30, PLAIN)[::-1]
    grown = write(tmp_path / "grown", some + episodes(2, PLAIN, 30), train=slice(30), test=slice(30, 32))
    vtwm("wm", "test", "--run_dir", plain_run, "--data.root", grown)
    assert owners.items() <= dict(zip((each.name for each in some), folds[1], strict=True)).items()

    start = ["--ckpt_path", plain_run / "checkpoints" / "last.ckpt", "--trainer.max_epochs=2"]
    assert owners.items() <= members_by_name(fit(grown, tmp_path / "further", *start)).items()


def test_training_further_does_not_cross_fit_members_that_have_seen_every_episode(tmp_path):
    some = episodes(12, PLAIN) + episodes(22, PLAIN, first=50)
    masks = {"train": slice(10), "valid": slice(10, 12), "test": slice(32, 34)}
    first, second = (write(tmp_path / str(n), some, calibration=slice(12, 12 + n), **masks) for n in (20, 10))
    start = fit(first, tmp_path / "first", "--model.members=4") / "checkpoints" / "last.ckpt"
    run = fit(
        second, tmp_path / "second", "--model.members=4", "--ckpt_path", start, "--trainer.max_epochs=2"
    )
    calibration = load(run).calibration
    assert calibration.folds is None and calibration.episodes == 10


def test_a_cross_fitted_model_keeps_its_folds_where_enough_episodes_are_set_aside(plain_run, tmp_path):
    masks = {"train": slice(25), "valid": slice(25, 27), "calibration": slice(27, 47), "test": slice(47, 49)}
    data, start = (
        write(tmp_path / "data", episodes(49, PLAIN), **masks),
        plain_run / "checkpoints" / "last.ckpt",
    )
    run = fit(data, tmp_path / "run", "--ckpt_path", start, "--trainer.max_epochs=2")
    assert members_by_name(plain_run).items() <= members_by_name(run).items()
    assert len(load(run).calibration.folds) == 25 + 20


def test_an_interrupted_cross_fit_continues_to_the_same_model(plain_store, tmp_path, capsys, monkeypatch):
    whole, step = fit(plain_store, tmp_path / "whole", "--trainer.max_epochs=2"), WorldModel.training_step
    command = fit_command(plain_store, tmp_path / "run", "--trainer.max_epochs=2")

    def failing(model, window):
        if model.current_epoch:
            raise OSError("the node went down")
        return step(model, window)

    with monkeypatch.context() as patch:
        patch.setattr(WorldModel, "training_step", failing)
        assert "went down" in refusal(capsys, *command)
    vtwm(*command)
    assert load(tmp_path / "run").calibration == load(whole).calibration


def test_bounds_that_were_calibrated_at_some_starts_are_written_only_for_those(plain_store, tmp_path, capsys):
    run = fit(plain_store, tmp_path / "run", "--calibration.stride=2")
    assert set(forecast(run, plain_store, tmp_path / "f.npz")["start"]) == {0, 10}
    assert set(load(run).forecast_episodes(Store(plain_store), ["e0"])["start"]) <= {0, 10}
    command = ["forecast", run, plain_store, "--split=test", "--stride=5", "--out", tmp_path / "g.npz"]
    assert "multiple of 2" in refusal(capsys, *command)
