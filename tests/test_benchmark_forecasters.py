"""The comparison with other forecasters: its windows, its scores, and that no peer sees the future."""

import importlib
import json

import numpy as np
import pytest

from helpers import ROOT
from vtwm.episodes.schema import Episode
from vtwm.episodes.signals import Signal
from vtwm.episodes.store import writing
from vtwm.errors import InputError

LENGTH = 16
SLOPES = {"a": 1, "b": 2, "c": 3, "d": 4}


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("forecasters")


@pytest.fixture
def store(tmp_path):
    """Ramps of known slopes, two of them to test on."""
    torque = Signal("torque", (1,), "N*m", "forecast")
    with writing(tmp_path / "store", {}, signals=[torque]) as writer:
        for name, slope in SLOPES.items():
            ramp = slope * np.arange(LENGTH)[:, None]
            writer.add(Episode(name, force=ramp, torque=-ramp))
        return writer.finish({"test": ["c", "d"]})


def forecasts(share):
    """At every start, last first: so much of the true change."""
    episode, start = np.repeat(["d", "c"], LENGTH - 5), np.tile(np.arange(LENGTH - 5)[::-1], 2)
    slope = np.array([SLOPES[name] for name in episode])[:, None, None]
    force = slope * (start[:, None, None] + share * np.arange(1, 6)[:, None])
    seconds = {"fit.seconds": np.ones(2), "forecast.seconds": np.ones(2)}
    return {"episode": episode, "start": start, "force": force} | seconds


def test_scores_are_those_of_the_ramps(benchmark, store, tmp_path):
    own = forecasts(0.75)  # misses by up to 3.75 N on c, and 5 N on d
    bands = {"force_lower": own["force"] - 4, "force_upper": own["force"] + 4}
    np.savez(tmp_path / "vtwm-0.npz", **own, **bands, trusted=(own["episode"] == "c") | (own["start"] > 0))
    np.savez(tmp_path / "lightgbm-0.npz", **forecasts(0.5))
    benchmark.main([str(store.root), "--signal", "force", "--out", str(tmp_path), "--models"])
    errors, (band,), _ = json.loads((tmp_path / "scores.json").read_text()).values()
    assert [(row["model"], row["windows"], row["MAE"], row["÷ best peer"]) for row in errors] == [
        ("persistence", 6, 10.5, 2),
        ("lightgbm", 6, 5.25, 1),
        ("vtwm", 6, 2.625, 0.5),
    ]
    assert (band["vtwm coverage"], band["vtwm width"]) == (0.5, 8)
    assert band["LightGBM width at vtwm's coverage"] == 15
    assert (band["flagged"], band["trusted miss"]) == (0.5, 0.5)
    with pytest.raises(InputError, match="other signals"):
        benchmark.main([str(store.root), "--signal", "torque", "--out", str(tmp_path), "--models"])


@pytest.mark.parametrize("shape", [(3,), (2, 2, 3)])
def test_samples_keep_channels_in_order_and_never_read_ahead(benchmark, shape):
    peers, rng = importlib.import_module("peers"), np.random.default_rng(0)
    shapes, signals = {"robot": (2,), "one": shape, "two": shape}, ["one", "two"]
    episodes = [{name: rng.normal(size=(length, *x)) for name, x in shapes.items()} for length in (9, 12)]
    at = [np.array([3]), np.array([2])]
    sensors = peers.Sensors(episodes, signals, at)
    touch = peers.flat(episodes[1], signals)
    np.testing.assert_allclose(sensors.forecast(peers.Sensors.changes)[1], touch[3:8] - touch[2])
    for episode, (now,) in zip(episodes, at, strict=True):
        for values in episode.values():
            values[now + 1 :] = np.nan
    samples = np.arange(len(sensors))
    blind = peers.Sensors(episodes, signals, at)
    np.testing.assert_array_equal(peers.tree_features(blind, samples), peers.tree_features(sensors, samples))
