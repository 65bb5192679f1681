"""A world model's cameras learn to estimate the store's targets."""

import numpy as np
import pytest
import torch

import made_up
from vtwm import load
from vtwm.datamodules.batches import Batches
from vtwm.episodes.schema import Episode
from vtwm.episodes.store import Store
from vtwm.runs.checkpoints import digest, load_module, read_checkpoint
from vtwm.tasks.registry import load_task
from vtwm.world.module import WorldModel

pytestmark = pytest.mark.usefixtures("undrawn")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Only the camera shows `depth`, which is drawn anew at each step."""
    rng, episodes = np.random.default_rng(0), []
    for index in range(8):
        place = rng.uniform(-2, 2, 30)
        arrays = {"action": rng.normal(size=(29, 2)), "torque": rng.normal(size=(30, 3))}
        arrays |= {"depth": 40 + 5 * place[:, None], "front": made_up.blob(place, (8, 12, 3))}
        episodes.append(Episode(f"e{index}", arrays=arrays))
    masks = {"train": slice(5), "valid": slice(5, 6), "calibration": slice(6, 7), "test": slice(7, 8)}
    return made_up.write(tmp_path_factory.mktemp("seen") / "data", episodes, **masks)


def test_by_default_a_camera_learns_a_target_that_it_shows(data, tmp_path):
    options = "--data.min_batches=60", "--model.members=1", "--model.unroll=5", "--model.lr=0.02"
    model, store = load(made_up.fit(data, tmp_path / "run", *options)).model, Store(data)
    window = next(iter(Batches(store, store.splits["test"], model.sampler(model.window), batch_size=64)))
    (estimate,) = model.network.perceive(window.history)[1]
    true = window.outcome["depth"][:, 0]
    assert (model.network.statistics["depth"].restore(estimate) - true).abs().mean() < 0.3 * true.std()


def test_a_checkpoint_that_does_not_name_the_setting_loads_and_trains_on_without_estimates(data, tmp_path):
    run = made_up.fit(data, tmp_path / "run", "--model.estimate_targets=false", "--model.members=1")
    checkpoint = read_checkpoint(run / "checkpoints/last.ckpt")
    del checkpoint["hyper_parameters"]["estimate_targets"]
    torch.save(checkpoint, old := tmp_path / "old.ckpt")
    assert not load_module(WorldModel, old).network.estimated
    options = f"--ckpt_path={old}", "--trainer.max_epochs=2", "--model.members=1"
    assert not load(made_up.fit(data, tmp_path / "further", *options)).model.network.estimated


@pytest.mark.parametrize(
    ("task", "inputs", "same"), [("lift", "both", True), ("insert", "touch", True), ("insert", "both", False)]
)
def test_a_model_with_no_camera_or_with_a_mirror_has_no_estimates(task, inputs, same):
    def weights(estimate_targets):
        torch.manual_seed(0)
        layout = load_task(task).layout.to_json()
        return digest(WorldModel(layout, inputs=inputs, estimate_targets=estimate_targets))

    assert (weights(True) == weights(False)) == same
