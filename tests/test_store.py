import json
import resource
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from helpers import ROOT, refusal, vtwm
from own_recordings import documented, write_robomimic
from vtwm.episodes.schema import Episode
from vtwm.episodes.signals import STANDARD
from vtwm.episodes.store import VERSION, Store, writing
from vtwm.episodes.symmetries import Symmetries
from vtwm.errors import InputError

FIXTURE = ROOT / "tests" / "fixtures" / "store-v1"


def whole_episode(name, length):
    """Every signal, each with its own values. tests/fixtures/store-v1 holds two of these."""
    widths = {"force": 6, "action": 7, "proprio": 9, "peak": 2, "contact": 2}
    signals = {
        signal: np.arange(length * widths.get(signal, 1)).reshape(length, -1) / 4 + place
        for place, signal in enumerate(STANDARD)
    }
    signals["image"] = np.arange(length * 48, dtype=np.uint8).reshape(length, 4, 4, 3)
    return Episode(name, tags={"box": "tall", "mass": 0.25}, **signals | {"action": signals["action"][1:]})


def whole_named_episode(name, length, signals):
    arrays = {
        signal.name: (np.arange(length * signal.width) + len(signal.name)).reshape(length, *signal.shape)
        for signal in signals.values()
    }
    arrays = {s: x.astype(np.uint8) if signals[s].is_image else x / 4 for s, x in arrays.items()}
    return Episode(name, arrays=arrays | {"action": arrays["action"][1:]}, tags={"day": 3})


def write(root, episodes):
    with writing(root, {"made": "in a test"}, [0, 1], 20) as writer:
        for episode in episodes:
            if episode.name not in writer:
                writer.add(episode)
        return writer.finish({})


def assert_same(read, written):
    assert (read.name, read.tags) == (written.name, written.tags)
    np.testing.assert_equal(read.signals(), written.signals())


def contents(root):
    return {p.relative_to(root): p.read_bytes() for p in root.rglob("*") if p.is_file() and p.name != ".lock"}


@pytest.fixture
def root(tmp_path):
    return shutil.copytree(FIXTURE, tmp_path / "store")


@given(
    st.lists(
        arrays(np.float32, st.tuples(st.integers(1, 9), st.just(2)), elements=st.floats(-1e6, 1e6, width=32)),
        min_size=1,
        max_size=3,
    ),
    st.text("a/é .名", max_size=6),
)
def test_any_episodes_come_back_unchanged(tmp_path_factory, forces, name):
    episodes = [
        Episode(f"{name}{i}", force, action=force[1:], tags={"n": name}) for i, force in enumerate(forces)
    ]
    store = write(tmp_path_factory.mktemp("store"), episodes)
    assert list(store.entries) == [episode.name for episode in episodes]
    for episode in episodes:
        assert_same(store.read(episode.name), episode)


def test_a_version_1_store_opens_whole():
    store = Store(FIXTURE)
    assert json.loads((FIXTURE / "store.json").read_text())["version"] == 1
    assert (store.layout.normals, store.layout.rate_hz) == ((0, 3), 20)
    assert store.splits == {"train": ["first"], "test": ["second"]}
    for name, length in {"first": 3, "second": 4}.items():
        assert_same(store.read(name), whole_episode(name, length))
    assert set(store.read("first", ["peak"]).signals()) == {"force", "peak"}


def test_a_version_2_store_opens_whole():
    """Its episodes are `whole_named_episode`'s."""
    store = Store(FIXTURE.with_name("store-v2"))
    signals = store.layout.signals
    assert {name: (s.shape, s.unit, s.role, s.kind) for name, s in signals.items()} == {
        "action": ((2,), "", "action", "numbers"),
        "front": ((2, 3, 3), "", "input", "camera"),
        "gel": ((3, 2, 3), "", "forecast", "tactile"),
        "jam": ((1,), "", "target", "numbers"),
        "pad": ((2, 2, 3), "counts", "forecast", "numbers"),
        "torque": ((2,), "N*m", "input", "numbers"),
    }
    assert signals["torque"].channels == ("tx", "ty") and signals["jam"].threshold == 0.5
    assert store.layout.symmetries == Symmetries(mirror={"torque": [[0, -1], [1, 1]]}, relative={"pad": [2]})
    assert (store.layout.rate_hz, store.layout.task, store.splits) == (
        50,
        None,
        {"train": ["a"], "test": ["b"]},
    )
    for name, length in (("a", 3), ("b", 4)):
        assert_same(store.read(name), written := whole_named_episode(name, length, signals))
        assert store.entries[name].fingerprint == written.fingerprint(store.layout.observed)


def test_a_changed_target_on_disk_is_noticed(tmp_path):
    store = write(tmp_path / "data", [whole_episode("a", 3)])
    with h5py.File(store.root / store.entries["a"].file, "r+") as file:
        file["peak"][1, 0] = 0
    with pytest.raises(InputError, match="differs from what was written"):
        store.read("a", ["peak"])


def test_plain_h5py_reads_signals_and_units(tmp_path):
    store = write(tmp_path, [whole_episode("a", 3)])
    with h5py.File(tmp_path / store.entries["a"].file) as file:
        assert (file["force"].attrs["unit"], file["height"].attrs["unit"]) == ("N", "m")
        assert file["force"][1, 0] == 1.5


