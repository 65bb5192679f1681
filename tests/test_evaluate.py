"""`vtwm evaluate`, its statistics and its sensor faults."""

import csv
import json

import av
import numpy as np
import pytest

from helpers import refusal, vtwm
from lifting import fit_policy
from vtwm.envs.error_runs import read_error_runs
from vtwm.envs.sensors import TouchErrors
from vtwm.experiments.collection import Recipe
from vtwm.experiments.comparison import averages, differences
from vtwm.experiments.evaluation import Evaluation, Trial
from vtwm.tasks.lift.task import Lift

ERRORS = "trajectory,frame,error\na,0,0.1\na,1,0.2\na,2,-0.3\nb,0,1.5\nb,1,2.5\n"


def rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    out = tmp_path_factory.mktemp("evaluate") / "out"
    vtwm("evaluate", "script", "feedback", "reflex", "--episodes", 4, "--domain", "physics", "--out", out)
    return out


def test_every_controller_meets_the_same_new_environments(out):
    table = rows(out / "episodes.csv")
    assert ",".join(table[0]) == (
        "controller,domain,seed,lifted,dropped,peak_force,grip_force,success,violated,violation_phase,"
        "time_to_lift,slip,needed_force,box,mass,friction,cap,run,budget"
    )
    seeds = [[int(r["seed"]) for r in table if r["controller"] == name] for name in ("script", "reflex")]
    assert seeds[0] == seeds[1] and len(set(seeds[0])) == 4
    assert not set(seeds[0]) & {each.seed for _, each in Recipe().plan()}
    for row in table:
        won = (row["lifted"], row["dropped"]) == ("1", "0") and float(row["peak_force"]) <= 8
        assert row["success"] == str(int(won))
    assert {row["success"] for row in table} == {"0", "1"}


def test_the_summaries_follow_from_the_episodes(out):
    def mean(name, column):
        return np.mean(
            [float(row[column]) for row in rows(out / "episodes.csv") if row["controller"] == name]
        )

    metrics = json.loads((out / "metrics.json").read_text())
    assert metrics["reflex/pooled/grip_force"] == pytest.approx(mean("reflex", "grip_force"))
    change = mean("feedback", "peak_force") - mean("script", "peak_force")
    assert metrics["feedback/physics/peak_force_difference"] == pytest.approx(change, abs=1e-5)
    for row in rows(out / "tables" / "rates.csv"):
        assert float(row["success, %"]) == 100 * mean(row["controller"], "success")
        assert float(row["success, % low"]) <= float(row["success, %"]) <= float(row["success, % high"])
    figures = {path.name for path in (out / "figures").iterdir()}
    assert figures == {"comparison.png", "comparison.pdf", "grip.png", "grip.pdf"}
    drawing = (out / "figures" / "grip.pdf").read_bytes()
    assert drawing.startswith(b"%PDF") and b"/Type3" not in drawing and b"/Subtype /Image" not in drawing


def test_the_video_is_full_hd_in_real_time_and_shows_the_lift(out):
    (path,) = (out / "videos").iterdir()
    with av.open(path) as video:
        stream = video.streams.video[0]
        assert (stream.width, stream.height, stream.average_rate) == (1920, 1080, 20)
        shown = [each.to_ndarray(format="rgb24") for i, each in enumerate(video.decode()) if i in (44, 134)]
    reflex = np.array(shown, int)[:, 200:670, 1330:1860]
    table, aloft = (np.nonzero(frame[..., 0] - frame[..., 1] > 80)[0].mean() for frame in reflex)
    assert aloft < table - 150


def test_a_sensor_that_reads_high_makes_feedback_grip_less(tmp_path, capsys):
    (tmp_path / "errors.csv").write_text("trajectory,frame,error\na,0,1.5\n")
    options = ["--domain", "id", "--episodes", 2, "--videos", 0, "--sensor-errors", tmp_path / "errors.csv"]
    vtwm("evaluate", "both=feedback,feedback", *options, "--out", tmp_path / "out")
    table = rows(tmp_path / "out" / "episodes.csv")
    np.testing.assert_allclose([float(row["grip_force"]) for row in table], 3.5, atol=0.05)
    assert [row["run"] for row in table] == ["0", "0", "1", "1"]
    assert "replayed sensor errors" in capsys.readouterr().out


