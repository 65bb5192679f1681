"""The contact envelope, against cases worked by hand and against brute force."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from vtwm.gelsight import envelope

FORCES = arrays(float, (4, 3), elements=st.floats(-5, 5))


def test_faces_are_the_normal_force_and_the_distance_past_each_cone():
    assert envelope.faces(np.array([[3.0, -4.0, 10.0]]))[0] == pytest.approx([10, 5 - 3, 5 - 8])
    assert envelope.faces(np.array([[2.0]]), box=0.5).tolist() == [[2.5]]


@given(FORCES, st.floats(0, 3))
def test_a_box_is_carried_through_the_faces_as_its_worst_corner(force, box):
    corners = [envelope.faces(force + corner) for corner in np.array([*product((-box, box), repeat=3)])]
    assert envelope.faces(force, box) == pytest.approx(np.max(corners, axis=0))


@given(FORCES, FORCES)
def test_a_score_is_the_least_margin_that_covers_its_frame(estimated, true):
    scores = envelope.scores(estimated, true)
    slack = envelope.faces(estimated) + scores["envelope"][:, None] - envelope.faces(true)
    assert slack.min(1) == pytest.approx(0, abs=1e-9)
    assert (envelope.faces(estimated, scores["box"].max()) >= envelope.faces(true) - 1e-9).all()


def test_each_calibration_takes_its_own_order_statistic():
    # Nine presses of 11 frames. Press k is exact, but for one frame k N too low and one 2k N too high.
    true = np.zeros((9, 11, 1))
    true[:, 0, 0], true[:, 1, 0] = np.arange(1, 10), -2 * np.arange(1, 10)
    scores = envelope.scores(np.zeros((99, 1)), true.reshape(-1, 1))
    bounds = envelope.upper_bounds(np.array([[1.0]]), scores, np.repeat(np.arange(9), 11), alpha=0.2)
    assert {method: upper.item() for method, upper in bounds.items()} == {
        "none": 1,
        "pooled": 1,
        "trajectory": 1 + 8,
        "box": 1 + 16,
    }


def test_whole_presses_are_covered_at_the_nominal_rate_only_by_trajectory_calibration():
    rng, press = np.random.default_rng(0), np.repeat(np.arange(19), 10)
    covered = []
    for _ in range(600):
        errors = (rng.normal(size=(20, 1, 3)) + rng.normal(size=(20, 10, 3))) / 10
        true = rng.uniform(0, 2, errors.shape)
        scores = envelope.scores((true + errors)[1:].reshape(-1, 3), true[1:].reshape(-1, 3))
        bounds = envelope.upper_bounds(true[0] + errors[0], scores, press, alpha=0.1)
        covered.append([(envelope.faces(true[0]) <= upper).all() for upper in bounds.values()])
    none, pooled, trajectory, box = np.mean(covered, axis=0)
    assert trajectory == pytest.approx(0.9, abs=3 * np.sqrt(0.9 * 0.1 / 600))
    assert none < pooled < 0.75 and box >= trajectory


def test_coverage_acceptance_and_violations_are_counted_as_defined():
    estimated = np.array([[0, 0, 1], [0, 0, 1.4], [0, 0, 1.9], [0.7, 0, 1], [0, 0, 1]])
    true = np.array([[0, 0, 1], [0, 0, 2.1], [0, 0, 1.9], [0.7, 0, 1], [0, 0, 1.2]])
    press, upper = np.array([0, 0, 1, 1, 1]), envelope.faces(estimated) + 0.5
    found = envelope.assess(upper, estimated, true, press, force_limit=2)
    assert {name: interval.value for name, interval in found.items()} == pytest.approx(
        {
            "coverage_frame": 4 / 5,
            "coverage_trajectory": 1 / 2,
            "allowance": 0.5,
            "acceptance": 3 / 5,  # frame 2 may be too hard, and frame 3 may slip
            "violations": 1 / 3,
        }
    )
    assert np.isnan(envelope.assess(upper + np.inf, estimated, true, press, 2)["violations"].value)


def test_intervals_do_not_narrow_when_a_press_repeats_its_frames():
    values, press = np.random.default_rng(0).random(12), np.arange(12)
    once, repeated = (envelope.grouped_mean(values.repeat(n), press.repeat(n)) for n in (1, 50))
    assert once.low < values.mean() < once.high
    assert repeated == pytest.approx(once)


@given(st.integers(-5, 5))
def test_alignment_finds_a_shifted_clock_and_reads_across_no_gap(lag):
    frame = np.tile(np.delete(np.arange(40), 15), 2)
    press = np.repeat([0, 1], 39)
    estimated, true = ((100 * press + frame + shift)[:, None] for shift in (lag, 0))
    assert envelope.alignment(estimated, true, press, frame).tolist() == [abs(k - lag) for k in range(-5, 6)]
    assert np.isnan(envelope.alignment(estimated[:10], true[:10], press[:10], frame[:10])).all()
