import json

import h5py
import numpy as np
import pytest

from helpers import SHARED, needs_shared, vtwm
from own_recordings import documented, imported, refused, write_robomimic
from vtwm.episodes.store import Store


def test_observations_actions_and_rewards_line_up(tmp_path):
    masks = {"train": ["demo_0", "demo_10"], "valid": ["demo_2"], "empty": []}
    store = imported(write_robomimic(tmp_path / "demo.hdf5", lengths=[3] * 11, masks=masks))
    assert list(store.entries) == [f"demo_{number}" for number in range(11)]
    assert (store.splits, store.layout.normals, store.layout.rate_hz) == (masks, (0, 3), 20)
    episode = store.read("demo_2")
    assert episode.force[:, 0].tolist() == [200, 201, 202, 203]
    assert episode.action[:, 0].tolist() == [0, -1, -2]
    assert episode.reward[1:, 0].tolist() == [0.5, 1.5, 2.5]


def test_next_obs_and_mask_may_be_missing(tmp_path):
    store = imported(write_robomimic(tmp_path / "demo.hdf5", lengths=[3], next_obs=False))
    episode = store.read("demo_0")
    assert store.splits == {}
    assert (episode.force[:, 0].tolist(), episode.action[:, 0].tolist()) == ([0, 1, 2], [0, -1])
    assert episode.reward[1:, 0].tolist() == [0.5, 1.5]


def test_the_manuals_map_reads_other_key_names(tmp_path):
    source = write_robomimic(tmp_path / "demo.hdf5", force="touch", width=2, masks={"test": ["demo_1"]})
    store = imported(source, documented("own-data.md", "yaml", "robomimic.yaml"))
    episode = store.read("demo_1")
    np.testing.assert_allclose(episode.force[0], [0.980665, 1.001 * 0.980665], rtol=1e-6)
    np.testing.assert_allclose(episode.height[:, 0], np.arange(7) / 1000, rtol=1e-6)
    assert store.splits == {"test": ["demo_1"]}


def test_a_key_that_fits_two_arrays_is_the_layouts_own_or_is_refused(tmp_path, capsys):
    source = write_robomimic(tmp_path / "demo.hdf5", [3], next_obs=False, force="touch", width=1)
    with h5py.File(source, "r+") as file:
        file["data/demo_0/obs/actions"] = file["data/demo_0/touch"] = np.full((3, 1), 7)
    assert "'touch' could be /touch or obs/touch" in refused(capsys, source, "force: touch")
    episode = imported(source, "force: obs/touch\naction: actions\nproprio: obs/actions").read("demo_0")
    assert [episode[name][1, 0] for name in ("force", "action", "proprio")] == [1, -1, 7]


@pytest.mark.parametrize(
    ("name", "mapping", "task"),
    [("Lift", None, "lift"), ("Stack", None, None), ("Lift", "", "lift"), ("Stack", "task: lift", "lift")],
)
def test_a_store_is_the_lifts_only_where_the_file_or_the_map_says_so(tmp_path, name, mapping, task):
    widths = {"finger_force": 6, "robot0_eef_pos": 3, "robot0_eef_quat": 4, "robot0_gripper_qpos": 2}
    with h5py.File(tmp_path / "demo.hdf5", "w") as file:
        file["data/demo_0/actions"] = np.ones((3, 7))
        file["data"].attrs["env_args"] = json.dumps({"env_name": name, "env_kwargs": {"robots": "Panda"}})
        for key, width in widths.items():
            file[f"data/demo_0/obs/{key}"] = np.ones((3, width))
    keys = f"force: {{keys: finger_force, normals: [0, 3]}}\naction: actions\nproprio: {list(widths)[1:]}\n"
    layout = imported(tmp_path / "demo.hdf5", None if mapping is None else keys + mapping).layout
    assert layout.task == task and bool(layout.symmetries.mirror) == bool(task)