def made(**methods):
    """An evaluation in two domains from each method's runs, which list grips; a negative one failed."""
    outcomes = {
        name: [
            [{"success": bool(grip > 0), "grip_force": float(abs(grip)), "peak_force": 6.0} for grip in run]
            for run in runs
        ]
        for name, runs in methods.items()
    }
    trial = Trial(("id", "physics"), len(methods["base"][0]) // 2)
    return Evaluation(trial, trial.conditions(), outcomes, [])


def test_grip_is_compared_only_where_both_succeed():
    changes = differences(made(base=[[2, 4, 6, -8]], other=[[1, 2, -0.1, 7]]), "base")
    assert changes["other", "pooled"]["grip_force"].value == -1.5
    assert changes["other", "pooled"]["grip_ratio"] == (0.5, 0.5, 0.5)
    assert np.isnan(changes["other", "physics"]["grip_ratio"].value)


def test_intervals_are_paired_and_stratified_and_resample_environments():
    coin = np.tile([1.0, -1.0], 200)
    by_domain = np.repeat([1.0, -1.0], 200)
    evaluation = made(base=[coin], same=[coin] * 3, split=[by_domain])
    means = averages(evaluation)
    half_width = 1.96 * np.sqrt(0.25 / 400)
    assert means["base", "pooled"]["success"] == pytest.approx(
        (0.5, 0.5 - half_width, 0.5 + half_width), abs=0.006
    )
    assert means["same", "pooled"]["success"] == means["base", "pooled"]["success"]
    assert means["split", "pooled"]["success"] == (0.5, 0.5, 0.5)
    assert differences(evaluation, "base")["same", "pooled"]["success"] == (0, 0, 0)


def sensed(errors, seeds):
    sense = errors.sensor(Lift(), seeds)
    return np.array([sense(np.zeros((len(seeds), 6))) for _ in range(150)])


def test_noise_and_drift_have_their_sizes_and_depend_on_the_seed_alone():
    noise, drift = sensed(TouchErrors(noise=0.2), range(200)), sensed(TouchErrors(drift=0.5), range(200))
    assert noise.std() == pytest.approx(0.2, rel=0.02)
    assert np.diff(noise, axis=0).std() == pytest.approx(0.2 * np.sqrt(2), rel=0.02)
    np.testing.assert_allclose(drift[[0, 75, 149]].std(axis=(1, 2)), [0, 0.25, 0.5], rtol=0.06)
    np.testing.assert_array_equal(sensed(TouchErrors(noise=0.2), [7])[:, 0], noise[:, 7])


def test_measured_errors_are_replayed_in_whole_runs_on_the_normals():
    errors = sensed(TouchErrors(runs=[np.array([1, 2, 3]), np.array([7, 8, 9])]), [0])[:, 0]
    assert set(map(tuple, errors[:, 0].reshape(-1, 3))) == {(1, 2, 3), (7, 8, 9)}
    assert (errors[:, 0] != errors[:, 3]).any() and not errors[:, [1, 2, 4, 5]].any()


@pytest.mark.parametrize(
    "text",
    [
        ERRORS,
        ERRORS.replace("a,1", "A.,1"),
        "\ufeff" + ERRORS.replace("\n", "\r\n"),
        "Held-out errors\n\n" + ERRORS.replace(",", ";").replace(".", ","),
        "Error\tFrame\tTrajectory\tnote\n2.5\t1\tb\t\n-0.3\t2\ta\tx\n1.5\t0\tb\t\n\n0.1\t0\ta\t\n0.2\t1\ta\t\n",
    ],
    ids=["clean", "respelled", "windows", "german spreadsheet", "shuffled tabs"],
)
def test_sensor_errors_are_read_as_people_save_them(tmp_path, text):
    (tmp_path / "errors.csv").write_bytes(text.encode())
    assert [run.tolist() for run in read_error_runs(tmp_path / "errors.csv")] == [
        [0.1, 0.2, -0.3],
        [1.5, 2.5],
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (ERRORS.replace("error", "force"), "no column 'error'"),
        (ERRORS + "b,2,nan\n", "line 7: error 'nan'"),
        (ERRORS + "b,1,0\n", "frame 1 twice"),
        (ERRORS + "b,2,5000\n", "over the limit"),
        (ERRORS + "Total,4,4.0\n", "Total is a summary"),
        (ERRORS + ",2,0\n", "trajectory is empty"),
    ],
)
def test_bad_sensor_errors_are_named(tmp_path, capsys, text, cause):
    (path := tmp_path / "errors.csv").write_text(text)
    assert cause in refusal(capsys, "evaluate", "reflex", "--out", tmp_path / "out", "--sensor-errors", path)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("reflx", "'reflx' is neither"),
        ("reflex reflex", "name of its own"),
        ("reflex --baseline script", "not among"),
        ("reflex --domain id id", "each domain once"),
        ("reflex --domain moon", "no domain 'moon'"),
        ("reflex --budget 0", "force budget"),
        ("reflex --workers 1000", "workers"),
        ("nowhere:Thing", "cannot be imported"),
        ("fractions:Fraction", "no controller"),
        ("zipfile:ZipFile", "may require only task and budget"),
        ("reflex --task wipe", "'reflex' is neither"),
        ("reflex --episodes 0", "number of episodes"),
        ("script feedback reflex --episodes 100000", "over the limit"),
        ("reflex --touch-noise -1", "touch noise"),
        ("reflex --videos 99", "--videos"),
        ("reflex --sensor-errors absent.csv", "absent.csv"),
    ],
)
def test_bad_options_are_named_and_leave_nothing(tmp_path, capsys, options, cause):
    assert cause in refusal(capsys, "evaluate", *options.split(), "--out", tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_earlier_results_are_never_overwritten(out, capsys):
    assert "already exists" in refusal(capsys, "evaluate", "reflex", "--out", out)
    assert len(rows(out / "episodes.csv")) == 12


def test_a_run_hands_on_its_task_and_settings_and_fits_no_other(tmp_path, capsys, undrawn):
    tiny = ["--episodes=3", "--data.updates=1", "--judging.validation_episodes=1", "--judging.validations=1"]
    trained = [
        "--task=insert",
        "--touch=taxels",
        "--rate=10",
        "--demonstrator=none",
        "--model.without=[image]",
    ]
    run = fit_policy(tmp_path / "run", *trained, *tiny)
    vtwm("evaluate", "script", run, "--episodes=1", "--domain=id", "--videos=0", "--out", tmp_path / "out")
    assert "task insert, touch taxels, rate_hz 10.0, budget 10 N" in capsys.readouterr().out
    assert "does not fit the task lift (it is for insert)" in refusal(capsys, "certify", run, "--task=lift")
    assert "runs at 10 Hz, not 20" in refusal(capsys, "certify", run, "--rate=20")
