"""A policy in a control loop and as ONNX: the lift's, a made-up robot's and a Gymnasium one's."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest

import vtwm as package
from helpers import ROOT, refusal, vtwm
from vtwm.control.export import as_onnx
from vtwm.control.guard import STATUSES, Guard
from vtwm.control.interface import Interface
from vtwm.control.policy import GuardedController, Policy
from vtwm.control.runtime import Runtime
from vtwm.envs.runner import run
from vtwm.episodes.schema import Layout
from vtwm.episodes.signals import Signal
from vtwm.errors import InputError
from vtwm.experiments import named
from vtwm.tasks.lift import spec
from vtwm.tasks.lift.metrics import outcome
from vtwm.tasks.lift.task import Lift

SAVED = ROOT / "tests" / "fixtures" / "run-v2" / "policy"


@pytest.fixture(scope="module")
def episode():
    return run(Lift(), named.controller(Lift(), "probe"), Lift().conditions("physics", 1, "tuning"))[0]


def readings(episode):
    steps = range(spec.CONTROL_START, spec.CONTROL_END)
    return [{"force": episode.force[step], "proprio": episode.proprio[step]} for step in steps]


def test_the_runtime_gives_the_commands_that_were_executed(episode):
    runtime = package.load("probe")
    commands = [runtime.step(reading) for reading in readings(episode)]
    assert {command.status for command in commands} == {"ok"}
    executed = episode.action[spec.CONTROL_START : spec.CONTROL_END]
    np.testing.assert_allclose([command.action for command in commands], executed, atol=1e-5)
    assert commands[0].closing == pytest.approx(executed[0, 6] * 0.004)


@pytest.mark.parametrize(
    ("fault", "status"),
    [
        ({"force": [np.nan] * 6}, "invalid"),
        ({"proprio": [np.inf] * 9}, "invalid"),
        ({"force": [1e30] * 6}, "invalid"),
        ({"force": [-50, 0, 0] * 2}, "invalid"),
        ({"force": [50, 0, 0] * 2}, "invalid"),
        ({"age": 0.2}, "stale"),
        ({"age": np.nan}, "stale"),
        ({"time": 39 / 20}, "stale"),
        ({"time": np.nan}, "stale"),
    ],
)
def test_a_faulty_reading_holds_and_is_forgotten(fault, status, episode):
    clean, faulty = package.load("probe"), package.load("probe")
    for time, reading in enumerate(readings(episode)):
        if time == 40:
            held = faulty.step(reading | fault)
            assert held.status == status and not held.action.any()
        np.testing.assert_array_equal(
            faulty.step(reading | {"time": time / 20}).action, clean.step(reading).action
        )


def test_a_reading_of_the_wrong_form_names_the_signal():
    runtime = package.load("probe")
    with pytest.raises(InputError, match=r"force must be \(6,\)"):
        runtime.step({"force": [1, 2], "proprio": np.zeros(9)})
    with pytest.raises(InputError, match="force must be an array of numbers"):
        runtime.step({"force": [[1], [2, 3]], "proprio": np.zeros(9)})
    with pytest.raises(InputError, match="age must be a number"):
        runtime.step({"force": np.zeros(6), "proprio": np.zeros(9), "age": "new"})
    with pytest.raises(InputError, match="no proprio"):
        runtime.step({"force": np.zeros(6)})


def test_the_export_acts_as_the_runtime_does(episode, tmp_path, capsys):
    vtwm("export", "probe", "--out", tmp_path / "policy.onnx")
    assert "already exists" in refusal(capsys, "export", "probe", "--out", tmp_path / "policy.onnx")
    assert package.__path__[0].encode() not in (tmp_path / "policy.onnx").read_bytes()
    session, runtime = onnxruntime.InferenceSession(tmp_path / "policy.onnx"), package.load("probe")
    runtime.reset(budget=7)
    state = np.zeros(session.get_inputs()[0].shape, np.float32)
    for step, reading in enumerate(readings(episode)):
        reading |= {"age": np.array(0.5 * (step == 30), np.float32)}
        if step == 50:
            reading["force"] = reading["force"] * np.nan
        action, status, state = session.run(
            None, reading | {"state": state, "budget": np.array(7, np.float32)}
        )
        expected = runtime.step(reading)
        np.testing.assert_allclose(action, expected.action, atol=1e-5)
        assert status == {30: 1, 50: 2}.get(step, 0)
    fast = readings(episode)[0] | {"budget": 7, "age": 0, "period": 0.02}
    inputs, state = {name: np.asarray(value, np.float32) for name, value in fast.items()}, 0 * state
    for _ in range(5):
        action, status, state = session.run(None, inputs | {"state": state})
    assert status == 3 and not action.any()
    assert [each.name for each in session.get_inputs()] == ["state", "force", "proprio", "budget", "age"]


def test_a_run_folder_is_a_controller():
    assert isinstance(controller := named.controller(Lift(), str(SAVED), 6), GuardedController)
    assert outcome(run(Lift(), controller, Lift().conditions("id", 1, "tuning"))[0], 6).success


def test_a_gripper_rate_is_a_speed_at_any_rate(episode):
    usual, fast = (package.load("probe", rate_hz=rate).step(readings(episode)[0]) for rate in (20, 50))
    assert 50 * fast.closing == pytest.approx(20 * usual.closing) and usual.closing > 0


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["prob"], "no such controller"),
        (["reflex"], "probe can be deployed"),
        ([SAVED, "--rate=50"], "keeps the rate_hz"),
        ([SAVED.with_name("wm")], "a policy run is needed"),
        (["script", "--task=wipe", "--stiffness=2000"], "no setting stiffness"),
    ],
)
def test_what_cannot_be_exported_is_refused(words, cause, tmp_path, capsys):
    assert cause in refusal(capsys, "export", *words, "--out", tmp_path / "policy.onnx")
    assert not any(tmp_path.iterdir())


def interface(*signals, rate_hz=None, **fields):
    layout = Layout.of({each.name: each.shape for each in signals}, rate_hz=rate_hz, declared=signals)
    return Interface(layout, **{"command": tuple(range(layout.width("action")))} | fields)


ACTION = Signal("action", (3,), role="action")
GYM = interface(Signal("action", (2,), role="action"), Signal("observation", (2,)), low=(-2, 1), high=(2, 5))
ROBOT = interface(
    ACTION,
    Signal("force", (2,), "N"),
    Signal("proprio", (1,)),
    Signal("pad", (2, 2, 3)),
    Signal("view", (4, 6, 3), kind="camera"),
    rate_hz=20,
    command=(0, 2),
    budget=8.0,
    free_steps=4,
    low=-50,
    high=50,
)


class Echo(Policy):
    """Commands its first signal as it sees it, plus a `wobble` at every second step."""

    state_size = 2

    def __init__(self, interface, wobble=0.0):
        super().__init__(Guard(interface), interface.layout.observed)
        self.wobble = wobble

    def observe(self, state, reading):
        return reading[self.reads[0]].abs().copysign(reading[self.reads[0]])  # as learned policies do

    def act(self, state, step, budget):
        return state + self.wobble * (step % 2)[:, None]


def sensed(force, step=0, frame=None):
    """A robot that moves steadily, and whose picture follows it."""
    view = np.zeros((4, 6, 3), np.uint8)
    view[1, 2, 0] = step if frame is None else frame
    return {"force": force, "proprio": [step / 100], "pad": np.ones((2, 2, 3)), "view": view}


def commands(forces, wobble=0.0, interface=ROBOT):
    runtime = Runtime(Echo(interface, wobble))
    return [runtime.step(sensed(force, step)) for step, force in enumerate(forces)]


def test_a_gymnasium_policy_has_its_own_range_and_no_rate():
    runtime = Runtime(Echo(GYM))
    for step in range(30):
        action, status = runtime.step({"observation": [-7, 3], "time": 9.0 * step, "age": 60})
        assert status == "ok" and action.tolist() == [-2, 3]
    action, status = runtime.step({"observation": [np.nan, 3]})
    assert status == "invalid" and action.tolist() == [0, 1]


@pytest.mark.parametrize("name", ["budget", "age", "time", "period", "status"])
def test_a_signal_cannot_have_a_name_of_the_runtimes(name):
    with pytest.raises(InputError, match=f"signal named {name}"):
        Echo(interface(ACTION, Signal(name, (2,))))


def test_an_offset_is_tared_and_contact_at_the_start_is_not():
    offset = np.array([0.25, -0.5])
    assert commands([offset] * 5 + [offset + 2])[-1].action.tolist() == [2, 0, 2]
    assert commands([[3, 0]] * 6)[-1].action.tolist() == [3, 0, 0]
    assert commands([offset] * 2 + [offset + 2] * 4)[-1].action.tolist() == [2, 0, 2]


def test_force_is_out_of_range_only_where_there_is_a_budget():
    assert [each.status for each in commands([[0, 0], [0, -41], [0, -39]])] == ["ok", "invalid", "ok"]
    assert commands([[0, -41]], interface=replace(ROBOT, budget=None))[0].status == "ok"


NOISE = list(np.random.default_rng(0).normal(0, 0.05, (20, 2)))
PRESSING = [[0, 0]] * 5 + [[2, 0], [2.001, 0]]


@pytest.mark.parametrize(
    ("forces", "wobble", "status"),
    [
        (NOISE + NOISE[-1:] * 5, 0, "frozen"),
        (NOISE + NOISE[-1:] * 5 + NOISE[:1], 0, "ok"),
        (list(np.repeat(NOISE, [1] * 5 + [3] * 15, axis=0)), 0, "ok"),
        (PRESSING + PRESSING[-1:] * 6, 5, "frozen"),
        (PRESSING + PRESSING[-1:] * 40, 0, "ok"),
        (PRESSING + PRESSING[:1] * 40, 5, "ok"),
    ],
    ids=["noise stops", "noise returns", "slow sensor", "driven", "steady push", "free space"],
)
def test_a_force_that_repeats_itself_is_frozen_only_if_it_should_have_changed(forces, wobble, status):
    assert commands(forces, wobble)[-1].status == status


@pytest.mark.parametrize(
    ("step", "frame", "status"),
    [
        (lambda t: t, lambda t: min(t, 20), "frozen"),
        (lambda t: min(t, 22), lambda t: min(t, 20), "ok"),
        (lambda t: t, lambda t: t // 3, "ok"),
    ],
    ids=["moving", "stopped", "slow camera"],
)
def test_a_picture_that_repeats_itself_is_frozen_only_while_the_robot_moves(step, frame, status):
    runtime = Runtime(Echo(ROBOT))
    assert [runtime.step(sensed([0, 0], step(t), frame(t))).status for t in range(60)][-1] == status


@pytest.mark.parametrize("robot", [GYM, ROBOT], ids=["gym", "robot"])
def test_any_policy_exports_with_its_guard(robot):
    policy = Echo(robot)
    session, runtime = onnxruntime.InferenceSession(as_onnx(policy).SerializeToString()), Runtime(policy)
    required = [each.name for each in session.get_inputs()]
    assert required == ["state", *policy.reads, *["budget", "age"] * (robot is ROBOT)]
    state, statuses = np.zeros(session.get_inputs()[0].shape, np.float32), set()
    for step, force in enumerate([*NOISE, [np.nan, 0], *NOISE]):
        given = sensed(force, step, min(step, 25)) | {
            "observation": force,
            "budget": 8,
            "age": 0,
            "state": state,
        }
        inputs = {
            name: np.asarray(given[name], np.uint8 if name == "view" else np.float32) for name in required
        }
        action, code, state = session.run(None, inputs)
        expected = runtime.step(given)
        np.testing.assert_allclose(action, expected.action, atol=1e-6)
        assert STATUSES[code] == expected.status
        statuses.add(expected.status)
    assert statuses == {"ok", "invalid", *["frozen"] * (robot is ROBOT)}
