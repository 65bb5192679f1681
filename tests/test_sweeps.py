"""Sweep files, `vtwm sweep` and submitit."""

import csv
import math

import numpy as np
import pytest
import yaml
from scipy import stats
from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

from helpers import ROOT, refusal, vtwm
from toy_grasps import TINY, contents, read
from vtwm.errors import InputError
from vtwm.experiments.sweeps import Sweep, arguments
from vtwm.report.comparison import compare
from vtwm.runs.settings import flatten

pytestmark = pytest.mark.usefixtures("undrawn")
SHIPPED = sorted((ROOT / "conf" / "sweeps").glob("*.yaml"))


def sweep_file(folder, parameters, **changes):
    spec = {"method": "grid", "command": ["vtwm", "wm", "fit", "${args}"], "parameters": parameters}
    (folder / "mine.yaml").write_text(yaml.safe_dump(spec | changes, sort_keys=False))
    return folder / "mine.yaml"


def runs_in(out):
    return {run.parent: flatten(yaml.safe_load(run.read_text())) for run in sorted(out.glob("*/config.yaml"))}


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.stem)
def test_the_command_that_wandbs_agent_builds_parses(path, capsys):
    spec, trials = yaml.safe_load(path.read_text()), Sweep.read(path).trials()
    assert spec["command"][0] == "vtwm" and spec["command"][-1] == "${args}"
    for trial in (trials[0], trials[-1]):
        flags = create_sweep_command_args({"args": {name: {"value": value} for name, value in trial.items()}})
        assert flags["args"] == arguments(trial)
        with pytest.raises(SystemExit):
            vtwm(*spec["command"][1:-1], *flags["args"], "--print_config")
        parsed = flatten(yaml.safe_load(capsys.readouterr().out))
        assert all(parsed[name] == value for name, value in trial.items() if name != "config")


def test_an_agents_none_is_null(capsys):
    trial = {"config": None, "trainer.gradient_clip_val": None, "data.split": {"group_by": None, "seed": 3}}
    trial |= {"wandb.entity": None, "wandb.name": "None of these"}
    flags = create_sweep_command_args({"args": {name: {"value": value} for name, value in trial.items()}})
    for form in ("args", "args_no_equals"):
        with pytest.raises(SystemExit):
            vtwm("wm", "fit", "--data.root=lift", *flags[form], "--print_config")
        parsed = flatten(yaml.safe_load(capsys.readouterr().out))
        assert all(parsed[name] == value for name, value in flatten(trial).items() if name != "config")


@pytest.mark.parametrize(
    "path", [p for p in SHIPPED if Sweep.read(p).command[0] == "wm"], ids=lambda p: p.stem
)
def test_a_shipped_sweep_runs_and_its_metric_exists(path, toy_store, tmp_path):
    short = ["--trainer.max_steps=1", "--data.batch_size=8", "--trainer.enable_progress_bar=false"]
    vtwm("sweep", f"sweeps/{path.stem}", "--count=1", "--out", tmp_path, "--data.root", toy_store, *short)
    (run,) = runs_in(tmp_path)
    assert Sweep.read(path).metric in read(run)


def test_a_grid_is_every_combination_whether_nested_or_dotted(tmp_path):
    parameters = {
        "model": {"parameters": {"width": {"values": [8, 16]}}},
        "seed_everything": {"min": 0, "max": 2},
    }
    trials = Sweep.read(sweep_file(tmp_path, parameters | {"data.stride": {"value": 2}})).trials()
    assert trials == [
        {"model.width": width, "seed_everything": seed, "data.stride": 2}
        for width in (8, 16)
        for seed in range(3)
    ]


@pytest.mark.parametrize(
    ("parameter", "law"),
    [
        ({"min": 1.0, "max": 3}, stats.uniform(1, 2)),
        ({"distribution": "log_uniform_values", "min": "1e-4", "max": 0.1}, stats.loguniform(1e-4, 0.1)),
        ({"distribution": "log_uniform", "min": 0, "max": 2}, stats.loguniform(1, math.e**2)),
        ({"distribution": "normal", "mu": 2, "sigma": 3}, stats.norm(2, 3)),
        ({"distribution": "log_normal", "sigma": 0.5}, stats.lognorm(0.5)),
    ],
)
def test_random_values_follow_their_distribution(parameter, law, tmp_path):
    sweep = Sweep.read(sweep_file(tmp_path, {"x": parameter}, method="random"))
    assert stats.kstest([trial["x"] for trial in sweep.trials(1000)], law.cdf).pvalue > 0.01
    assert sweep.trials(5) == sweep.trials(9)[:5] != sweep.trials(5, seed=1)


