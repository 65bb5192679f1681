"""The tasks as Gymnasium environments."""

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers.vector import RecordEpisodeStatistics
from stable_baselines3 import PPO

from vtwm.envs import make_vec
from vtwm.envs.runner import run
from vtwm.envs.sensors import TouchErrors
from vtwm.errors import InputError
from vtwm.experiments import named
from vtwm.tasks.registry import load_task

IDS = ["vtwm/Lift-v0", "vtwm/Insert-v0", "vtwm/Wipe-v0"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", IDS)
def test_gymnasiums_checker_passes(name):
    check_env(gymnasium.make(name, sensors="realistic", render_mode="rgb_array").unwrapped)


def test_stable_baselines_trains_on_it_as_it_is():
    env = gymnasium.make("vtwm/Insert-v0", camera=False)
    learner = PPO("MultiInputPolicy", env, n_steps=64, n_epochs=1, seed=0).learn(64)
    assert [episode["l"] for episode in learner.ep_info_buffer] == [env.unwrapped.vector.unwrapped.task.steps]


@pytest.mark.parametrize("name", IDS)
def test_episodes_end_together_and_the_next_step_begins_others(name):
    envs = RecordEpisodeStatistics(gymnasium.make_vec(name, 2, camera=False))
    task, still = envs.unwrapped.task, np.zeros(envs.action_space.shape)
    observation, _ = envs.reset(seed=0)
    first = list(envs.unwrapped.conditions)
    assert not {name for name, s in task.layout.signals.items() if s.role == "target"} & observation.keys()
    for step in range(len(task.control)):
        assert observation in envs.observation_space
        np.testing.assert_allclose(observation["elapsed"], step / len(task.control), rtol=1e-6)
        observation, _, ended, truncated, info = envs.step(still)
        assert ended.tolist() == [step + 1 == len(task.control)] * 2 and not truncated.any()
    assert info["episode"]["l"].tolist() == [len(task.control)] * 2 and not info["success"].any()
    observation, reward, ended, _, _ = envs.step(still)
    assert not (observation["elapsed"].any() or reward.any() or ended.any())
    assert not {each.seed for each in first} & {each.seed for each in envs.unwrapped.conditions}


def test_a_seed_decides_the_episodes_whatever_the_threads():
    def forces(seed, workers):
        envs = make_vec("wipe", 3, sensors="realistic", camera=False, workers=workers)
        envs.reset(seed=seed)
        return np.array([envs.step(np.tile([0, 0, -1], (3, 1)))[0]["force"] for _ in range(20)])

    np.testing.assert_array_equal(one := forces(1, 1), forces(1, 2))
    assert np.abs(one - forces(2, 1)).max() > 1


def test_stored_commands_replay_to_the_verdict_that_evaluation_gives():
    task = load_task("lift")
    chosen = task.conditions("id", 2, "test")
    episodes = run(task, named.controller(task, "tuned-feedback"), chosen)
    envs = make_vec(task, 2)
    envs.reset(options={"conditions": chosen, "budget": [8, 3]})
    for step in task.control:
        observation, *_, info = envs.step([each.action[step, task.command] for each in episodes])
        np.testing.assert_array_equal(observation["force"], [each.force[step + 1] for each in episodes])
    assert (info["success"].tolist(), info["violated"].tolist()) == ([True, False], [False, True])
    assert info["peak_force"].tolist() == [task.outcome(each.signals(), 8)["peak_force"] for each in episodes]


@pytest.mark.parametrize("name", ["lift", "insert"])
def test_realistic_sensors_have_their_stated_errors(name):
    task, seeds = load_task(name), range(400)
    scale, seconds = task.budget / 8, np.arange(task.steps) / task.rate_hz

    def sensed(forces):
        sense = TouchErrors.named("realistic").sensor(task, seeds)
        return np.array([sense(np.full((400, task.layout.width("force")), force)) for force in forces])

    idle = sensed(np.zeros(task.steps))
    drift, offset = np.polyfit(seconds, idle.reshape(task.steps, -1), 1)
    noise = idle.reshape(task.steps, -1) - offset - drift * seconds[:, None]
    assert noise.std() == pytest.approx(0.05 * scale, rel=0.03)
    # Uniform within ±a has the variance a²/3. The fit adds that of the noise.
    assert (
        offset.std() == pytest.approx(0.2 * scale / 3**0.5, rel=0.04) and np.abs(offset).max() < 0.25 * scale
    )
    fitting = (0.05 * scale) ** 2 / (task.steps * seconds.var())
    assert drift.var() - fitting == pytest.approx((0.01 * scale) ** 2 / 3, rel=0.25)

    response = (sensed([0, 0, 10, 10]) - idle[:4]) / 10
    assert (response[3].min(), response[3].max()) == pytest.approx((0.9, 1.1), abs=0.001)
    late = response[2] < 0.5
    assert (late == late[:, :1]).all() and late.mean() == pytest.approx(0.5, abs=0.06)


def test_rendering_shows_each_episode():
    envs = make_vec("lift", 2, render_mode="rgb_array")
    envs.reset(seed=0)
    first, second = envs.render()
    assert first.shape == (360, 480, 3) and first.dtype == np.uint8 and (first != second).any()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"num_envs": 0}, "num_envs"),
        ({"num_envs": 10**6}, "4096"),
        ({"workers": 10**6}, "workers"),
        ({"sensors": "good"}, "ideal or realistic"),
        ({"domains": ["moon"]}, "no domain 'moon'"),
        ({"budget": -1}, "force budget"),
        ({"render_mode": "human"}, "render_mode"),
        ({"colour": "red"}, "no setting colour"),
    ],
)
def test_bad_arguments_are_named(options, cause):
    with pytest.raises(InputError, match=cause):
        make_vec("lift", **options)


@pytest.mark.parametrize(("action", "cause"), [([[np.nan, 0]], "not finite"), ([0, 0], r"not \(1, 2\)")])
def test_a_bad_action_is_refused(action, cause):
    (envs := make_vec("lift")).reset(seed=0)
    with pytest.raises(InputError, match=cause):
        envs.step(action)
