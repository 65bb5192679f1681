import itertools
import weakref

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from vtwm.datamodules.batches import Batches
from vtwm.datamodules.samples import HORIZON, WindowShape
from vtwm.datamodules.windows import WindowSampler
from vtwm.episodes.schema import Episode
from vtwm.episodes.store import writing

LENGTHS = [30, 7, 28, 3, 6, 31, 9, 29]
SHAPE = WindowShape(lags=(6, 1, 0), frames=0, horizon=8)
ROW_BYTES = 12
"""Force, peak and action, one float32 each."""
WINDOWS = [(e, start) for e, length in enumerate(LENGTHS) for start in range(length - HORIZON)]


@pytest.fixture(autouse=True)
def only_signals_count(monkeypatch):
    monkeypatch.setattr("vtwm.datamodules.batches.SAMPLE_BYTES", 0)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Observation t of episode e is 100 e + t, and action t is half a unit more."""
    with writing(tmp_path_factory.mktemp("store"), {}, [0]) as writer:
        for number, length in enumerate(LENGTHS):
            force = 100.0 * number + np.arange(length)[:, None]
            force[20:] += 40 * (number == 0)  # one jump, for the priority to find
            writer.add(Episode(str(number), force, action=force[:-1] + 0.5))
        return writer.finish({})


def batches(store, sampler=None, batch_size=16, **options):
    sampler = sampler or WindowSampler(store.layout, SHAPE, stride=1)
    return Batches(store, list(store.entries), sampler, batch_size, **options)


def places(window):
    return list(zip(window.episode.tolist(), window.start.tolist(), strict=True))


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("rows", [1, 50, 10**6])
def test_every_window_comes_once_and_from_one_episode_under_any_memory_cap(store, shuffle, rows):
    served, seen = batches(store, shuffle=shuffle, memory_mb=rows * ROW_BYTES / 2**20), []
    forces = [store.read(name).force[:, 0] for name in store.entries]
    windows = list(served)
    for window in windows:
        seen += places(window)
        for i, (episode, start) in enumerate(places(window)):
            force, ahead = forces[episode], start + np.arange(9)
            recorded = ahead < len(force)
            assert window.history.force[i, :, 0].tolist() == [
                force[max(start - lag, 0)] for lag in SHAPE.lags
            ]
            assert window.history.action[i, -1, 0] == (force[start - 1] + 0.5 if start else 0)
            assert window.outcome.force[i, :, 0].tolist() == force[ahead.clip(max=len(force) - 1)].tolist()
            assert window.recorded[i].tolist() == recorded.tolist()
            assert window.actions[i, recorded[1:], 0].tolist() == (force[ahead[recorded][:-1]] + 0.5).tolist()
    assert sorted(seen) == WINDOWS and (seen == WINDOWS) != shuffle
    assert len(windows) == len(served)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("rows", [40, 60, 75])
def test_packs_of_uneven_episodes_stay_under_the_memory_cap(store, shuffle, rows):
    sizes = []

    class Weighing(WindowSampler):
        def sample(self, packed, *where):
            sizes.append(sum(values.nbytes for values in packed.signals.values()))

    list(
        batches(store, Weighing(store.layout, SHAPE, 1), shuffle=shuffle, memory_mb=rows * ROW_BYTES / 2**20)
    )
    assert 0 < max(sizes) <= rows * ROW_BYTES


@settings(max_examples=10)
@given(st.integers(2, 5), st.integers(3, 40), st.booleans(), st.sampled_from([1e-3, 1]))
def test_ranks_divide_each_batch_without_repeats(store, world, batch_size, shuffle, memory_mb):
    def epoch(**ranks):
        torch.manual_seed(0)
        return list(
            map(places, batches(store, None, batch_size, shuffle=shuffle, memory_mb=memory_mb, **ranks))
        )

    ranks = [epoch(rank=rank, world=world) for rank in range(world)]
    assert [[place for part in parts for place in part] for parts in zip(*ranks, strict=True)] == epoch()


def test_focus_draws_changes_more_often_and_its_weights_undo_that(store):
    torch.manual_seed(0)
    sampler = WindowSampler(store.layout, SHAPE, stride=1, focus=True)
    (window,) = batches(store, sampler, 10**6, shuffle=True, repeats=200)
    jumps = ((window.episode == 0) & (window.start >= 15) & (window.start < 20)).float()
    assert jumps.mean() > 2 * 5 / len(WINDOWS)
    assert (jumps * window.weight).mean() == pytest.approx(5 / len(WINDOWS), rel=0.1)


@pytest.mark.parametrize("keep", [False, True])
def test_only_a_kept_split_stays_in_memory_after_its_last_batch(store, keep):
    groups = []

    class Watching(WindowSampler):
        def complete(self, packed):
            groups.append(weakref.ref(packed))

    served = batches(store, Watching(store.layout, SHAPE, 1), keep=keep)
    list(itertools.islice(served, len(served)))  # as Lightning does, which never exhausts the iterator
    assert (groups[0]() is not None) == keep