def test_discrete_random_values(tmp_path):
    parameters = {
        "whole": {"min": 1, "max": 3},
        "stepped": {"distribution": "q_uniform", "min": 16, "max": 64, "q": 16},
        "weighted": {"values": [0, 1], "probabilities": [0.9, 0.1]},
    }
    trials = Sweep.read(sweep_file(tmp_path, parameters, method="random", run_cap=1000)).trials()
    assert {trial["whole"] for trial in trials} == {1, 2, 3}
    assert {str(trial["stepped"]) for trial in trials} == {"16", "32", "48", "64"}
    assert np.mean([trial["weighted"] for trial in trials]) == pytest.approx(0.1, abs=0.03)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"method": "bayes"}, "wandb sweep"),
        ({"method": "random"}, "run_cap"),
        ({"methd": "grid"}, "unknown key 'methd'"),
        ({"command": ["python", "train.py"]}, "must be a vtwm fit"),
        ({"metric": {"name": "valid/loss", "goal": "max"}}, "minimize or maximize"),
        ({"parameters": {"model.lr": [1, 2]}}, "model.lr needs"),
        ({"parameters": {"model.lr": {"valeus": [1]}}}, "valeus"),
        ({"parameters": {"model.lr": {"min": 0.1, "max": 1}}}, "model.lr needs"),
        ({"parameters": {"a": {"min": 0, "max": 999}, "b": {"min": 0, "max": 999}}}, "10,000"),
    ],
)
def test_a_bad_sweep_file_names_the_cause(changes, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        Sweep.read(sweep_file(tmp_path, **{"parameters": {"model.lr": {"values": [1]}}} | changes)).trials()


def test_a_sweep_skips_finished_trials_outlives_failed_ones_and_compares_over_seeds(
    toy_store, tmp_path, capsys
):
    inputs, seeds = ["shuffled-touch", "shuffled-actions"], [0, 1]
    parameters = {"model.inputs": {"values": [*inputs, "smell"]}, "seed_everything": {"values": seeds}}
    file = sweep_file(tmp_path, parameters, metric={"name": "valid/force_mae", "goal": "minimize"})
    out = tmp_path / "out"
    command = ["sweep", file, "--out", out, "--data.root", toy_store, *TINY, "--model.inputs=touch"]
    vtwm(*command, "--count=1")
    (first,) = runs_in(out)
    before = contents(first)
    assert "2 of 6 trials failed, the first being inputs=smell-seed=0" in refusal(capsys, *command)
    assert contents(first) == before

    runs = runs_in(out)
    found = {(c["model.inputs"], c["seed_everything"], c["wandb.group"]) for c in runs.values()}
    assert found == {(name, seed, f"mine inputs={name}") for name in inputs for seed in seeds}
    with (out / "tables" / "comparison.csv").open(encoding="utf-8") as table:
        rows = list(csv.DictReader(table))
    for row, name in zip(rows, reversed(inputs), strict=True):  # another episode's force is the worse guide
        errors = [
            read(run)["valid/force_mae"] for run, config in runs.items() if config["model.inputs"] == name
        ]
        assert errors[0] != errors[1]
        assert (row["setting"], row["seeds"]) == (f"inputs={name}", "2")
        assert float(row["valid/force_mae"]) == pytest.approx(np.mean(errors))
        assert float(row["valid/force_mae std"]) == pytest.approx(abs(errors[0] - errors[1]) / 2**0.5)

    assert "other settings" in refusal(capsys, *command, "--model.lr=0.1")
    assert "not --run_dir" in refusal(capsys, *command, "--run_dir=x")


def test_a_comparison_ranks_by_the_goal_and_says_when_it_cannot():
    groups = {"low": [{"score": 1.0}], "high": [{"score": 2.0}]}
    assert [row[0] for row in compare("", groups, "score", maximise=True).tables["comparison"].rows] == [
        "high",
        "low",
    ]
    assert "No run has the metric scor" in str(compare("", groups, "scor"))


def test_a_sweep_in_one_process_refuses_several_devices(toy_store, tmp_path, capsys):
    file = sweep_file(tmp_path, {"trainer.devices": {"value": 2}})
    assert "--cluster" in refusal(
        capsys, "sweep", file, "--out", tmp_path / "out", "--data.root", toy_store, *TINY
    )


def test_submitit_trains_the_same_model_as_this_process(toy_store, toy_run, tmp_path, capsys):
    file, out = sweep_file(tmp_path, {"wandb.name": {"value": "a b; $HOME"}}), tmp_path / "my sweep"
    command = ["sweep", file, "--out", out, "--data.root", toy_store, *TINY, "--cluster=local"]
    assert "partitoin" in refusal(capsys, *command, "--cluster-option=partitoin=gpu")
    vtwm(*command, "--cluster-option=timeout_min=10")
    ((run, config),) = runs_in(out).items()
    assert config["wandb.name"] == "a b; $HOME"
    assert read(run) == pytest.approx(read(toy_run), rel=1e-3)
    assert list((out / "logs").glob("*.out"))
