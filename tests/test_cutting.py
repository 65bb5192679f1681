"""Long recordings in pieces, which splits, bounds and certificates count as one."""

from dataclasses import replace

import numpy as np
import pytest

import made_up
from own_recordings import imported, refused, write_csv
from vtwm import load
from vtwm.control.episode_log import read_log
from vtwm.datamodules.splits import SplitConfig, cross_fitted, resolve_splits
from vtwm.episodes.store import Store
from vtwm.errors import InputError
from vtwm.tasks.lift.task import Lift
from vtwm.world.calibrating import calibrate
from vtwm.world.forecaster import Forecaster

MS = np.arange(1001)
FORCE = "rate_hz: 10\nforce: fz\n"


def forces(store):
    return {name: store.read(name).force[:, 0].tolist() for name in store.entries}


def test_pieces_of_one_length_lose_no_action_and_no_peak(tmp_path):
    write_csv(tmp_path / "logs/a.csv", {"t": MS / 1000, "fz": MS + 5000 * (MS == 401), "u": MS})
    store = imported(tmp_path / "logs", FORCE + "action: u\ncut: {length: 0.4}")
    assert forces(store) == {
        "a/0": [0, 100, 200, 300, 400],
        "a/1": [400, 500, 600, 700, 800],
        "a/2": [800, 900, 1000],
    }
    episodes = list(map(store.read, store.entries))
    assert np.concatenate([each.action for each in episodes])[:, 0].tolist() == list(range(0, 1000, 100))
    assert [each.peak.max() for each in episodes] == [400, 5401, 1000]
    assert all(each.tags["piece_of"] == "a" and "outside_steps" not in each.tags for each in episodes)


def test_a_pause_in_any_log_ends_a_piece_and_a_peak_within_it_is_noted(tmp_path, capsys):
    write_csv(tmp_path / "logs/a/pad.csv", {"t": MS / 1000, "fz": MS + 5000 * (MS == 500)})
    on = MS[(MS <= 250) | (MS >= 730)]
    write_csv(tmp_path / "logs/a/arm.csv", {"t": on / 1000, "x": on})
    assert "cut.gap" in refused(capsys, tmp_path / "logs", FORCE + "proprio: x")
    store = imported(tmp_path / "logs", FORCE + "proprio: x\ncut: {gap: 0.1}")
    assert forces(store) == {"a/0": [0, 100, 200], "a/1": [730, 830, 930]}
    assert store.entries["a/0"].tags["outside_steps"]["peak"] == 5500


@pytest.mark.parametrize("kind", ["csv", "npz"])
def test_each_change_of_a_column_begins_a_piece(tmp_path, kind):
    columns = {"t": MS / 1000, "fz": MS, "phase": MS // 350 % 2}
    write_csv(tmp_path / "a.csv", columns | {"phase": np.array(["up", "down"])[columns["phase"]]})
    np.savez(tmp_path / "a.npz", **columns)
    store = imported(tmp_path / f"a.{kind}", FORCE + "cut: {by: phase}\nexclude: a/2")
    assert forces(store) == {"a/0": [0, 100, 200, 300], "a/1": [350, 450, 550, 650]}


def test_pieces_share_a_split_and_a_fold_though_idle_ones_are_alike(tmp_path):
    for n in range(12):
        write_csv(tmp_path / f"logs/{n}.csv", {"t": MS[::50] / 1000, "fz": (n + MS[::50]) * (MS[::50] > 300)})
    store = imported(tmp_path / "logs", FORCE + "cut: {length: 0.2}\nsplits: {test: 11}")
    assert store.splits == {"test": [f"11/{piece}" for piece in range(5)]}
    splits = resolve_splits(store, SplitConfig())
    assert [len(names) for names in splits.values()] == [40, 5, 10, 5]
    assert len({(split, name.split("/")[0]) for split, names in splits.items() for name in names}) == 12
    folds = cross_fitted(store, splits, SplitConfig())[1]
    assert len({(name.split("/")[0], fold) for name, fold in folds.items()}) == len(set(folds.values())) == 11


def test_one_recordings_trials_are_parted_only_if_declared_independent(tmp_path, capsys):
    write_csv(tmp_path / "logs/a.csv", {"trial": MS // 201, "t": MS % 201 / 1000, "fz": MS})
    assert "different splits" in refused(capsys, tmp_path / "logs", FORCE + "splits: {test: a/0}")
    with pytest.raises(InputError, match=r"1 distinct recordings.*independent: true"):
        resolve_splits(store := imported(tmp_path / "logs", FORCE), SplitConfig())
    store.root.rename(tmp_path / "joined")
    store = imported(tmp_path / "logs", FORCE + "cut: {independent: true}")
    assert list(map(len, resolve_splits(store, SplitConfig()).values())) == [2, 1, 1, 1]


def test_a_certificate_counts_a_recording_once_and_as_its_worst_piece(tmp_path):
    for name, top in {"a": 9, "b": 3, "copy_of_b": 3}.items():
        write_csv(tmp_path / f"logs/{name}.csv", {"t": MS / 1000, "fz": MS * top / 1000, "fell": 0 * MS})
    store = imported(tmp_path / "logs", FORCE + "dropped: fell\ncut: {length: 0.1}")
    assert read_log(store.root, Lift(), 8).records["store"].violated.tolist() == [True, False]


def test_a_recording_gives_one_score_its_worst_and_is_covered_only_as_a_whole(tmp_path, undrawn):
    episodes = made_up.episodes(36, ["action", "torque", "joints"], length=12)
    for number, episode in enumerate(episodes):
        episode.tags = {"piece_of": str(number // 3)}
    store = Store(made_up.write(tmp_path / "data", episodes))
    forecaster, names = load(made_up.fit(store.root, tmp_path / "run")), list(store.entries)
    assert forecaster.calibration.episodes == 10  # of twelve recordings, two test
    model, windows = forecaster.model, list(forecaster.trajectories(store, names))
    each = calibrate(model, windows, 0.5, 1, "")
    whole = calibrate(model, windows, 0.5, 1, "", recordings=[n // 3 for n in range(36)])
    assert whole.scores["torque"] == np.reshape(each.scores["torque"], (12, 3)).max(axis=1).tolist()
    margin = float(np.median(whole.scores["torque"]))
    half = Forecaster(model, replace(whole, scores=whole.scores | {"torque": [margin] * 12}))
    assert half.scored(store, names)[1]["torque_coverage_trajectory"] == 0.5
