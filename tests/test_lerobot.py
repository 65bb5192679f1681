import json

import numpy as np
import pyarrow.parquet as pq
import pytest

from own_recordings import documented, frame_numbers, imported, refused, write_lerobot, write_video

MAP = documented("own-data.md", "yaml", "lerobot.yaml")
both_versions = pytest.mark.parametrize("version", ["v2.1", "v3.0"])


@both_versions
@pytest.mark.parametrize("camera", ["video", "image"])
def test_the_manuals_map_gives_each_episode_its_own_rows_and_frames(tmp_path, version, camera):
    store = imported(write_lerobot(tmp_path / "set", version, camera=camera), MAP)
    assert (store.splits, store.layout.rate_hz, store.layout.normals) == ({}, 10, (0, 1))
    for number, length in enumerate((9, 12, 10)):
        episode, steps = store.read(f"episode_00000{number}"), np.arange(length)
        np.testing.assert_allclose(episode.force, 100 * number + steps[:, None] + [0.2, 0.3], rtol=1e-6)
        np.testing.assert_allclose(episode.proprio, 100 * number + steps[:, None] + [0, 0.1], rtol=1e-6)
        np.testing.assert_array_equal(episode.action[:, 0], -steps[:-1])
        first = 9 if (version, camera, number) == ("v3.0", "video", 1) else 0  # it shares episode 0's video
        assert frame_numbers(episode.image) == (first + steps).tolist()
        assert episode.image.shape[1:] == (64, 64, 3) and episode.tags["task"] == "lift the egg"


@pytest.mark.parametrize(
    "keys",
    ["left, right", "observation.state[left, -1]", "observation.state[-2:]", "observation.tactile[2:]"],
)
def test_channels_are_picked_by_name_number_or_slice(tmp_path, keys):
    source = write_lerobot(tmp_path / "set", "v3.0", camera="none")
    store = imported(source, f"force:\n  keys: {keys}\n  normals: 1")
    np.testing.assert_allclose(store.read("episode_000001").force[2], [102.2, 102.3])


def test_splits_are_kept_and_rewards_go_with_the_next_observation(tmp_path):
    source = write_lerobot(tmp_path / "set", "v2.1", camera="none", splits={"train": "0:2", "test": "2:3"})
    store = imported(source, "force: left\nreward: next.reward\nsplits: {valid: episode_000001}")
    assert store.splits == {
        "train": ["episode_000000"],
        "test": ["episode_000002"],
        "valid": ["episode_000001"],
    }
    assert store.read("episode_000000").reward[1:4, 0].tolist() == [0.5, 1.5, 2.5]


def test_a_lower_rate_keeps_the_peak_between_steps(tmp_path):
    source = write_lerobot(
        tmp_path / "set", "v3.0", [5], "none", lambda *_: {"action": [1.0, 7.0, 2.0, 0.0, 3.0]}
    )
    episode = imported(source, "rate_hz: 5\nforce: grip").read("episode_000000")
    assert (episode.force[:, 0].tolist(), episode.peak[:, 0].tolist()) == ([1, 2, 3], [1, 7, 3])


def test_an_offset_moves_force_against_actions(tmp_path):
    source = write_lerobot(tmp_path / "set", "v3.0", [6], "none")
    episode = imported(source, "force: {keys: a, offset: -0.2}\naction: action").read("episode_000000")
    assert (episode.force[:, 0].tolist(), episode.action[:, 0].tolist()) == ([2, 3, 4, 5], [0, -1, -2])


def test_a_real_clock_that_skips_is_followed(tmp_path):
    stamps = {"timestamp": 50 + np.array([0, 0.1, 0.2, 0.4, 0.5])}
    source = write_lerobot(tmp_path / "set", "v2.1", [5], "none", lambda *_: stamps)
    assert imported(source, "force: a").read("episode_000000").force[:, 0].tolist() == [0, 1, 2, 2, 3, 4]


def test_unix_time_in_float32_is_refused_until_the_map_says_what_to_do(tmp_path, capsys):
    def unix(number, columns):
        return {"timestamp": columns["timestamp"] + np.float32(1.8e9)}

    source = write_lerobot(tmp_path / "set", "v3.0", camera="none", change=unix)
    message = refused(capsys, source, "force: a")
    assert "float32" in message and "time: frame_index" in message
    assert len(imported(source, "force: a\ntime: frame_index").read("episode_000001")) == 12


