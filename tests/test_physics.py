"""The built-in scene against mechanics, and against robosuite's recordings."""

import json
from dataclasses import replace

import h5py
import numpy as np
import pytest

from helpers import SHARED, needs_shared
from vtwm.envs.runner import run
from vtwm.experiments import named
from vtwm.tasks.lift import spec
from vtwm.tasks.lift.builtin import Builtin
from vtwm.tasks.lift.conditions import BOXES, LiftCondition
from vtwm.tasks.lift.metrics import outcome
from vtwm.tasks.lift.scripted import mean_normal
from vtwm.tasks.lift.task import Lift
from vtwm.tasks.lift.tuned import TunedFeedback

LIFT = Lift()
OBJECTS = [
    LiftCondition(0, "id", box, BOXES.get(box, (0.02, 0.02, 0.025)), mass, friction, cap=20.0)
    for box, mass, friction in [
        ("cube", 0.12, 0.6),
        ("squat", 0.25, 0.9),
        ("tall", 0.3, 0.4),
        ("wide", 0.4, 0.5),
        ("narrow", 0.3, 0.3),
        ("cylinder", 0.2, 0.5),
    ]
]
WEIGHTS = 9.81 * np.array([each.mass for each in OBJECTS])
LIMITS = WEIGHTS / (2 * np.array([each.friction for each in OBJECTS]))
STILL = slice(110, 135)


class Loosening(TunedFeedback):
    """Lifts early and firmly, then lets each object's grip fall from 1.3 to 0.7 times its limit."""

    def _target(self, observation):
        share = np.interp(observation.step, [100, 134], [1.3, 0.7])
        return np.full(len(LIMITS), self.firm) if observation.step < 85 else share * LIMITS


@pytest.fixture(scope="module")
def held():
    return run(LIFT, TunedFeedback(force=7.0, lift_steps=25), OBJECTS)


def test_shear_carries_the_weight(held):
    shear = [episode.force[STILL][:, spec.SHEARS_UP].sum(axis=1).mean() for episode in held]
    np.testing.assert_allclose(shear, WEIGHTS, rtol=0.01)


def test_the_fingers_push_equally_on_a_hanging_object(held):
    np.testing.assert_allclose([episode.force[STILL][:, spec.NORMALS] for episode in held], 7.0, rtol=0.03)


def test_the_table_carries_the_weight_until_the_lift(held):
    simulator = Builtin()
    simulator.reset(OBJECTS)
    states = [simulator.step(np.zeros((len(OBJECTS), 7))) for _ in range(10)]
    np.testing.assert_allclose(states[-1].table_force[:, 0], WEIGHTS, rtol=0.01)
    assert all(episode.support[20] and not episode.support[STILL].any() for episode in held)


def test_a_firm_hold_does_not_creep(held):
    for episode in held:
        depth = episode.proprio[STILL, spec.HAND_Z] - episode.height[STILL, 0]
        assert np.ptp(depth) < 0.0003
        assert outcome(episode).success


def test_slip_begins_near_the_friction_limit():
    episodes = run(LIFT, Loosening(force=7.0, lift_steps=25), OBJECTS)
    for episode, limit in zip(episodes, LIMITS, strict=True):
        sliding = 100 + np.flatnonzero(episode.slip[100:, 0] > 0.0001)[0]
        assert episode.force[sliding - 1, spec.NORMALS].mean() == pytest.approx(limit, rel=0.07)
        assert outcome(episode).dropped


def test_peaks_see_impacts_between_observations():
    slammed = run(LIFT, named.controller(LIFT, "script"), [replace(OBJECTS[3], grip_rate=1.0, cap=6.0)])[0]
    normals = slammed.force[:, spec.NORMALS]
    assert (slammed.peak >= normals).all()
    assert slammed.peak.max() > normals.max() + 0.5
    assert normals[STILL].mean() == pytest.approx(6.0, rel=0.02), "at rest the motor's cap is the force"


def test_commands_move_the_hand_and_fingers_in_their_units():
    simulator = Builtin()
    before = simulator.reset(OBJECTS[:1]).proprio[0]
    for action in [[0, 0, 0.5, 0, 0, 0, -0.5]] * 6 + [[0] * 7] * 20:
        after = simulator.step(np.array([action])).proprio[0]
    assert after[2] > before[2] + 0.02
    np.testing.assert_allclose(after[:2], before[:2], atol=1e-4)
    # Six steps of 2 mm from 20 mm; dry friction may stop a finger 1 mm short.
    np.testing.assert_allclose(after[7:], [0.032, -0.032], atol=0.0011)


class Watching(TunedFeedback):
    def step(self, observation):
        self.seen = [*getattr(self, "seen", []), mean_normal(observation)]
        return super().step(observation)


def test_a_controller_sees_the_present_force():
    controller = Watching()
    episode = run(LIFT, controller, OBJECTS[:1])[0]
    np.testing.assert_array_equal(np.ravel(controller.seen), episode.force[:-1, spec.NORMALS].mean(axis=1))


@needs_shared
def test_replayed_recordings_agree_with_robosuite():
    with h5py.File(SHARED / "robosuite_lift" / "lift_touch.hdf5") as file:
        demos = [file["data"][name.decode()] for name in file["mask/valid"][:16]]
        tags = [json.loads(demo.attrs["condition"]) for demo in demos]
        forces = np.array([demo["next_obs/finger_force"] for demo in demos])
        heights = np.array([demo["next_obs/object_height"] for demo in demos]).reshape(16, -1)
        rewards = np.array([demo["rewards"] for demo in demos])
    for name in ("script", "feedback"):
        own = [index for index, each in enumerate(tags) if each["controller"] == name]
        chosen = [LiftCondition.from_tags(tags[i]) for i in own]
        ours = run(Lift(lowering="squeeze"), named.controller(LIFT, name), chosen)
        assert np.abs([e.force[1:] for e in ours] - forces[own])[..., spec.NORMALS].mean() < 0.3
        assert np.abs([e.height[1:, 0] for e in ours] - heights[own]).mean() < 0.002
        assert np.abs([e.reward[1:, 0] for e in ours] - rewards[own]).mean() < 0.02
