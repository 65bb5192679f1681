"""Conditions, determinism, signals, the camera and the runner's rules."""

import json
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from vtwm.envs.runner import run, traces
from vtwm.envs.sensors import TouchErrors
from vtwm.errors import InputError
from vtwm.experiments import named
from vtwm.sim.rotations import matrices
from vtwm.tasks.conditions import STREAMS, episode_seeds
from vtwm.tasks.lift.builtin import Builtin
from vtwm.tasks.lift.camera import LiftCamera
from vtwm.tasks.lift.conditions import DOMAINS, LiftCondition, condition, conditions
from vtwm.tasks.lift.simulators import Slips, native_reward
from vtwm.tasks.lift.task import Lift

LIFT = Lift()
SEEDS = st.integers(0, 2**32 - 1)


def found(domain, *names):
    return {tuple(getattr(each, name) for name in names) for each in conditions(domain, 300, "train")}


def test_the_domains_have_the_studys_boxes_and_physics():
    usual = set(product((0.06, 0.12, 0.25), (0.6, 0.75, 0.9)))
    # The other three shifted pairs need over 8 N with half the weight in reserve.
    shifted = {(0.3, 0.3), (0.3, 0.4), (0.3, 0.5), (0.4, 0.4), (0.4, 0.5), (0.5, 0.5)}
    seen = {((0.0212, 0.0217, 0.0206),), ((0.026, 0.020, 0.014),), ((0.018, 0.018, 0.030),)}
    new = {((0.030, 0.015, 0.018),), ((0.014, 0.020, 0.038),)}
    for domain, sizes, physics in [
        ("id", seen, usual),
        ("geometry", new, usual),
        ("physics", seen, shifted),
        ("combined", new, shifted),
    ]:
        assert (found(domain, "size"), found(domain, "mass", "friction")) == (sizes, physics)
        assert found(domain, "cap") == {(6,), (12,), (20,)}
    assert found("v1_id", "mass", "friction") == set(product((0.06, 0.12, 0.25, 0.4), (0.35, 0.6, 0.9)))
    assert found("v1_ood", "mass", "friction") == set(product((0.65, 0.9), (0.12, 0.22)))


@given(st.sampled_from([name for name in DOMAINS if not name.startswith("v1")]), SEEDS)
def test_every_object_can_be_lifted_within_the_budget(domain, seed):
    drawn = condition(domain, seed)
    assert 1.35 * drawn.needed_force <= min(8, drawn.cap)
    assert max(map(abs, drawn.xy)) <= 0.018 and max(map(abs, drawn.offset)) <= 0.0035


@given(st.sampled_from(list(DOMAINS)), SEEDS)
def test_a_condition_survives_its_tags(domain, seed):
    drawn = condition(domain, seed)
    assert LiftCondition.from_tags(json.loads(json.dumps(drawn.tags()))) == drawn


@given(SEEDS)
def test_no_two_uses_share_a_seed(seed):
    uses = product(range(len(DOMAINS)), STREAMS, (seed, seed ^ 1))
    spans = sorted((span[0], span[-1]) for span in (episode_seeds(d, 100_000, s, n) for d, s, n in uses))
    assert (np.diff(np.ravel(spans)) > 0).all()


@pytest.mark.parametrize(("domain", "name"), [("broad", "explore"), ("combined", "noisy:reflex")])
def test_an_episode_depends_on_its_seed_alone(domain, name):
    chosen, controller = conditions(domain, 5, "train"), named.controller(LIFT, name)
    together = [each.episode() for each in traces(LIFT, controller, chosen, LIFT.simulator(workers=3))]
    pairs = LIFT.simulator(workers=1)
    pairs.batch_size = 2
    apart = [each.episode() for each in traces(LIFT, controller, chosen[::-1], pairs)][::-1]
    for first, second in zip(together, apart, strict=True):
        np.testing.assert_equal(first.signals(), second.signals())
    assert len({episode.fingerprint() for episode in together}) == 5


def test_stored_actions_replay_exactly_and_from_a_snapshot():
    chosen = conditions("broad", 1, "train")
    episode, simulator = run(LIFT, named.controller(LIFT, "explore"), chosen)[0], Builtin()

    def forces(actions):
        return np.float32([simulator.step(action[None]).force[0] for action in actions])

    simulator.reset(chosen)
    np.testing.assert_array_equal(forces(episode.action[:75]), episode.force[1:76])
    snapshot = simulator.snapshot()
    forces(np.full((5, 7), -1.0))
    simulator.restore(snapshot)
    np.testing.assert_array_equal(forces(episode.action[75:]), episode.force[76:])
    assert episode.force[75:].any()


class Constant:
    needs_camera = True

    def __init__(self, command):
        self.command, self.seen = command, []

    def reset(self, batch_size):
        pass

    def step(self, observation):
        self.seen.append(observation)
        return np.array(self.command)


def test_a_controller_owns_two_numbers_of_actions_44_to_134():
    chosen, controller = [replace(condition("id", 1), grip_rate=0.65)], Constant([[0.01, 7.0]])
    hold = run(LIFT, controller, chosen, camera=True)[0]
    np.testing.assert_array_equal(hold.action[44:135], np.float32([[0, 0, 0.01, 0, 0, 0, 1]] * 91))
    assert (hold.action[:44, 6] == -1).all() and (hold.action[135:, 6] == 0).all()
    np.testing.assert_array_equal([each.image[0] for each in controller.seen], hold.image[:-1])
    np.testing.assert_array_equal([each.action[0] for each in controller.seen[1:]], hold.action[:-1])
    controller.needs_camera = False
    squeeze = run(Lift(lowering="squeeze"), controller, chosen)[0]
    np.testing.assert_array_equal(squeeze.force[:136], hold.force[:136])
    np.testing.assert_allclose(squeeze.action[135:, 6], 0.065)


