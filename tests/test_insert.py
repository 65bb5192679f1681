"""The insertion's physics against closed forms, and its need of both senses."""

import math

import numpy as np
import onnxruntime
import pytest
import torch

from vtwm.control.guard import Guarded
from vtwm.control.policy import GuardedController
from vtwm.envs.runner import traces
from vtwm.envs.sensors import TouchErrors
from vtwm.errors import InputError
from vtwm.experiments import named
from vtwm.tasks.conditions import Drawn
from vtwm.tasks.insert import scene
from vtwm.tasks.insert.feedback import TUNED, Feedback, locate
from vtwm.tasks.insert.task import STOP, Insert

TASK = Insert()
STRIDE = scene.SPEED / TASK.rate_hz
DENT = 0.0002
"""m, the most by which surfaces yield under the budget."""
shapes = pytest.mark.parametrize("shape", scene.SHAPES)


def condition(x=0.0, z=-0.001, **changes):
    """The hole is `x` m to the side of the peg, and the surface at `z`."""
    usual = {"width": 0.016, "clearance": 0.001, "slope": math.radians(50), "yaw": 0.0, "friction": 0.3}
    usual |= {"stiffness": 1.0, "shape": "round", "hole": (x, 0.0, z), "mount_error": (0.0, 0.0, 0.0)}
    return Drawn(seed=0, domain="id", **usual | changes)


def moved(one, *moves):
    """The signals (T, ...) under moves of (command, steps)."""
    simulator = TASK.simulator(workers=1)
    simulator.reset([one])
    rows = [simulator.step(np.array([command], float)) for command, steps in moves for _ in range(steps)]
    return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}


def successes(controller, domain="id", count=24):
    conditions, errors = TASK.conditions(domain, count, "tuning"), TouchErrors(realistic=True)
    outcomes = [each.outcome() for each in traces(TASK, controller, conditions, TASK.simulator(), errors)]
    return {name: np.mean([each[name] for each in outcomes]) for name in ("success", "violated")}


@shapes
@pytest.mark.parametrize("stiffness", [0.8, 1.5])
def test_pressing_on_the_surface_follows_hookes_law(shape, stiffness):
    seen = moved(condition(0.03, shape=shape, stiffness=stiffness), ((0, 0, -0.5), 2), ((0, 0, 0), 4))
    assert seen["proprio"][-1] == pytest.approx([0, 0, -STRIDE], abs=1e-5)
    dent = seen["depth"][-1, 0]
    assert 0 < dent < DENT
    spring = stiffness * scene.AXIAL * (STRIDE - 0.001 - dent)
    assert seen["force"][-1] == pytest.approx([0, 0, spring], abs=0.02)


@shapes
@pytest.mark.parametrize(("slope", "friction"), [(60, 0.1), (50, 0.3), (42, 0.6)])
def test_a_peg_that_slides_down_the_chamfer_is_pushed_along_the_friction_cones_edge(shape, slope, friction):
    one = condition(0.005, shape=shape, slope=math.radians(slope), friction=friction)
    x, y, z = moved(one, ((0, 0, -0.1), 18))["force"][-1]
    assert z > 2
    assert math.atan2(x, z) == pytest.approx(math.radians(slope) - math.atan(friction), abs=0.01)
    assert abs(y) < 0.02 * z


@shapes
def test_the_peg_jams_on_a_chamfer_whose_normal_is_inside_the_friction_cone(shape):
    def slid(friction):
        one = condition(0.005, shape=shape, slope=math.radians(30), friction=friction)
        return moved(one, ((0, 0, -0.1), 22))["offset"][-1, 0] + 0.005

    assert slid(1.1 * math.tan(math.radians(30))) < 5e-5
    assert slid(0.5 * math.tan(math.radians(30))) > 5e-4


@shapes
@pytest.mark.parametrize("clearance", [0.0005, 0.0012])
def test_the_peg_enters_untouched_only_within_half_the_clearance(shape, clearance):
    def hardest(share):
        one = condition(share * clearance / 2, shape=shape, clearance=clearance)
        seen = moved(one, ((0, 0, -0.5), 11))
        assert seen["depth"][-1] > scene.GOAL
        return seen["peak"][2:].max()

    assert hardest(0.95) < 0.01
    assert hardest(1.5) > 0.15


@shapes
def test_a_misaligned_peg_drags_in_the_bore_by_coulombs_law(shape):
    x, _, z = moved(condition(0.002, shape=shape), ((0, 0, -0.25), 22))["force"][-6:].T
    assert 0.0015 - DENT < x.mean() / scene.LATERAL < 0.0015
    assert x.std() < 0.02
    assert z == pytest.approx(0.3 * x, rel=0.02)


def test_the_peak_is_the_largest_force_at_any_physics_step():
    """At 400 Hz, every physics step is observed."""
    actions = [(0, 0, -1), (0, 0, -1), (0, 0, 1), (0.5, 0, -1)]
    coarse = moved(condition(0.004), *((action, 1) for action in actions))
    fine = Insert(rate_hz=400).simulator(workers=1)
    fine.reset([condition(0.004)])
    forces = [[fine.step(np.array([action], float))["force"][0] for _ in range(20)] for action in actions]
    np.testing.assert_allclose(coarse["peak"][:, 0], np.linalg.norm(forces, axis=2).max(axis=1), rtol=1e-9)
    assert coarse["peak"][2, 0] > np.linalg.norm(coarse["force"][2]) + 1


