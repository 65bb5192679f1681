"""The map, its draft, and the way from a user's files to a forecast."""

import json
import shlex

import numpy as np
import pytest

from helpers import refusal, vtwm
from own_recordings import (
    documented,
    frame_numbers,
    imported,
    refused,
    write_csv,
    write_lerobot,
    write_robomimic,
    write_video,
)
from toy_grasps import TINY
from vtwm.cli.main import main
from vtwm.episodes.store import Store
from vtwm.importers.mapping import read_map

FORCE = "rate_hz: 10\nforce: fz\n"


@pytest.fixture
def logs(tmp_path):
    steps = np.arange(20)
    for number, name in enumerate(["egg_007", "egg_2", "red_mug_1"]):
        write_csv(tmp_path / f"logs/{name}.csv", {"t": steps / 20, "fz": steps + number, "fx (N)": -steps})
    return tmp_path / "logs"


def test_the_manuals_commands_run_on_the_manuals_logs(tmp_path, monkeypatch, undrawn):
    monkeypatch.chdir(tmp_path)
    for number, name in enumerate(["egg_1", "mug_1", "mug_2", "mug_3", "mug_4"]):
        ms, folder = np.arange(901 + 50 * number), tmp_path / "logs" / name
        pressed = 40 - (number + 1) * np.maximum(ms - 100, 0)
        write_csv(folder / "wrench.csv", {"Time (ms)": 7000 + ms, "Fx": ms % 3, "Fy": ms % 7, "Fz": pressed})
        write_csv(folder / "robot.csv", {"time": 7 + ms[::20] / 1000, "width": ms[::20], "command": ms[::20]})
        write_video(folder / "camera.mp4", 30, 20)
    (tmp_path / "logs.yaml").write_text(documented("own-data.md", "yaml", "logs.yaml"))
    for line in documented("own-data.md", "sh").splitlines():
        vtwm(*shlex.split(line)[1:], *(TINY if " fit " in line else ()))
    episode = Store("data/mine").read("mug_1")
    np.testing.assert_allclose(episode.force[:3, 0], [0, 0.1, 0.2], atol=1e-6)
    np.testing.assert_allclose(episode.proprio[:3, 0], [0.1, 0.14, 0.2])
    assert (episode.action[:3, 0].tolist(), frame_numbers(episode.image[:3])) == ([100, 140, 200], [2, 3, 4])
    assert (episode.tags["object"], set(np.load("forecasts.npz")["episode"])) == ("mug", {"egg_1"})


def test_the_tutorial_runs_on_synthetic_picks_in_its_layout(tmp_path, monkeypatch, undrawn, capsys):
    monkeypatch.chdir(tmp_path)
    header = documented("first-forecast.md", "text").strip()
    for seed, name in enumerate([*(f"apple_proxy_pick1-{n}" for n in range(6)), "real_apple_pick_1"]):
        wrench = np.random.default_rng(seed).normal(size=(100, 6)).cumsum(axis=0)
        columns = dict(zip(header.split(","), [np.arange(100) / 100, *wrench.T], strict=True))
        write_csv(tmp_path / f"PickApp/data/datasets/PICK/{name}_pick_wrench.csv", columns)
    (tmp_path / "apple.yaml").write_text(documented("first-forecast.md", "yaml"))
    for command in ("vtwm import", "vtwm wm fit", "vtwm forecast"):
        for line in documented("first-forecast.md", "sh", command).splitlines():
            vtwm(*shlex.split(line)[1:], *(TINY if " fit " in line else ()))
    assert set(np.load("proxy.npz")["episode"]) == {"PICK/apple_proxy_pick1-3"}
    exec(documented("first-forecast.md", "python"), {})
    assert "z force in 0.25 s" in capsys.readouterr().out


