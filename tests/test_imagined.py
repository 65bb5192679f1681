"""A world model as an environment, against a press on a spring whose motion has a closed form."""

import json
import shutil

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env

import made_up
import vtwm.envs  # noqa: F401
from vtwm.episodes.schema import Episode
from vtwm.episodes.signals import Signal
from vtwm.episodes.store import Store
from vtwm.errors import InputError
from vtwm.imagined import cache, fitting, making
from vtwm.runs import Run
from vtwm.tasks.lift.task import Lift

ID = "vtwm/Imagined-v0"
SIGNALS = [
    Signal("action", (1,), role="action"),
    Signal("place", (1,), "mm"),
    Signal("load", (1,), "N", "forecast"),
]
SOFT, STIFF = 1.0, 3.0
"""N/mm. Nothing shows which of them an episode has until it is pressed."""


def pressed(actions, start, stiffness):
    """An action moves the press by so many mm, and the spring begins at 0."""
    place = start + np.vstack([[0], actions]).cumsum(0)
    return {"place": place, "load": stiffness * place.clip(min=0), "reward": -np.abs(place - 1)}


def spring(seed):
    rng = np.random.default_rng(seed)
    goals = rng.uniform(-0.5, 2.5, 5).repeat(8)
    actions, place = [], (start := rng.uniform(-1, -0.5))
    for goal in goals:
        actions.append([np.clip(0.3 * (goal - place) + rng.normal(0, 0.08), -0.3, 0.3)])
        place += actions[-1][0]
    arrays = pressed(actions, start, (SOFT, STIFF)[seed % 2])
    return Episode(f"e{seed}", arrays=arrays | {"action": np.array(actions)})


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("spring")
    made_up.write(root / "data", list(map(spring, range(72))), SIGNALS, train=slice(64), test=slice(64, 72))
    made_up.fit(root / "data", root / "run")
    return root / "run"


@pytest.fixture(autouse=True)
def short_fits(monkeypatch, tmp_path_factory):
    monkeypatch.setattr(making, "UPDATES", 250)
    monkeypatch.setattr(cache, "FOLDER", tmp_path_factory.getbasetemp() / "transitions")


def rolled(env, actions, **reset):
    """Observations (B, 1 + T) by name, rewards (B, T), and the last step's other results."""
    seen, rewards = [env.reset(**reset)[0]], []
    for action in actions:
        observation, reward, *last = env.step(np.broadcast_to(action, env.action_space.shape))
        seen.append(observation)
        rewards.append(reward)
    return {name: np.hstack([each[name] for each in seen]) for name in seen[0]}, np.array(rewards).T, *last


def test_a_new_plan_gives_the_springs_motion_with_both_of_its_stiffnesses(run):
    env = gymnasium.make_vec(ID, 64, run=run, split="test", start=0, steps=30)
    actions = np.repeat([[0.2], [0.0], [-0.1]], [12, 8, 10], axis=0)
    seen, rewards, terminated, truncated, _ = rolled(env, actions, seed=0)
    true = [pressed(actions, start, 1) for start in seen["place"][:, 0]]
    assert np.abs(seen["place"] - [each["place"][:, 0] for each in true]).mean() < 0.1
    assert np.abs(rewards - [each["reward"][1:, 0] for each in true]).mean() < 0.15
    stiffness = seen["load"][:, 13] / seen["place"][:, 13]
    soft, stiff = (np.abs(stiffness - each) < 0.5 for each in (SOFT, STIFF))
    assert min(soft.mean(), stiff.mean()) > 0.2  # a median would be one of them, or between
    assert (soft | stiff).mean() > 0.8
    assert seen["load"].min() >= 0
    assert truncated.all() and not terminated.any()


def test_a_start_is_the_recorded_one_and_keeps_the_stiffness_that_it_shows(run):
    store = Store(run.parent / "data")
    episodes = [e for e in map(store.read, store.splits["test"]) if e.place[15] > 0.7]
    env = gymnasium.make_vec(ID, len(episodes), run=run, start=15)
    seen, *_ = rolled(env, [[0.1]] * 4, seed=0, options={"episodes": [e.name for e in episodes]})
    assert np.array_equal(seen["load"][:, 0], [e.load[15, 0] for e in episodes])
    stiffness = seen["load"] / seen["place"]
    assert stiffness[:, -1] == pytest.approx(stiffness[:, 0], abs=0.3)


def test_a_seed_repeats_the_episodes_and_the_next_begin_by_themselves(run):
    env = gymnasium.make_vec(ID, 4, run=run, steps=3, reward=lambda s: s["action"][:, 0] - s["load"][:, 0])
    (first, rewards, *_), (again, *_), (other, *_) = (
        rolled(env, [[0.1]] * 5, seed=seed) for seed in (1, 1, 2)
    )
    assert np.array_equal(first["load"], again["load"]) and not np.array_equal(first["place"], other["place"])
    assert rewards[:, :3] == pytest.approx(0.1 - first["load"][:, 1:4], abs=1e-6)
    assert not rewards[:, 3].any()


