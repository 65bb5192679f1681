"""What both world models promise: causal forecasts, any device, mixed precision, and exact metrics."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from lightning.pytorch.utilities import move_data_to_device

import toy_grasps
from vtwm.calibration import Calibration
from vtwm.datamodules.batches import Batches
from vtwm.datamodules.windows import WindowSampler
from vtwm.episodes.store import Store
from vtwm.world.forecaster import Forecaster
from vtwm.world.metrics import HorizonMAE
from vtwm.world.module import WorldModel


@pytest.fixture(
    scope="module",
    params=[{}, {"folds": {"some episode": 0}}, {"network": "paper"}],
    ids=["split", "cross-fitted", "paper"],
)
def forecaster(request, toy_store):
    """Untrained, which leaves no input with a weight too small to show."""
    torch.manual_seed(0)
    model = WorldModel(Store(toy_store).layout.to_json(), **request.param, width=16, latent=8).eval()
    scores = {
        name + view: list(np.linspace(0, 5, 30))
        for name in model.bounded + model.alarm_names
        for view in model.views
    }
    folds = [place % model.network.members for place in range(30)] if model.folds else None
    return Forecaster(model, Calibration(0.1, dict.fromkeys(scores, 1.0), scores, "", folds))


def windows(model, root, **changes):
    store = Store(root)
    sampler = WindowSampler(store.layout, replace(model.window, **changes), stride=5)
    return next(iter(Batches(store, store.splits["valid"], sampler, batch_size=512)))


@pytest.mark.parametrize("start", [0, 10, 30])
def test_a_forecast_ignores_later_observations_and_every_target_only_signal(forecaster, start, tmp_path):
    episode, other = toy_grasps.grasp("real", 1, length=41), toy_grasps.grasp("other", 2, length=41)
    spliced = {
        signal: np.concatenate([values[: start + 1], getattr(other, signal)[start + 1 :]])
        for signal, values in episode.signals().items()
        if signal in ("force", "action", "proprio", "image")
    }
    spliced["action"][: start + 5] = episode.action[: start + 5]
    altered = replace(other, name="altered", tags={"mass": 9}, **spliced)
    store = Store(toy_grasps.write_store(tmp_path / "store", {"test": [episode, altered]}))
    real, changed = (forecaster.forecast_episodes(store, [name]) for name in store.entries)
    for name in real.keys() - {"episode"}:
        np.testing.assert_array_equal(real[name][: start // 5 + 1], changed[name][: start // 5 + 1], name)
    assert not np.array_equal(real["force"][start // 5 + 1], changed["force"][start // 5 + 1])


@given(st.integers(1, 11), st.integers(0, 29))
def test_step_k_depends_on_the_first_k_actions_only(forecaster, k, step):
    episode = toy_grasps.grasp("real", 1, length=30)
    plan = np.random.default_rng(k).uniform(-1, 1, (12, 7))
    before, after = (forecaster.after(episode, step, np.vstack([plan[:k], s * plan[k:]])) for s in (1, -1))
    for name in (
        "force",
        "force_lower",
        "force_upper",
        "peak",
        "peak_upper",
        "height",
        "height_margin",
        "slip",
        "drop",
    ):
        np.testing.assert_array_equal(getattr(before, name)[:k], getattr(after, name)[:k], name)
    assert not np.array_equal(before.force[k], after.force[k])


def test_one_forecast_equals_its_row_of_a_splits(forecaster, tmp_path):
    episode = toy_grasps.grasp("long", 3, length=46)
    store = Store(toy_grasps.write_store(tmp_path / "store", {"test": [episode]}))
    arrays = forecaster.forecast_episodes(store, ["long"])
    for row, t in enumerate(arrays["start"]):
        past = episode.proprio[: t + 1], episode.action[:t], episode.image[: t + 1]
        forecast = forecaster(episode.force[: t + 1], episode.action[t : t + 5], *past)
        for name, values in vars(forecast).items():
            np.testing.assert_allclose(
                values, arrays[name][row], atol=1e-4, rtol=1e-4, err_msg=f"{name} at {t}"
            )


def test_windows_hold_the_rows_that_they_should(forecaster, toy_store):
    batch, store = windows(forecaster.model, toy_store, horizon=5, other=True), Store(toy_store)
    episodes = [store.read(name) for name in store.splits["valid"]]
    assert len(batch.start) == sum((len(episode) - 1) // 5 for episode in episodes)
    for row, (index, t) in enumerate(zip(batch.episode.tolist(), batch.start.tolist(), strict=True)):
        past = np.maximum(t - np.array(forecaster.model.window.lags), 0)
        np.testing.assert_array_equal(batch.history.force[row], episodes[index].force[past])
        np.testing.assert_array_equal(batch.actions[row], episodes[index].action[t : t + 5])
        np.testing.assert_array_equal(batch.outcome.peak[row], episodes[index].peak[t : t + 6])
        assert not np.isin(batch.other.force[row], episodes[index].force).any()


@pytest.mark.parametrize(("inputs", "own"), [("shuffled-touch", "action"), ("shuffled-actions", "force")])
def test_a_shuffled_variant_swaps_one_input_and_no_target(inputs, own, toy_store):
    model = WorldModel(Store(toy_store).layout.to_json(), inputs=inputs, width=16, latent=8)
    window = windows(model, toy_store)
    sensed = model.sensed(window)
    for signal in ("force", "action"):
        assert torch.equal(getattr(sensed.history, signal), getattr(window.history, signal)) == (
            signal == own
        )
    assert torch.equal(sensed.actions, window.actions) == (own == "action")
    assert torch.equal(sensed.outcome.force, window.outcome.force)


@pytest.mark.parametrize(("network", "inputs"), [("paper", "both"), ("residual", "both")])
def test_no_step_mixes_in_a_cpu_tensor(network, inputs, toy_store, monkeypatch):
    """The meta device stands in for a GPU. It has no values, so a step that waits for one fails too."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # which meta lacks
    model = WorldModel(Store(toy_store).layout.to_json(), network, inputs, width=16, latent=8)
    training = move_data_to_device(windows(model, toy_store), "meta")
    testing = move_data_to_device(windows(model, toy_store, horizon=5), "meta")
    terms = model.to("meta").objective(model.network, training)
    model.on_train_batch_end()
    plans = model.eval().network.rollout(testing.history, testing.actions[:, None].expand(-1, 3, -1, -1))
    distances = model.unfamiliarity(testing.history, testing.actions)
    assert all(values.is_meta for values in [*terms.values(), *plans.values(), *distances])


