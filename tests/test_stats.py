"""Conformal bounds and bootstrap intervals, against closed forms."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom, norm

from vtwm.calibration import Calibration
from vtwm.errors import InputError
from vtwm.stats import conformal
from vtwm.stats.bootstrap import ratio_interval

distinct_scores = st.lists(st.floats(-1e3, 1e3), min_size=2, max_size=60, unique=True).map(np.array)
percents = st.integers(1, 99)


def test_rank_is_exact_for_every_whole_percentage():
    for n in range(1, 200):
        for percent in range(1, 100):
            assert conformal.rank(n, percent / 100) == -(-(n + 1) * (100 - percent) // 100)


@pytest.mark.parametrize(("alpha", "needed"), [(0.1, 9), (0.05, 19), (0.03, 33), (0.01, 99)])
def test_the_bound_is_finite_from_the_needed_number_of_episodes_on(alpha, needed):
    assert conformal.episodes_needed(alpha) == needed
    assert conformal.margin(np.arange(needed), alpha) == needed - 1
    assert conformal.margin(np.arange(needed - 1), alpha) == math.inf


def test_the_studys_margin_is_the_47th_of_48_scores_and_never_negative():
    scores = np.random.default_rng(0).permutation(48) + 1.0
    assert conformal.margin(scores, 0.05) == 47
    assert conformal.quantile(scores - 100, 0.05) == -53
    assert conformal.margin(scores - 100, 0.05) == 0


@given(distinct_scores, percents)
def test_leaving_each_score_out_covers_exactly_the_promised_share(scores, percent):
    covered = sum(s <= conformal.quantile(np.delete(scores, i), percent / 100) for i, s in enumerate(scores))
    assert covered == -(-len(scores) * (100 - percent) // 100)


@given(distinct_scores)
def test_p_values_of_exchangeable_scores_are_uniform(scores):
    found = [conformal.p_values([np.delete(scores, i)], scores[None, [i]])[0] for i in range(len(scores))]
    np.testing.assert_allclose(sorted(found), np.arange(1, len(scores) + 1) / len(scores))


def test_a_tie_does_not_count_as_unusual():
    assert conformal.p_values([np.zeros(4), np.ones(5)], np.array([[0, 1], [1, 2]])).tolist() == [1.0, 0.1]


def test_one_missed_frame_loses_its_whole_trajectory():
    scores, trajectory = np.array([[0, 1], [3, 0], [2, 2], [-1, -2]]), np.array([7, 7, 2, 9])
    assert conformal.trajectory_maxima(scores, trajectory).tolist() == [2, 3, -1]
    assert conformal.coverage(scores, trajectory, bound=2) == (3 / 4, 2 / 3)


def test_a_calibration_says_how_many_episodes_it_lacks_and_survives_saving(tmp_path):
    calibration = Calibration.from_frames(
        0.1, {"peak": 0.5}, {"peak": np.ones(36)}, np.arange(36) // 2, "abc"
    )
    assert calibration.margin("peak") == math.inf
    assert "at least 19 calibration episodes, and there are 18" in calibration.shortfall()
    calibration.save(tmp_path / "calibration.json")
    assert Calibration.load(tmp_path / "calibration.json", "abc") == calibration
    with pytest.raises(InputError, match="another model"):
        Calibration.load(tmp_path / "calibration.json", "xyz")


def test_the_interval_of_a_share_is_the_binomials():
    interval = ratio_interval(np.arange(100) < 30, resamples=20_000)
    np.testing.assert_allclose(interval, [0.3, *binom.ppf([0.025, 0.975], 100, 0.3) / 100], atol=0.0101)


@pytest.mark.parametrize("level", [0.8, 0.95])
def test_the_interval_of_a_mean_follows_its_standard_error(level):
    values = np.random.default_rng(1).normal(3, 2, 500)
    error = values.std() / math.sqrt(500)
    _, *ends = ratio_interval(values, level=level, resamples=5000)
    np.testing.assert_allclose(ends, norm.interval(level, values.mean(), error), atol=0.12 * error)


def test_differences_between_strata_do_not_widen_the_interval():
    values = np.repeat([0.0, 1.0], [30, 10])
    assert ratio_interval(values, strata=values) == (0.25, 0.25, 0.25)


def test_a_ratio_keeps_each_units_total_with_its_count():
    counts = np.array([1, 50, 0, 7])
    assert ratio_interval(counts / 2, counts) == (0.5, 0.5, 0.5)
    assert np.isnan(ratio_interval(np.zeros(3), np.zeros(3))).all()
