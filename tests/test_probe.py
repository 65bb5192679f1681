"""The lift's hand-written baselines: what `probe` measures, and all of them on other hands and sensors."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import vtwm
from vtwm.control.base import Observation
from vtwm.control.policy import GuardedController
from vtwm.envs.runner import run
from vtwm.envs.sensors import TouchErrors
from vtwm.errors import InputError
from vtwm.experiments import named
from vtwm.tasks.lift import spec
from vtwm.tasks.lift.conditions import PAPER_DOMAINS, conditions
from vtwm.tasks.lift.metrics import outcome
from vtwm.tasks.lift.probe import Grasp
from vtwm.tasks.lift.task import Lift

CONDITIONS = [each for domain in PAPER_DOMAINS for each in conditions(domain, 2, "tuning")]
PROBE = vtwm.load("probe").policy


@pytest.fixture(scope="module")
def probed():
    episodes, state = run(Lift(), GuardedController(PROBE), CONDITIONS), torch.zeros(8, PROBE.state_size)
    for step in range(spec.CONTROL_END):
        reading = {
            name: torch.from_numpy(np.stack([each[name][step] for each in episodes])) for name in PROBE.reads
        }
        state = PROBE.observe(state, reading)
    return episodes, Grasp.of(state)


def test_sliding_measures_the_true_friction(probed):
    measured = probed[1].friction.numpy() / [condition.friction for condition in CONDITIONS]
    assert np.all((measured > 0.9) & (measured < 1.01))


def test_it_lifts_with_its_reserve_over_the_force_that_physics_needs(probed):
    for episode, condition in zip(probed[0], CONDITIONS, strict=True):
        result = outcome(episode)
        assert result.success
        # The firmer grip of lift-off is still easing when the object passes 2 cm.
        wanted = PROBE.settings.reserve * condition.needed_force
        assert 0.97 * wanted < result.grip_force < 0.15 + 1.06 * wanted


def test_a_lower_budget_is_kept_without_retraining():
    light = [each for each in conditions("id", 6, "tuning") if each.needed_force < 2]
    assert all(outcome(each, 5).success for each in run(Lift(), GuardedController(PROBE, 5), light))


@given(st.floats(0.25, 1.0), st.integers(0, 2**32 - 1))
def test_the_estimate_never_exceeds_a_friction_that_the_forces_obey(friction, seed):
    rng, state = np.random.default_rng(seed), torch.zeros(1, PROBE.state_size)
    for _ in range(12):
        normal = rng.uniform(0, 6, 2)
        force = np.stack([normal, normal * friction * rng.uniform(-1, 1, 2), [0, 0]], axis=1)
        state = PROBE.observe(
            state, {"force": torch.tensor(force).float().view(1, 6), "proprio": torch.zeros(1, 9)}
        )
    assert Grasp.of(state).friction <= friction + 1e-6


def test_an_object_too_heavy_for_the_budget_is_let_go():
    heavy = [each for each in CONDITIONS if each.needed_force > 4]
    assert heavy
    for episode in run(Lift(), GuardedController(PROBE, 4), heavy):
        assert episode.height.max() < spec.ALOFT
        assert not episode.peak[spec.CONTROL_END :].any() and episode.peak.max() < 4


@pytest.mark.parametrize("name", ["probe", "tuned-feedback"])
@pytest.mark.parametrize("settings", [{"rate_hz": 10}, {"rate_hz": 50}, {"stiffness": 5000}], ids=str)
def test_baselines_lift_at_other_rates_and_stiffnesses(name, settings):
    task = Lift(**settings)
    episodes = run(task, named.controller(task, name), CONDITIONS[:4])
    assert len(episodes[0]) == 7.5 * task.rate_hz + 1
    assert all(task.outcome(each.arrays, 8)["success"] for each in episodes)


def test_the_script_takes_the_same_seconds_at_any_rate():
    scene = [replace(CONDITIONS[0], grip_rate=0.35, variant=0)]
    tasks = [Lift(rate_hz=rate) for rate in (20, 10, 50)]
    usual, *others = (
        task.outcome(run(task, named.controller(task, "script"), scene)[0].arrays, 50) for task in tasks
    )
    for other in others:
        assert other["time_to_lift"] == pytest.approx(usual["time_to_lift"], abs=0.15)
        assert other["grip_force"] == pytest.approx(usual["grip_force"], rel=0.05)


def test_stiffness_scales_the_hands_own():
    scene = conditions("broad", 1, "tuning")
    (simulator := Lift(stiffness=5000).simulator()).reset(scene)
    gain = simulator.hand.physics.models[0].actuator_gainprm[-1, 0]
    assert gain == pytest.approx(5 * scene[0].hand.finger_gain)


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (lambda: Lift(stiffness=5), "stiffness must be from"),
        (lambda: Lift(stiffness=float("nan")), "stiffness must be from"),
        (lambda: Lift(rate_hz=2), "at least 5 Hz"),
        (lambda: Lift(stiffness=5000).simulator("robosuite"), "use the simulator builtin"),
        (lambda: run(Lift(rate_hz=50), GuardedController(PROBE), CONDITIONS), "acts at 20 Hz"),
        (lambda: run(Lift(), named.controller(Lift(rate_hz=10), "reflex"), CONDITIONS), "acts at 10 Hz"),
    ],
)
def test_what_a_hand_cannot_do_is_refused(attempt, cause):
    with pytest.raises(InputError, match=cause):
        attempt()


@pytest.mark.parametrize("name", ["tuned-feedback", "reflex"])
def test_an_offset_changes_no_command(name, probed):
    episode, commands = probed[0][0], []
    for offset in (0, np.float32([0.25, -0.25, 0, -0.25, 0.125, 0])):
        (controller := named.controller(Lift(), name)).reset(1)
        for step in range(spec.CONTROL_END):
            sensed = {"force": episode.force[[step]] + offset, "proprio": episode.proprio[[step]]}
            commands.append(controller.step(Observation(np.zeros((1, 7)), step, **sensed)))
    np.testing.assert_allclose(*np.split(np.array(commands), 2), atol=1e-4)


@pytest.mark.parametrize("name", ["probe", "tuned-feedback", "reflex"])
def test_baselines_lift_under_realistic_sensors(name):
    episodes = run(Lift(), named.controller(Lift(), name), CONDITIONS, errors=TouchErrors.named("realistic"))
    assert sum(outcome(each).success for each in episodes) >= 7
