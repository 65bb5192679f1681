"""The default policy: what it measures, how it trains, and its runtime."""

import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import vtwm as package
from helpers import refusal, vtwm
from lifting import fit_policy, policy_command
from vtwm.callbacks import rehearsal
from vtwm.envs.runner import run
from vtwm.episodes.store import Store
from vtwm.errors import InputError
from vtwm.experiments import named
from vtwm.policy.methods import trained
from vtwm.policy.runtime import GuardedController, Runtime
from vtwm.runs import Run
from vtwm.runs.checkpoints import read_checkpoint
from vtwm.tasks.lift import spec
from vtwm.tasks.lift.conditions import PAPER_DOMAINS, conditions
from vtwm.tasks.lift.metrics import outcome
from vtwm.tasks.lift.probe import RESERVE, Grasp, GripPolicy, remember

SHORT = ["--data.updates=6", "--model.imagined_share=0.5", "--rehearsal.episodes=4"]
CONDITIONS = [each for domain in PAPER_DOMAINS for each in conditions(domain, 2, "tuning")]


@pytest.fixture(scope="module")
def probed():
    episodes, state = run(named.controller("probe"), CONDITIONS), torch.zeros(8, GripPolicy.state_size)
    for step in range(spec.CONTROL_END):
        signals = [[getattr(each, name)[step] for each in episodes] for name in ("force", "proprio")]
        state = remember(state, *(torch.from_numpy(np.stack(rows)) for rows in signals))
    return episodes, Grasp.of(state)


def readings(episode):
    steps = range(spec.CONTROL_START, spec.CONTROL_END)
    return [{"force": episode.force[step], "proprio": episode.proprio[step]} for step in steps]


def test_sliding_measures_the_true_friction(probed):
    measured = probed[1].friction.numpy() / [condition.friction for condition in CONDITIONS]
    assert np.all((measured > 0.9) & (measured < 1.01))


def test_it_lifts_with_its_reserve_over_the_force_that_physics_needs(probed):
    for episode, condition in zip(probed[0], CONDITIONS, strict=True):
        result = outcome(episode)
        assert result.success
        # The firmer grip of lift-off is still easing when the object passes 2 cm.
        wanted = RESERVE * condition.needed_force
        assert 0.97 * wanted < result.grip_force < 0.15 + 1.06 * wanted


def test_a_lower_budget_is_kept_without_retraining():
    light = [each for each in conditions("id", 6, "tuning") if each.needed_force < 2]
    assert all(outcome(each, 5).success for each in run(named.controller("probe", 5), light))


@given(st.floats(0.25, 1.0), st.integers(0, 2**32 - 1))
def test_the_estimate_never_exceeds_a_friction_that_the_forces_obey(friction, seed):
    rng, state = np.random.default_rng(seed), torch.zeros(1, GripPolicy.state_size)
    for _ in range(12):
        normal = rng.uniform(0, 6, 2)
        force = np.stack([normal, normal * friction * rng.uniform(-1, 1, 2), [0, 0]], axis=1)
        state = remember(state, torch.tensor(force).float().view(1, 6), torch.zeros(1, 9))
    assert Grasp.of(state).friction <= friction + 1e-6


def test_training_reports_imagined_beside_executed_results(grip_run):
    metrics = json.loads((grip_run / "metrics.json").read_text())
    assert (metrics["rounds/collected"], metrics["rounds/judged"]) == (8, 6)
    rows = (grip_run / "tables" / "executed.csv").read_text().splitlines()
    assert "imagined success" in rows[0] and [row.split(",")[0] for row in rows[1:]] == [
        "start",
        "round 1",
        "round 2",
    ]
    stores = [Store(folder) for folder in sorted((grip_run / "episodes").iterdir())]
    seeds = {entry.tags["seed"] for store in stores for entry in store.entries.values()}
    held_out = {each.seed for stream in ("tuning", "evaluation") for each in conditions("broad", 50, stream)}
    assert len(seeds) == 8 and not seeds & held_out
    assert trained(Run.open(grip_run)).candidate.network[-1].weight.any(), "imagination changed nothing"


def test_a_policy_that_does_worse_than_its_start_is_not_handed_over(
    lift_world, tmp_path, monkeypatch, undrawn
):
    successes = iter([0.9, 0.5])
    score = {"executed/grip_force": 0.1, "imagined/success": 1.0, "imagined/grip_force": 0.1}
    monkeypatch.setattr(rehearsal.Rounds, "score", lambda *_: score | {"executed/success": next(successes)})
    fit_policy(tmp_path / "run", "--world_model", lift_world, *SHORT, "--trainer.max_epochs=1")
    module = trained(Run.open(tmp_path / "run"))
    assert module.candidate.network[-1].weight.any() and not module.policy.network[-1].weight.any()


def test_an_interrupted_run_continues_to_the_same_weights(
    lift_world, grip_run, tmp_path, monkeypatch, undrawn
):
    command = policy_command(tmp_path / "run", "--world_model", lift_world, *SHORT, "--trainer.max_epochs=2")
    original = rehearsal.recorded

    def stop_in_the_second_round(folder, *args):
        if folder.name == "round-2":
            raise KeyboardInterrupt
        return original(folder, *args)

    with monkeypatch.context() as patch, pytest.raises(AssertionError):
        patch.setattr(rehearsal, "recorded", stop_in_the_second_round)
        vtwm(*command)
    vtwm(*command)
    ours, theirs = (read_checkpoint(Run(root).best)["state_dict"] for root in (tmp_path / "run", grip_run))
    assert all(torch.equal(ours[name], theirs[name]) for name in theirs)


