"""The wipe's physics against closed forms, its band, and its controllers."""

import numpy as np
import onnxruntime
import pytest

from vtwm.control.export import as_onnx
from vtwm.control.guard import Guarded
from vtwm.control.policy import GuardedController
from vtwm.envs.runner import traces
from vtwm.envs.sensors import TouchErrors
from vtwm.envs.vector import TaskEnv
from vtwm.tasks.conditions import Drawn
from vtwm.tasks.wipe import scene
from vtwm.tasks.wipe.task import LEAST_PRESS, Wipe

TASK = Wipe()
STRIDE = np.array(scene.SPEEDS) / TASK.rate_hz
GAP = 0.005


def surface(stiffness=1500, friction=0.5, slope=0):
    """It rises along x, by `slope` degrees, under a straight stain."""
    plain = {"uphill": 0, "gap": GAP, "heading": 0, "bend": 0, "wavelength": 1, "phase": 0}
    return Drawn(
        seed=0, domain="id", stiffness=stiffness, friction=friction, slope=np.radians(slope), **plain
    )


def in_series(stiffness):
    return 1 / (1 / stiffness + 1 / scene.ARM_STIFFNESS)


def directions(condition):
    """The normal, and the way uphill."""
    sin, cos = np.sin(condition.slope), np.cos(condition.slope)
    return np.array([-sin, 0, cos]), np.array([cos, 0, sin])


def pressed(condition, force, camera=False):
    """An environment in which the motors have gone as far along the normal as `force` N needs."""
    env = TaskEnv(TASK, 1, TASK.simulator(workers=1), camera)
    env.reset(options={"conditions": [condition]})
    depth = GAP + force / in_series(condition.stiffness)
    move(env, -depth * directions(condition)[0], 15)
    move(env, np.zeros(3), TASK.touchdown - 15)
    return env


def move(env, way, steps):
    """The observation and info after going `way` m."""
    for _ in range(steps):
        observation, *_, info = env.step([np.divide(way, steps) / STRIDE])
    return {name: values[0] for name, values in (observation | info).items()}


def executed(name, conditions, workers=1, **options):
    controller = GuardedController(TASK.controllers()[name](TASK.budget))
    simulator = TASK.simulator(workers=workers)
    return list(traces(TASK, controller, conditions, simulator, TouchErrors(realistic=True), **options))


@pytest.mark.parametrize("stiffness", [450, 1500, 4500])
@pytest.mark.parametrize("slope", [0, 20])
def test_arm_and_surface_are_springs_in_series(stiffness, slope):
    condition = surface(stiffness, slope=slope)
    now = move(pressed(condition, 6), np.zeros(3), 1)
    assert now["force"] == pytest.approx(6 * directions(condition)[0], abs=0.01)
    assert [*now["press"], *now["peak"]] == pytest.approx([6, 6], abs=0.01)


@pytest.mark.parametrize(("friction", "slope", "speed"), [(0.15, 0, 0.07), (0.85, 0, 0.02), (0.5, 20, -0.07)])
def test_sliding_friction_is_coulombs_at_any_speed(friction, slope, speed):
    condition = surface(friction=friction, slope=slope)
    normal, uphill = directions(condition)
    now = move(pressed(condition, 5), speed * uphill / 2, 10)
    assert now["force"] == pytest.approx(5 * (normal - np.sign(speed) * friction * uphill), abs=0.02)
    assert [*now["press"], *now["peak"]] == pytest.approx([5, 5 * np.hypot(1, friction)], abs=0.02)


def test_a_level_stroke_up_a_slope_presses_harder_by_the_rise():
    env = pressed(surface(slope=10), 4)
    move(env, [0.015, 0, 0], 10)
    expected = 4 + in_series(1500) * 0.015 * np.sin(np.radians(10))
    assert move(env, np.zeros(3), 4)["press"] == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(("force", "dip"), [(6.8, -0.0016), (5.5, 0.0013)], ids=["upper", "lower"])
def test_the_band_holds_between_observations(force, dip):
    """The tool trails its motors, so after a jerk and its reverse the extreme comes inside a step."""
    env = pressed(surface(4000), force)
    seen = [move(env, [0, 0, way], 1) for way in (dip, -dip, 0)]
    assert all(LEAST_PRESS < now["force"][2] < TASK.budget for now in seen)
    assert [now["violated"] for now in seen] == [False, True, True]


