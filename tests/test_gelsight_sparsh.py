"""The Sparsh data set, on files written in its published layout, and the pickles that it comes in."""

import io
import os
import pickle
import shutil
from fnmatch import fnmatch
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as nps
from PIL import Image

from helpers import refusal, vtwm
from vtwm.episodes.store import Store
from vtwm.errors import InputError
from vtwm.gelsight import sparsh
from vtwm.gelsight.pickles import read_pickle

PRESSES = {f"sphere/batch_{n}": count for n, count in enumerate((10, 7, 4, 4, 4, 1), 1)} | {
    f"{shape}/batch_{n}": 2 for shape in ("flat", "sharp") for n in (1, 2)
}


@cache
def encoded(number, landscape=False, swapped=False):
    """A frame whose red is its number. Upright, only its top half is green."""
    image = np.full((320, 240, 3), (number, 0, 255), np.uint8)
    image[:160, :, 1] = 200
    image = np.rot90(image) if landscape else image
    Image.fromarray(image[..., ::-1] if swapped else image).save(
        file := io.BytesIO(), "PNG", compress_level=1
    )
    return file.getvalue()


def write_batch(root, batch):
    """Each press has two frames at rest, then three with labels, then on flat and sharp five without."""
    length = 5 if batch.startswith("sphere") else 10
    total = length * PRESSES[batch]
    frames = [encoded(i, batch == "flat/batch_2", batch == "sharp/batch_2") for i in range(total)]
    (folder := root / batch).mkdir(parents=True)
    for number in reversed(range(3)):
        shard = frames[total * number // 3 : total * (number + 1) // 3]
        (folder / f"dataset_gelsight_{number:02d}.pkl").write_bytes(pickle.dumps(shard))
    (folder / "org_dataset_gelsight_00.pkl").write_text("never read")
    trajectories = {}
    for number, indexes in enumerate(np.arange(total).reshape(-1, length)[:, 2:]):
        forces = (indexes[:3, None] * [0.01, -0.01, 0.1] + list(PRESSES).index(batch)).astype(np.float32)
        trajectories[np.int64(number)] = {"indexes": indexes, "forces": forces, "slip_label": np.zeros(3)}
    labels = {"in_contact": (np.arange(total) % length >= 2).astype(int), "trajectories": trajectories}
    old = pickle.dumps(labels, 2).replace(b"numpy._core", b"numpy.core")
    (folder / "dataset_slip_forces.pkl").write_bytes(old if "sphere" in batch else pickle.dumps(labels, 5))
    return folder


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    root = tmp_path_factory.mktemp("sparsh")
    for batch in PRESSES:
        write_batch(root, batch)
    return root


@pytest.fixture(scope="module")
def store(published):
    vtwm("gelsight", "download", "--source", published, "--out", published.parent / "sparsh-store")
    return Store(published.parent / "sparsh-store")


def test_frames_pair_with_their_forces_across_shards_and_spare_indexes(store):
    assert len(store) == sum(PRESSES.values())
    for batch, frames in {"sphere/batch_2": [7, 8, 9], "flat/batch_1": [12, 13, 14]}.items():
        press = store.read(f"{batch}/1")
        assert press.image[:, 0, 0, 0].tolist() == [0, *frames]  # Sparsh's loader: the first free frame
        forces = np.outer(frames, [0.01, -0.01, 0.1]) + list(PRESSES).index(batch)
        assert press.force[1:] == pytest.approx(forces)


def test_landscape_frames_are_turned_clockwise(store):
    upright, turned = (store.read(f"flat/batch_{n}/0").image for n in (1, 2))
    assert turned[0, [0, -1], 0, 1].tolist() == [200, 0]
    np.testing.assert_array_equal(turned, upright)


def test_swapped_colours_are_kept_as_in_the_study_unless_asked(store, tmp_path):
    for n in (1, 2):
        write_batch(tmp_path, f"sharp/batch_{n}")
    vtwm("gelsight", "download", "--source", tmp_path, "--out", tmp_path / "fixed", "--fix-colours")
    right = store.read("sharp/batch_1/0").image
    np.testing.assert_array_equal(store.read("sharp/batch_2/0").image, right[..., ::-1])
    for n in (1, 2):
        np.testing.assert_array_equal(Store(tmp_path / "fixed").read(f"sharp/batch_{n}/0").image, right)


def test_every_missing_batch_is_named(store, tmp_path, capsys):
    write_batch(tmp_path, "flat/batch_1")
    vtwm("gelsight", "download", "--source", tmp_path, "--out", tmp_path / "part")
    printed = capsys.readouterr().out
    assert [batch for batch in PRESSES if batch not in printed] == ["flat/batch_1"]
    assert sparsh.shortfall(store) is None
    for n in (1, 2):
        (tmp_path / f"sharp/batch_{n}").mkdir(parents=True)
    message = refusal(capsys, "gelsight", "download", "--source", tmp_path, "--out", tmp_path / "empty")
    assert "in sharp/batch_1, sharp/batch_2" in message


def test_splits_are_the_studys(store):
    rng, expected = np.random.default_rng(314159), {}
    for batch, n in list(PRESSES.items())[:5]:
        order = [f"{batch}/{i}" for i in rng.permutation(n)]
        cuts = [0, int(0.6 * n), int(0.7 * n), int(0.85 * n), n]
        for i, split in enumerate(("train", "valid", "calibration", "test_sphere")):
            expected.setdefault(split, []).extend(order[cuts[i] : cuts[i + 1]])
    expected["test_batch_6"] = ["sphere/batch_6/0"]
    for shape in ("flat", "sharp"):
        expected[f"test_{shape}"] = [f"{shape}/batch_{n}/{i}" for n in (1, 2) for i in (0, 1)]
    assert store.splits == expected


def test_a_download_takes_only_the_needed_files_and_continues(
    published, store, tmp_path, monkeypatch, capsys
):
    hub, failures = tmp_path / "hub", [ConnectionError("the line dropped")]

    def snapshot_download(repository, repo_type, revision, allow_patterns):
        assert (repository, repo_type) == ("facebook/gelsight-force-estimation", "dataset")
        assert revision == "136db55485b6501605b1d2648ce0fe44740e302e"
        assert "CC BY-NC 4.0" in capsys.readouterr().out
        if failures:
            raise failures.pop()
        for path in published.rglob("*.pkl"):
            if any(fnmatch(str(name := path.relative_to(published)), p) for p in allow_patterns):
                (hub / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, hub / name)
        return str(hub)

    def read(path):
        if path.match("sphere/batch_2/*") and not shards:
            shards.append(path)
            raise KeyboardInterrupt
        shards.extend([path] if shards else [])
        return read_pickle(path)

    shards, command = [], ["gelsight", "download", "--out", tmp_path / "data"]
    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot_download)
    monkeypatch.setattr(sparsh, "read_pickle", read)
    assert "the line dropped" in refusal(capsys, *command)
    assert "interrupted" in refusal(capsys, *command)
    vtwm(*command)
    assert not list(hub.rglob("org_*"))
    assert not [path for path in shards if path.match("sphere/batch_1/dataset_gelsight_*")]
    assert (Store(tmp_path / "data").entries, Store(tmp_path / "data").splits) == (
        store.entries,
        store.splits,
    )
    assert "already exists" in refusal(capsys, *command)


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("gelsight_00", None, "the shards hold"),
        ("gelsight_01", None, "lacks the shard before dataset_gelsight_02.pkl"),
        ("gelsight_02", None, "the shards hold"),
        ("gelsight_01", {}, "not a list of encoded images"),
        ("gelsight_01", [b"noise"] * 7, "cannot be read as an image"),
        ("slip_forces", None, "dataset_slip_forces.pkl"),
        ("slip_forces", {"trajectories": {}}, "in_contact"),
        ("slip_forces", {"in_contact": [1], "trajectories": {}}, "no view of the gel at rest"),
        (
            "slip_forces",
            {"in_contact": [0], "trajectories": {4: {"indexes": [0] * 7, "forces": [[0, 0, 1]]}}},
            "trajectory 4 has 7 frames but 1 forces",
        ),
    ],
)
def test_a_damaged_copy_is_named_and_leaves_no_store(tmp_path, capsys, file, content, cause):
    path = write_batch(tmp_path, "flat/batch_1") / f"dataset_{file}.pkl"
    path.unlink() if content is None else path.write_bytes(pickle.dumps(content))
    assert cause in refusal(capsys, "gelsight", "download", "--source", tmp_path, "--out", tmp_path / "data")
    assert not (tmp_path / "data" / "store.json").exists()


