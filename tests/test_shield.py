"""The shield, mostly on a made-up robot whose safe actions have a closed form."""

import json
import shutil
import sys
import tarfile

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.stats import beta

import vtwm as package
from helpers import ROOT, refusal, vtwm
from vtwm.envs.runner import run
from vtwm.episodes.schema import Episode
from vtwm.episodes.signals import Signal
from vtwm.episodes.store import writing
from vtwm.experiments import margins, named
from vtwm.experiments.evaluation import Trial
from vtwm.experiments.shielding import Executed
from vtwm.shield import shield as shields
from vtwm.shield.projection import nearest, projected
from vtwm.shield.sides import Side, sides_of
from vtwm.shield.wrappers import ShieldedEnv, ShieldedVectorEnv
from vtwm.tasks.registry import load_task

STRIDE, STEPS = 0.5, 12
SIGNALS = [Signal("action", (2,), role="action"), Signal("observation", (1,), "N*m", "forecast")]
LIMITS = "--limits={observation: [-1, 1]}"
QUICK = ["--model.width=16", "--model.latent=16", "--trainer.enable_progress_bar=false"]
TINY = [*QUICK, "--data.batch_size=16", "--data.updates=2", "--trainer.max_epochs=2", "--video=false"]
TINY += [
    "--episodes=4",
    "--certifying.tuning_episodes=1",
    "--certifying.episodes=1",
    "--margin=0.1",
    "--leeway=2",
]


