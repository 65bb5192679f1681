"""The scripted and tuned controllers, and how an episode is judged."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vtwm.control.base import Observation
from vtwm.envs.runner import run
from vtwm.episodes.schema import Episode
from vtwm.errors import InputError
from vtwm.experiments import named
from vtwm.tasks.lift import spec
from vtwm.tasks.lift.conditions import BOXES, PAPER_DOMAINS, LiftCondition, conditions
from vtwm.tasks.lift.metrics import outcome
from vtwm.tasks.lift.scripted import Feedback, Script
from vtwm.tasks.lift.task import Lift
from vtwm.tasks.lift.tuned import Reflex

LIFT = Lift()
CHOSEN = [each for domain in PAPER_DOMAINS for each in conditions(domain, 4, "test")]
NEEDED = np.array([each.needed_force for each in CHOSEN])


def script(variant=0):
    return Script(0, (0.01, 0.02, 0.82), grip_rate=0.4, probe=0.01, lift=0.15, variant=variant)


@pytest.mark.parametrize(
    ("variant", "rates"),
    [
        (0, {43: -1, 44: 0.4, 61: 0.4, 62: 0.1, 111: 0.1, 112: 0.06, 134: 0.06, 135: 0.04}),
        (1, {67: 0.1, 68: -0.18, 71: -0.18, 72: 0.1, 112: 0.02}),
        (2, {77: 0.1, 78: 0.03, 111: 0.03, 134: 0.02}),
        (3, {91: 0.1, 92: -0.2, 96: -0.2, 97: 0.1, 112: 0.06}),
    ],
)
def test_the_script_has_the_studys_gripper_rates(variant, rates):
    np.testing.assert_allclose(script(variant).rates[list(rates)], list(rates.values()))


def test_the_script_has_the_studys_heights():
    heights = {21: 0.065, 22: 0, 62: 0, 70: 0.005, 78: 0.01, 112: 0.15, 135: 0.15, 140: 0.1}
    np.testing.assert_allclose(script().targets[list(heights), 2] - 0.82, list(heights.values()), atol=1e-9)


@pytest.mark.parametrize(("normals", "rate"), [((0, 0), 0.35), ((3, 5), 0.12), ((5, 5), 0), ((9, 9), -0.25)])
def test_feedback_is_the_studys_law(normals, rate):
    controller = Feedback()
    controller.follow([script()])
    force = np.array([[normals[0], 1, 2, normals[1], 3, 4]])
    command = controller.step(Observation(np.zeros((1, 7)), 50, force=force, proprio=np.full((1, 9), 0.81)))
    np.testing.assert_allclose(command, [[0.12, rate]], atol=1e-9)


def test_tuned_feedback_lifts_with_one_force():
    outcomes = [outcome(episode) for episode in run(LIFT, named.controller(LIFT, "tuned-feedback"), CHOSEN)]
    assert sum(each.success for each in outcomes) >= 15
    np.testing.assert_allclose([each.grip_force for each in outcomes if each.success], 5.0, atol=0.15)


def test_the_reflex_grips_just_over_the_friction_limit():
    outcomes = [outcome(episode) for episode in run(LIFT, named.controller(LIFT, "reflex"), CHOSEN)]
    excess = (np.array([each.grip_force for each in outcomes]) - NEEDED)[[each.success for each in outcomes]]
    assert len(excess) >= 15 and excess.min() > 0 and excess.mean() < 0.25


class Mistaken(Reflex):
    """Once aloft, it believes in a tenth more friction than it felt."""

    def step(self, observation):
        self.friction *= np.where(self.lifting == 30, 1.1, 1)
        return super().step(observation)


def test_the_reflex_catches_some_slips():
    objects = [
        LiftCondition(0, "id", "tall", BOXES["tall"], mass, 0.6, 20.0) for mass in np.arange(10, 22, 2) / 100
    ]
    alert, numb = (list(map(outcome, run(LIFT, Mistaken(sensitivity=each), objects))) for each in (0.08, 1.0))
    assert sum(each.dropped for each in alert) < sum(each.dropped for each in numb)
    assert sum(each.success for each in alert) > sum(each.success for each in numb)


@pytest.mark.parametrize("name", ["feedback", "tuned-feedback", "reflex"])
def test_a_lower_budget_lowers_the_grip(name):
    light = [LiftCondition(0, "id", "cube", BOXES["cube"], 0.12, 0.75, 20.0)]
    episode = run(LIFT, named.controller(LIFT, name, budget=4.0), light)[0]
    assert outcome(episode).lifted and outcome(episode).grip_force < 3.6
    assert name == "feedback" or outcome(episode, budget=4.0).success


def episode(high=range(100, 151), spike=None, dropped=False):
    """Gripped at 7 N on the table, then 5 cm up at 2 and 4 N, and 10 cm up at `high`."""
    height, force = np.zeros((151, 1)), np.full((151, 6), 7.0)
    height[80:], height[list(high)], force[80:, spec.NORMALS] = 0.05, 0.1, (2, 4)
    peak = np.full((151, 2), 8.0)
    if spike is not None:
        peak[spike, 1] = 8.01
    flags = np.full((151, 1), dropped)
    return Episode("made", force, peak=peak, height=height, slip=0 * height, dropped=flags)


def test_a_clean_lift_at_exactly_the_budget_succeeds():
    result = outcome(episode())
    assert (result.success, result.peak_force, result.grip_force, result.time_to_lift) == (True, 8, 3, 2.8)
    assert not outcome(episode(), budget=7.9).success
    assert not outcome(episode(dropped=True)).success


@given(st.lists(st.tuples(st.integers(85, 150), st.integers(1, 12)), max_size=4))
def test_a_strict_lift_is_ten_observations_in_a_row_before_lowering(spells):
    high = {step for first, length in spells for step in range(first, min(first + length, 151))}
    lifted = any(high >= set(range(first, first + 10)) for first in range(127))
    result = outcome(episode(high))
    assert result.lifted == result.success == lifted != math.isnan(result.time_to_lift)


@pytest.mark.parametrize(
    ("spike", "phase"),
    [(44, "approach"), (45, "grasp"), (80, "lift"), (100, "hold"), (135, "hold"), (136, "lowering")],
)
def test_a_violation_on_one_finger_fails_and_has_a_phase(spike, phase):
    result = outcome(episode(spike=spike))
    assert (result.lifted, result.success, result.violation_phase) == (True, False, phase)


def test_an_episode_without_targets_cannot_be_judged():
    with pytest.raises(InputError, match="needs height"):
        outcome(Episode("bare", np.zeros((151, 6))))


def test_nudges_move_the_force_that_plain_feedback_keeps_still():
    plain, nudged = (run(LIFT, named.controller(LIFT, name), CHOSEN[:4]) for name in ("feedback", "nudged"))
    for still, moved in zip(plain, nudged, strict=True):
        np.testing.assert_array_equal(still.action[:60], moved.action[:60])
        assert np.ptp(still.force[100:135, 0]) < 0.2 < np.ptp(moved.force[70:135, 0])
