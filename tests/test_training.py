"""`vtwm wm fit`, `validate` and `test`, as a user runs them."""

import math
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from PIL import Image

import toy_grasps
from helpers import refusal, vtwm
from toy_grasps import contents, fit, fit_command, read
from vtwm import load
from vtwm.datamodules.batches import Batches
from vtwm.episodes.schema import Episode
from vtwm.episodes.store import Store
from vtwm.results import Table

pytestmark = pytest.mark.usefixtures("undrawn")


def printed_config(capsys, *options):
    capsys.readouterr()
    with pytest.raises(SystemExit) as stop:
        vtwm("wm", "fit", *options, "--print_config")
    assert stop.value.code == 0
    return capsys.readouterr().out


def test_a_run_folder_holds_what_the_manual_lists(toy_run, toy_store):
    assert read(toy_run, "run") == {"format": "vtwm-run", "version": 2, "kind": "wm", "finished": True}
    assert {split: list(names) for split, names in read(toy_run, "splits").items()} == Store(toy_store).splits
    assert yaml.safe_load((toy_run / "config.yaml").read_text())["model"]["width"] == 16
    assert all(isinstance(value, int | float) for value in read(toy_run).values())
    assert read(toy_run)["test_id/force_mae_shuffled_touch"] > read(toy_run)["test_id/force_mae"]
    for name in ("best", "last"):
        assert "state_dict" in torch.load(toy_run / "checkpoints" / f"{name}.ckpt", weights_only=True)
    for name in ("forecast", "error_by_horizon", "coverage"):
        assert np.std(Image.open(toy_run / "figures" / f"{name}.png")) > 10
    assert "valid/loss" in (toy_run / "curves" / "version_0" / "metrics.csv").read_text()
    assert (toy_run / "tables" / "errors.csv").read_text().splitlines()[1].startswith("test_id,")


def test_statistics_come_from_the_training_episodes_only(toy_run, toy_store):
    store = Store(toy_store)
    force = np.concatenate([store.read(name).force for name in store.splits["train"]])
    saved = read(toy_run, "statistics")["network.statistics.force"]
    expected = {
        "mean": force.mean(0),
        "std": (force.std(0) * force.std(0).mean()) ** 0.5,
        "high": force.max(0),
    }
    for fact, values in expected.items():
        np.testing.assert_allclose(saved[fact], values, rtol=1e-4)


def test_later_settings_override_earlier_ones_and_the_printed_config_reads_back(tmp_path, capsys):
    text = "trainer:\n  # max_epochs: 3\nmodel:\n  lr: 1e-2\n  weight_decay: 0.5\n"
    (tmp_path / "mine.yaml").write_text(text, encoding="utf-16")  # as PowerShell saves it
    options = ["--config=paper/wm", "--config", tmp_path / "mine.yaml", "--model.weight_decay", "0.25"]
    printed = printed_config(capsys, *options, "--data.root=lift", "--data.split.seed=4")
    config = yaml.safe_load(printed)
    assert [config["model"][key] for key in ("network", "lr", "weight_decay")] == ["paper", 0.01, 0.25]
    assert config["data"]["split"]["seed"] == 4
    (tmp_path / "printed.yaml").write_text(printed)
    assert printed_config(capsys, "--config", tmp_path / "printed.yaml") == printed


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--model.lrr=1", "model.lrr"),
        ("--model.lr=fast", "model.lr"),
        ("--model.lr=1e30", "loss is not finite"),
        ("--model.inputs=vision", "needs episodes with a camera"),
        ("--data.root=nowhere", "nowhere is no episode store"),
        ("--calibration.alpha=1.5", "alpha"),
        ("--seed_everything=-1", "seed_everything"),
        ("--config=paper/nothing", "paper/wm_vision"),
        ("--ckpt_path=none.ckpt", "none.ckpt does not exist"),
        ("--trainer.accelerator=abacus", "abacus"),
        ("--trainer.precision=64", "trainer.precision"),
        ("--trainer.strategy=ddp_spawn", "trainer.strategy"),
        ("--trainer.val_check_interval=1000", "val_check_interval"),
        ("--trainer.limit_val_batches=0", "limit_val_batches"),
    ],
)
def test_a_bad_option_gets_a_short_message_and_leaves_no_run(
    option, cause, blind_toy_store, tmp_path, capsys
):
    message = refusal(capsys, *fit_command(blind_toy_store, "--run_dir", tmp_path / "run", option))
    assert cause in message
    assert len(message) < 600
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("model:\n\tlr: 1\n", "mine.yaml is not valid YAML"),
        ("model:\n  lr: 1\nmodel:\n  width: 8\n", "model is given again on line 3"),
        ("model:\n  network:\n", "model.network has no value"),
        ("- lr\n", "mine.yaml must hold"),
        ("model:\n  rate: 1\n", "rate"),
    ],
)
def test_a_bad_config_file_is_refused(text, cause, toy_store, tmp_path, capsys):
    (tmp_path / "mine.yaml").write_text(text)
    assert cause in refusal(capsys, *fit_command(toy_store, "--config", tmp_path / "mine.yaml"))


def test_a_damaged_episode_is_named_and_the_users_hidden_files_stay(blind_toy_store, tmp_path, capsys):
    data = Path(shutil.copytree(blind_toy_store, tmp_path / "data"))
    (data / Store(data).entries["train_2"].file).write_bytes(b"cut")
    (tmp_path / "run" / ".git").mkdir(parents=True)
    assert "train_2" in refusal(capsys, *fit_command(data, "--run_dir", tmp_path / "run"))
    assert [entry.name for entry in (tmp_path / "run").iterdir()] == [".git"]