@both_versions
@pytest.mark.parametrize(
    ("pattern", "damage", "message"),
    [
        ("data/*/*", lambda path: path.unlink(), "No such file"),
        ("data/*/*", lambda path: path.write_bytes(path.read_bytes()[:900]), "parquet cannot be read"),
        ("videos/*/*/*", lambda path: path.unlink(), "mp4 does not exist"),
        ("videos/*/*/*", lambda path: write_video(path, 4, 10), "has no frame in"),
        ("meta/info.json", lambda path: path.write_text("{}"), "lacks 'codebase_version'"),
    ],
)
def test_damage_is_named_and_leaves_nothing(tmp_path, capsys, version, pattern, damage, message):
    source = write_lerobot(tmp_path / "set", version)
    damage(max(source.glob(pattern)))
    assert message in refused(capsys, source, MAP)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"codebase_version": "v1.6"}, "is LeRobot v1.6"),
        ({"total_episodes": 4}, "info.json counts 4"),
        ({"fps": 100}, "but fps is 100"),
        ({"change": lambda n, _: {"action": [1.0, None, 2.0]}}, "grip is not finite at step 1"),
        ({"change": lambda n, _: {"action": [[1.0], [], [2.0, 3.0]]}}, "of another length"),
        ({"change": lambda n, _: {"episode_index": [0, 0, 1]}}, "has 2 of its rows"),
    ],
)
def test_inconsistent_contents_are_refused(tmp_path, capsys, options, message):
    source = write_lerobot(tmp_path / "set", "v3.0", [3], "none", **options)
    assert message in refused(capsys, source, "force: action")


def rewrite_rows(source, change):
    (path,) = source.glob("data/*/*")
    pq.write_table(table := change(pq.read_table(path)), path)
    (source / "meta/episodes.jsonl").write_text(json.dumps({"episode_index": 0, "length": len(table)}))


@pytest.mark.parametrize("kept", [[3, 4, 5, 6], [0, 1, 2, 5, 6, 7, 8]], ids=["trimmed", "dropped"])
@pytest.mark.parametrize("counted", [True, False])
def test_rows_go_with_the_frames_at_their_timestamps(tmp_path, kept, counted):
    source = write_lerobot(tmp_path / "set", "v2.0", [9])
    rewrite_rows(source, lambda table: table.take(kept).drop_columns([] if counted else ["frame_index"]))
    episode = imported(source, "force: a\nimage: observation.images.front").read("episode_000000")
    assert frame_numbers(episode.image) == episode.force[:, 0].tolist()
    assert sorted(set(frame_numbers(episode.image))) == kept


def test_a_faster_video_gives_every_third_frame(tmp_path):
    source = write_lerobot(tmp_path / "set", "v2.1", [6])
    write_video(next(source.glob("videos/*/*/*")), 18, 30)
    assert frame_numbers(imported(source, MAP).read("episode_000000").image) == [0, 3, 6, 9, 12, 15]


@pytest.mark.parametrize("clock", [lambda t: t + 0.3, lambda t: t * 0.87], ids=["late", "drifting"])
def test_a_clock_that_is_not_the_videos_never_gives_other_frames(tmp_path, capsys, clock):
    source = write_lerobot(tmp_path / "set", "v3.0", change=lambda _, x: {"timestamp": clock(x["timestamp"])})
    assert "episode_000000: signal image" in refused(capsys, source, MAP)
    episode = imported(source, MAP + "time: frame_index").read("episode_000001")
    assert frame_numbers(episode.image) == list(range(9, 21))


@pytest.mark.parametrize(
    ("splits", "sizes"), [({"train": "0:1"}, {}), ({"train": "0:1", "test": "1:2"}, {"train": 2, "test": 1})]
)
def test_a_stale_train_span_leaves_no_episode_unused(tmp_path, splits, sizes):
    store = imported(write_lerobot(tmp_path / "set", "v2.0", camera="none", splits=splits), "force: a")
    assert {split: len(names) for split, names in store.splits.items()} == sizes


@pytest.mark.parametrize(
    ("axes", "force", "latest", "peak"),
    [
        (["sample", "pad"], "{keys: 'observation.tactile[2:4]', normals: [0, 1]}", [1, 4], [9, 4]),
        (["sample", "pad"], "{keys: observation.tactile, normals: [2, 3]}", [9, 2, 1, 4], [9, 4]),
        (["sample", "pad"], "observation.tactile", [1, 4], [85**0.5]),
        (["pad", "samples"], "{keys: 'observation.tactile[1, 3]', normals: [0, 1]}", [2, 4], [9, 4]),
        (None, "{keys: observation.tactile, samples: 2, normals: [0, 1]}", [1, 4], [9, 4]),
    ],
)
def test_the_peak_is_of_every_sample_in_a_frame(tmp_path, axes, force, latest, peak):
    window = {"observation.tactile": [[[9.0, 2.0], [1.0, 4.0]]] * 3}
    features = {"observation.tactile": {"dtype": "float32", "shape": [2, 2], "names": axes}}
    source = write_lerobot(tmp_path / "set", "v2.1", [3], "none", lambda *_: window, features=features)
    episode = imported(source, f"force: {force}").read("episode_000000")
    assert episode.force[1].tolist() == latest and episode.peak[1] == pytest.approx(peak)