def test_adapting_starts_from_the_given_policy(grip_run, lift_store, tmp_path, undrawn):
    options = [
        "--rehearsal.episodes=0",
        "--data.updates=2",
        "--trainer.max_epochs=1",
        "--model.imagined_share=0",
    ]
    fit_policy(tmp_path / "run", "--adapt", grip_run, "--data.root", lift_store, *options)
    old, new = (trained(Run.open(root)) for root in (grip_run, tmp_path / "run"))
    assert torch.equal(old.policy.network[0].weight, new.policy.network[0].weight)
    assert not torch.equal(old.network.memory.weight, new.network.memory.weight)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "--world_model"),
        (["--world_model=nowhere"], "nowhere is not a run"),
        (["--method=magic"], "method must be one of"),
        (["--world_model={world}", "--model.slip_cost=0"], "slip_cost must be positive"),
        (["--world_model={world}", "--rehearsal.episodes=-1"], "rehearsal"),
    ],
)
def test_bad_settings_are_refused_and_leave_nothing(options, cause, lift_world, tmp_path, capsys):
    command = policy_command(tmp_path / "run", *(option.format(world=lift_world) for option in options))
    assert cause in refusal(capsys, *command)
    assert not (tmp_path / "run").exists()


def test_two_processes_train_a_policy_and_agree_with_one_on_its_metrics(lift_world, tmp_path, capsys):
    options = ["--trainer.max_epochs=1", "--trainer.devices=2", "--trainer.accelerator=cpu"]
    command = policy_command(tmp_path / "run", "--world_model", lift_world, *SHORT, *options)
    subprocess.run([sys.executable, "-m", "vtwm", *map(str, command)], check=True, timeout=240, cwd=tmp_path)
    metrics = json.loads((tmp_path / "run" / "metrics.json").read_text())
    capsys.readouterr()
    vtwm("policy", "test", "--run_dir", tmp_path / "run", "--trainer.enable_progress_bar=false")
    row = next(line for line in capsys.readouterr().out.splitlines() if line.startswith("test_id"))
    assert float(row.split()[-1]) == pytest.approx(metrics["test_id/imagined_grip_force"], abs=1e-3)


def test_the_runtime_gives_the_commands_that_were_executed(probed):
    episode, runtime = probed[0][0], Runtime(GripPolicy())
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
def test_a_faulty_reading_holds_and_is_forgotten(fault, status, probed, grip_run):
    clean, faulty = package.load(grip_run), package.load(grip_run)
    for time, reading in enumerate(readings(probed[0][0])):
        if time == 40:
            held = faulty.step(reading | fault)
            assert held.status == status and not held.action.any()
        np.testing.assert_array_equal(
            faulty.step(reading | {"time": time / 20}).action, clean.step(reading).action
        )


def test_a_reading_of_the_wrong_form_names_the_signal(grip_run):
    runtime = package.load(grip_run)
    with pytest.raises(InputError, match=r"force must be \(6,\)"):
        runtime.step({"force": [1, 2], "proprio": np.zeros(9)})
    with pytest.raises(InputError, match="no proprio"):
        runtime.step({"force": np.zeros(6)})


def test_the_export_acts_as_the_runtime_does(grip_run, probed, tmp_path, capsys):
    vtwm("export", grip_run, "--out", tmp_path / "policy.onnx")
    assert "already exists" in refusal(capsys, "export", grip_run, "--out", tmp_path / "policy.onnx")
    assert package.__path__[0].encode() not in (tmp_path / "policy.onnx").read_bytes()
    session, runtime = onnxruntime.InferenceSession(tmp_path / "policy.onnx"), package.load(grip_run)
    runtime.reset(budget=7)
    state = np.zeros(session.get_inputs()[0].shape, np.float32)
    for step, reading in enumerate(readings(probed[0][5])):
        reading |= {"age": np.array(0.5 * (step == 30), np.float32)}
        if step == 50:
            reading["force"] = reading["force"] * np.nan
        action, status, state = session.run(
            None, reading | {"state": state, "budget": np.array(7, np.float32)}
        )
        expected = runtime.step(reading)
        np.testing.assert_allclose(action, expected.action, atol=1e-5)
        assert status == {30: 1, 50: 2}.get(step, 0)
    fast = readings(probed[0][5])[0] | {"budget": 7, "age": 0, "period": 0.02}
    inputs, state = {name: np.asarray(value, np.float32) for name, value in fast.items()}, 0 * state
    for _ in range(5):
        action, status, state = session.run(None, inputs | {"state": state})
    assert status == 3 and not action.any()
    assert [each.name for each in session.get_inputs()] == ["state", "force", "proprio", "budget", "age"]


def test_a_run_folder_is_a_controller(grip_run):
    assert isinstance(controller := named.controller(str(grip_run), 6), GuardedController)
    assert outcome(run(controller, CONDITIONS[:1])[0], 6).success


def test_an_object_too_heavy_for_the_budget_is_let_go():
    heavy = [each for each in CONDITIONS if each.needed_force > 4]
    assert heavy
    for episode in run(named.controller("probe", 4), heavy):
        assert episode.height.max() < spec.ALOFT
        assert not episode.peak[spec.CONTROL_END :].any() and episode.peak.max() < 4