@pytest.mark.filterwarnings("ignore:.*For Box action spaces")
def test_gymnasiums_checker_passes(run):
    check_env(gymnasium.make(ID, run=run).unwrapped)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"run": None}, "needs `run`"),
        ({"steps": 0}, "steps must be"),
        ({"start": 41}, "has an observation 41"),
        ({"split": "tset"}, "no split 'tset'"),
        ({"budget": 5}, "belongs to a task"),
        ({"task": "lift"}, "not collected on the task lift"),
        ({"reward": lambda signals: signals["load"]}, "one for each episode"),
    ],
)
def test_bad_arguments_are_named(run, options, cause):
    with pytest.raises(InputError, match=cause):
        rolled(gymnasium.make_vec(ID, 2, **{"run": run} | options), [[0.0]])


def files(folder):
    return {path: path.stat().st_mtime_ns for path in [folder, *folder.rglob("*")]}


def test_the_fit_is_kept_outside_the_run_and_leaves_the_caller_alone(run, tmp_path, monkeypatch):
    before, random = files(run), torch.get_rng_state()
    monkeypatch.setattr(cache, "FOLDER", run / "run.json" / "unwritable")
    unsaved = rolled(gymnasium.make_vec(ID, 2, run=run, updates=2), [[0.1]], seed=0)[1]
    monkeypatch.setattr(cache, "FOLDER", tmp_path)
    with torch.inference_mode():
        gymnasium.make(ID, run=run, updates=2)
    monkeypatch.delattr(fitting, "fit")
    assert np.array_equal(rolled(gymnasium.make_vec(ID, 2, run=run, updates=2), [[0.1]], seed=0)[1], unsaved)
    with pytest.raises(AttributeError, match="fit"):  # other settings never find that network
        gymnasium.make(ID, run=run)
    assert files(run) == before and torch.equal(torch.get_rng_state(), random)


def test_other_starts_still_need_the_training_episodes(run, tmp_path):
    others = made_up.write(tmp_path / "others", [spring(100)], SIGNALS)
    env = gymnasium.make(ID, run=run, data=others, split="all", start=0)
    assert env.reset()[0]["place"] == spring(100).place[0]
    config = shutil.copytree(run, tmp_path / "run") / "config.yaml"
    config.write_text(config.read_text().replace(str(run.parent), str(tmp_path)))
    gymnasium.make(ID, run=config.parent, data=run.parent / "data")
    with pytest.raises(InputError, match="the store that it was trained on"):
        gymnasium.make(ID, run=config.parent, data=others, split="all")


def test_no_class_that_a_run_or_a_store_names_is_imported(run, tmp_path):
    manifest = shutil.copytree(run.parent / "data", tmp_path / "data") / "store.json"
    saved = json.loads(manifest.read_text())
    saved["layout"]["task"], saved["source"]["command"] = "no_such_module:Task", "collect"
    manifest.write_text(json.dumps(saved))
    copy = Run(shutil.copytree(run, tmp_path / "run"))
    checkpoint = torch.load(copy.best)
    checkpoint["hyper_parameters"]["network"] = {"class_path": "no_such_module.Network"}
    torch.save(checkpoint, copy.best)
    assert "load" in gymnasium.make(ID, run=copy.root, data=manifest.parent).reset()[0]


def test_a_run_without_actions_is_refused(run, tmp_path):
    copy = Run(shutil.copytree(run, tmp_path / "run"))
    checkpoint = torch.load(copy.best)
    layout = checkpoint["hyper_parameters"]["layout"]
    layout["signals"] = [each for each in layout["signals"] if each["name"] != "action"]
    torch.save(checkpoint, copy.best)
    with pytest.raises(InputError, match="no actions"):
        gymnasium.make(ID, run=copy.root)


def test_grids_keep_their_shape_and_images_are_left_out(named_run):
    with pytest.raises(InputError, match="give `reward`"):
        gymnasium.make(ID, run=named_run)
    env = gymnasium.make(ID, run=named_run, reward=lambda signals: signals["depth"][:, 0], updates=2)
    env.reset(seed=0)
    observation, reward, *_, info = env.step(env.action_space.sample())
    assert {n: x.shape for n, x in observation.items()} == {"joints": (2,), "pad": (2, 3, 3), "torque": (3,)}
    assert info.keys() == {"depth", "jam"} and reward == info["depth"][0]


@pytest.mark.filterwarnings("ignore:.*maximum and minimum values are equal")  # the hand never turns
def test_the_imagined_lift_stands_in_for_the_simulated_one(lift_world, lift_store):
    store = Store(lift_store)
    imagined, simulated = gymnasium.make(ID, run=lift_world, updates=2), gymnasium.make("vtwm/Lift-v0")
    assert imagined.observation_space == simulated.observation_space
    assert imagined.action_space == simulated.action_space
    name = store.splits["test_id"][0]
    first, _ = imagined.reset(options={"episodes": name})
    condition = Lift().condition("id", store.entries[name].tags["seed"])
    true, info = simulated.reset(options={"conditions": [condition]})
    assert all(np.array_equal(first[signal], true[signal]) for signal in true)
    steps = [imagined.step(np.zeros(2)) for _ in Lift().control]
    assert [step[2] for step in steps] == [False] * 90 + [True]
    assert steps[-1][4].keys() == info.keys()
    check_env(imagined.unwrapped)
    assert gymnasium.make(ID, run=lift_world, task=None, updates=2).action_space.shape == (7,)
