"""Bags, replay buffers, ALOHA's files and .npz, from their own writers or as those lay them out."""

import io
import json

import h5py
import numpy as np
import pytest
import zarr
from PIL import Image
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from helpers import SHARED, needs_shared
from own_recordings import documented, frame_numbers, grey, imported, refused, write_csv, write_video

T0 = 1_798_900_000 * 10**9
STEPS = np.arange(11.0)


def drafted(capsys, source):
    assert "needs a map" in refused(capsys, source)
    return (source.parent / "store.map.yaml").read_text()


def write_bag(path, kind, stamp=lambda ms: T0 + ms * 10**6):
    """0.4 s. Each value tells the ms at which it was measured, and each message arrives 30 ms after that."""
    types = get_typestore(Stores.ROS1_NOETIC if kind == "ros1" else Stores.ROS2_HUMBLE)
    types.register(get_types_from_msg("geometry_msgs/Vector3[] taxels\nfloat32[2] heat", "lab/msg/Pad"))

    def new(name, *fields):
        return types.types[name.replace("/", "/msg/")](*fields)

    def header(ms):
        return new(
            "std_msgs/Header",
            *[0] * (kind == "ros1"),
            new("builtin_interfaces/Time", *divmod(stamp(ms), 10**9)),
            "",
        )

    def messages(ms):
        force, torque = (new("geometry_msgs/Vector3", 1.0, 2.0, k * ms) for k in (1.0, -1.0))
        yield (
            "/ft",
            new("geometry_msgs/WrenchStamped", header(ms), new("geometry_msgs/Wrench", force, torque)),
        )
        yield "/pad", new("lab/Pad", [force, torque], np.float32([ms, 7]))
        joints = [("wrist", "elbow"), ("elbow", "wrist"), ("finger",)][ms // 10 % 3]
        angles = np.array([{"wrist": 1.0, "elbow": 2.0, "finger": 3.0}[joint] for joint in joints])
        yield (
            "/joint_states",
            new("sensor_msgs/JointState", header(ms), list(joints), angles, angles[:0], angles[:0]),
        )
        if ms % 50 == 0:
            bgr = np.pad(np.full((8, 8, 3), [0, 9, ms // 50], np.uint8).reshape(8, 24), ((0, 0), (0, 4)))
            yield "/cam/image_raw", new("sensor_msgs/Image", header(ms), 8, 8, "bgr8", 0, 28, bgr.ravel())

    path.parent.mkdir(exist_ok=True)
    storage = rosbag2.StoragePlugin.MCAP if kind == "mcap" else rosbag2.StoragePlugin.SQLITE3
    writer = (
        rosbag1.Writer(path) if kind == "ros1" else rosbag2.Writer(path, version=9, storage_plugin=storage)
    )
    serialize, topics = types.serialize_ros1 if kind == "ros1" else types.serialize_cdr, {}
    with writer:
        for ms in range(0, 401, 10):
            for topic, message in messages(ms):
                if topic not in topics:
                    topics[topic] = writer.add_connection(topic, message.__msgtype__, typestore=types)
                writer.write(topics[topic], T0 + (ms + 30) * 10**6, serialize(message, message.__msgtype__))
    return path


@pytest.mark.parametrize("kind", ["ros1", "sqlite", "mcap"])
def test_the_manuals_map_reads_a_folder_of_bags_on_their_stamps(tmp_path, kind):
    write_bag(tmp_path / "bags" / ("a.bag" if kind == "ros1" else "a"), kind)
    episode = imported(tmp_path / "bags", documented("own-data.md", "yaml", "bags.yaml")).read("a")
    ms = np.arange(20, 380, 50)  # from the finger's first message
    assert episode.force.tolist() == [[1, 2, n] for n in ms] and episode["torque"][1].tolist() == [1, 2, -70]
    assert episode.proprio.tolist() == [[1, 2, 3]] * 8 and episode.image[3, 5, 5].tolist() == [3, 9, 0]


def test_a_lone_mcap_file_with_a_labs_own_message(tmp_path):
    source = next(write_bag(tmp_path / "a", "mcap").glob("*.mcap")).rename(tmp_path / "b.mcap")
    mapping = (
        "rate_hz: 10\ntime: received\nforce: /ft[wrench.force.z]\nsignals: {pad: /pad/taxels, heat: heat.0}"
    )
    episode = imported(source, mapping).read("b")
    assert (episode.force[2, 0], episode["heat"][2, 0]) == (200, 200)
    assert episode["pad"][2].tolist() == [1, 2, 200, 1, 2, -200]


def test_a_stamp_that_is_unset_or_stuck_gives_way_to_the_bags_clock(tmp_path, capsys):
    write_bag(tmp_path / "bags/unset.bag", "ros1", lambda ms: 0)
    write_bag(tmp_path / "bags/stuck.bag", "ros1", lambda ms: T0)
    (tmp_path / "bags/cut.bag").write_bytes((tmp_path / "bags/unset.bag").read_bytes()[:5000])
    mapping = "rate_hz: 10\nforce: force.z\n"
    message = refused(capsys, tmp_path / "bags", mapping)
    assert "2 episodes" in message and "cut.bag cannot be read as a ROS bag" in message
    assert "time: received" in message
    doubtful = refused(capsys, tmp_path / "bags/unset.bag", "rate_hz: 10\nforce: z")
    assert "could be /ft/wrench/force/z, /ft/wrench/torque/z" in doubtful
    store = imported(tmp_path / "bags", mapping + "time: received\nexclude: cut")
    assert [store.read(name).force[:, 0].tolist() for name in store.entries] == [[0, 100, 200, 300, 400]] * 2


def test_a_missing_reader_is_named(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("vtwm.importers.recording.find_spec", lambda module: None)
    for name, extra in {"a.bag": "ros", "a.zarr.zip": "zarr"}.items():
        (tmp_path / name).touch()
        assert f'pip install ".[{extra}]"' in refused(capsys, tmp_path / name)


@needs_shared
def test_the_shared_bag_imports_through_its_draft(tmp_path, capsys):
    (source := tmp_path / "bags").symlink_to(SHARED / "imports/ros-bag")
    force = imported(source, drafted(capsys, source)).read("pinch_1").force
    np.testing.assert_allclose(force[:, 2], np.arange(9) / 2)


def write_buffer(store, arrays, **options):
    """As ReplayBuffer.add_episode leaves it, with episodes of four and seven rows."""
    root = zarr.open_group(store, mode="w", zarr_format=options.pop("zarr_format", 2))
    root.create_array("meta/episode_ends", data=np.array([4, 11]))
    for name, values in arrays.items():
        root.create_array(f"data/{name}", data=values, chunks=(3, *values.shape[1:]), **options)
    return root


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_diffusion_policys_real_buffer_has_a_clock_and_videos(tmp_path, zarr_format):
    arrays = {"timestamp": 1.8e9 + STEPS / 10 + 60 * (STEPS > 3), "touch": STEPS, "action": -STEPS[:, None]}
    write_buffer(tmp_path / "set/replay_buffer.zarr", arrays, zarr_format=zarr_format)
    for number, frames in enumerate([12, 21]):
        write_video(tmp_path / f"set/videos/{number}/0.mp4", frames, 30)
    store = imported(tmp_path / "set", "rate_hz: 5\nforce: touch\naction: action\nimage: camera_0")
    episode = store.read("episode_1")
    assert (episode.force[:, 0].tolist(), episode.action[:, 0].tolist()) == ([4, 6, 8, 10], [-4, -6, -8])
    assert frame_numbers(episode.image) == [0, 6, 12, 18] and len(store) == 2


def test_umis_zipped_buffer_of_jpeg_xl_frames_and_a_draft_without_the_future(tmp_path, capsys):
    import numcodecs
    from imagecodecs.numcodecs import Jpegxl

    numcodecs.register_codec(Jpegxl)
    poses = np.outer(STEPS, [1, 2, 3]).astype(np.float32)
    with zarr.storage.ZipStore(source := tmp_path / "cup.zarr.zip", mode="w") as store:
        root = write_buffer(store, dict.fromkeys(["force", "robot0_eef_pos", "robot0_demo_end_pose"], poses))
        frames = np.stack([grey(number) for number in range(11)])
        root.create_array(
            "data/camera0_rgb", data=frames, chunks=(1, 32, 48, 3), compressors=Jpegxl(level=99)
        )
    numcodecs.registry.codec_registry.pop(Jpegxl.codec_id)
    episode = imported(source, drafted(capsys, source)).read("episode_1")
    assert set(episode.arrays) == {"force", "proprio", "image"} and episode.proprio.shape == (7, 3)
    assert frame_numbers(episode.image) == episode.force[:, 0].tolist() == list(range(4, 11))


def test_a_buffer_that_is_uneven_or_names_pickle_is_refused(tmp_path, capsys):
    write_buffer(source := tmp_path / "a.zarr", {"force": STEPS, "short": STEPS[:9]})
    assert "short has 9 rows, but the episodes end at 11" in refused(capsys, source, "force: short")
    path = source / "data/force/.zarray"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"compressor": {"id": "pickle"}}))
    assert "pickle" in refused(capsys, source, "force: force")
    assert "no whole Zarr replay buffer" in refused(capsys, (source / "data").rename(tmp_path / "b.zarr"))


def write_aloha(path, compress):
    """As record_episodes.py of ALOHA, and of Mobile ALOHA, which compresses. The frames are red."""
    path.parent.mkdir(exist_ok=True)
    frames = np.full((11, 32, 48, 3), (200, 0, 0), np.uint8)
    with h5py.File(path, "w") as file:
        file.attrs.update(sim=False, compress=compress)
        if compress:
            Image.fromarray(frames[0, ..., ::-1]).save(jpeg := io.BytesIO(), "JPEG")  # as cv2.imencode does
            frames = np.tile(np.frombuffer(jpeg.getvalue() + bytes(99), np.uint8), (11, 1))
            file["compress_len"] = np.full((1, 11), jpeg.tell(), np.float32)
        file["observations/images/cam_high"] = frames
        for k, name in enumerate(["action", "observations/qpos", "observations/qvel", "observations/effort"]):
            file[name] = (100 * k + STEPS[:, None] + np.zeros(14)).astype(np.float32)


@pytest.mark.parametrize("compress", [False, True])
def test_alohas_episodes_import_through_their_draft_and_the_manuals_map(tmp_path, capsys, compress):
    for number in (10, 2):
        write_aloha(tmp_path / f"set/episode_{number}.hdf5", compress)
    store = imported(tmp_path / "set", drafted(capsys, tmp_path / "set"))
    assert list(store.entries) == ["episode_2", "episode_10"]
    assert set(store.layout.signals) == {"action", "qpos", "qvel", "effort", "image"}
    store.root.rename(tmp_path / "drafted")
    episode = imported(tmp_path / "set", documented("own-data.md", "yaml", "aloha.yaml")).read("episode_2")
    assert (episode["effort"][:, 0].tolist(), episode.action[:, 0].tolist()) == ([300, 305, 310], [0, 5])
    np.testing.assert_allclose(episode.image[1, 9, 9], [200, 0, 0], atol=3)


def test_arrays_in_an_npz_file_each_take_their_own_clock(tmp_path):
    ms = np.arange(1001)
    clocks = {"force_time_ms": 5000 + ms, "timestamp": 5 + STEPS / 10, "solver_time": ms % 2 / 1000}
    (tmp_path / "set").mkdir()
    np.savez(tmp_path / "set/a.npz", force=ms, width=STEPS, object="mug", notes={"a": 1}, **clocks)
    write_csv(tmp_path / "set/episodes.csv", {"episode": ["a"], "day": ["monday"]})
    episode = imported(tmp_path / "set", "rate_hz: 5\nforce: force\nproprio: width\ntags: episodes.csv").read(
        "a"
    )
    assert episode.force[:, 0].tolist() == (100 * episode.proprio[:, 0]).tolist() == list(range(0, 1001, 200))
    assert (episode.tags["object"], episode.tags["day"], "notes" in episode.tags) == ("mug", "monday", False)


def test_arrays_without_clocks_have_a_row_a_step_and_all_bad_files_are_named(tmp_path, capsys):
    (source := tmp_path / "set").mkdir()
    np.savez_compressed(source / "a.npz", force=STEPS, actions=-STEPS[:-1], rewards=STEPS[:-1], fps=30)
    np.savez(source / "b.npz", force=STEPS, actions=STEPS[:5], rewards=STEPS)
    np.savez(source / "c.npz", everything={"force": STEPS})
    (source / "d.npz").write_text("no archive")
    message = refused(capsys, source, mapping := "force: force\naction: actions\nreward: rewards\n")
    assert all(part in message for part in ("actions has 5 rows", "pickled objects", "not a whole .npz"))
    store = imported(source, mapping + "exclude: '[bcd].npz'")
    episode = store.read("a")
    assert (store.layout.rate_hz, episode.action[-1, 0], episode.reward[-1, 0], len(episode)) == (
        30,
        -9,
        9,
        11,
    )


def test_a_file_of_another_kind_is_told_so(tmp_path, capsys):
    (tmp_path / "demos.pkl").write_text("x")
    assert "demos.pkl is none of these: CSV logs, ROS bags" in refused(capsys, tmp_path / "demos.pkl")
