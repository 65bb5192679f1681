"""A user's network, by `class_path`: the manual's example, which only its user's own words may import."""

import re
import sys

import numpy as np
import pytest

import made_up
from helpers import ROOT, refusal, vtwm
from made_up import episodes, fit, fit_command, forecast, write
from toy_grasps import read
from vtwm import load
from vtwm.episodes.store import Store
from vtwm.errors import InputError

pytestmark = pytest.mark.usefixtures("undrawn")
EXAMPLE = re.search(r"```python\n(import torch\n.*?)```", (ROOT / "docs" / "extending.md").read_text(), re.S)[
    1
]
VARIANTS = """

class Seeing(MyNetwork):
    window = WindowShape(lags=(2, 1, 0), frames=2, sizes={"front": (4, 6)})

    def encode(self, history):
        assert history["front"].shape[1:] == (2, 4, 6, 3)
        return super().encode(history) + history["front"].flatten(1).float().mean(1, keepdim=True) / 255


class Forgetful(MyNetwork):
    def unroll(self, latent, history, actions):
        return {}
"""
NAME = "own_network.MyNetwork"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("own")).joinpath("own_network.py").write_text(EXAMPLE + VARIANTS)
    write(folder / "data", episodes(25, [*made_up.NUMBERS, "left_gel", "front"]))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        options = [f"--model.network={{class_path: {NAME}, init_args: {{width: 24}}}}", "--model.lr=0.03"]
        fit("data", "run", *options, "--data.min_batches=200")
    return folder


@pytest.fixture(autouse=True)
def fresh(folder, monkeypatch):
    monkeypatch.chdir(folder)
    sys.modules.pop("own_network", None)


def test_the_example_learns_and_every_command_takes_it_when_it_is_named_again(folder, tmp_path, capsys):
    metrics = read(folder / "run")
    assert metrics["test/torque_ratio"] < 0.8 and np.isfinite(metrics["test/torque_margin"])
    arrays = forecast("run", "data", tmp_path / "f.npz", "--network", NAME)
    assert np.ptp(arrays["torque_upper"] - arrays["torque"]) < 1e-4
    forecaster, episode = load("run", NAME), Store("data").read(arrays["episode"][1])
    assert forecaster.model.network.encoder.out_features == 24
    plan = episode.action[arrays["start"][1] :][:5]
    found = forecaster.after(episode, arrays["start"][1], [plan, -plan])
    np.testing.assert_allclose(found.torque_upper[0], arrays["torque_upper"][1], atol=1e-4)
    vtwm("wm", "test", "--run_dir=run", "--model.network.class_path", NAME)
    assert "Forecast errors" in capsys.readouterr().out


def test_nothing_imports_it_unless_it_is_named_again(folder, lift_store, tmp_path, capsys):
    with pytest.raises(InputError, match="name it again"):
        load("run")
    new = ["--run_dir", tmp_path / "new"]
    for command in (
        ["forecast", "run", "data", "--split=test", "--out", tmp_path / "f.npz"],
        [
            "forecast",
            "run",
            "data",
            "--split=test",
            "--out",
            tmp_path / "f.npz",
            "--network=own_network.Seeing",
        ],
        ["recalibrate", "run", "data"],
        ["effects", "run"],
        ["wm", "test", "--run_dir=run"],
        ["wm", "validate", "--run_dir=run"],
        ["policy", "fit", "--world_model=run", "--data.root", lift_store, *new],
    ):
        assert "name it again" in refusal(capsys, *command), command
    start = ["--ckpt_path=run/checkpoints/best.ckpt", "--trainer.max_epochs=2"]
    assert "another model" in refusal(capsys, *fit_command("data", tmp_path / "new", *start))
    assert "own_network" not in sys.modules


def test_a_network_that_reads_a_camera_always_gets_it(tmp_path):
    run = fit("data", tmp_path / "run", "--model.network.class_path=own_network.Seeing")
    assert "front" in load(run, "own_network.Seeing").model.inputs()


def test_the_example_runs_without_actions(tmp_path):
    data = write(tmp_path / "data", episodes(8, ["torque"]))
    assert read(fit(data, tmp_path / "run", f"--model.network.class_path={NAME}"))["test/torque_mae"] > 0


@pytest.mark.parametrize(
    ("network", "cause"),
    [
        ("{class_path: own_network.Missing}", "cannot be imported"),
        ("{class_path: own_network.WindowShape}", "must be a subclass"),
        (f"{{class_path: {NAME}, init_args: {{depth: 3}}}}", "depth"),
        ("{class_path: own_network.Forgetful}", "but is absent"),
        (NAME, "class_path"),
    ],
)
def test_a_wrong_network_gets_a_message(network, cause, tmp_path, capsys):
    assert cause in refusal(capsys, *fit_command("data", tmp_path / "run", f"--model.network={network}"))
