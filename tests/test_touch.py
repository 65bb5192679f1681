"""Taxels and gels against sums, centres of pressure, Hertz's contact and a direct elastic solution."""

from dataclasses import replace

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st

from helpers import refusal, vtwm
from shrunk import TRAINING
from vtwm.control.noisy import Still
from vtwm.envs.making import make
from vtwm.envs.runner import traces
from vtwm.envs.sensors import TouchErrors
from vtwm.episodes.schema import Layout
from vtwm.episodes.store import Store
from vtwm.errors import InputError
from vtwm.experiments import named
from vtwm.experiments.pad_presses import press_of
from vtwm.gelsight import synthetic
from vtwm.gelsight.estimated import Estimated
from vtwm.tasks.registry import load_task
from vtwm.touch import optics
from vtwm.touch.gel import GelCameras, deformation
from vtwm.touch.pads import DOME, Contacts, Pads, Patches
from vtwm.touch.taxels import taxels

PLACES = np.array([-6, -2, 2, 6])
"""mm, of the taxels."""
REALISTIC = TouchErrors(realistic=True)


def patch(load, budget=8, **contact):
    return Patches.of(np.float32(load), Contacts(**contact).packed(()), budget)


def grid(load, **contact):
    return taxels(np.float32(load), patch(load, **contact))


def executed(touch, errors=None, count=3, first=0):
    task = load_task("lift", touch=touch)
    conditions = task.conditions("id", count, "tuning")[first:]
    return list(traces(task, named.controller(task, "script"), conditions, task.simulator(), errors))


def numbers(low, high, count):
    return st.tuples(*[st.floats(low, high)] * count)


@given(numbers(-30, 30, 3), numbers(-0.03, 0.03, 2), numbers(-100, 2000, 2), st.floats(0, 2))
def test_taxels_sum_to_any_load_and_push_as_it_does(load, centre, curvature, friction):
    found = grid(load, centre=centre, curvature=curvature, friction=friction)
    assert found.sum(axis=(0, 1)) == pytest.approx(load, abs=1e-3)
    assert (found[..., 0] * np.sign(load[0]) > -1e-5).all()


@given(numbers(-0.003, 0.003, 2), st.floats(0.1, 3))
def test_the_centre_of_pressure_is_the_contacts(centre, normal):
    shares = grid([normal, 0, 0], centre=centre)[..., 0] / normal
    found = -shares.sum(axis=1) @ PLACES, shares.sum(axis=0) @ PLACES
    assert found == pytest.approx(1000 * np.array(centre), abs=0.25)


def test_taxels_follow_hertz_under_their_skin():
    radius = np.hypot(np.cbrt(3 * 4 * 20 * (1 - 0.48**2) / (4 * 0.3)), 3)
    y, x = (np.indices((400, 400)) - 199.5) * 0.04
    pressure = np.sqrt(np.maximum(radius**2 - x**2 - y**2, 0)).reshape(4, 100, 4, 100).sum(axis=(1, 3))
    assert grid([4, 0, 0])[..., 0] == pytest.approx(4 * pressure / pressure.sum(), abs=0.05)
    upright = grid([4, 0, 0], curvature=(0, 100))[..., 0]
    assert upright[0].sum() > 1.5 * upright[:, 0].sum()


def test_shear_is_on_the_rim_until_the_whole_patch_slips():
    stuck, sliding = (grid([4, 1, 0], friction=friction) for friction in (1.0, 0.25))
    assert sliding[..., 1] == pytest.approx(sliding[..., 0] / 4, abs=1e-5)
    assert stuck[1, 1, 1] < 0.9 * sliding[1, 1, 1]


@given(numbers(-50, 50, 3))
def test_two_pads_balance_a_wrists_force_and_never_pull(force):
    pads, force = Pads("taxels", 3, (), 10.0), np.array(force)
    left, right = loads = pads.loads(force)
    assert [left[0] - right[0], left[2] + right[2], left[1] + right[1]] == pytest.approx(force, abs=1e-9)
    assert loads[:, 0].min() >= 0 and pads.force(loads) == pytest.approx(force, abs=1e-9)
    assert pads.loads(0 * force).tolist() == [[10, 0, 0]] * 2


