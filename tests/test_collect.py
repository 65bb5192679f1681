"""`vtwm collect`, alone and in shards."""

import numpy as np
import pytest

from helpers import refusal, vtwm
from vtwm.envs import recording
from vtwm.episodes.store import Store
from vtwm.errors import InputError
from vtwm.experiments.collection import Recipe, collect, collect_in_shards
from vtwm.sim.base import SimulatorError
from vtwm.tasks.lift.metrics import outcome

SMALL = ("--episodes", 9, "--no-camera")
RECIPE = Recipe(episodes=9, camera=False)


def contents(root):
    return {path.relative_to(root): path.read_bytes() for path in root.rglob("[!.]*") if path.is_file()}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    root = tmp_path_factory.mktemp("collect") / "data"
    vtwm("collect", "--out", root, *SMALL)
    return root


@pytest.fixture
def simulated(monkeypatch):
    """The seeds of the episodes that have been run since it was last cleared."""
    seeds, traces = [], recording.traces

    def counting(task, controller, conditions, *rest):
        seeds.extend(each.seed for each in conditions)
        return traces(task, controller, conditions, *rest)

    monkeypatch.setattr(recording, "traces", counting)
    return seeds


def stop_after(count):
    def progress(done, total):
        if done == count:
            raise KeyboardInterrupt

    return progress


def test_the_default_is_the_studys_data_set():
    def counts(recipe):
        return {split: len(members) for split, members in recipe.splits().items()}

    tests = {f"test_{domain}": 30 for domain in ("id", "geometry", "physics", "combined")}
    assert counts(Recipe()) == {"train": 240, "valid": 48, "calibration": 48} | tests
    assert list(counts(Recipe(version=1)).values()) == [80, 16, 24, 20, 20]
    assert np.bincount([turn for turn, _ in Recipe().plan()]).tolist() == [228, 228]


@pytest.mark.parametrize("task", ["insert", "wipe"])
def test_each_of_a_tasks_default_collectors_records_an_episode(task, tmp_path):
    vtwm("collect", "--task", task, "--out", tmp_path / "data", "--episodes", 14)
    store = Store(tmp_path / "data")
    assert len(store.entries) == 14 and len(store.splits["train"]) >= len(store.source["controllers"])
    for episode in map(store.read, store.splits["train"]):
        assert episode.image.std() > 0 and np.ptp(episode.proprio, axis=0).max() > 0.005


@pytest.mark.parametrize("total", [1, 7, 8, 50, 457])
def test_any_total_is_shared_out_among_different_seeds(total):
    assert len({each.seed for _, each in Recipe(episodes=total).plan()}) == total


def test_a_store_has_every_signal(tmp_path):
    vtwm("collect", "--out", tmp_path, "--episodes", 1, "--controller", "reflex", "--domain", "cylinder")
    store = Store(tmp_path)
    episode = store.read(store.splits["train"][0])
    assert {name: values.shape for name, values in episode.signals().items()} == {
        "force": (151, 6),
        "action": (150, 7),
        "proprio": (151, 9),
        "image": (151, 64, 64, 3),
        "peak": (151, 2),
        "contact": (151, 2),
    } | dict.fromkeys(["height", "support", "reward", "slip", "dropped"], (151, 1))
    assert (episode.tags["controller"], episode.tags["box"]) == ("reflex", "cylinder")
    assert outcome(episode).success


def test_the_broad_domain_shows_lifts_slips_drops_and_violations(tmp_path):
    store = collect(tmp_path, Recipe(episodes=32, domain="broad", camera=False))
    outcomes = [outcome(store.read(name)) for name in store.entries]
    assert sum(each.success for each in outcomes) >= 4
    assert any(each.dropped for each in outcomes) and any(each.violated for each in outcomes)
    assert any(each.slip > 0.002 and each.lifted and not each.dropped for each in outcomes)
    assert len({entry.tags["mass"] for entry in store.entries.values()}) == 32


def test_the_lifts_store_is_described_as_earlier_releases_did_so_that_theirs_continue(whole):
    recipe = {"command": "collect", "episodes": 9, "seed": 0, "simulator": "builtin", "domain": None}
    recipe |= {"version": 2, "controllers": ["script", "feedback"], "lowering": "hold"}
    assert Store(whole).source == recipe | {"camera": False, "budget": 8.0}