def test_the_manual_lists_every_signal_and_its_example_runs(tmp_path, monkeypatch, capsys):
    assert all(f"| `{signal}` |" in (ROOT / "docs/data.md").read_text() for signal in STANDARD)
    shutil.copytree(FIXTURE, tmp_path / "data/mine")
    monkeypatch.chdir(tmp_path)
    exec(documented("data.md", "python"))
    assert capsys.readouterr().out == "first 3.75 N\nsecond 5.25 N\n"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": VERSION + 1}, "upgrade vtwm"),
        ({"layout": None}, "store.json is damaged"),
        ({"splits": {"train": ["third"]}}, "third, which does not exist"),
    ],
)
def test_a_bad_manifest_is_refused(root, change, message):
    (root / "store.json").write_text(json.dumps(json.loads((root / "store.json").read_text()) | change))
    with pytest.raises(InputError, match=message):
        Store(root)


def edit_force(path):
    with h5py.File(path, "r+") as file:
        file["force"][1, 1] += 1


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "missing"),
        (lambda path: path.write_bytes(path.read_bytes()[:3000]), "damaged"),
        (lambda path: shutil.copy(path.with_name("0000000.h5"), path), "3 steps, not 4"),
        (edit_force, "differs from what was written"),
    ],
)
def test_a_damaged_episode_is_named_and_spares_the_others(root, damage, message):
    damage(root / "episodes/0000001.h5")
    with pytest.raises(InputError, match=rf"0000001\.h5.*second.*{message}"):
        Store(root).read("second")
    assert_same(Store(root).read("first"), whole_episode("first", 3))


@pytest.mark.parametrize(
    ("signals", "message"),
    [
        ({"force": [[1.0], [np.nan]]}, "force is not finite at step 1"),
        ({"force": [[1.0], [1e300]]}, "force is not finite at step 1"),
        ({"force": [1.0, 2.0]}, "force must be"),
        ({"force": [[1.0], [2.0]], "action": [[1.0], [2.0]]}, "action has 2 rows, expected 1"),
        ({"force": [[1.0]], "image": np.zeros((1, 4, 4, 3))}, "image must be"),
    ],
)
def test_a_bad_episode_is_refused(signals, message):
    with pytest.raises(InputError, match=f"episode odd: {message}"):
        Episode("odd", **signals)


def test_an_episode_of_another_layout_leaves_nothing(tmp_path):
    with pytest.raises(InputError, match="episode b: force is"):
        write(tmp_path / "store", [Episode("a", np.ones((3, 2))), Episode("b", np.ones((3, 3)))])
    assert not (tmp_path / "store").exists()


def test_nothing_is_overwritten(root):
    before = contents(root)
    for occupied in (root, root / "episodes", root / "store.json"):
        with pytest.raises(InputError, match="already exists"):
            write(occupied, [whole_episode("new", 3)])
    assert contents(root) == before


def test_an_interrupted_store_is_unreadable_until_the_same_recipe_continues_it(tmp_path):
    episodes = [whole_episode(name, 3 + i) for i, name in enumerate("abc")]

    def interrupted():
        yield episodes[0]
        with pytest.raises(InputError, match="another process is writing"):
            write(tmp_path / "store", episodes)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write(tmp_path / "store", interrupted())
    with pytest.raises(InputError, match="unfinished"):
        Store(tmp_path / "store")
    with pytest.raises(InputError, match="other settings"), writing(tmp_path / "store", {}, [0]):
        pass
    write(tmp_path / "store", episodes)
    write(tmp_path / "at_once", episodes)
    assert contents(tmp_path / "store") == contents(tmp_path / "at_once")


@contextmanager
def file_size_limit(size):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


def test_a_file_size_limit_keeps_earlier_episodes_and_a_rerun_finishes(tmp_path, capsys):
    source = write_robomimic(tmp_path / "demo.hdf5", lengths=(5, 6, 4000, 7))
    with file_size_limit(50_000):
        message = refusal(capsys, "import", source, "--out", tmp_path / "store")
    assert "File too large" in message and "0000002.h5" in message
    kept = {path: path.stat().st_ino for path in (tmp_path / "store/episodes").iterdir()}
    assert len(kept) == 2
    for out in ("store", "at_once"):
        vtwm("import", source, "--out", tmp_path / out)
    assert contents(tmp_path / "store") == contents(tmp_path / "at_once")
    assert all(path.stat().st_ino == inode for path, inode in kept.items())


KILLED_AT_THE_THIRD_EPISODE = """
import os, pathlib, signal, sys
from vtwm.cli.main import main

def write_bytes(path, data, whole=pathlib.Path.write_bytes):
    if path.name.endswith("0000002.h5"):
        whole(path, data[:100])
        os.kill(os.getpid(), signal.SIGKILL)
    whole(path, data)

pathlib.Path.write_bytes = write_bytes
main(sys.argv[1:])
"""


def test_an_import_killed_in_the_middle_of_a_write_continues(tmp_path, capsys):
    source = write_robomimic(tmp_path / "demo.hdf5", lengths=(5, 6, 7, 8))
    command = ["import", source, "--out", tmp_path / "store"]
    killed = subprocess.run([sys.executable, "-c", KILLED_AT_THE_THIRD_EPISODE, *command])
    assert killed.returncode == -signal.SIGKILL
    assert "unfinished" in refusal(capsys, "inspect", tmp_path / "store")
    other = write_robomimic(tmp_path / "other.hdf5", lengths=(4, 6, 7, 8))
    assert "other settings" in refusal(capsys, "import", other, "--out", tmp_path / "store")
    vtwm(*command)
    vtwm("import", source, "--out", tmp_path / "at_once")
    assert contents(tmp_path / "store") == contents(tmp_path / "at_once")


def test_a_store_that_was_begun_without_a_digest_of_its_files_continues(tmp_path):
    with writing(tmp_path, {"importer": "gelsight"}, [0]) as writer:
        writer.add(Episode("a", np.ones((3, 1))))
    with writing(tmp_path, {"importer": "gelsight", "files": "0123"}, [0]) as writer:
        assert list(writer.finish({}).entries) == ["a"]
