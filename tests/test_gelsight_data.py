"""Users' presses, frames of any kind, and the physics of the synthetic gel."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import own_recordings
from helpers import refusal, vtwm
from own_recordings import grey, write_csv, write_video
from vtwm.datamodules.splits import SplitConfig, resolve_splits
from vtwm.episodes.presses import frame_numbers, shrink
from vtwm.episodes.store import Store
from vtwm.errors import InputError
from vtwm.gelsight import synthetic
from vtwm.touch.elastic import Gel


def write_images(folder, count=3):
    folder.mkdir(parents=True)
    for number in range(count):
        Image.fromarray(grey(number)).save(folder / f"frame_{number}.png")


def imported(tmp_path, *options):
    vtwm("gelsight", "import", tmp_path / "in", "--out", tmp_path / "data", *options)
    return Store(tmp_path / "data")


def refused(tmp_path, capsys, *options):
    message = refusal(capsys, "gelsight", "import", tmp_path / "in", "--out", tmp_path / "data", *options)
    assert not (tmp_path / "data").exists()
    return message


def shown(press):
    return own_recordings.frame_numbers(press.image)


def test_a_video_takes_the_latest_sample_of_a_faster_table_on_another_clock(tmp_path, capsys):
    write_video(tmp_path / "in" / "mug_1.mp4", 12, fps=25)
    elapsed = np.arange(0, 380, 3)  # ms; it ends before the last two frames
    stamps = 1_700_000_000 * 10**9 + elapsed * 10**6
    forces = {f"field.wrench.force.{axis}": k * elapsed for axis, k in zip("xyz", (1, 2, -3), strict=True)}
    write_csv(tmp_path / "in" / "mug_1_forces.csv", {"field.header.stamp": stamps} | forces)
    assert "--align-starts" in refused(tmp_path, capsys)
    assert "give --negate" in refused(tmp_path, capsys, "--align-starts")
    press = imported(tmp_path, "--align-starts", "--negate").read("mug_1")
    assert shown(press) == [0, *range(10)] and press.tags["object"] == "mug"
    assert press.force[1:] == pytest.approx(np.outer(40 * np.arange(10) // 3 * 3, [1, 2, 3]))


def test_images_pair_with_rows_in_natural_order_and_glitches_leave_gaps(tmp_path):
    write_images(tmp_path / "in" / "cube", 12)
    Image.fromarray(grey(20)).save(tmp_path / "in" / "cube" / "rest.png")
    write_csv(tmp_path / "in" / "cube" / "forces.csv", {"Force (mN)": [0, 100, 9e6, *range(300, 1200, 100)]})
    press = imported(tmp_path, "--force-range", -1, 27).read("cube")
    kept = [0, 1, *range(3, 12)]
    assert shown(press) == [20, *kept] and frame_numbers(press)[1:].tolist() == kept
    assert press.force[1:, 0] == pytest.approx(np.array(kept) / 10)


def test_images_take_their_times_from_a_table_or_a_rate(tmp_path, capsys):
    write_images(tmp_path / "in" / "a")
    write_csv(tmp_path / "in" / "a_forces.csv", {"time_ms": range(0, 900, 10), "gauge": range(90)})
    options = ["--columns", "gauge", "--offset", -0.1]
    assert imported(tmp_path, *options, "--fps", 10).read("a").force[1:, 0].tolist() == [10, 20, 30]
    assert "begin in contact" in capsys.readouterr().out
    (tmp_path / "data").rename(tmp_path / "earlier")
    write_csv(tmp_path / "in" / "a_times.csv", {"time": [0.0, 0.05, 0.5]})
    assert imported(tmp_path, *options).read("a").force[1:, 0].tolist() == [10, 15, 60]


@pytest.mark.parametrize(
    ("table", "options"),
    [
        ("\ufeffFx;Fy;Fz\r\n0;0;0\r\n0,5;-1;1,5\r\n\r\n1;-2;3\r\n", []),
        ("Press 4\n\nfz\tfy\tfx\nmN\tmN\tmN\n0\t0\t0\n1500\t-1000\t500\n3000\t-2000\t1000\n", []),
        ("Counts per Unit Force: 10\nStatus (hex),Fx,Fy,Fz\n0x0,0,0,0\n0x0,5,-10,15\n0x0,10,-20,30\n", []),
        ("n [mN],a,b\n0,0,0\n1500,0.5,-1\n3000,1,-2\n", ["--columns", "a", "b", "n [mN]"]),
    ],
)
def test_force_tables_are_read_as_people_save_them(tmp_path, table, options):
    write_images(tmp_path / "in" / "a")
    (tmp_path / "in" / "a_forces.csv").write_text(table)
    assert imported(tmp_path, *options).read("a").force[1:] == pytest.approx(
        np.outer([0, 1, 2], [0.5, -1, 1.5])
    )


@pytest.mark.parametrize(
    ("table", "options", "cause"),
    [
        (None, [], "put a_forces.csv beside it"),
        ("fn\n1\n2\n", [], "2 rows for 3 frames, and the table has no time column"),
        ("t,fn\n0,1\n0.1,2\n", [], "--fps"),
        ("t,fn\n0,1\n10,2\n", ["--fps", 30], "--time-unit"),
        ("t,fn\n0,1\n0.1,2\n0.2,3\n", ["--fps", 30], "lasts 0.20 s and the frames 0.07 s"),
        ("fx,fz\n1,1\n2,2\n3,3\n", [], "or else --columns; it has: fx, fz"),
        ("fx,fz\n1,1\n2,2\n3,3\n", ["--columns", "fx", "fz"], "one or three"),
        ("fn\n1\nn/a\n3\n", [], "line 3"),
        ("fn (V)\n1\n2\n3\n", [], "does not convert to N"),
        ("fn\n1\n2\n3\n", ["--force-range", 5, 9], "no normal force from 5 to 9 N"),
        ("fn\n1\n2\n3\n", ["--negate"], "leave out --negate"),
        ("fn\n1\n2\n3\n", ["--offset", 0.1], "--offset"),
    ],
)
def test_a_bad_table_is_named(tmp_path, capsys, table, options, cause):
    write_images(tmp_path / "in" / "a")
    if table:
        (tmp_path / "in" / "a_forces.csv").write_text(table)
    assert cause in refused(tmp_path, capsys, *options)


def test_whole_objects_days_and_sensors_can_be_held_out(tmp_path, capsys):
    names = [f"{day}/{thing}__t={n}" for day in ("mon", "tue") for thing in ("bolt", "m8") for n in (0, 1)]
    for i, name in enumerate(names):
        write_video(tmp_path / "in" / f"{name}.avi", 2, fps=30, codec="mjpeg")
        (tmp_path / "in" / f"{name}_forces.pkl").write_bytes(pickle.dumps(np.array([0.0, i])))
    write_csv(tmp_path / "in" / "presses.csv", {"press": ["wed/bolt"], "sensor": ["left"]})
    assert "line 2: there is no press 'wed/bolt'" in refused(tmp_path, capsys)
    write_csv(tmp_path / "in" / "presses.csv", {"Press": names, "Sensor": ["left", "right"] * 4})
    store = imported(tmp_path)
    for tag, value, part in (("object", "m8", "m8"), ("folder", "tue", "tue"), ("sensor", "right", "t=1")):
        splits = resolve_splits(store, SplitConfig(hold_out={tag: [value]}))
        assert splits["test_held_out"] == [name for name in names if part in name]


@given(st.integers(24, 130), st.integers(24, 130), st.sampled_from(["RGB", "RGBA", "L", "P"]))
def test_a_frame_of_any_size_and_mode_keeps_its_colour(height, width, mode):
    image = Image.new("RGB", (width, height), (204, 102, 51)).convert(mode)
    small = shrink(image if mode == "P" else np.asarray(image))
    assert small.shape == (64, 48, 3) and (small == image.convert("RGB").getpixel((0, 0))).all()


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (np.zeros((64, 48, 3)), "float64"),
        (np.zeros((3, 64, 48), np.uint8), r"not \(3, 64, 48\)"),
        (np.zeros((8, 8, 3), np.uint8), "too small"),
    ],
)
def test_an_unusable_frame_is_named(frame, cause):
    with pytest.raises(InputError, match=cause):
        shrink(frame)


def test_a_ball_on_a_thick_gel_follows_hertz():
    gel, radius, load = Gel(grid=(64, 64), pitch=0.25, thickness=12), 5.0, 0.5
    y, x = (np.indices(gel.grid) - 32) * gel.pitch
    (pressure,) = gel.pressure((x**2 + y**2) / (2 * radius), np.array([load]), iterations=150)
    contact = (3 * load * radius * (1 - gel.poisson**2) / (4 * gel.modulus)) ** (1 / 3)
    assert pressure.sum() * gel.pitch**2 == pytest.approx(load, rel=1e-3)
    assert np.sqrt((pressure > 0).sum() / np.pi) * gel.pitch == pytest.approx(contact, rel=0.05)
    assert pressure.max() == pytest.approx(1.5 * load / (np.pi * contact**2), rel=0.05)


def test_25_synthetic_spheres_leave_nine_to_calibrate(tmp_path):
    splits = synthetic.generate(tmp_path / "data", spheres=25, others=0).splits
    assert len(splits["calibration"]) == 9 and len({name for s in splits.values() for name in s}) == 25


def test_synthetic_presses_repeat_stay_in_the_friction_cone_and_differ_in_light():
    first, again, other = (synthetic.make_press("sharp", number, seed=0) for number in (0, 0, 1))
    assert first.fingerprint() == again.fingerprint()
    assert (np.hypot(*first.force[:, :2].T) <= synthetic.FRICTION * first.force[:, 2]).all()
    assert np.abs(first.image[0].mean((0, 1)) - other.image[0].mean((0, 1))).max() > 3


def test_one_object_in_two_spellings_stays_one(tmp_path):
    for count, name in enumerate(["Golf Ball 1", "golf_ball_2"], 2):
        write_images(tmp_path / "in" / name, count)
        write_csv(tmp_path / "in" / name / "forces.csv", {"fn": range(count)})
    assert {entry.tags["object"] for entry in imported(tmp_path).entries.values()} == {"Golf Ball"}


def test_companions_in_any_letter_case_and_a_column_of_splits(tmp_path, capsys):
    write_images(tmp_path / "in" / "mug_1")
    (tmp_path / "in" / "mug_1" / "notes").mkdir()
    Image.fromarray(grey(20)).save(tmp_path / "in" / "mug_1_Rest.PNG")
    write_csv(tmp_path / "in" / "mug_1_Forces.CSV", {"time": np.arange(90) / 100, "fn": range(90)})
    write_csv(tmp_path / "in" / "mug_1_Times.csv", {"time": [0.0, 0.05, 0.5]})
    write_csv(tmp_path / "in" / "mug_2_forces.csv", {"fn": [1]})
    write_csv(tmp_path / "in" / "Presses.csv", {"Press": ["Mug_1"], "Split": ["Test"]})
    store = imported(tmp_path)
    press = store.read("mug_1")
    assert (press.force[1:, 0].tolist(), shown(press)[0], store.splits) == (
        [0, 5, 50],
        20,
        {"test": ["mug_1"]},
    )
    assert "no frames: mug_2_forces.csv" in capsys.readouterr().out


def test_an_ati_log_labels_frames_by_its_sequence_numbers(tmp_path):
    write_images(tmp_path / "in" / "a")
    rows = "".join(f"{n + 1},0,0,{100 * n},Sat Jan 02 16:45:31 EST 2027\n" for n in range(30))
    opening = "RDT Sample Rate: 100\nCounts per Unit Force: 1000\nRDT Sequence,Fx,Fy,Fz,Time\n"
    (tmp_path / "in" / "a_forces.csv").write_text(opening + rows)
    assert imported(tmp_path, "--fps=10").read("a").force[1:, 2] == pytest.approx([0, 1, 2])


def test_an_interrupted_import_does_not_continue_with_other_labels(tmp_path, capsys, monkeypatch):
    write_images(tmp_path / "in" / "a")
    write_csv(tmp_path / "in" / "a_forces.csv", {"fn": [0, 1, 2]})
    command = ["gelsight", "import", tmp_path / "in", "--out", tmp_path / "data"]
    with monkeypatch.context() as patch:
        patch.setattr("vtwm.episodes.store.StoreWriter.finish", lambda *_: (tmp_path / "gone").read_text())
        refusal(capsys, *command)
    write_csv(tmp_path / "in" / "a_forces.csv", {"fn": [0, 10, 20]})
    assert "other settings" in refusal(capsys, *command)
