"""Signals under the user's names: their units, shapes, images and mirror, from a map or a draft."""

import subprocess
import sys

import h5py
import numpy as np
import pytest

from helpers import SHARED, needs_shared, vtwm
from own_recordings import documented, imported, refused, write_csv, write_robomimic
from vtwm.importers.units import factor

STEPS = np.arange(6.0)
MS = np.arange(301)


@pytest.fixture
def rig(tmp_path):
    """A wrist sensor, a taxel pad, a camera and a gel."""
    pictures = np.broadcast_to(STEPS[:, None, None, None], (6, 24, 32, 3)).astype(np.uint8)
    arrays = {
        "force": STEPS[:, None] * [3, 0, -4],
        "torque": STEPS[:, None] * [1, 2, 3],
        "pad1": (1000 + np.arange(6 * 48)).reshape(6, 48),
        "taxels": np.arange(6 * 12, dtype=np.float32).reshape(6, 2, 2, 3),
        "camera2": pictures,
        "gel": pictures,
    }
    with h5py.File(tmp_path / "rig.h5", "w") as file:
        for key, values in arrays.items():
            file[f"data/demo_0/obs/{key}"] = values
        file["data/demo_0/obs/torque"].attrs["unit"] = "Nm"
    return tmp_path / "rig.h5"


def drafted(capsys, source):
    assert "needs a map" in refused(capsys, source)
    return (source.parent / "store.map.yaml").read_text()


@pytest.mark.parametrize(
    ("unit", "target", "size"),
    [
        *((unit, "N", 1e-3) for unit in ("mN", "MN", "mn", "Millinewtons")),
        *((unit, "N", 0.45359237 * 9.80665) for unit in ("lbf", "LBS", "pounds")),
        *((unit, "N*m", 1) for unit in ("Nm", "nm", "N-m", "N·m", "N m")),
        *((unit, "N*m", 1e-3) for unit in ("Nmm", "mNm")),
        ("Kg", "N", 9.80665),
        ("lbf-in", "N*m", 0.112984829),
        ("MM", "m", 1e-3),
        ("deg", "rad", np.pi / 180),
        ("mm/s²", "m/s^2", 1e-3),
        ("Count", "counts", 1),
        *((unit, "N", None) for unit in ("Nm", "counts", "V", "9**9**9", "(", "left")),
        ("counts", "rad", None),
        ("°C", "K", None),
    ],
)
def test_units_as_labs_spell_them(unit, target, size):
    assert factor(unit, target) == (size and pytest.approx(size))


def test_newtons_alone_do_without_pint():
    code = (
        "import sys, vtwm.cli.import_; from vtwm.importers.units import factor; assert factor('n', 'N') == 1"
    )
    assert subprocess.run([sys.executable, "-c", f"{code}; exit('pint' in sys.modules)"]).returncode == 0


def test_the_manuals_signals_keep_their_units_shapes_and_sizes(rig):
    store = imported(rig, documented("own-data.md", "yaml", "rig.yaml"))
    assert {name: (s.shape, s.unit, s.role, s.kind) for name, s in store.layout.signals.items()} == {
        "force": ((3,), "N", "forecast", "numbers"),
        "torque": ((3,), "N*m", "forecast", "numbers"),
        "left_pad": ((4, 4, 3), "counts", "forecast", "numbers"),
        "wrist_view": ((96, 128, 3), "", "input", "camera"),
        "left_gel": ((24, 32, 3), "", "forecast", "tactile"),
    }
    episode = store.read("demo_0")
    assert (episode["left_pad"][2, 1, 0, 2], episode["torque"][2].tolist()) == (1000 + 96 + 14, [2, 4, 6])
    assert store.layout.normals == () and (episode["wrist_view"][3] == 3).all()


def test_a_store_without_force_is_inspected(rig, capsys):
    store = imported(
        rig, "signals: {skin: {keys: taxels, role: forecast}, pad: {keys: pad1, role: forecast}, eye: gel}"
    )
    assert store.layout.shapes == {"eye": (24, 32, 3), "pad": (48,), "skin": (2, 2, 3)}
    vtwm("inspect", store.root)
    assert "2×2×3" in (report := capsys.readouterr().out) and "Plotted demo_0" in report