@pytest.mark.parametrize(("normal", "curvature"), [(0.7, (0, 0)), (6, (0, 0)), (3, (10, 70))])
def test_the_gels_table_agrees_with_a_direct_solution(normal, curvature):
    along_y, along_x = (np.array(curvature) + 1 / DOME) / 1000
    gap = (along_y * (synthetic.Y + 1.3) ** 2 + along_x * (synthetic.X - 0.8) ** 2) / 2
    depth, slide = synthetic.deform(gap, np.array([normal]), np.array([0.5 * normal]))
    slopes, (down, right) = deformation(
        patch([normal, 0.5 * normal, 0], centre=(0.0013, 0.0008), curvature=curvature)
    )
    for found, true in zip(slopes, np.gradient(depth, optics.PIXEL, axis=(1, 2)), strict=True):
        assert np.linalg.norm(found - true[synthetic.VIEW]) < 0.12 * np.linalg.norm(true)
    moved = slide[:, optics.MARKER_ROWS, optics.MARKER_COLUMNS]
    assert down == pytest.approx(moved, abs=0.06 * float(moved.max())) and not right.any()


def test_markers_in_the_image_follow_the_objects_drag():
    def middle_marker(load):
        """Pixels down and to the right."""
        darkness = 255.0 * 3 - GelCameras([None])(patch(load), 0)[0, 29:36, 21:28].sum(axis=2)
        weights = np.maximum(darkness - (darkness.max() + darkness.min()) / 2, 0)
        return (np.indices(weights.shape) * weights).sum(axis=(1, 2)) / weights.sum() - 3

    assert middle_marker([5, 0, 0]) == pytest.approx([0, 0], abs=0.1)
    # A pad that carries an object is dragged down; one that pushes it to the right, to the left.
    for load, direction in (([5, 1.5, 0], [1, 0]), ([5, 0, 1.5], [0, -1])):
        shift = np.hypot(*(each[0, 4, 3] for each in deformation(patch(load))[1])) / optics.PIXEL
        assert shift > 0.8 and middle_marker(load) == pytest.approx(shift * np.array(direction), abs=0.2)


def test_a_task_with_twice_the_budget_has_gels_twice_as_stiff():
    camera = GelCameras([None])
    assert (camera(patch([3, 1, 0]), 0) == camera(patch([6, 2, 0], budget=16), 0)).all()


def test_the_lifts_contacts_follow_the_objects_shape_and_place():
    task = load_task("lift")
    box = replace(task.condition("id", 0), box="box", size=(0.02, 0.02, 0.02))

    def contacts(condition, place):
        """The fingers point down and close along y, with their pads' middles at the origin."""
        proprio = np.array([[0, 0, -0.0036, 1, 0, 0, 0, 0.02, -0.02]])
        found = task.contacts([condition])(
            {"proprio": proprio, "object_pose": np.array([[*place, 0, 0, 0, 1]])}
        )
        return found.packed((1, 2))[0]

    assert contacts(box, [0.005, 0, 0.005])[:, :4] == pytest.approx(np.zeros((2, 4)), abs=1e-5)
    # Its top edge is 2 mm above the middle, and the patch reached 6 mm below it.
    sunk = contacts(box, [0, 0, -0.018])
    assert sunk[:, :2] == pytest.approx(np.array([[-0.002, 0]] * 2), abs=1e-5) and (sunk[:, 2] > 10).all()
    # Two curved bodies touch on the line between their centres.
    round_ = contacts(replace(box, box="cylinder"), [0.004, 0, 0])
    assert round_[:, :4] == pytest.approx(np.array([[0, 0.002, 0, 50]] * 2), abs=1e-4)


@pytest.mark.parametrize("errors", [None, REALISTIC], ids=["ideal", "realistic"])
def test_pads_leave_an_episode_as_it_is_and_taxels_sum_to_the_sensed_force(errors):
    for plain, felt in zip(executed("force", errors), executed("taxels", errors), strict=True):
        assert all((felt.sensed[name] == values).all() for name, values in plain.sensed.items())
        sums = [felt.sensed[f"{pad}_taxels"].sum(axis=(1, 2)) for pad in ("left", "right")]
        assert np.hstack(sums) == pytest.approx(plain.sensed["force"], abs=1e-4)
        assert felt.sensed["left_taxels"][:40].any() == bool(errors)