def test_the_lower_edge_holds_from_touchdown_on():
    env = TaskEnv(TASK, 1, TASK.simulator(workers=1))
    env.reset(options={"conditions": [surface()]})
    assert not move(env, np.zeros(3), 20)["violated"]
    assert move(env, np.zeros(3), 1)["violated"]


@pytest.mark.parametrize(
    ("force", "aside", "wiped"), [(3.2, 0, 12), (2.8, 0, 0), (3.2, 0.007, 11), (3.2, 0.009, 2)]
)
def test_the_stain_goes_where_it_is_pressed_hard_enough(force, aside, wiped):
    """Spots lie every 6 mm, and go within 8 mm of the tool. It stops at 61 mm; two go at touchdown."""
    env = pressed(surface(friction=0.15), force, camera=True)
    move(env, [0, aside, 0], 5)
    now = move(env, [0.061, 0, 0], 20)
    assert now["wiped"] * scene.SPOTS == pytest.approx(wiped)
    assert now["offset"] == pytest.approx(aside, abs=2e-4)
    red = now["image"][..., 0] > 2.0 * now["image"][..., 1]
    assert red[:, -1].any()
    assert red[:, 0].any() == (wiped < 11)


def test_nothing_can_touch_during_the_free_steps():
    conditions = TASK.conditions("broad", 32, "tuning")
    for condition in conditions:
        condition.gap, condition.slope = 0.0045, np.radians(20)
    env = TaskEnv(TASK, len(conditions), TASK.simulator(workers=1))
    env.reset(options={"conditions": conditions})
    for _ in range(TASK.free_steps - 1):
        *_, info = env.step([-np.sign(scene.axes(condition)[2]) for condition in conditions])
    assert not info["peak"].any()


def test_the_reward_pays_for_progress_and_costs_near_either_edge():
    def rewards(press, peak, wiped):
        row = {"press": press, "peak": peak, "wiped": np.reshape(wiped, (-1, 1)), "offset": 0}
        signals = {name: np.full((1, 30, 1), value, float) for name, value in row.items()}
        return TASK.reward(signals, np.full((1, 1), TASK.budget))[0]

    still, wiping, done = (rewards(6, 7, wiped)[-1] for wiped in (0.5, np.linspace(0, 0.5, 30), 1))
    assert 0 < still < wiping < done == 1
    for near, outside in [((3.5, 4), (2.9, 4)), ((8, 9), (8, 10.1))]:
        assert 0 < rewards(*near, 1)[-1] < 1
        assert rewards(*outside, 1).min() < -5


def test_an_episode_depends_on_neither_its_batch_nor_the_threads():
    conditions = TASK.conditions("broad", 3, "tuning")
    actions = np.random.default_rng(0).normal([0.2, 0, -0.5], 0.3, (30, 3, 3))

    def signals(rows, workers):
        env = TaskEnv(TASK, len(conditions[rows]), TASK.simulator(workers=workers), camera=True)
        env.reset(options={"conditions": conditions[rows]})
        last = [env.step(action[rows])[0] for action in actions][-1]
        return {name: values[-1] for name, values in (last | env.signals).items()}

    alone = signals(slice(2, 3), 1)
    assert alone["wiped"].any()
    np.testing.assert_equal(signals(slice(3), 2), alone)


def test_the_script_fails_by_force_where_tuned_feedback_succeeds():
    conditions = [each for domain in TASK.test_domains for each in TASK.conditions(domain, 12, "test")]
    script, tuned = ([t.outcome() for t in executed(n, conditions)] for n in ("script", "tuned-feedback"))
    assert all(each["success"] for each in tuned)
    assert 0.1 <= np.mean([each["success"] for each in script]) <= 0.5
    assert all(each["success"] or each["violated"] for each in script)


def test_an_onnx_file_repeats_tuned_feedbacks_episode():
    [trace] = executed("tuned-feedback", TASK.conditions("id", 1, "test"), camera=True)
    policy = TASK.controllers()["tuned-feedback"](TASK.budget)
    session = onnxruntime.InferenceSession(as_onnx(policy).SerializeToString())
    state = np.zeros(Guarded(policy).state_size, np.float32)
    fixed = {"budget": np.array(TASK.budget, np.float32), "age": np.zeros((), np.float32)}
    for step, expected in enumerate(trace.signals["action"][1:]):
        reading = {name: trace.sensed[name][step] for name in policy.reads}
        action, _, state = session.run(None, {"state": state} | reading | fixed)
        assert action == pytest.approx(expected, abs=0.01)
