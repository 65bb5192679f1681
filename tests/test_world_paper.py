"""The `paper` preset is the study's model, and its fast training step has the plain one's losses."""

import copy
import runpy

import pytest
import torch
import yaml
from torch import nn
from torch.utils.data import DataLoader

import toy_grasps
from helpers import ROOT, vtwm
from vtwm import load
from vtwm.episodes.store import Store
from vtwm.world.module import WorldModel

pytestmark = pytest.mark.usefixtures("undrawn")
benchmark = runpy.run_path(str(ROOT / "benchmarks" / "paper_step.py"))


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    episodes = [toy_grasps.grasp(str(seed), seed, length=15) for seed in range(2)]
    for episode in episodes:
        episode.image = torch.randint(256, (15, 64, 64, 3), generator=torch.manual_seed(0)).byte().numpy()
    return Store(toy_grasps.write_store(tmp_path_factory.mktemp("paper") / "store", {"train": episodes}))


def first_window(model, store):
    return next(iter(benchmark["preset_batches"](model, store, 64, shuffle=False)))


def test_the_layers_are_the_studys(store):
    network = WorldModel(store.layout.to_json(), "paper").network
    linear = [(m.in_features, m.out_features) for m in network.modules() if isinstance(m, nn.Linear)]
    assert linear == [
        *[(18, 64), (64, 64), (27, 64), (64, 32), (352, 256), (256, 128)],
        *[(135, 384), (384, 384), (384, 128), (128, 128), (128, 13), (128, 256), (256, 768)],
    ]
    convolutions = [(m.kernel_size[0], m.stride[0]) for m in network.modules() if isinstance(m, nn.Conv2d)]
    assert convolutions == [(7, 2), (5, 2), (3, 2), (3, 1)]
    assert sum(weights.numel() for weights in network.parameters() if weights.requires_grad) == 652_157


def test_the_rewards_loss_is_half_the_huber_loss_of_its_standard_score(store):
    model = benchmark["paper_model"](store)
    rewards = torch.cat([torch.from_numpy(store.read(name).signals()["reward"]) for name in store.entries])
    nn.init.zeros_(model.network.physical[-1].weight)
    nn.init.zeros_(model.network.physical[-1].bias)
    window = first_window(model, store)
    window.outcome.reward[:] = rewards.mean() + 3 * rewards.std(correction=0).clamp(min=0.01)
    assert benchmark["preset_terms"](model, window)["reward"].item() == pytest.approx(0.5 * 2.5, rel=1e-4)
    assert model(window.history, window.actions).reward.detach() == pytest.approx(rewards.mean().item())


def test_losses_and_gradients_equal_the_usual_ways(store):
    model = benchmark["paper_model"](store)
    with torch.no_grad():  # so that using the wrong one of the two encoders shows
        for weights in model.objective.target.parameters():
            weights.add_(0.02 * torch.randn_like(weights))
    ours, theirs = benchmark["both_losses"](model, store)
    assert len(ours) == 8
    torch.testing.assert_close(ours, theirs)
    gradients = (
        torch.autograd.grad(sum(t.values()), list(model.network.parameters())) for t in (ours, theirs)
    )
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-5)


def test_both_ways_of_the_benchmark_learn_the_same(store):
    preset = benchmark["paper_model"](store)
    usual, untrained = copy.deepcopy(preset), copy.deepcopy(preset)
    batches = benchmark["preset_batches"](preset, store, 64, shuffle=False)
    next(benchmark["timed_steps"](preset, batches, benchmark["preset_terms"]))
    loader = DataLoader(benchmark["SingleWindows"](store), 64)
    next(benchmark["timed_steps"](usual, loader, benchmark["usual_terms"]))
    window = first_window(preset, store)
    ours, theirs, before = (
        sum(benchmark["preset_terms"](m, window).values()) for m in (preset, usual, untrained)
    )
    assert ours < before
    assert abs(ours - theirs) < 0.01 * (before - ours)


def test_the_target_encoder_follows_at_one_percent_a_step(store):
    model = WorldModel(store.layout.to_json(), "paper")
    slow, fast = model.objective.target.vision.first.bias, model.network.encoder.vision.first.bias
    nn.init.zeros_(slow)
    nn.init.ones_(fast)
    model.on_train_batch_end()
    torch.testing.assert_close(slow, torch.full((16,), 0.01))


def test_validation_leaves_out_the_latent_term(store):
    model = benchmark["paper_model"](store).eval()
    terms = model.objective(model.network, first_window(model, store))
    assert set(terms) == {"force", "peak", "height", "reward", "support", "contact", "image"}


@pytest.mark.parametrize("network", ["paper", "residual"])
@pytest.mark.parametrize(
    ("inputs", "feels", "sees"), [("both", True, True), ("vision", False, True), ("touch", True, False)]
)
def test_a_variant_uses_its_senses_and_no_other(store, network, inputs, feels, sees):
    window = first_window(WorldModel(store.layout.to_json(), network), store)
    model = WorldModel(store.layout.to_json(), network, inputs).eval()
    if not model.window.frames:  # such a model is given no frames
        assert not sees
        del window.history["image"]

    def moves(**changes):
        before, after = (model(h, window.actions) for h in (window.history, window.history | changes))
        return not (torch.equal(before.force, after.force) and torch.equal(before.peak, after.peak))

    assert moves(force=window.history.force + 1) == feels
    assert window.history.image is None or moves(image=window.history.image // 2) == sees


def test_without_a_camera_every_trainable_weight_has_a_gradient_as_ddp_requires(store):
    model = WorldModel(store.layout.to_json(), "paper", "touch")
    sum(benchmark["preset_terms"](model, first_window(model, store)).values()).backward()
    assert all((weights.grad is not None) == weights.requires_grad for weights in model.parameters())


@pytest.mark.parametrize("preset", sorted(path.stem for path in (ROOT / "conf" / "paper").glob("wm*.yaml")))
def test_each_preset_trains_with_the_studys_settings_and_a_constant_margin(preset, toy_store, tmp_path):
    run = tmp_path / "run"
    vtwm(
        "wm",
        "fit",
        f"--config=paper/{preset}",
        "--data.root",
        toy_store,
        "--run_dir",
        run,
        "--trainer.max_steps=2",
    )
    saved = yaml.safe_load((run / "config.yaml").read_text())
    assert [saved["model"][key] for key in ("lr", "weight_decay", "anneal")] == [3e-4, 1e-4, False]
    assert [saved["data"][key] for key in ("batch_size", "stride", "eval_stride", "focus")] == [
        64,
        3,
        5,
        False,
    ]
    assert [saved["trainer"][key] for key in ("max_epochs", "gradient_clip_val")] == [25, 20]
    assert saved["calibration"]["stride"] == 5
    assert saved["model"]["inputs"] == ("vision" if "vision" in preset else "both")
    metrics = toy_grasps.read(run)
    assert metrics["model/parameters"] == 652_157
    arrays = load(run).forecast_episodes(Store(toy_store), Store(toy_store).splits["test_id"])
    assert arrays["peak_upper"] - arrays["peak"] == pytest.approx(
        metrics["calibration/peak_margin"], abs=1e-5
    )
