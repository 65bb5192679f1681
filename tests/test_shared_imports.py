"""The files in shared/data/imports, with the maps that their users tried and the results in its README."""

import numpy as np
import pytest

from helpers import SHARED, needs_shared
from own_recordings import imported, refused

pytestmark = needs_shared
RAMP = np.arange(9) / 2


@pytest.fixture
def tried(folder, tmp_path):
    """The recordings, and the text of the map."""
    files = SHARED / "imports" / folder
    source = next(path for path in files.iterdir() if path.name != "map.yaml")
    (tmp_path / source.name).symlink_to(source)
    return tmp_path / source.name, (files / "map.yaml").read_text()


@pytest.mark.parametrize(
    ("folder", "signal", "episodes"),
    [
        *((each, "force", [RAMP]) for each in ("ati-in-newtons", "no-header", "space-separated")),
        ("ros-zero-stamp", "force", [RAMP]),
        ("sparse-columns", "force", [RAMP[:-1]]),  # it begins with the other signal, 3 ms late
        ("draft-folder-per-episode", "force", [RAMP] * 3),
        ("trials-in-one-table", "force", [RAMP, 2 * RAMP]),
        ("clock-in-sibling-table", "force", [[0, 3, 5, 7, 9]]),
        ("rate-per-episode", "force", [3 * np.arange(11), np.floor(4.5 * np.arange(11))]),
        ("hdf5-obs-actions", "action", [range(1, 6), range(11, 16)]),
        ("lerobot-touch-window", "peak", [[1] * 6 + [9] + [1] * 5]),
    ],
)
def test_the_map_gives_the_right_values(tried, signal, episodes):
    store = imported(*tried)
    np.testing.assert_allclose([store.read(name)[signal][:, 0] for name in store.entries], episodes)


@pytest.mark.parametrize(
    ("folder", "causes"),
    [
        ("one-bad-file", ["pinch_2.csv has no rows", "pinch_4: log has a gap", "summary", "`exclude`"]),
        ("unlabelled-ms-clock", ["is it in s, ms or us?"]),
    ],
)
def test_what_cannot_be_read_is_explained(tried, capsys, causes):
    message = refused(capsys, *tried)
    assert all(cause in message for cause in causes)


@pytest.mark.parametrize("folder", ["one-bad-file"])
def test_bad_files_can_be_left_out(tried):
    store = imported(tried[0], tried[1] + 'exclude: [pinch_2, pinch_4, "summary*"]')
    assert list(store.entries) == ["pinch_1", "pinch_3"]


@pytest.mark.parametrize("folder", ["tags-beside-each-episode"])
def test_each_episode_has_its_own_tags(tried):
    assert [entry.tags["object"] for entry in imported(*tried).entries.values()] == ["box", "cup"]


@pytest.mark.parametrize("folder", ["taxel-sum"])
def test_four_taxels_are_one_finger(tried):
    store = imported(tried[0], tried[1].replace("normals: [0, 1, 2, 3]", "sum: 4"))
    np.testing.assert_allclose(store.read("pinch_1").force, 4 * RAMP[:, None])
