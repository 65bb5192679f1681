from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vtwm.datamodules.splits import SplitConfig, resolve_splits, select
from vtwm.episodes.schema import Episode
from vtwm.episodes.store import Entry
from vtwm.errors import InputError
from vtwm.stats.conformal import quantile


def store_of(count, copies=(), **splits):
    """All that splitting sees of a store. Episode n has object n % 6; `copies` repeat episode 0."""
    entries = {}
    for n in range(count):
        episode = Episode(str(n), np.full((3, 1), 0 if n in copies else n))
        entries[episode.name] = Entry("", 3, episode.fingerprint(), {"object": n % 6})
    splits = {split: list(map(str, numbers)) for split, numbers in splits.items()}
    return SimpleNamespace(root="data", entries=entries, splits=splits)


@given(st.integers(8, 60), st.integers(0, 99), st.sampled_from([None, "object"]))
def test_a_draw_uses_each_episode_once_and_keeps_copies_and_groups_together(count, seed, group_by):
    store = store_of(count, copies=[6])
    splits = resolve_splits(store, SplitConfig(seed=seed, group_by=group_by))
    assert list(splits) == ["train", "valid", "calibration", "test"] and all(splits.values())
    assert sorted(name for names in splits.values() for name in names) == sorted(store.entries)
    where = {int(name): split for split, names in splits.items() for name in names}
    assert where[0] == where[6]
    assert not group_by or all(split == where[n % 6] for n, split in where.items())


def test_the_shares_and_the_seed_decide_the_draw():
    first, again, other = (resolve_splits(store_of(100), SplitConfig(seed=seed)) for seed in (1, 1, 2))
    assert list(map(len, first.values())) == [60, 10, 15, 15]
    assert first == again != other


@given(
    st.integers(25, 70),
    st.integers(0, 99),
    st.sampled_from([{}, {"group_by": "object"}, {"hold_out": {"object": [1, 2]}}, {"test": 0.3}]),
)
def test_from_25_episodes_up_a_90_percent_bound_is_finite(count, seed, options):
    splits = resolve_splits(store_of(count), SplitConfig(seed=seed, **options))
    assert np.isfinite(quantile(np.ones(len(splits["calibration"])), 0.1)) and len(splits["train"]) >= 3
    assert sorted(int(name) for names in splits.values() for name in names) == list(range(count))


@pytest.mark.parametrize(
    ("store", "config", "sizes"),
    [
        (store_of(25), {}, [10, 2, 9, 4]),
        (store_of(24), {}, [14, 2, 4, 4]),
        (store_of(25, copies=[1]), {"seed": 1}, [14, 2, 4, 4]),
        (store_of(46, test_far=range(10)), {}, [23, 4, 9, 10]),
        (store_of(30, test=range(20)), {}, [7, 1, 2, 20]),  # nine would leave nothing to train on
        (store_of(40), {"calibration": 0.15}, [24, 4, 6, 6]),
        (store_of(40, calibration=[0, 1]), {}, [28, 4, 2, 6]),
    ],
)
def test_only_an_automatic_calibration_split_grows_and_only_from_train(store, config, sizes):
    splits = resolve_splits(store, SplitConfig(**config))
    assert [len({store.entries[name].fingerprint for name in names}) for names in splits.values()] == sizes


def test_stored_splits_are_kept_and_missing_ones_come_from_train():
    store = store_of(30, Train=range(20), val=[20, 21], test_far=[22], **{"20_percent": [0, 22]})
    splits = resolve_splits(store, SplitConfig())
    assert (splits["valid"], splits["test_far"], len(splits)) == (["20", "21"], ["22"], 4)
    assert sorted(map(int, splits["train"] + splits["calibration"])) == list(range(20))


def test_held_out_values_are_only_tested():
    store = store_of(24, train=range(18), valid=[18, 19, 20], calibration=[21, 22, 23])
    splits = resolve_splits(store, SplitConfig(hold_out={"Object": ["1", 5]}))
    assert sorted(map(int, splits.pop("test_held_out"))) == [1, 5, 7, 11, 13, 17, 19, 23]
    assert {int(name) % 6 for names in splits.values() for name in names} == {0, 2, 3, 4}


@pytest.mark.parametrize(
    ("store", "config", "message"),
    [
        (store_of(9, train=range(8), test=[7]), {}, "episode 7 is in two splits"),
        (store_of(9, [8], train=range(8), test=[8]), {}, r"0 \(\w+\) and 8 \(test\) are the same recording"),
        (store_of(9, train=range(8), test=[8]), {"group_by": "object"}, "are the same object"),
        (store_of(9), {"group_by": "day"}, "no tag 'day'; it has: object"),
        (store_of(9), {"hold_out": {"object": ["mug"]}}, "no episode has object 'mug'"),
        (store_of(3), {}, "at least 4 are needed"),
        (store_of(9), {"test": 0.9}, "add up to less than 1"),
        (store_of(9), {"test": float("nan")}, "must be positive"),
    ],
)
def test_leaks_and_impossible_splits_are_refused(store, config, message):
    with pytest.raises(InputError, match=message):
        resolve_splits(store, SplitConfig(**config))


def test_a_copy_matches_without_its_camera_but_untouched_episodes_differ_by_their_actions():
    force, action = np.zeros((3, 1)), np.ones((2, 1))
    original = Episode("a", force, action, image=np.ones((3, 2, 2, 3), np.uint8))
    assert original.fingerprint() == Episode("b", force, action).fingerprint()
    assert original.fingerprint() != Episode("c", force, -action).fingerprint()


def test_select_gives_stored_drawn_or_all_episodes():
    store, config = store_of(20, test=[3]), SplitConfig()
    assert (select(store, "test", config), len(select(store, "all", config))) == (["3"], 20)
    assert select(store, "valid", config) == resolve_splits(store, config)["valid"]
    with pytest.raises(InputError, match="no split 'tset'; it has: test, train"):
        select(store, "tset", config)
