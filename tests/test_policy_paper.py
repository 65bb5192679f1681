"""The study's learned controllers, and coverage under a controller's own episodes."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
import yaml

import vtwm as package
from helpers import refusal, vtwm
from lifting import brief_lifts, fit_world, policy_command
from vtwm import conf
from vtwm.datamodules.batches import Batches, PackedEpisodes
from vtwm.datamodules.windows import WindowSampler
from vtwm.envs.runner import run
from vtwm.episodes.store import Store
from vtwm.experiments import named
from vtwm.policy.methods import method
from vtwm.policy.paper.cloning import CloningFirst
from vtwm.policy.paper.imagination import ImaginedRollout, every_step
from vtwm.policy.paper.offline import IQL
from vtwm.policy.paper.rewards import height_reward, penalty
from vtwm.runs import Run
from vtwm.runs.checkpoints import digest, load_module, read_checkpoint
from vtwm.tasks.lift import spec
from vtwm.tasks.lift.conditions import conditions
from vtwm.tasks.lift.task import Lift

SHORT = [
    "--data.updates=4",
    "--trainer.max_epochs=2",
    "--trainer.check_val_every_n_epoch=2",
    "--model.cloning=4",
]
pytestmark = pytest.mark.usefixtures("undrawn")


@brief_lifts()
def fit_policy(run, *options):
    vtwm(*policy_command(run, *options))
    return run


def trained(root):
    run = Run.open(root)
    return load_module(method(run.settings()["method"]), run.best)


@pytest.fixture(scope="module")
def paper_world(lift_store, tmp_path_factory):
    return fit_world(lift_store, tmp_path_factory.mktemp("paper") / "world", "--config=paper/wm")


@pytest.fixture(scope="module")
def variants(paper_world):
    names = ("policy", "policy_native", "policy_margin")
    # A budget that the untrained model's bound exceeds, so that the margin matters.
    options = ["--world_model", paper_world, "--model.budget=2", *SHORT]
    runs = [fit_policy(paper_world.parent / name, f"--config=paper/{name}", *options) for name in names]
    return [trained(each) for each in runs]


def test_reward_variants_start_from_one_clone_and_then_differ(variants, paper_world, tmp_path):
    options = ["--config=paper/policy_clone", "--world_model", paper_world, *SHORT, "--trainer.max_epochs=1"]
    clone = trained(fit_policy(tmp_path / "clone", *options))
    assert {digest(each.clone) for each in variants} == {digest(clone.policy.actor)}
    assert len({digest(each.policy.actor) for each in [*variants, clone]}) == 4


def test_training_leaves_the_world_model_as_it_was(variants, paper_world):
    assert {digest(each.policy.network) for each in variants} == {
        digest(package.load(paper_world).model.network)
    }


def test_the_vision_preset_needs_a_vision_only_model(paper_world, lift_store, tmp_path, capsys):
    command = policy_command(tmp_path / "run", "--config=paper/policy_vision", *SHORT)
    assert "trained with both" in refusal(capsys, *command, "--world_model", paper_world)
    world = fit_world(lift_store, tmp_path / "world", "--config=paper/wm_vision")
    fit_policy(tmp_path / "run", "--config=paper/policy_vision", *SHORT, "--world_model", world)
    runtime, episode = package.load(tmp_path / "run"), first_episode(lift_store)
    actions = []
    for force in (0, 5):
        runtime.reset()
        actions.append(
            runtime.step(
                {"force": [force] * 6, "proprio": episode.proprio[60], "image": episode.image[60]}
            ).action
        )
    np.testing.assert_array_equal(*actions)


def test_the_actor_critic_also_trains_in_the_default_model(lift_world, tmp_path):
    fit_policy(tmp_path / "run", "--config=paper/policy_margin", "--world_model", lift_world, *SHORT)
    module = trained(tmp_path / "run")
    assert not module.policy.needs_camera and digest(module.policy.actor) != digest(module.clone)


def first_episode(root):
    store = Store(root)
    return store.read(store.splits["train"][0])


def window_at(episode, layout, shape, step):
    sampler = WindowSampler(layout, shape, 1)
    zero = torch.zeros(1, dtype=torch.long)
    return sampler.sample(PackedEpisodes.of([sampler.prepare(episode)]), zero, zero + step, zero)


@pytest.mark.parametrize("step", [1, 70])
def test_an_executed_policy_has_the_history_that_training_cut(variants, lift_store, step):
    policy, episode = variants[0].policy, first_episode(lift_store)
    state, actions = torch.zeros(1, policy.state_size), np.pad(episode.action, ((1, 0), (0, 0)))
    for t in range(step + 1):
        signals = episode.arrays | {"action": actions}
        state = policy.observe(state, {name: torch.from_numpy(x[t : t + 1]) for name, x in signals.items()})
    expected = window_at(episode, variants[0].layout, policy.network.window, step).history
    for name, values in policy.history(state).without("step").items():
        assert torch.equal(values, getattr(expected, name)), name


@pytest.mark.parametrize(("world", "steps"), [("paper_world", 5), ("lift_world", 1)])
def test_imagination_follows_the_forecast(world, steps, lift_store, request):
    model = package.load(request.getfixturevalue(world)).model
    episode, shape = first_episode(lift_store), model.network.window
    window = window_at(episode, model.layout, shape, 70)
    rollout = ImaginedRollout(
        model.network, window_at(episode, model.layout, replace(shape, lags=every_step(shape)), 70).history
    )
    imagined = torch.stack([rollout.step(window.actions[:, k]).force for k in range(steps)], dim=1)
    torch.testing.assert_close(imagined, model(window.history, window.actions[:, :steps]).force)


def test_rewards_follow_the_studys_formulas():
    assert height_reward(torch.tensor([-0.01, 0.05, 0.3])).tolist() == pytest.approx([0, 0.5, 1])
    # One finger 4 N over 8 N: (4/8)² / 2; and 0.005 × (1² + 0²) / 2.
    assert penalty(torch.tensor([[12.0, 3.0]]), torch.tensor([[1.0, 0.0]]), 8).item() == pytest.approx(0.1275)


@pytest.fixture
def phases(monkeypatch):
    """Whether each update clones."""
    cloned, total = [], CloningFirst.total

    def noting(module, terms):
        cloned.append("cloning" in terms)
        return total(module, terms)

    monkeypatch.setattr(CloningFirst, "total", noting)
    return cloned


@pytest.mark.parametrize(
    ("preset", "options", "cloning", "after"),
    [
        ("iql", ["--trainer.max_steps=12"], 2, 10),
        ("iql", ["--trainer.max_epochs=2", "--trainer.limit_train_batches=3"], 1, 5),
        ("policy", ["--trainer.max_steps=10"], 4, 6),
        ("policy", ["--data.updates=1"], 2, 3),
        ("bc", ["--trainer.max_steps=3"], 3, 0),
    ],
)
def test_a_shorter_run_keeps_its_phases_in_proportion(
    preset, options, cloning, after, paper_world, tmp_path, phases
):
    fit_policy(tmp_path / "run", f"--config=paper/{preset}", "--world_model", paper_world, *options)
    assert phases == [True] * cloning + [False] * after
    module = trained(tmp_path / "run")
    if preset != "policy":
        assert (digest(module.q) != digest(module.slow_q)) == bool(after)


@pytest.mark.parametrize("preset", ["iql", "policy"])
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--trainer.max_steps=30", "--model.cloning=30"], "model.clone_only"),
        (["--trainer.max_time=00:00:00:00"], "only clone"),
    ],
)
def test_a_run_that_only_clones_is_refused(preset, options, cause, paper_world, tmp_path, capsys):
    command = policy_command(tmp_path / "run", f"--config=paper/{preset}", "--world_model", paper_world)
    assert cause in refusal(capsys, *command, *options)
    assert not Run(tmp_path / "run").finished


def test_the_presets_have_the_studys_updates_and_clipping():
    updates = {"bc": 2000, "iql": 12_000, "policy_clone": 1000}
    for path in [conf.FOLDER / "paper" / f"{name}.yaml" for name in ("bc", "iql")] + list(
        conf.FOLDER.glob("paper/policy*")
    ):
        preset = yaml.safe_load(path.read_text())
        assert preset["trainer"]["max_epochs"] * preset["data"]["updates"] == updates.get(path.stem, 2500)
        assert preset["trainer"]["gradient_clip_val"] == 10


def test_validation_picks_the_bc_checkpoint(lift_store, tmp_path, monkeypatch):
    monkeypatch.setattr(
        IQL, "measure", lambda module, _: {"action_mse": torch.tensor(abs(module.global_step - 4.0))}
    )
    options = [
        "--data.root",
        lift_store,
        "--model.camera=false",
        "--data.updates=2",
        "--trainer.max_epochs=3",
    ]
    run = Run(fit_policy(tmp_path / "bc", "--config=paper/bc", *options))
    assert [read_checkpoint(path)["global_step"] for path in (run.best, run.last)] == [4, 6]


def test_cloning_learns_the_recorded_commands(lift_store, tmp_path):
    options = [
        "--data.root",
        lift_store,
        "--model.camera=false",
        "--data.updates=150",
        "--trainer.max_epochs=1",
    ]
    fit_policy(tmp_path / "bc", "--config=paper/bc", *options, "--model.lr=2e-3")
    store = Store(lift_store)
    commands = np.concatenate(
        [store.read(name).action[44:135, spec.COMMAND] for name in store.splits["valid"]]
    )
    assert (
        json.loads((tmp_path / "bc" / "metrics.json").read_text())["valid/action_mse"]
        < 0.7 * commands.var(0).mean()
    )


@pytest.mark.parametrize("world", ["paper_world", "lift_world"])
def test_assisted_feedback_stays_within_an_offset_of_force_feedback(world, request):
    controller = named.controller(Lift(), f"assisted-guard:{request.getfixturevalue(world)}")
    episode = run(Lift(), controller, conditions("id", 1, "tuning"))[0]
    steps = slice(spec.CONTROL_START, spec.CONTROL_END)
    normals = episode.force[steps][:, spec.NORMALS]
    base = np.where(normals.max(1) >= 7.25, -0.25, np.clip(0.12 * (5 - normals.mean(1)), -0.25, 0.35))
    candidates = np.clip(base[:, None] + [-0.1, 0, 0.1], -0.25, 0.35)
    assert np.abs(candidates - episode.action[steps, 6:]).min(1).max() < 1e-5


def test_recalibration_covers_a_controllers_own_episodes(lift_world, lift_store, tmp_path, capsys):
    before = (lift_world / "calibration.json").read_bytes()
    vtwm("recalibrate", lift_world, "probe", "--episodes=20", "--out", tmp_path / "new")
    metrics = json.loads((tmp_path / "new" / "metrics.json").read_text())
    # At alpha / 2 = 0.4, ten calibration episodes give the 7th smallest score, and so coverage 7/11.
    assert metrics["probe/coverage_after"] == pytest.approx(7 / 11, abs=0.05)
    assert package.load(tmp_path / "new").calibration.episodes == 20
    assert (lift_world / "calibration.json").read_bytes() == before

    vtwm("recalibrate", lift_world, lift_store)
    splits = Store(lift_store).splits
    assert f"Left out {14 - len(splits['test_id'])} episodes" in capsys.readouterr().out
    assert "a new --seed" in refusal(capsys, "recalibrate", tmp_path / "new", "probe", "--episodes=20")


@pytest.mark.parametrize("method", ["actor-critic", "iql"])
def test_a_policy_learns_from_the_training_split_alone(
    method, lift_store, lift_world, tmp_path, monkeypatch, undrawn
):
    drawn, iterate = set(), Batches.__iter__

    def noting(batches):
        if batches.shuffle and batches.store.root == lift_store:
            drawn.update(batches.names)
        return iterate(batches)

    monkeypatch.setattr(Batches, "__iter__", noting)
    options = ["--trainer.max_epochs=1", "--data.updates=2"]
    fit_policy(tmp_path / "run", f"--method={method}", "--world_model", lift_world, *options)
    assert drawn == set(Store(lift_store).splits["train"])