def test_a_dead_taxel_and_a_frozen_pad_are_flagged(tmp_path, capsys, undrawn):
    for name, (a, b) in {"sound": (MS, MS), "dead": (MS, 0 * MS), "frozen": (0 * MS, 0 * MS)}.items():
        write_csv(tmp_path / f"logs/{name}.csv", {"t": MS / 1000, "a": a, "b": b})
    vtwm(
        "inspect",
        imported(tmp_path / "logs", "rate_hz: 10\nsignals: {pad: {keys: log, role: forecast}}").root,
    )
    report = capsys.readouterr().out
    assert "b is constant while other pad channels move, in 1 of 3 episodes: dead" in report
    assert "the pad never changes, in 1 of 3 episodes: frozen" in report


@pytest.mark.parametrize("lag", [0, 0.0005])
def test_a_sensors_peak_is_its_largest_magnitude_between_steps(tmp_path, lag):
    write_csv(tmp_path / "logs/a/x.csv", {"t": MS / 1000, "fx": -3 * (MS == 130) + 4 * (MS == 160)})
    write_csv(tmp_path / "logs/a/y.csv", {"t": MS / 1000 + lag, "fy": -4 * (MS == 130)})
    episode = imported(tmp_path / "logs", "rate_hz: 10\nforce: [fx, fy]").read("a")
    assert episode.peak[:3, 0].tolist() == [0, 0, 5] and not episode.force.any()


def test_stated_units_are_converted_to_the_signals_own(tmp_path, capsys):
    logs = tmp_path / "logs"
    write_csv(logs / "a.csv", {"t": MS / 1000, "Tx (Nmm)": MS, "Ty [N-m]": MS, "Fz": MS})
    write_csv(logs / "b.csv", {"t": MS / 1000, "Tx (Nm)": MS, "Ty [N-m]": MS, "Fz": MS})
    assert "is in 'Nmm', which does not convert to N" in refused(capsys, logs, "rate_hz: 10\nforce: [Fz, Tx]")
    assert "episode b: torque has Tx (Nm)" in refused(
        capsys, logs, "rate_hz: 10\nsignals: {torque: [Tx, Ty]}"
    )
    store = imported(logs, "rate_hz: 10\nsignals: {torque: {keys: [Tx, Ty], unit: Nm}}")
    assert store.layout.signals["torque"].unit == "N*m"
    np.testing.assert_allclose([store.read(name)["torque"][1] for name in "ab"], [[0.1, 100], [100, 100]])


def test_a_mirror_is_stored_as_declared_and_takes_the_peaks_along(tmp_path, capsys):
    logs = tmp_path / "logs"
    write_csv(logs / "a.csv", dict.fromkeys(["left", "right", "x", "y"], MS) | {"t": MS / 1000})
    mapping = "rate_hz: 10\nforce: {keys: [left, right], normals: [0, 1]}\nproprio: [x, y]\n"
    assert "what becomes of proprio" in refused(capsys, logs, mapping + "mirror: {force: [1, 0]}")
    assert "mirror of force" in refused(capsys, logs, mapping + "mirror: {force: [1, 1], proprio: same}")
    mirror = imported(
        logs, mapping + "mirror: {force: [right, left], proprio: [-0, y]}"
    ).layout.symmetries.mirror
    assert mirror == {"force": [[1, 1], [0, 1]], "proprio": [[0, -1], [1, 1]], "peak": [[1, 1], [0, 1]]}


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("{keys: pad1, shape: [4, 4]}", "48 channels, but the shape [4, 4] has 16"),
        ("{keys: pad1, shape: [4.5, 4]}", "valid integer"),
        ("{keys: pad1, unit: bananas}", "must be a unit"),
        ("{keys: pad1, role: output}", "'input', 'forecast' or 'target', not 'output'"),
        ("{keys: pad1, size: 32}", "there is no camera 'pad1'"),
        ("{keys: torque, unit: N}", "does not convert to N"),
        ("{keys: gel, unit: N}", "no `unit`"),
        ("{keys: gel, role: target}", "with the role input or forecast"),
        ("[gel, camera2]", "one camera"),
        ("pad2", "there is no 'pad2'"),
    ],
)
def test_a_wrong_signal_is_named(rig, capsys, entry, message):
    error = refused(capsys, rig, f"signals: {{mine: {entry}}}")
    assert message in error and "mine" in error


