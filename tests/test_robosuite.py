"""robosuite behind the simulator interface: once for real, and with workers that fail."""

import json

import h5py
import numpy as np
import pytest

from helpers import SHARED, refusal
from vtwm.envs.runner import opened, run, traces
from vtwm.errors import InputError
from vtwm.experiments import named
from vtwm.sim.base import SimulatorError
from vtwm.tasks.lift import panda, spec
from vtwm.tasks.lift.conditions import BOXES, LiftCondition
from vtwm.tasks.lift.metrics import outcome
from vtwm.tasks.lift.task import Lift

LIFT = Lift()
BOX = LiftCondition(0, "id", "tall", BOXES["tall"], mass=0.25, friction=0.6, cap=12.0)


def installed():
    try:
        return bool(panda.interpreter())
    except InputError:
        return False


@pytest.mark.skipif(not installed(), reason="robosuite's environment is absent; `make robosuite` builds it")
def test_robosuite_lifts_a_box_and_its_death_is_an_error():
    with opened(LIFT, "robosuite", workers=1) as simulator:
        episode = next(traces(LIFT, named.controller(LIFT, "feedback"), [BOX], simulator)).episode()
        assert outcome(episode).success and outcome(episode).grip_force == pytest.approx(5, abs=0.05)
        assert episode.force[125:135, spec.SHEARS_UP].sum(axis=1) == pytest.approx(0.25 * 9.81, rel=0.02)
        assert (
            np.abs(run(LIFT, named.controller(LIFT, "feedback"), [BOX])[0].height - episode.height).max()
            < 0.003
        )

        if SHARED.is_dir():
            with h5py.File(SHARED / "robosuite_lift" / "lift_touch.hdf5") as file:
                demo = file["data/demo_1"]
                tags, recorded = json.loads(demo.attrs["condition"]), demo["next_obs/finger_force"][()]
            controller = named.controller(LIFT, tags["controller"])
            replay = next(
                traces(Lift(lowering="squeeze"), controller, [LiftCondition.from_tags(tags)], simulator)
            ).episode()
            assert recorded.any() and np.abs(replay.force[1:] - recorded).mean() < 0.02

        simulator.hand.workers[0].process.kill()
        with pytest.raises(SimulatorError, match="died: killed by signal 9"):
            simulator.step(np.zeros((1, 7)))


@pytest.mark.parametrize(
    ("behaviour", "cause"),
    [
        ("echo \"ModuleNotFoundError: No module named 'robosuite'\" >&2", "run `make robosuite`"),
        ("read request; printf '{\"force\": [1,'; kill -9 $$", "killed by signal 9"),
        ("echo hello", "which is no state"),
        ("exec sleep 60", "no reply in 1 s"),
    ],
    ids=["not installed", "dies in a reply", "babbles", "hangs"],
)
def test_a_failing_worker_is_an_error(tmp_path, monkeypatch, capsys, behaviour, cause):
    python = tmp_path / "python"
    python.write_text(f"#!/bin/sh\n{behaviour}\n")
    python.chmod(0o755)
    monkeypatch.setenv(panda.PYTHON_VARIABLE, str(python))
    monkeypatch.setattr(panda, "PATIENCE", 1.0 if "sleep" in behaviour else 60.0)
    out = tmp_path / "out"
    assert cause in refusal(capsys, "evaluate", "feedback", "--simulator", "robosuite", "--out", out)
    assert not out.exists()


def test_without_its_environment_the_message_says_what_to_run(tmp_path, monkeypatch, capsys):
    monkeypatch.delenv(panda.PYTHON_VARIABLE, raising=False)
    monkeypatch.setattr(panda, "__file__", str(tmp_path / "vtwm" / "tasks" / "lift" / "panda.py"))
    monkeypatch.chdir(tmp_path)
    assert "make robosuite" in refusal(capsys, "collect", "--simulator", "robosuite", "--out", "data")
    assert not list(tmp_path.iterdir())