def test_fit_overwrites_neither_a_run_nor_another_folder(toy_run, toy_store, capsys):
    before = contents(toy_run.parent) | contents(toy_store)
    assert "holds a finished run" in refusal(capsys, *fit_command(toy_store, "--run_dir", toy_run))
    assert "already exists" in refusal(capsys, *fit_command(toy_store, "--run_dir", toy_store))
    assert contents(toy_run.parent) | contents(toy_store) == before


def test_a_saved_config_repeats_its_run_in_a_new_folder(toy_run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    vtwm("wm", "fit", "--config", toy_run / "config.yaml")
    latest = tmp_path / "runs" / "wm" / "latest"
    assert read(latest) == read(toy_run)
    assert f"Run: runs/wm/{latest.resolve().name}" in capsys.readouterr().out


def test_validate_and_test_repeat_the_runs_figures_and_change_nothing(toy_run, blind_toy_store, capsys):
    before, metrics = contents(toy_run), read(toy_run)
    vtwm("wm", "validate", "--run_dir", toy_run)
    assert ["valid/loss", f"{metrics['valid/loss']:.3f}"] in map(
        str.split, capsys.readouterr().out.splitlines()
    )
    vtwm("wm", "test", f"--run_dir={toy_run}")
    assert f"{metrics['test_id/peak_margin']:.3f}" in capsys.readouterr().out
    vtwm("wm", "test", f"--run_dir={toy_run}", "--data.root", blind_toy_store, "--calibration.alpha=0.01")
    assert "at least 99 calibration episodes" in capsys.readouterr().out
    assert contents(toy_run) == before
    assert "needs --run_dir" in refusal(capsys, "wm", "test")


def test_test_refuses_episodes_that_the_run_was_trained_on(toy_run, tmp_path, capsys):
    splits = toy_grasps.grasps({"train": 2, "valid": 1, "calibration": 1})
    splits["test"] = [replace(splits["train"].pop(), name="renamed")]
    data = toy_grasps.write_store(tmp_path / "data", splits)
    assert "trained on episode renamed" in refusal(
        capsys, "wm", "test", "--run_dir", toy_run, "--data.root", data
    )


@pytest.mark.parametrize("network", ["residual", "paper"])
@pytest.mark.filterwarnings("ignore:Initializing zero-element tensors")
def test_a_few_uneven_recordings_of_one_force_channel_give_an_infinite_bound(network, tmp_path, capsys):
    episodes = [Episode(f"e{i}", toy_grasps.grasp("", i).force[:, :1]) for i in range(8)]
    data = toy_grasps.write_store(
        tmp_path / "data", {"train": [*episodes, Episode("short", np.ones((2, 1)))]}, [0]
    )
    run = fit(data, tmp_path / "run", f"--model.network={network}")
    needed = 19 if network == "paper" else 9
    assert f"needs at least {needed} calibration episodes, and there are" in capsys.readouterr().out
    assert read(run)["calibration/peak_margin"] == math.inf
    vtwm("forecast", run, data, "--split=test", "--out", tmp_path / "f.npz")
    assert "bound is infinite" in capsys.readouterr().out
    assert set(np.load(tmp_path / "f.npz")["episode"]) == set(read(run, "splits")["test"]) - {"short"}
    forecast = load(run)([[1.0]])
    assert forecast.force.shape == (5, 1)
    assert np.isfinite(forecast.force).all() and np.isinf(forecast.peak_upper).all()
    assert np.isnan(forecast.height).all()


def test_a_store_larger_than_the_memory_cap_trains_within_it(toy_store, toy_run, tmp_path, monkeypatch):
    sizes, load_pack = [], Batches._load

    def measured(batches, group):
        loaded = load_pack(batches, group)
        sizes.append(sum(values.nbytes for values in loaded.packed.signals.values()) / 2**20)
        return loaded

    monkeypatch.setattr(Batches, "_load", measured)
    capped, whole = read(fit(toy_store, tmp_path / "run", "--data.memory_mb=0.03")), read(toy_run)
    assert max(sizes) < 0.03 < 0.2 < sum(sizes)  # groups hold whole episodes
    for name in ("calibration/episodes", "test_id/force_mae_persistence", "valid/peak_mae_persistence"):
        assert capped[name] == pytest.approx(whole[name], rel=1e-5)


def test_a_model_learns_in_mixed_precision_and_is_calibrated_as_it_is_loaded(blind_toy_store, tmp_path):
    options = ["--trainer.precision=bf16-mixed", "--data.min_batches=40", "--model.lr=0.02"]
    run = fit(blind_toy_store, tmp_path / "run", *options)
    assert read(run)["test_id/force_ratio"] < 0.8
    store = Store(blind_toy_store)
    arrays = load(run).forecast_episodes(store, store.splits["test_id"], stride=1)
    margin = (arrays["peak_upper"] - arrays["peak"]).mean()
    assert margin == pytest.approx(read(run)["test_id/peak_margin"], rel=1e-5)


def test_a_name_in_a_table_is_not_a_spreadsheet_formula(tmp_path):
    Table("", ["split", "error"], [["=1+1", -0.5]]).save(tmp_path / "table.csv")
    assert (tmp_path / "table.csv").read_text().splitlines()[1] == "'=1+1,-0.5"


def test_a_limit_on_test_batches_leaves_the_calibration_whole(toy_store, toy_run, tmp_path, undrawn):
    run = fit(toy_store, tmp_path / "run", "--trainer.limit_test_batches=0")
    assert read(run, "calibration") == read(toy_run, "calibration")