@pytest.mark.parametrize("touch", ["taxels", "gel"])
def test_an_episodes_errors_depend_on_its_seed_alone(touch):
    (other, among), (alone,) = executed(touch, REALISTIC, 2), executed(touch, REALISTIC, 2, first=1)
    name = f"right_{touch}"
    assert (among.sensed[name] == alone.sensed[name]).all()
    assert (among.sensed[name][0] != other.sensed[name][0]).mean() > 0.8


def test_gels_arrive_late_and_hide_the_force_which_is_still_stored():
    (prompt,), (late,) = executed("gel", count=1), executed("gel", TouchErrors(delay=2), 1)
    assert (late.sensed["left_gel"][2:] == prompt.sensed["left_gel"][:-2]).all()
    assert set(late.sensed) == {"proprio", "left_gel", "right_gel"}
    assert (late.episode().force == prompt.signals["force"]).all() and late.episode().force.max() > 1


@pytest.mark.parametrize(("task", "touch"), [("insert", "gel"), ("wipe", "taxels")])
def test_any_task_has_pads_as_gymnasium_wants_them(task, touch):
    env = make(task, touch=touch, camera=False, sensors="realistic")
    check_env(env, skip_render_check=True)
    assert f"left_{touch}" in env.observation_space.spaces


def test_what_pads_cannot_show_is_refused():
    with pytest.raises(InputError, match="no touch 'skin'"):
        load_task("lift", touch="skin")
    with pytest.raises(InputError, match="up to three channels"):
        Pads("gel", 6, (), 8.0).loads(np.zeros(6))


@pytest.mark.parametrize("touch", ["taxels", "gel"])
def test_a_layout_with_pads_has_no_mirror(touch):
    layout = load_task("lift", touch=touch).layout
    assert not layout.symmetries.mirror and layout.symmetries.relative
    guessed = Layout.of(layout.shapes, layout.normals, declared=layout.signals.values(), task="lift")
    assert not guessed.symmetries.mirror


def test_presses_are_labelled_as_synthetic_ones_and_estimates_come_back_as_the_tasks_force():
    task = load_task("lift")
    (trace,) = executed("force", count=1)
    trace.signals["force"][1:] = [4, 1, 0.5] * 2
    label = press_of(trace).force[-1]
    assert label.tolist() == [-0.5, 1, 4]  # the markers move left and down

    class Oracle:
        def estimate(self, images, rests):
            return np.tile(label, (len(images), 1))

    fed = Estimated(Still(2), Oracle(), replace(task, touch="gel").pads)
    fed.reset(1)
    assert fed.force(np.zeros((1, 2, 64, 48, 3), np.uint8)).tolist() == [[4, 1, 0.5] * 2]


def test_a_trained_estimator_drives_a_collection(tmp_path, capsys, undrawn):
    presses, run, data = tmp_path / "presses", tmp_path / "run", tmp_path / "data"
    vtwm("gelsight", "synthetic", "--task=lift", "--presses=12", "--out", presses)
    vtwm(
        "gelsight",
        "fit",
        "--data.root",
        presses,
        "--run_dir",
        run,
        *TRAINING,
        "--trainer.limit_train_batches=50",
        "--trainer.max_epochs=3",
    )
    collect = [
        "collect",
        "--touch=gel",
        "--episodes=1",
        "--no-camera",
        "--controller=feedback",
        "--out",
        data,
    ]
    assert "--estimator" in refusal(capsys, *collect)
    assert "--touch gel" in refusal(capsys, *collect, "--touch=force", "--estimator", run)
    assert "pads of wipe" in refusal(capsys, *collect, "--task=wipe", "--estimator", run)
    vtwm(*collect, "--estimator", run)
    store = Store(data)
    task = load_task("lift")
    (true,) = traces(
        task, named.controller(task, "feedback"), task.conditions("id", 1, "train"), task.simulator()
    )
    grip, wanted = store.read(store.splits["train"][0]).force[120, 0], true.signals["force"][120, 0]
    assert grip != wanted and grip == pytest.approx(wanted, rel=0.35)
    assert store.layout.signals["force"].role == "target"