class Call:
    """Pickles as a call of any function, with a state for its result."""

    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


def test_a_pickle_that_would_run_code_is_refused(tmp_path, capsys):
    shard = write_batch(tmp_path, "flat/batch_1") / "dataset_gelsight_00.pkl"
    call = Call(os.mkdir, (str(tmp_path / "ran"),))
    for content in ([call], np.array([call])):
        shard.write_bytes(pickle.dumps(content))
        message = refusal(capsys, "gelsight", "download", "--source", tmp_path, "--out", tmp_path / "data")
        assert "mkdir, which is not allowed" in message and shard.name in message
    assert not (tmp_path / "ran").exists()


def test_a_pickle_cannot_pass_bytes_off_as_objects(tmp_path):
    unflagged = Call(np.dtype, ("O8", False, True), (3, "|", None, None, None, -1, -1, 0))
    rebuild = np.empty(0).__reduce__()[:2]
    for content in (
        Call(np.ndarray, ((1,), "O", bytes(8))),
        Call(*rebuild, (1, (1,), unflagged, False, bytes(8))),
        Call(*rebuild, (1, (9,), np.dtype(object), False, [1])),
    ):
        (tmp_path / "a.pkl").write_bytes(pickle.dumps(content))
        with pytest.raises(InputError, match="plain data"):
            read_pickle(tmp_path / "a.pkl")


@given(
    nps.arrays(
        nps.floating_dtypes() | nps.integer_dtypes() | nps.unicode_string_dtypes(), nps.array_shapes()
    ),
    st.integers(2, 5),
)
def test_arrays_and_scalars_load_as_they_were_saved(tmp_path_factory, array, protocol):
    saved = [array, array.T, array[::2], np.float32(1.5), np.bool_(True), np.array([None, 2])]
    (path := tmp_path_factory.getbasetemp() / "arrays.pkl").write_bytes(pickle.dumps(saved, protocol))
    np.testing.assert_equal(read_pickle(path), saved)
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(InputError, match="not a whole pickle"):
        read_pickle(path)