class Twist(gymnasium.Env):
    """The first command winds a spring, and the second does nothing."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float32)
    action_space = gymnasium.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.torque, self.steps = np.zeros(1, np.float32), 0
        return self.torque, {}

    def step(self, action):
        self.torque, self.steps = self.torque + np.float32(STRIDE * action[0]), self.steps + 1
        return self.torque, 0.0, False, self.steps == STEPS, {}


def twists(root, seeds, size=1.0, last=None):
    """Random commands. The last episode ends at the torque `last`."""
    with writing(root, {"made": "in a test"}, (), None, SIGNALS) as writer:
        for seed in seeds:
            actions = size * np.random.default_rng(seed).uniform(-1, 1, (STEPS, 2))
            torque = STRIDE * np.vstack([[0], actions[:, :1]]).cumsum(0)
            torque[-1] = last if last and seed == seeds[-1] else torque[-1]
            writer.add(Episode(f"e{seed}", arrays={"action": actions, "observation": torque}))
        writer.finish({})
    return root


@pytest.fixture(scope="module")
def twist(tmp_path_factory):
    root = tmp_path_factory.mktemp("twist")
    options = [LIMITS, *QUICK, "--data.updates=250", "--data.batch_size=128", "--trainer.max_epochs=1"]
    options += ["--model.lr=0.005", "--margin=0.02"]
    vtwm(
        "shield", "fit", "--data.root", twists(root / "data", range(100)), "--run_dir", root / "run", *options
    )
    return root / "run"


def pushed(shield, command, gain=1.0, steps=STEPS):
    """The torques, and the decisions that led to them."""
    torques, decisions = [0.0], []
    for _ in range(steps):
        decisions.append(shield.step({"observation": torques[-1:]}, command))
        torques.append(torques[-1] + gain * STRIDE * decisions[-1].action[0])
    return np.array(torques[1:]), decisions


@given(st.integers(0, 10_000), st.integers(1, 4))
def test_the_projection_is_what_a_solver_finds(seed, width):
    rng = np.random.default_rng(seed)
    point, slopes, offsets = rng.uniform(-1, 1, width), rng.normal(size=(3, width)), -rng.uniform(0.2, 1, 3)
    inside = {"type": "ineq", "fun": lambda x: -(slopes @ x + offsets)}
    best = minimize(
        lambda x: np.sum((x - point) ** 2), 0 * point, bounds=[(-1, 1)] * width, constraints=inside
    )
    found = projected(
        *(torch.tensor(x[None]).float() for x in (point, slopes, offsets, -np.ones(width), np.ones(width)))
    )
    np.testing.assert_allclose(found[0], best.x, atol=0.02)


def test_where_nothing_is_safe_it_makes_no_wild_move_and_leaves_the_rest_alone():
    """Two walls, |x| ≤ 0.1, and a plane that would be safe only from x = 20 on."""
    planes = torch.tensor([[[-0.1, 1, 0], [-0.1, -1, 0], [0.2, -0.01, 0]]])
    x, y = nearest(
        torch.tensor([[-0.9, 0.3]]), planes, torch.zeros(1, 2), -torch.ones(1, 2), torch.ones(1, 2)
    )[0]
    assert abs(x) <= 0.11 and y == pytest.approx(0.3)


@pytest.mark.parametrize("way", [1, -1])
def test_a_push_stops_just_short_of_either_limit(twist, way):
    torques, decisions = pushed(package.load(twist), [0.6 * way, 0.25])
    assert way * torques[-1] > 0.5 and np.abs(torques).max() <= 1
    first, last, side = decisions[0], decisions[-1], f"observation_{'upper' if way > 0 else 'lower'}"
    assert first.reason == "safe" and not first.changed
    np.testing.assert_array_equal(first.action, np.float32([0.6 * way, 0.25]))
    assert last.reason == "limit" and last.action[1] == pytest.approx(0.25, abs=0.1)
    assert last.bound[side] == pytest.approx(way, abs=0.01) and way * last.unshielded[side] > 1


def test_past_a_limit_it_retreats(twist):
    decision = package.load(twist).step({"observation": [1.8]}, [0.5, 0])
    assert decision.reason == "retreat" and decision.action[0] < -0.3


def test_a_chunk_is_shielded_as_a_whole_and_counts_as_its_first_action(twist):
    chunked, single = package.load(twist), package.load(twist)
    chunk = chunked.step({"observation": [0]}, np.tile([0.6, 0], (8, 1))).action
    assert chunk.shape == (8, 2) and 0.4 < STRIDE * chunk[:, 0].sum() < 1.3  # 2.4 was proposed
    np.testing.assert_array_equal(chunk[0], single.step({"observation": [0]}, [0.6, 0]).action)
    after = [each.step({"observation": [0.3]}, [0.9, 0]) for each in (chunked, single)]
    assert after[0].bound == after[1].bound


def test_misses_widen_the_margin_until_they_are_rare_and_a_reset_keeps_that(twist):
    shield, rng, misses, bounds = package.load(twist), np.random.default_rng(0), 0, [np.inf] * 2
    for torque in rng.uniform(-0.55, 0.55, 200):  # jumps that no command explains
        misses += torque > max(bounds[-2:]) and np.isfinite(bounds[-1])
        bounds.append(shield.step({"observation": [torque]}, [0, 0]).bound["observation_upper"])
    widening, scale = shield.widening["observation_upper"], float(shield.policy.sides.scale[0])
    assert 2 < misses <= 1 + shields.MISS_RATE * 200 + widening / scale / shields.WIDENING
    shield.reset()
    assert shield.widening["observation_upper"] == widening > 0


def test_it_holds_still_when_its_forecasts_keep_missing_or_a_number_is_bad(twist):
    shield = package.load(twist)
    for bad in (({"observation": [np.nan]}, [0.1, 0]), ({"observation": [0]}, [[np.nan, 0], [0.1, 0]])):
        decision = shield.step(*bad)
        assert (decision.status, decision.reason) == ("invalid", "guard") and not decision.action.any()
    decisions = [shield.step({"observation": [20.0 * (step % 3 == 2)]}, [0.1, 0]) for step in range(42)]
    assert decisions[-1].reason == "untrusted" and not decisions[-1].action.any()
    with pytest.raises(ValueError, match="an action has 2 numbers"):
        shield.step({"observation": [0]}, [0, 0, 0])


def test_the_wrappers_do_what_the_runtime_does_over_two_episodes(twist):
    expected, _ = pushed(package.load(twist), [0.6, 0])
    single, vector = (
        ShieldedEnv(Twist(), twist),
        ShieldedVectorEnv(gymnasium.vector.SyncVectorEnv([Twist] * 2), twist),
    )
    single.reset(), vector.reset()
    np.testing.assert_allclose([single.step([0.6, 0])[0][0] for _ in range(STEPS)], expected, atol=1e-4)
    steps = [vector.step(np.array([[0.6, 0], [0, 0]])) for _ in range(2 * STEPS + 1)]
    np.testing.assert_allclose([each[0][0, 0] for each in steps], [*expected, 0, *expected], atol=1e-3)
    assert steps[-1][4]["shield"]["reason"].tolist() == ["limit", "safe"]


def test_onnx_decides_alike(twist, tmp_path):
    vtwm("export", twist, "--out", tmp_path / "shield.onnx")
    session, (torques, decisions) = (
        onnxruntime.InferenceSession(tmp_path / "shield.onnx"),
        pushed(package.load(twist), [0.6, 0.2]),
    )
    state = np.zeros(session.get_inputs()[0].shape, np.float32)
    for torque, decision in zip([0, *torques], decisions, strict=False):
        inputs = {"state": state, "observation": np.float32([torque]), "proposal": np.float32([0.6, 0.2])}
        action, state, reason, bound = session.run(["action", "next_state", "reason", "bound"], inputs)
        np.testing.assert_allclose([*action, *bound], [*decision.action, *decision.bound.values()], atol=2e-3)
        assert shields.REASONS[reason] == decision.reason


def test_a_stores_shield_is_certified_only_by_enough_new_episodes_and_once(twist, tmp_path, capsys):
    shutil.copytree(twist, folder := tmp_path / "run")
    assert "Not yet certified" in package.load(folder).certificate["statement"]
    certify = ["shield", "certify", "--run_dir", folder, "--max-violation-rate=0.2", "--log"]
    assert "was fitted on episode" in refusal(capsys, *certify, twist.parent / "data")
    assert "takes 14 episodes" in refusal(capsys, *certify, twists(tmp_path / "few", range(100, 103), 0.1))
    vtwm(*certify, log := twists(tmp_path / "log", range(100, 125), 0.1, last=-1.01))
    certificate = package.load(folder).certificate
    assert certificate["certified"]
    assert list(certificate["violation_bounds"].values()) == pytest.approx([beta.ppf(0.95, 2, 24)])
    assert "second try" in refusal(capsys, *certify, log)


def test_learn_then_test_certifies_a_bad_margin_no_more_often_than_it_says(twist, monkeypatch):
    """Every margin breaks a limit in just over the share that is allowed, or around one controller never."""
    shield, rng, plan = package.load(twist).policy, np.random.default_rng(0), margins.Certifying(50, 300, 0.1)
    rates = {"a": 0.101, "b": 0.0}

    def executed(shield, name, trial, count):
        violated = rng.random(count) < rates[name]
        return {"violated": violated, "success": ~violated, "changed": np.zeros(count)}

    monkeypatch.setattr(margins, "executed", executed)
    monkeypatch.setattr(margins, "with_margin", lambda shield, margin, leeway: shield)
    passed = [margins.learn_then_test(shield, "ab", Trial(), plan)[0]["certified"] for _ in range(400)]
    assert np.mean(passed) <= 0.05
    rates["a"] = 0.02
    assert margins.learn_then_test(shield, "ab", Trial(), plan)[0]["certified"]


def test_a_tasks_limits_become_sides_that_follow_the_budget():
    assert sides_of(load_task("wipe").limits, 10) == [
        Side("peak", True, 10, 1),
        Side("press", False, 3, 0, 21),
    ]


def test_an_interrupted_fit_ends_alike_and_runs_only_controllers_that_are_named(
    tmp_path, capsys, monkeypatch, undrawn
):
    command = ["shield", "fit", "--task=wipe", *TINY, "--run_dir"]
    vtwm(*command, whole := tmp_path / "whole")
    with monkeypatch.context() as patch:
        episodes = Executed.episodes
        patch.setattr(
            Executed,
            "episodes",
            lambda self, make, numbers: sys.exit() if numbers.start else episodes(self, make, numbers),
        )
        assert "interrupted" in refusal(capsys, *command, tmp_path / "halves")
    vtwm(*command, tmp_path / "halves")
    task = load_task("wipe")
    names = str(whole), f"shield:{tmp_path / 'halves'}:script", "script"
    ours, resumed, plain = (
        run(task, named.controller(task, x), task.conditions("id", 1, "test"))[0] for x in names
    )
    np.testing.assert_array_equal(ours.action, resumed.action)
    assert not np.array_equal(ours.action, plain.action)
    assert "Not certified" in package.load(whole).certificate["statement"]  # four episodes are too few

    settings = yaml.safe_load((whole / "config.yaml").read_text())
    (whole / "config.yaml").write_text(yaml.safe_dump(settings | {"controller": "noisy:this:Zen"}))
    assert "files cannot choose" in refusal(capsys, "certify", whole)
    assert "name its --task and --controller" in refusal(capsys, "shield", "test", "--run_dir", whole)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "give --limits"),
        (["--limits={torque: [0, 1]}"], "no signal torque"),
        (["--limits={observation: [1, 0]}"], "low under high"),
        ([LIMITS, "--task=lift"], "not both"),
        ([LIMITS, "--episodes=9"], "goes with --task"),
    ],
)
def test_bad_options_are_refused_before_a_folder_is_made(twist, options, cause, tmp_path, capsys):
    words = ["shield", "fit", "--data.root", twist.parent / "data", "--run_dir", tmp_path / "run"]
    assert cause in refusal(capsys, *words, *options) and not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", ["lift", "insert", "wipe"])
def test_a_limiter_keeps_the_limits_that_the_script_breaks(name):
    trial = Trial(["id" if name == "lift" else "physics"], 6, task=(task := load_task(name)))
    alone, limited = (
        margins.outcomes(named.controller(task, x), trial) for x in ("script", "limiter:script")
    )
    assert alone["violated"].sum() >= limited["violated"].sum() + 2


def test_a_saved_shield_decides_as_it_did(tmp_path):
    with tarfile.open(ROOT / "tests" / "fixtures" / "shield-v2.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    expected = json.loads((tmp_path / "expected.json").read_text())
    np.testing.assert_allclose(pushed(package.load(tmp_path / "run"), [0.6, 0.2])[0], expected, atol=2e-3)
    vtwm("report", tmp_path / "run", "--out", tmp_path / "page.html")