@pytest.mark.parametrize("more", ["", "action: u\n", "proprio: x\n", "action: u\nproprio: x\n"])
def test_one_force_channel_with_uneven_lengths_trains_calibrates_and_forecasts(tmp_path, undrawn, more):
    random = np.random.default_rng(0)
    for number in range(30):
        u = random.normal(size=2 * (12 + number % 10))
        columns = {"t": np.arange(len(u)) / 20, "fz": np.abs(u.cumsum()), "u": u, "x": u.cumsum()}
        write_csv(tmp_path / f"logs/{number}.csv", columns)
    splits = "splits: {test: [8, 9], calibration: '??'}"
    store, run = imported(tmp_path / "logs", FORCE + more + splits), tmp_path / "run"
    vtwm("wm", "fit", "--data.root", store.root, "--run_dir", run, *TINY)
    vtwm("forecast", run, store.root, "--split", "test", "--out", tmp_path / "out.npz")
    forecast = np.load(tmp_path / "out.npz")
    assert forecast["start"].tolist() == [0, 5, 10, 0, 5, 10, 15]
    assert forecast["force"].shape == forecast["peak_upper"].shape == (7, 5, 1)
    assert np.isfinite(forecast["peak_upper"]).all() and (forecast["peak_upper"] >= forecast["peak"]).all()
    errors = [
        np.abs(force[start + 1 : start + 6] - force[start])
        for name, start in zip(forecast["episode"], forecast["start"], strict=True)
        for force in [store.read(name).force]
    ]
    metrics = json.loads((run / "metrics.json").read_text())
    assert metrics["test/force_mae_persistence"] == pytest.approx(np.mean(errors), rel=1e-4)


def nested_logs(root):
    for name in ("run1", "run2"):
        write_csv(root / name / "gauge.csv", {"t": np.arange(41) / 40, "Force (N)": np.arange(41)})
        write_csv(root / name / "robot.csv", {"t": np.arange(21) / 20, "cmd": np.arange(21)})
        write_video(root / name / "cam.mp4", 21, 20)
    return root


@pytest.mark.parametrize(
    ("write", "listed", "shapes"),
    [
        (
            nested_logs,
            "gauge: 2 channels (t, Force (N)), 41 rows at 40 Hz",
            {"force": 1, "action": 1, "image": 64},
        ),
        (lambda p: write_lerobot(p, "v3.0"), "(a, b, left, right)", {"force": 4, "proprio": 4, "image": 64}),
        (
            lambda p: write_robomimic(p, force="touch", width=2),
            "touch: 2 channels",
            {"force": 2, "action": 2},
        ),
    ],
)
def test_without_a_map_it_lists_the_contents_and_writes_a_usable_draft(
    tmp_path, capsys, write, listed, shapes
):
    source = write(tmp_path / "source")
    assert main(["import", str(source), "--out", str(tmp_path / "store")]) == 2
    printed = capsys.readouterr()
    assert listed in printed.out and f"--map {tmp_path / 'store.map.yaml'}" in printed.err
    draft = (tmp_path / "store.map.yaml").read_text()
    if shapes["force"] > 1:
        assert "force.normals" in refused(capsys, source, draft)
    layout = imported(source, draft.replace("normals: []", "normals: [0]")).layout
    assert {signal: layout.shapes[signal][0] for signal in shapes} == shapes


def test_an_edited_draft_is_not_overwritten(logs, capsys):
    (logs.parent / "store.map.yaml").write_text("my work")
    assert "left as it is" in refused(capsys, logs)
    assert (logs.parent / "store.map.yaml").read_text() == "my work"