@pytest.mark.parametrize("network", ["paper", "residual"])
def test_losses_under_mixed_precision_are_close_to_the_full_ones(network, toy_store):
    torch.manual_seed(0)
    model = WorldModel(Store(toy_store).layout.to_json(), network, width=16, latent=8)
    window, losses = windows(model, toy_store), []
    for mixed in (False, True):
        torch.manual_seed(1)
        with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
            losses.append(torch.stack(list(model.objective(model.network, window).values())).sum().item())
    assert losses[1] != losses[0]
    assert losses[1] == pytest.approx(losses[0], rel=0.03)


@given(st.integers(0, 99), st.integers(0, 20))
def test_errors_by_horizon_do_not_depend_on_the_batches(seed, cut):
    rng = np.random.default_rng(seed)
    errors, contact = rng.normal(size=(20, 5, 3)).astype(np.float32), rng.random((20, 5)) < 0.4
    metric = HorizonMAE(["mae"])
    for rows in (slice(cut), slice(cut, None)):
        metric.update({"mae": torch.from_numpy(errors[rows])}, torch.from_numpy(contact[rows]))
    expected = {f"mae_h{k + 1}": np.abs(errors[:, k]).mean() for k in range(5)}
    expected |= {"mae": np.abs(errors).mean(), "mae_contact": np.abs(errors[contact]).mean()}
    assert {name: float(value) for name, value in metric.compute().items()} == pytest.approx(
        expected, rel=1e-5
    )