def test_the_protective_stop_bounds_the_force_and_lets_the_hand_retreat():
    seen = moved(condition(0.03), ((0, 0, -1), 20), ((0, 0, 1), 6))
    assert STOP < seen["peak"].max() < STOP + 1.3 * scene.AXIAL * STRIDE
    assert abs(seen["force"][-1]).max() < 0.01


@pytest.mark.parametrize("rate", [10, 20, 50])
def test_nothing_can_be_touched_in_the_free_steps(rate):
    task = Insert(rate_hz=rate)
    highest = max(each.hole[2] for each in task.conditions("broad", 300, "tuning"))
    assert (task.free_steps - 1) * scene.SPEED / rate < -highest


def test_the_camera_finds_the_hole_but_for_its_mounting_error():
    conditions = TASK.conditions("broad", 64, "tuning")
    images = TASK.camera(conditions)({"qpos": np.zeros((64, 6))})["image"]
    hole, error = (
        1000 * np.array([getattr(c, name) for c in conditions]) for name in ("hole", "mount_error")
    )
    assert (abs(locate(torch.from_numpy(images)).numpy() + error - hole).max(axis=0) < [1, 1, 4]).all()
    assert (np.linalg.norm(error[:, :2], axis=1) > [1000 * c.clearance for c in conditions]).all()


def test_no_image_can_reveal_the_mounting_error():
    shifted = condition(0.003, -0.02, mount_error=(0.003, 0, 0))
    draw = TASK.camera([condition(0, -0.02), shifted])
    for height in (0, -0.02, -0.04):
        first, second = draw({"qpos": np.tile([0.001, 0.002, height, 0, 0, 0], (2, 1))})["image"]
        np.testing.assert_array_equal(first, second)


def test_the_controllers_rank_as_they_should_and_need_both_senses():
    assert successes(named.controller(TASK, "tuned-feedback"))["success"] > 0.9
    script = successes(named.controller(TASK, "script"))
    assert 0.1 < script["success"] < 0.7
    assert script["violated"] > 0.8 * (1 - script["success"])
    for lacking in (TUNED._replace(touch=1e6), TUNED._replace(aim=0, funnel=0)):
        assert successes(GuardedController(Feedback(TASK.guard(), lacking)))["success"] < 0.4


def test_an_episode_depends_on_neither_batch_nor_threads():
    conditions = TASK.conditions("broad", 4, "tuning")

    def last(chosen, workers):
        controller, errors = named.controller(TASK, "explore"), TouchErrors(realistic=True)
        return list(traces(TASK, controller, chosen, TASK.simulator(workers=workers), errors, camera=True))[
            -1
        ]

    together, alone = last(conditions, 2), last(conditions[-1:], 1)
    assert (np.diff((alone.signals["peak"][:, 0] > 2).astype(int)) == 1).sum() >= 2
    for name, values in (alone.signals | alone.sensed).items():
        np.testing.assert_array_equal(values, (together.signals | together.sensed)[name])


def test_the_reward_rises_to_one_at_the_goal_and_costs_from_75_percent_of_the_budget():
    depth = np.array([-0.03, -0.01, 0, 0.01, 0.02, 0.02, 0.02, 0.02])[None, :, None]
    peak = np.array([0, 0, 0, 0, 0, 7.5, 8.75, 10.001])[None, :, None]
    reward = TASK.reward({"depth": depth, "offset": np.zeros((1, 8, 2)), "peak": peak}, np.array([[10.0]]))[0]
    assert reward[0] > 0
    assert (np.diff(reward[:5]) > 0).all()
    assert reward[4:] == pytest.approx([1, 1, 0.5, -11], abs=0.001)


def test_an_unknown_shape_is_refused():
    with pytest.raises(InputError, match="round or square, not 'star'"):
        TASK.scene(condition(shape="star"))


@pytest.mark.filterwarnings("ignore")
def test_the_exported_controller_repeats_an_episodes_actions():
    policy = TASK.controllers()["tuned-feedback"](TASK.budget)
    conditions = TASK.conditions("id", 1, "tuning")
    (trace,) = traces(TASK, GuardedController(policy), conditions, TASK.simulator(), camera=True)
    guarded = Guarded(policy).eval()
    state, timing = torch.zeros(1, guarded.state_size), [torch.tensor([x]) for x in (TASK.budget, 0.0, 0.05)]
    first = {name: torch.from_numpy(trace.sensed[name][:1]) for name in policy.reads}
    program = torch.onnx.export(guarded, (state, first, *timing), verbose=False)
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    for step in range(TASK.steps):
        inputs = [state, *(trace.sensed[name][[step]] for name in policy.reads), *timing]
        feed = {each.name: np.asarray(x) for each, x in zip(session.get_inputs(), inputs, strict=True)}
        action, _, state = session.run(None, feed)
        np.testing.assert_allclose(action[0], trace.signals["action"][step + 1], atol=1e-3)
