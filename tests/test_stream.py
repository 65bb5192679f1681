"""`stream()`, many plans at once and `Dynamics.rollout` all give the forecasts of the plain call."""

import pickle

import numpy as np
import pytest
import torch

import made_up
from vtwm import load
from vtwm.episodes.schema import Episode
from vtwm.episodes.store import Store
from vtwm.errors import InputError

PLANS = np.random.default_rng(0).uniform(-0.3, 0.3, (4, 7, 2))


@pytest.fixture(scope="module")
def forecaster(named_run):
    return load(named_run)


@pytest.fixture(scope="module")
def passive(tmp_path_factory):
    """A forecaster of recordings that have no actions, with one split for calibration."""
    data = made_up.write(
        tmp_path_factory.mktemp("passive") / "data", made_up.episodes(12, ["torque", "joints"])
    )
    options = ["--calibration.alpha=0.5", "--model.horizon=3", "--data.split.calibration=0.3"]
    return load(made_up.fit(data, data.parent / "run", *options))


def observe(stream, episode, step):
    reading = {name: values[step] for name, values in episode.arrays.items() if name != "action"}
    stream.observe(reading, episode.action[step - 1] if step and "action" in episode else None)


def streamed(forecaster, episode, steps):
    stream = forecaster.stream()
    for step in range(steps):
        observe(stream, episode, step)
    return stream


def assert_close(found, expected):
    """`familiarity` is a rank, which rounding may move by one."""
    for name, values in vars(found).items():
        if name != "trusted":
            slack = 0.1 if name == "familiarity" else 2e-4 * np.abs(values[np.isfinite(values)]).max()
            np.testing.assert_allclose(values, expected[name], atol=slack, err_msg=name)


def held_bytes(value):
    if isinstance(value, torch.Tensor):
        return value.untyped_storage().nbytes()
    if type(value).__name__ in ("Stream", "Monitor"):
        value = vars(value)
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return sum(map(held_bytes, parts))


@pytest.mark.parametrize(("which", "length"), [("forecaster", 45), ("passive", 275)])
def test_a_stream_equals_the_plain_call_and_a_stores_forecast_with_a_state_that_does_not_grow(
    which, length, request, tmp_path
):
    forecaster = request.getfixturevalue(which)
    episode, horizon = made_up.episode("e", 99, forecaster.layout.signals, length), forecaster.model.horizon
    arrays = forecaster.forecast_episodes(Store(made_up.write(tmp_path / "data", [episode])), ["e"], stride=1)
    stream, sizes = forecaster.stream(), []
    for step in range(length - horizon):
        observe(stream, episode, step)
        plan = episode.action[step : step + horizon] if "action" in episode else None
        found = stream.forecast(plan)
        assert_close(found, {name: values[step] for name, values in arrays.items()})
        sizes.append(held_bytes(stream))
        if step in (0, 1, 7, 39, 255, 256, 257, 270):
            past = {name: episode[name][: step + 1] for name in episode.arrays if name != "action"}
            actions = episode.action[:step] if "action" in episode else None
            assert_close(found, forecaster(actions=plan, past_actions=actions, **past))
    assert 0 < sizes[-1] == sizes[-2] and (length < 200 or max(sizes) == sizes[150])


def test_many_plans_equal_single_ones_and_leave_the_stream_as_it_was(forecaster):
    stream = streamed(forecaster, made_up.episode("e", 99, made_up.SIGNALS), 9)
    together = stream.forecast(PLANS)
    assert together.pad.shape == (4, 7, 2, 3, 3) and together.trusted.shape == (4,)
    assert np.ptp(together.torque, axis=0).min() > 0
    for k, plan in enumerate(PLANS):
        assert_close(stream.forecast(plan), {name: values[k] for name, values in vars(together).items()})


def test_a_forecaster_can_go_to_another_process(forecaster):
    episode, copy = made_up.episode("e", 99, made_up.SIGNALS), pickle.loads(pickle.dumps(forecaster))
    np.testing.assert_equal(*(vars(each.after(episode, 4, PLANS)) for each in (forecaster, copy)))


def test_a_rollout_gives_each_history_each_of_its_plans(forecaster, named_store):
    network = forecaster.model.network
    history = next(iter(forecaster.trajectories(Store(named_store), ["e0"]))).history[3:5]
    plans = torch.from_numpy(np.stack([PLANS, -PLANS])).float()
    rolled = network.rollout(history, plans)
    assert rolled["torque"].shape == (2, 4, 7, 3)
    for b, k in np.ndindex(2, 4):
        for name, values in network(history[b : b + 1], plans[b, k][None]).items():
            torch.testing.assert_close(rolled[name][b, k], values[0], rtol=1e-4, atol=1e-4)


def test_a_refused_call_names_its_cause_and_leaves_the_stream_unharmed(forecaster):
    episode = made_up.episode("e", 99, made_up.SIGNALS)
    stream = streamed(forecaster, episode, 6)
    good, action = {name: episode[name][6] for name in episode.arrays if name != "action"}, episode.action[5]
    for change, acted, cause in [
        ({"torque": [0, np.nan, 0]}, action, "torque is not finite"),
        ({"torque": [0, 1e30, 0]}, action, "torque reaches"),
        ({"torque": [0, 0]}, action, "takes torque of shape"),
        ({"torque": 1.0}, action, "takes torque of shape"),
        ({"torque": list("abc")}, action, "torque must be"),
        ({"pad": None}, action, "takes pad"),
        ({"left_gel": good["left_gel"] / 255}, action, "left_gel must be uint8"),
        ({"front": None}, action, "front must be in all"),
        ({}, None, "needs the action"),
        ({}, [0, 0, 0], "takes action"),
    ]:
        with pytest.raises(InputError, match=cause):
            stream.observe(good | change, acted)
    for plan in (None, np.zeros((5, 3)), np.full((5, 2), 1e300), np.zeros((0, 5, 2))):
        with pytest.raises(InputError, match="actions must be"):
            stream.forecast(plan)
    with pytest.raises(InputError, match="new stream"):
        stream.replay(episode)
    stream.observe(good, action)
    np.testing.assert_equal(
        vars(stream.forecast(PLANS)), vars(streamed(forecaster, episode, 7).forecast(PLANS))
    )


def test_a_stores_forecast_ignores_later_readings_later_actions_and_targets(forecaster, tmp_path):
    real, other = (made_up.episode("real", seed, made_up.SIGNALS, length=30) for seed in (98, 99))
    spliced = {name: np.concatenate([real[name][:13], other[name][13:]]) for name in real.arrays}
    altered = Episode("altered", arrays=spliced | {"depth": other.depth, "jam": other.jam})
    store = Store(made_up.write(tmp_path / "data", [real, altered]))
    first, second = (forecaster.forecast_episodes(store, [name], stride=1) for name in store.entries)
    for name in first.keys() - {"episode"}:
        np.testing.assert_array_equal(first[name][:9], second[name][:9], name)
        if first[name].ndim > 1:  # from start 12, only the first action is shared
            np.testing.assert_array_equal(first[name][12, 0], second[name][12, 0], name)
    assert not np.array_equal(first["torque"][12, 1], second["torque"][12, 1])
