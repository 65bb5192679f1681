"""The default learner: what it learns, what it hands over, and how it continues."""

import json

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import sliding
from helpers import refusal, vtwm
from vtwm import load
from vtwm.callbacks.rounds import Rounds, schedule
from vtwm.control.policy import GuardedController
from vtwm.envs.practice import TaskPractice
from vtwm.episodes.schema import Episode
from vtwm.episodes.signals import Signal
from vtwm.episodes.store import writing
from vtwm.errors import InputError
from vtwm.policy import judging, replaying
from vtwm.policy.agent import joined
from vtwm.policy.observer import HISTORY
from vtwm.tasks.lift.task import Lift

pytestmark = pytest.mark.usefixtures("undrawn")
SMALL = [
    "--trainer.precision=32",
    "--model.width=32",
    "--model.latent=16",
    "--data.batch_size=32",
    "--trainer.enable_progress_bar=false",
]
JUDGED = ["--judging.validation_episodes=4", "--judging.validations=1"]
SLIDE = ["--env=sliding:Slide-v0", *SMALL, *JUDGED]


def fit(run, *options):
    vtwm("policy", "fit", "--run_dir", run, *options)
    return json.loads((run / "metrics.json").read_text())


def played(policy, seed):
    env, total = gymnasium.make("Slide-v0"), 0
    observation, _ = env.reset(seed=seed)
    policy.reset()
    for _ in range(sliding.STEPS):
        observation, reward, *_ = env.step(policy.step({"observation": observation}).action)
        total += reward
    return total


@pytest.fixture(scope="module")
def slide_run(tmp_path_factory):
    run = tmp_path_factory.mktemp("slide") / "run"
    fit(run, *SLIDE, "--episodes=18", "--data.updates=40", "--model.lr=5e-3", "--model.discount=0.7")
    return run


def test_it_learns_from_reward_alone(slide_run):
    policy = load(slide_run)
    for seed in range(4):
        assert sliding.BEST >= played(policy, seed) > sliding.STILL / 3
    metrics = json.loads((slide_run / "metrics.json").read_text())
    assert metrics["rounds/collected"] == 18 and metrics["executed/return"] > sliding.STILL / 3
    assert {"return/imagined", "return/executed"} <= set(
        (slide_run / "rounds.csv").read_text().split()[0].split(",")
    )


def test_the_onnx_file_acts_as_python_does(slide_run, tmp_path):
    vtwm("export", slide_run, "--out", tmp_path / "p.onnx")
    session, policy = onnxruntime.InferenceSession(tmp_path / "p.onnx"), load(slide_run)
    inputs = {each.name: np.zeros(each.shape, np.float32) for each in session.get_inputs()}
    for x in np.linspace(1, -0.5, 6, dtype=np.float32)[:, None]:
        action, status, inputs["state"] = session.run(None, inputs | {"observation": x})
        np.testing.assert_allclose(action, policy.step({"observation": x}).action, atol=1e-4)
        assert status == 0


def test_a_run_imports_no_environment_unless_it_is_named_again(slide_run, capsys):
    assert "never choose code" in refusal(capsys, "policy", "test", "--run_dir", slide_run)
    vtwm("policy", "test", "--run_dir", slide_run, "--env=sliding:Slide-v0")
    assert (
        f"{json.loads((slide_run / 'metrics.json').read_text())['executed/return']:.3f}"
        in capsys.readouterr().out
    )


def test_an_interrupted_run_ends_with_the_same_weights(tmp_path, monkeypatch, capsys):
    options = [*SLIDE, "--episodes=6", "--data.updates=4"]
    fit(tmp_path / "whole", *options)
    with monkeypatch.context() as patch:
        later = Rounds._later

        def failing(self, learner, number):
            if number == 2:
                raise OSError("the machine went down")
            return later(self, learner, number)

        patch.setattr(Rounds, "_later", failing)
        assert "went down" in refusal(capsys, "policy", "fit", "--run_dir", tmp_path / "cut", *options)
    fit(tmp_path / "cut", *options)
    whole, cut = (
        torch.load(tmp_path / run / "checkpoints/best.ckpt")["state_dict"] for run in ("whole", "cut")
    )
    assert all(torch.equal(whole[name], cut[name]) for name in whole)


def test_with_no_gain_it_says_so_and_hands_over_no_worse_a_policy(tmp_path, capsys):
    metrics = fit(tmp_path / "a", *SLIDE, "--demonstrator=sliding:Homing", "--episodes=3", "--data.updates=1")
    assert "gained nothing" in capsys.readouterr().out
    assert metrics["executed/return"] == pytest.approx(sliding.HOMING)
    with pytest.raises(InputError, match="gained nothing over sliding:Homing"):
        load(tmp_path / "a")