def test_the_draft_proposes_each_signal_in_its_own_unit(rig, capsys):
    signals = imported(rig, drafted(capsys, rig)).layout.signals
    assert [signals[name].unit for name in ("force", "torque")] == ["N", "N*m"]
    assert (signals["force"].shape, signals["taxels"].shape, signals["gel"].kind) == (
        (3,),
        (2, 2, 3),
        "tactile",
    )


@pytest.mark.parametrize(
    "names",
    [
        ["Fx", "Fy", "Fz", "Mx", "My", "Mz"],
        [f"actual_TCP_force_{i}" for i in range(6)],
        [f"wrench.{part}.{axis}" for part in ("force", "torque") for axis in "xyz"],
    ],
    ids=lambda names: names[0],
)
def test_the_draft_never_takes_a_torque_for_a_force(tmp_path, capsys, names):
    write_csv(tmp_path / "logs/a.csv", {"t": MS / 1000} | {name: i + 0 * MS for i, name in enumerate(names)})
    episode = imported(tmp_path / "logs", drafted(capsys, tmp_path / "logs")).read("a")
    assert (episode.force[0].tolist(), episode["torque"][0].tolist()) == ([0, 1, 2], [3, 4, 5])


@pytest.mark.parametrize("name", ["wrench", "force_torque"])
def test_a_whole_wrench_is_no_force(tmp_path, capsys, name):
    source = write_robomimic(tmp_path / "demo.hdf5", [3], force=name)
    assert "seems a torque" in refused(capsys, source, f"force: {name}")
    episode = imported(source, drafted(capsys, source)).read("demo_0")
    np.testing.assert_allclose([episode.force[0], episode["torque"][0]], [[0, 0.1, 0.2], [0.3, 0.4, 0.5]])


def test_the_draft_names_the_columns_of_a_table_with_no_header(tmp_path, capsys):
    for name in "ab":
        (tmp_path / f"logs/{name}").mkdir(parents=True)
        (tmp_path / f"logs/{name}/force.dat").write_text("".join(f"{n / 1000}\t{n} \t\n" for n in MS))
        (tmp_path / f"logs/{name}/angles.dat").touch()
    episode = imported(tmp_path / "logs", drafted(capsys, tmp_path / "logs")).read("b")
    assert episode.force[:3, 0].tolist() == [0, 50, 100]


def test_the_draft_finds_numbered_pads_and_the_table_that_describes_each_episode(tmp_path, capsys):
    for name in ("train/a", "train/b", "test/c"):
        for pad in (1, 2):
            taxels = {f"txl{n}_{axis}": 1000 * pad + MS for n in range(4) for axis in "xyz"}
            write_csv(tmp_path / f"logs/{name}/xela_sensor{pad}.csv", taxels)
        write_csv(tmp_path / f"logs/{name}/meta.csv", {"object": ["box"], "frequency_hz": [40]})
    store = imported(tmp_path / "logs", drafted(capsys, tmp_path / "logs"))
    episode, pad = store.read("train/b"), store.layout.signals["xela_sensor2"]
    assert (len(store), store.splits, pad.shape, pad.unit) == (3, {"test": ["test/c"]}, (2, 2, 3), "counts")
    assert (episode["xela_sensor2"][:3, 0, 0, 0].tolist(), episode.tags["object"]) == (
        [2000, 2002, 2004],
        "box",
    )


@needs_shared
def test_the_real_snap_assemblies_import_through_their_draft(tmp_path, capsys):
    (source := tmp_path / "snap.hdf5").symlink_to(SHARED / "real/snap_assembly.hdf5")
    episode = imported(source, drafted(capsys, source)).read("demo_7")
    assert set(episode.arrays) == {"force", "peak", "torque", "position", "rpy"}
    with h5py.File(source) as file:
        for name, values in episode.arrays.items():
            np.testing.assert_array_equal(
                values, file[f"data/demo_7/obs/{name.replace('peak', 'force_norm_peak')}"]
            )