@pytest.mark.parametrize(("command", "cause"), [([[0, np.nan]], "not finite"), ([0, 0], r"not \(1, 2\)")])
def test_a_bad_command_is_refused(command, cause):
    with pytest.raises(InputError, match=cause):
        run(LIFT, Constant(command), [condition("id", 1)])


def test_touch_errors_reach_the_controller_but_not_the_verdict():
    controller = Constant([[0, 0.5]])
    controller.needs_camera = False
    (clean,) = traces(LIFT, controller, [condition("id", 1)], LIFT.simulator())
    (faulty,) = traces(LIFT, controller, [condition("id", 1)], LIFT.simulator(), errors=TouchErrors(delay=3))
    np.testing.assert_array_equal(faulty.signals["force"], clean.signals["force"])
    sensed = np.array([each.force[0] for each in controller.seen])
    np.testing.assert_array_equal(sensed[153:], sensed[:147])
    assert sensed.any()


def test_an_unknown_shape_is_an_error():
    with pytest.raises(InputError, match="no shape 'sphere'"):
        replace(condition("id", 1), box="sphere")


def test_the_native_reward_stops_paying_at_4_cm():
    hand = np.array([[0, 0, 0.92], [0, 0, 0.82], [0, 0, 0.82], [0, 0, 0.85], [0, 0, 1.0]])
    centre = np.array([[0, 0, 0.82], [0, 0, 0.82], [0, 0, 0.82], [0, 0, 0.85], [0, 0, 1.0]])
    rewards = native_reward(hand, centre, np.array([0, 0, 1, 1, 1]))
    np.testing.assert_allclose(rewards, [0.10596, 0.44444, 0.55556, 1, 1], atol=1e-5)


@pytest.mark.parametrize(
    ("height", "hand", "touched", "dropped"),
    [
        ([0, 3, 10, 10], [0, 3, 10, 10], [1, 1, 1, 1], [0, 0, 0, 0]),
        ([0, 3, 10, 10], [0, 3, 10, 10], [1, 1, 0, 1], [0, 0, 1, 1]),
        ([0, 3, 8.1, 7.9], [0, 3, 10, 10], [1, 1, 1, 1], [0, 0, 0, 1]),
        ([0, 1, 0, 0], [0, 1, 5, 10], [1, 1, 0, 0], [0, 0, 0, 0]),
        ([0, 0, 3, 9], [0, 2.5, 5.5, 11.5], [1, 1, 1, 1], [0, 0, 0, 0]),
    ],
    ids=["held", "let go", "slid 2 cm", "never aloft", "slid on the table"],
)
def test_what_counts_as_a_drop(height, hand, touched, dropped):
    slips, rows = Slips(1), np.array([np.divide(height, 100), np.divide(hand, 100), touched]).T[..., None]
    assert [slips.after(z, hand_z, touching > 0)[1][0] for z, hand_z, touching in rows] == dropped


@given(SEEDS)
def test_rotations_match_scipy(seed):
    rotations = Rotation.random(4, np.random.default_rng(seed))
    np.testing.assert_allclose(matrices(rotations.as_quat()), rotations.as_matrix(), atol=1e-12)


def test_the_camera_has_the_studys_view():
    # From the eye, the target is 0.7592 m away, and the top of the view 22.5° above it.
    pitch = np.arctan2(0.34, 0.48 * np.sqrt(2)) - np.radians(22.5)
    top = [0, 0, 1.24 - 0.48 * np.sqrt(2) * np.tan(pitch)]
    np.testing.assert_allclose(
        LiftCamera().project(np.array([[0, 0, 0.9], top])), [[32, 32], [32, 0]], atol=1e-9
    )


def redness(item, centre):
    """(64, 64): how much of each pixel the object covers, with the hand out of the way."""
    proprio, pose = np.array([[-0.3, 0.2, 1.1, 1, 0, 0, 0, 0.04, -0.04]]), np.array([[*centre, 0, 0, 0, 1]])
    image = LiftCamera().render([item], proprio, pose)[0].astype(float)
    return np.maximum(image[..., 0] - image[..., 1] - 10, 0)


@given(st.sampled_from(["broad", "cylinder"]), SEEDS, st.floats(0.84, 1.0))
def test_the_object_is_drawn_where_it_is_and_as_large(domain, seed, z):
    item = condition(domain, seed)
    centre = np.array([*item.xy, z])
    red = redness(item, centre)
    middle = (np.indices(red.shape) * red).sum(axis=(1, 2))[::-1] / red.sum() + 0.5
    np.testing.assert_allclose(middle, LiftCamera().project(centre), atol=0.8)
    doubled = redness(replace(item, size=tuple(2 * half for half in item.size)), centre)
    assert 3 < doubled.sum() / red.sum() < 5


def test_an_image_tells_nothing_of_mass_or_friction():
    item = condition("id", 3)
    other = replace(item, mass=5.0, friction=0.01, cap=1.0)
    np.testing.assert_array_equal(redness(item, item.start), redness(other, item.start))