def test_by_default_it_corrects_probe_in_a_given_world_model(lift_world, tmp_path, capsys):
    short = ["--episodes=3", "--data.updates=1", "--data.batch_size=16", "--model.lr=1e-9"]
    fit(tmp_path / "a", "--world_model", lift_world, *short, "--judging.validation_episodes=2")
    assert "gained nothing over probe" in capsys.readouterr().out
    ours, probe = load(tmp_path / "a"), load("probe")
    reading = {"force": np.zeros(6), "proprio": [0, 0, 0.82, 1, 0, 0, 0, 0.04, -0.04]}
    np.testing.assert_array_equal(ours.step(reading).action, probe.step(reading).action)
    saved = torch.load(tmp_path / "a/checkpoints/best.ckpt")["state_dict"][
        "online.agent.observer.world.first.weight"
    ]
    torch.testing.assert_close(saved, load(lift_world).model.network.first.weight / HISTORY)


def test_training_sees_what_the_deployed_policy_saw(policy_run):
    agent = load(policy_run).policy
    torch.nn.init.normal_(agent.actor.last.weight, std=0.02, generator=torch.Generator().manual_seed(0))
    agent.actor.last.bias.copy_(torch.tensor([0.0, 0.3]))
    practice = TaskPractice(Lift(), "realistic", 0)
    executed = practice.execute(
        lambda budget: GuardedController(agent, budget), "train", range(2), varied=True
    )
    for rows in replaying.with_features(agent, replaying.replayed(agent, executed)):
        commands = agent.output(joined(agent.observer(rows["/features"].float())))
        # The guard may hold the fingers back, but it leaves the vertical command alone until a fault.
        torch.testing.assert_close(commands[:30, 0], rows.action[1:31, 2], atol=2e-3, rtol=0)
        assert rows.action[1:31, 2].std() > 0.01


def test_offline_it_stays_near_the_recordings_and_can_continue(tmp_path, capsys):
    def write(root, seed):
        rng = np.random.default_rng(seed)
        with writing(root, {"seed": seed}, signals=[Signal("place", (1,), "m", "forecast")]) as writer:
            for number in range(30):
                x = rng.uniform(-1, 1) * 0.8 ** np.arange(12)[:, None]
                writer.add(Episode(f"e{number}", place=x, action=50 * np.diff(x, axis=0), reward=-np.abs(x)))
            writer.finish({})
        return root

    options = [*SMALL, "--data.updates=50", "--trainer.max_epochs=3", "--model.lr=5e-3"]
    first = fit(tmp_path / "a", "--data.root", write(tmp_path / "data", 0), *options)
    assert "Nothing was executed" in capsys.readouterr().out and first["valid/distance"] < 0.35
    assert load(tmp_path / "a").step({"place": [0.6]}).action == pytest.approx([-6], abs=2.5)
    more = ["--data.root", write(tmp_path / "more", 1), "--data.updates=2", "--trainer.max_epochs=1"]
    assert fit(tmp_path / "b", "--adapt", tmp_path / "a", *more)["valid/distance"] < 0.35


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--env=CartPole-v1"], "continuous actions"),
        (["--env=Nothing-v0"], "cannot be made"),
        (["--env=Pendulum-v1", "--task=lift"], "not both"),
        (["--env=Pendulum-v1", "--touch=gel"], "setting of a --task"),
        (["--episodes=0"], "--episodes"),
        (["--demonstrator=nobody"], "nobody"),
        (["--model.without=[sound]"], "sound"),
        (["--task=insert", "--world_model={world}"], "leave out --world_model"),
    ],
)
def test_bad_settings_are_refused_before_a_folder_is_made(options, cause, lift_world, tmp_path, capsys):
    words = [option.format(world=lift_world) for option in options]
    assert cause in refusal(capsys, "policy", "fit", "--run_dir", tmp_path / "run", *words)
    assert not (tmp_path / "run").exists()


@given(st.integers(3, 5000), st.integers(1, 5000), st.booleans())
def test_the_rounds_execute_just_the_episodes_asked_for(episodes, steps, demonstrated):
    ends = schedule(episodes, steps, demonstrated)
    assert ends[-1] == episodes and ends[0] >= 2 and (np.diff(ends) > 0).all()


def test_a_policy_replaces_its_demonstrator_only_by_more_than_chance():
    rng = np.random.default_rng(0)

    def scores(success, mean, effort=1.0):
        columns = rng.random(200) < success, rng.normal(mean, 1, 200), np.full(200, effort)
        return torch.tensor(np.stack(columns, axis=1))

    def share(*new):
        pairs = [(scores(*new), scores(0.9, 0)) for _ in range(100)]
        return np.mean([judging.better(new, start, start) for new, start in pairs])

    assert share(0.9, 0) < 0.15 and share(0.99, 0) > 0.9
    assert share(0.75, 5) == 0 and share(0.99, 5, 1.2) == 0 and share(0.99, 5, 1.05) > 0.9