def replace(file, key, values):
    del file[key]
    if values is not None:
        file[key] = values


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"obs/finger_force": np.full((6, 6), np.nan)}, "finger_force[0] is not finite at step 0"),
        ({"next_obs/finger_force": np.full((6, 6), np.inf)}, "next_obs/finger_force is not finite"),
        ({"next_obs/finger_force": None}, "next_obs/finger_force is absent"),
        ({"actions": np.zeros((5, 2))}, "has 5"),
        ({"actions": np.zeros((6, 3))}, "action is (3,) a step, but (2,)"),
        ({"actions": None}, "there is no 'actions'"),
        ({"actions": "text"}, "there is no 'actions'"),
        ({"obs": np.zeros(3)}, "cannot be read"),
        (dict.fromkeys(["obs/finger_force", "next_obs/finger_force"], np.zeros((0, 6))), "0 rows"),
        (dict.fromkeys(["obs/finger_force", "next_obs/finger_force"], np.ones((6, 5))), "force is (5,)"),
    ],
)
def test_a_bad_episode_is_named_and_leaves_nothing(tmp_path, capsys, changes, message):
    source = write_robomimic(tmp_path / "demo.hdf5", lengths=(8, 6, 7, 5))
    with h5py.File(source, "r+") as file:
        for key, values in changes.items():
            replace(file["data/demo_1"], key, values)
    error = refused(capsys, source)
    assert "demo.hdf5: episode demo_1: " in error and message in error


def test_a_bad_file_is_named_and_leaves_nothing(tmp_path, capsys):
    source = tmp_path / "demo.hdf5"
    assert "demo.hdf5 does not exist" in refused(capsys, source)
    write_robomimic(source, masks={"train": ["demo_9"]})
    assert "split train names episode demo_9" in refused(capsys, source)
    source.write_bytes(source.read_bytes()[:5000])
    assert "demo.hdf5 is not a whole HDF5 file" in refused(capsys, source)
    h5py.File(source, "w").close()
    assert "holds no arrays" in refused(capsys, source)


@needs_shared
def test_the_teleop_file_has_no_touch(tmp_path, capsys):
    (tmp_path / "teleop.hdf5").symlink_to(next(SHARED.glob("robosuite_teleop/*.hdf5")))
    assert "no observations and so no touch" in refused(capsys, tmp_path / "teleop.hdf5")


@needs_shared
def test_the_shared_camera_recording_needs_no_map(tmp_path):
    source = SHARED / "robosuite_lift/lift_camera.hdf5"
    vtwm("import", source, "--out", tmp_path)
    episode = Store(tmp_path).read("demo_3")
    keys = {"image": "agentview_image", "force": "finger_force", "peak": "finger_force_peak"}
    with h5py.File(source) as file:
        for signal, key in keys.items():
            np.testing.assert_array_equal(getattr(episode, signal)[:-1], file[f"data/demo_3/obs/{key}"])
            np.testing.assert_array_equal(getattr(episode, signal)[1:], file[f"data/demo_3/next_obs/{key}"])
        np.testing.assert_array_equal(episode.action, file["data/demo_3/actions"])
    assert (
        episode.proprio.shape == (151, 9)
        and "friction" in episode.tags
        and Store(tmp_path).layout.task == "lift"
    )


@needs_shared
def test_the_shared_test_split_gives_the_reference_persistence_errors(tmp_path):
    with (
        h5py.File(SHARED / "robosuite_lift/lift_touch.hdf5") as whole,
        h5py.File(tmp_path / "id.h5", "w") as part,
    ):
        for key in ["mask/test_id", *(f"data/{name}" for name in whole["mask/test_id"].asstr())]:
            whole.copy(key, part, key)
    store = imported(tmp_path / "id.h5")
    episodes = [store.read(name) for name in store.splits["test_id"]]
    force, peak = np.stack([e.force for e in episodes]), np.stack([e.peak for e in episodes])
    held = force[:, :-1:5].repeat(5, axis=1)
    assert np.abs(force[:, 1:] - held).mean() == pytest.approx(0.136, abs=5e-4)
    assert np.abs(peak[:, 1:] - held[..., store.layout.normals]).mean() == pytest.approx(0.337, abs=5e-4)