def test_tags_come_from_names_and_a_table_and_set_splits(logs):
    (logs / "days.csv").write_text("Our lab\n\nEpisode;Day;Split\negg_2;Monday;Test\nEGG_007;MONDAY;\n")
    store = imported(logs, FORCE + "tags: ['{object}_{trial}', days.csv]\nsplits: {val: red_*}")
    assert store.splits == {"test": ["egg_2"], "valid": ["red_mug_1"]}
    tags = [[entry.tags.get(tag) for tag in ("object", "trial", "day")] for entry in store.entries.values()]
    assert tags == [["egg", "2", "Monday"], ["egg", "007", "Monday"], ["red_mug", "1", None]]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffRate Hz: 2e1\r\nFORCE:\r\n  Keys: fz, fx\r\n  Sign: -1, +1\r\n  normals: 0\r\naction:\r\n",
        '{"rate_hz": "20.0", "force": {"keys": ["fz", "fx"], "sign": [-1, 1], "normals": [0]}, "peak": null}',
    ],
)
def test_other_spellings_give_the_same_map(tmp_path, text):
    (tmp_path / "clean.yaml").write_text("rate_hz: 20\nforce: {keys: [fz, fx], sign: [-1, 1], normals: [0]}")
    (tmp_path / "typed.yaml").write_text(text)
    assert read_map(tmp_path / "typed.yaml") == read_map(tmp_path / "clean.yaml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rate_hz: 10", "`force` must name"),
        ("force: fz", "give the map a `rate_hz`"),
        ("force: fz\nrate_hz: 50", "too seldom for `rate_hz: 50`"),
        ("force: fz\nrate_hz: 0", "`rate_hz`: Input should be greater than"),
        ("force: fz\nrate_hz: 2,5", "`rate_hz`: Input should be a valid number"),
        (FORCE + "force: fx", "force is given again"),
        (FORCE + "actions: fx", "`actions` is no setting"),
        (FORCE + "action: [log[1:]]", "quotes"),
        (FORCE + "action: log[1:9]", "has 3 channels"),
        (FORCE + "action: {keys: fx, sign: 2}", "`action.sign.0`: Input should be 1 or -1"),
        (FORCE + "action: {keys: fx, sign: [1, -1]}", "2 entries for 1 channels"),
        (FORCE + "action: !!python/name:os.getcwd", "not valid YAML"),
        (FORCE + "peak: {keys: fx, unit: psi}", "`peak.unit` must convert to N"),
        (FORCE + "peak: {keys: fx, unit: mN}", "but the map's `peak.unit` is mN"),
        (FORCE + "peak: {keys: fx, unit: }", "`peak.unit` is empty"),
        (FORCE + "peak: {keys: fx, unit: null}", "`peak.unit` is empty"),
        (FORCE + "files: {log: {path: '*.csv', time_unit: ''}}", "time_unit` is empty"),
        (FORCE + "action: log[0:2]", "takes in t, a clock"),
        (FORCE + "Force: fx", "`force` is given twice"),
        (FORCE + "signals: {FORCE: fx}", "`force` is given twice"),
        (FORCE + "action: {keys: fx, unit: N}", "`action` takes no `unit`"),
        (FORCE + "peak: {keys: fx, role: input}", "`peak` takes no `role`"),
        (FORCE + "peak: {keys: fx, scale: inf}", "`peak.scale.0`"),
        (FORCE + "recorded_hz: 50", "`recorded_hz` is for robomimic"),
        (FORCE + "image: top", "there is no camera 'top'"),
        (FORCE + "files: {log: egg_2.csv}", "`files.log.path`: String should have one *"),
        (FORCE + "files: {log: '*.tsv'}", "has no file like '*.tsv'"),
        (FORCE + "files: {log: {path: '*.csv', starts_with: log}}", "starts_with"),
        (FORCE + "time: frame_index", "is for LeRobot"),
        (FORCE + "tags: '{object}-{trial}'", "does not fit episode egg_2"),
        (FORCE + "splits: {holdout: egg_2}", "split 'holdout' must be"),
        (FORCE + "splits: {test: cup_*}", "fits none"),
        (FORCE + "splits: {test: egg_*, train: '*_2'}", "egg_2 in test and in train"),
        ("rate_hz: 10\nforce: {keys: [fz, fx], normals: 2}", "of 0 (fz), 1 (fx (N))"),
        pytest.param(FORCE + "#" * 2**20, "over the limit", id="huge"),
    ],
)
def test_a_bad_map_is_explained(logs, capsys, text, message):
    assert message in refused(capsys, logs, text)


def test_a_missing_map_is_named(logs, capsys):
    assert "typo.yaml" in refusal(capsys, "import", logs, "--out", logs / "out", "--map", logs / "typo.yaml")