def test_realistic_sensors_spoil_the_recorded_force_but_not_the_targets(tmp_path, whole):
    vtwm("collect", "--out", tmp_path, *SMALL, "--sensors=realistic")
    name = Store(whole).splits["train"][0]
    ideal, real = Store(whole).read(name), Store(tmp_path).read(name)
    assert Store(tmp_path).source["sensors"] == "realistic" and ideal.tags["controller"] == "script"
    assert 0.05 < np.abs(real.force - ideal.force).mean() < 0.6
    np.testing.assert_array_equal(real.peak, ideal.peak)


def test_an_interrupted_collection_continues(tmp_path, whole, simulated, capsys):
    with pytest.raises(KeyboardInterrupt):
        collect(tmp_path, RECIPE, progress=stop_after(4))
    with pytest.raises(InputError, match="unfinished"):
        Store(tmp_path)
    assert "other settings" in refusal(capsys, "collect", "--out", tmp_path, *SMALL, "--seed", 1)
    simulated.clear()
    vtwm("collect", "--out", tmp_path, *SMALL, "--workers", 2)
    assert len(simulated) == 5
    assert contents(tmp_path) == contents(whole)


def test_a_finished_store_is_left_alone(whole, simulated, capsys):
    before = contents(whole)
    assert "already exists" in refusal(capsys, "collect", "--out", whole, *SMALL)
    assert "other settings" in refusal(capsys, "collect", "--out", whole, "--exist-ok")
    vtwm("collect", "--out", whole, *SMALL, "--exist-ok")
    vtwm("collect", "--out", whole, *SMALL, "--exist-ok", "--cluster", "local")
    assert contents(whole) == before and not simulated


def test_submitit_shards_give_the_same_store(tmp_path, whole):
    vtwm("collect", "--out", tmp_path, *SMALL, "--cluster", "local", "--shards", 2)
    assert contents(tmp_path) == contents(whole)


def test_shards_continue_after_one_fails(tmp_path, whole, simulated):
    asked = []

    def run(folders):
        asked.append(list(folders))
        succeeded = []
        for index, folder in folders.items():
            stop = 2 if (index, len(asked)) == (1, 1) else None
            try:
                collect(folder, RECIPE, progress=stop_after(stop), shard=(index, 3))
                succeeded.append(True)
            except KeyboardInterrupt:
                succeeded.append(False)
        return succeeded

    with pytest.raises(SimulatorError, match="1 of 3 shards failed"):
        collect_in_shards(tmp_path, RECIPE, 3, run)
    simulated.clear()
    collect_in_shards(tmp_path, RECIPE, 3, run)
    assert asked == [[0, 1, 2], [1]] and len(simulated) == 1
    assert contents(tmp_path) == contents(whole)


def test_shards_take_over_from_one_process_even_if_they_outnumber_the_episodes(tmp_path, whole, simulated):
    def run(folders):
        return [bool(collect(folder, RECIPE, shard=(index, 20))) for index, folder in folders.items()]

    with pytest.raises(KeyboardInterrupt):
        collect(tmp_path, RECIPE, progress=stop_after(7))
    simulated.clear()
    collect_in_shards(tmp_path, RECIPE, 20, run)
    assert len(simulated) == 2
    assert contents(tmp_path) == contents(whole)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--episodes 0", "number of episodes"),
        ("--episodes 1000000000", "100,000"),
        ("--seed -1", "seed must be"),
        ("--budget nan", "force budget"),
        ("--workers 0", "workers"),
        ("--domain moon", "moon"),
        ("--task juggle", "no task 'juggle'"),
        ("--task wipe --lowering squeeze", "no setting lowering"),
        ("--task wipe --paper-version 1", "of the lift"),
        ("--task wipe --simulator robosuite", "builtin alone"),
        ("--controller reflx", "'reflx' is neither"),
        ("--controller reflx --cluster local", "'reflx' is neither"),
        ("--shards 2", "need --cluster"),
        ("--cluster local --shards 0", "number of shards"),
        ("--cluster local --cluster-option colour=red", "colour"),
    ],
)
def test_bad_options_are_named_and_leave_nothing(tmp_path, capsys, options, cause):
    assert cause in refusal(capsys, "collect", "--out", tmp_path / "data", *options.split())
    assert not list(tmp_path.iterdir())
