"""Runs that 0.2.0 saved from the `paper` presets open, and give what they gave then.

The archive was made by 0.2.0, without optimiser states, from weights that repeat so that it is small.
"""

import json
import tarfile

import numpy as np
import pytest
import torch

import vtwm as package
from helpers import ROOT, refusal, vtwm
from lifting import JUDGING, policy_command
from vtwm.datamodules.samples import Signals


def wave(*shape):
    return torch.arange(float(np.prod(shape)), dtype=torch.float64).sin().float().view(shape)


def sensed(*rows):
    image = (128 + 100 * wave(*rows, 64, 64, 3)).byte()
    return {
        "force": 2 + 2 * wave(*rows, 6),
        "proprio": 0.01 * wave(*rows, 9),
        "action": wave(*rows, 7),
        "image": image,
    }


def forecast(run):
    predicted = package.load(run).model(Signals(sensed(2, 3)), wave(2, 2, 7))
    return torch.cat([predicted.peak, predicted.height, predicted.reward], dim=2).ravel()


def commands(run):
    policy = package.load(run).policy
    state = policy.observe(torch.zeros(6, policy.state_size), sensed(6))
    return policy.act(state, torch.full((6,), 60.0), torch.full((6,), 8.0)).ravel()


USES = {"wm": forecast, "actor-critic": commands, "iql": commands}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    with tarfile.open(ROOT / "tests" / "fixtures" / "paper-v1.tar.xz") as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("saved"), filter="data")
    return folder


@pytest.mark.parametrize("name", USES)
def test_a_saved_run_gives_what_it_gave(saved, name):
    expected = json.loads((saved / "expected.json").read_text())[name]
    np.testing.assert_allclose(USES[name](saved / name).detach(), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["actor-critic", "iql"])
def test_a_saved_policy_can_be_tested_but_not_trained_as_another_network(
    saved, name, tmp_path, capsys, undrawn
):
    fresh = tmp_path / "data"
    vtwm("collect", "--episodes=7", "--seed=5", "--out", fresh)
    vtwm("policy", "test", "--run_dir", saved / name, "--data.root", fresh, *JUDGING)
    source = ["--world_model", saved / "wm"] * (name == "actor-critic")
    start = ["--ckpt_path", saved / name / "checkpoints" / "best.ckpt", "--data.root", fresh]
    command = policy_command(tmp_path / "run", f"--method={name}", *source, *start)
    assert "train no further" in refusal(capsys, *command)


def test_a_policy_trains_in_a_saved_world_model(saved, lift_store, tmp_path, undrawn):
    options = ["--world_model", saved / "wm", "--data.root", lift_store, "--trainer.max_steps=3"]
    vtwm(*policy_command(tmp_path / "run", "--config=paper/policy_native", *options))
    latent = wave(4, 128)
    networks = package.load(tmp_path / "run").policy.network, package.load(saved / "wm").model.network
    torch.testing.assert_close(*(network.decode(latent).reward for network in networks))
