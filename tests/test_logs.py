import numpy as np
import pytest

from helpers import vtwm
from own_recordings import frame_numbers, imported, refused, write_csv, write_video
from vtwm.control.episode_log import read_log
from vtwm.tasks.lift.task import Lift

MS = np.arange(1001)
FORCE = "rate_hz: 10\nforce: fz\n"


@pytest.fixture
def logs(tmp_path):
    """One second at 1 kHz, in which the force in newtons is the time in milliseconds."""
    write_csv(tmp_path / "logs/a.csv", {"t": MS / 1000, "fz": MS})
    return tmp_path / "logs"


def test_a_spike_between_steps_shows_only_in_the_next_peak(logs):
    write_csv(logs / "a.csv", {"t": MS / 1000, "fz": np.where(MS == 301, 9, 1)})
    episode = imported(logs, FORCE).read("a")
    assert episode.force[:, 0].tolist() == [1] * 11
    assert episode.peak[:, 0].tolist() == [1, 1, 1, 1, 9, 1, 1, 1, 1, 1, 1]


def test_peaks_are_taken_after_sign_unit_and_tare_and_no_step_precedes_the_tare(logs):
    write_csv(logs / "a.csv", {"t": MS / 1000, "fz": 700 - 2000 * (MS == 250) - 500 * (MS >= 400)})
    episode = imported(logs, "rate_hz: 10\nforce: {keys: fz, unit: mN, sign: -1, tare: 0.2}").read("a")
    np.testing.assert_allclose(episode.force[:, 0], [0, 0] + [0.5] * 7, atol=1e-6)
    np.testing.assert_allclose(episode.peak[:3, 0], [0, 2, 0.5], atol=1e-6)


def test_an_ati_log_is_read_in_counts_on_its_sequence_numbers(logs):
    opening = (
        "Start Time: 1/2/27 4:45 PM\nRDT Sample Rate: 1000\nForce Units: lbf\n"
        "Counts per Unit Force: 1000000.0\n"
        "Torque Units: lbf-in\nCounts per Unit Torque: 1000.0\n"
        "Status (hex), RDT Sequence, F/T Sequence, Fx, Fy, Fz, Tx, Ty, Tz, Time\n"
    )
    rows = [
        f"0x80010000,{n + 1},{7 * n},1,2,{1000 * n},4,5,6,Sat Jan 02 16:45:{31 + n // 1000} EST 2027\n"
        for n in MS
        if not 120 < n < 140  # lost packets
    ]
    (logs / "a.csv").write_text(opening + "".join(rows))
    force = imported(logs, FORCE).read("a").force
    np.testing.assert_allclose(force[:, 0], np.arange(11) / 10 * 0.45359237 * 9.80665, rtol=1e-6)


def test_a_ros_export_is_read_on_its_header_stamps(logs):
    stamp = 1_798_900_000_123_456_789 + MS * 10**6
    late = stamp + 2 * MS * 10**6
    columns = {"%time": late, "field.header.stamp": stamp, "field.header.frame_id": ["tool0"] * len(MS)}
    write_csv(logs / "a.csv", columns | {"field.wrench.force.z": MS})
    episode = imported(logs, "rate_hz: 10\nforce: field.wrench.force.z").read("a")
    assert episode.force[:, 0].tolist() == list(range(0, 1001, 100))


def test_two_fingers_on_their_own_clocks_and_units_line_up(tmp_path, capsys):
    write_csv(tmp_path / "logs/a_left.csv", {"Time (ms)": 5000 + MS, "Fz (N)": MS})
    write_csv(
        tmp_path / "logs/a_right.csv", {"t": 5.23 + MS[::10] / 1000, "Fz [mN]": 1000 * (200 + MS[::10])}
    )
    assert "could be left[1] or right[1]" in refused(capsys, tmp_path / "logs", FORCE)
    mapping = "rate_hz: 10\nforce:\n  keys: left[Fz], right[Fz]\n  normals: [0, 1]\n  offset: [0, -0.03]"
    force = imported(tmp_path / "logs", mapping).read("a").force
    np.testing.assert_allclose(force, np.arange(200, 1001, 100)[:, None].repeat(2, axis=1))


def test_each_step_takes_the_latest_frame(logs):
    write_video(logs / "a.mp4", 25, 25)
    episode = imported(logs, FORCE + "image: video").read("a")
    assert frame_numbers(episode.image) == [0, 2, 5, 7, 10, 12, 15, 17, 20, 22]


def test_a_video_is_never_aligned_to_a_running_clock_by_guessing(logs, capsys):
    write_csv(logs / "a.csv", {"t": 1.2 + np.arange(300) / 100, "fz": np.arange(300)})
    write_video(logs / "a.mp4", 30, 10)
    assert "starts_with: log" in refused(capsys, logs, FORCE + "image: video")
    write_csv(logs / "a_times.csv", {"t": 1.7 + np.arange(30) / 10})
    files = "image: cam\nfiles: {log: '*.csv', cam: {path: '*.mp4', time: '*_times.csv'}}"
    episode = imported(logs, FORCE + files).read("a")
    assert (episode.force[:2, 0].tolist(), frame_numbers(episode.image[:2])) == ([50, 60], [0, 1])


def test_commands_logged_on_change_are_held_only_when_the_map_allows(tmp_path, capsys):
    write_csv(tmp_path / "logs/a/force.csv", {"t": MS / 1000, "fz": MS})
    write_csv(tmp_path / "logs/a/robot.csv", {"t": [0, 0.01, 0.02, 0.55], "u": [1, 2, 3, 4]})
    assert "action.max_gap" in refused(capsys, tmp_path / "logs", FORCE + "action: u")
    episode = imported(tmp_path / "logs", FORCE + "action: {keys: u, max_gap: 5}").read("a")
    assert episode.action[:, 0].tolist() == [1, 3, 3, 3, 3, 3, 4, 4, 4, 4]


def test_rows_without_times_take_the_maps_rate(logs, capsys):
    write_csv(logs / "a.csv", {"fz": MS})
    assert "has no time column" in refused(capsys, logs, FORCE)
    store = imported(logs, FORCE + "files: {log: {path: '*.csv', rate_hz: 500}}")
    assert store.read("a").force[:, 0].tolist() == list(range(0, 1001, 50))


def test_episodes_are_found_at_any_depth_in_natural_order(logs):
    for name in ("mug/10.CSV", "mug/2.csv", ".hidden/1.csv", "._a.csv"):
        write_csv(logs / name, {"t": MS[::50] / 1000, "fz": MS[::50]})
    (logs / "notes.txt").write_text("a good day")
    assert list(imported(logs, FORCE).entries) == ["a", "mug/2", "mug/10"]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"t": MS, "fz": MS}, "time_unit"),
        ({"t": (1.8e9 + MS / 1000).astype(np.float32), "fz": MS}, "float32"),
        ({"t": MS % 500 / 1000, "fz": MS}, "runs backwards at row 501, line 502"),
        ({"t": MS / 1000 + (MS > 500), "fz": MS}, "has a gap"),
        ({"t": MS / 1000, "fz": -MS}, "mostly negative"),
        ({"t": MS / 1000, "fz": np.where(MS == 7, np.nan, 1)}, "line 9: fz 'nan' is not a finite number"),
        ({"t": MS / 1000, "fz": np.where(MS == 7, "", "1"), "x": MS}, "line 9: fz '' is not a finite number"),
        ({"t": MS / 1000, "fz (V)": MS}, "force.scale"),
        ({"t": MS / 1000, "fz (mN)": MS}, "force has fz (mN) where episode a has fz"),
        ({"t": MS / 1000, "fy": MS}, "there is no 'fz'; there are: log (t, fy)"),
        ({"t": [0, 0.001], "fz": [1, 2]}, "shorter than one step"),
        ({"t": [0, 0.001, 0.002, 1e8], "fz": [1, 2, 3, 4]}, "over the limit"),
    ],
)
def test_a_bad_log_is_named_and_leaves_nothing(logs, capsys, columns, message):
    write_csv(logs / "bad.csv", columns)
    error = refused(capsys, logs, FORCE)
    assert "bad" in error.replace(str(logs), "") and message in error


def test_a_slice_is_refused_where_columns_have_moved(logs, capsys):
    write_csv(logs / "b.csv", {"t": MS / 1000, "fx": MS, "fz": MS})
    assert "episode b: force has fx where episode a has fz" in refused(
        capsys, logs, "rate_hz: 10\nforce: log[1]"
    )


def test_a_missing_file_and_clocks_that_never_meet_are_refused(tmp_path, capsys):
    logs = tmp_path / "logs"
    for name in ("a/force.csv", "a/robot.csv", "b/force.csv"):
        write_csv(logs / name, {"t": MS / 1000, "fz" if "force" in name else "u": MS})
    mapping = FORCE + "action: u\nfiles: {force: '*/force.csv', robot: '*/robot.csv'}"
    assert "episode b: it has no b/robot.csv" in refused(capsys, logs, mapping)
    write_csv(logs / "b/robot.csv", {"t": 90 + MS / 1000, "u": MS})
    assert "but robot from 90.000" in refused(capsys, logs, mapping)


@pytest.mark.parametrize(
    "times",
    [
        {"millis": MS},
        {"t/ms": MS},
        {'"time, ms"': MS},
        {"Time (min)": MS / 60_000},
        {"field.header.stamp": 5 * 10**9 + MS * 10**6},
        {"header.stamp.sec": 7 + (MS + 600) // 1000, "header.stamp.nanosec": (MS + 600) % 1000 * 10**6},
        {"time": [f"23:59:59.{500 + n}" if n < 500 else f"00:00:00.{n - 500:03}" for n in MS]},
    ],
    ids=lambda times: next(iter(times)),
)
def test_clocks_as_loggers_write_them(logs, times):
    write_csv(logs / "a.csv", times | {"fz": MS})
    assert imported(logs, FORCE).read("a").force[:, 0].tolist() == list(range(0, 1001, 100))


def test_settings_may_stand_above_a_table_of_dates(logs):
    rows = "".join(f"2027-01-02T10:00:{n / 1000:06.3f},{n}\n" for n in MS)
    (logs / "a.csv").write_text(f"Sample rate,1000\nForce Units: kN\ntime,force\n{rows}")
    assert imported(logs, "rate_hz: 10\nforce: force").read("a").force[1, 0] == 100_000


def test_samples_that_come_in_bursts_have_their_mean_rate(logs):
    write_csv(logs / "a.csv", {"t": MS // 4 * 0.04 + MS % 4 * 1e-4, "fz": MS})
    assert imported(logs, FORCE).entries["a"].tags["clocks"]["log"]["rate_hz"] == 100


def test_a_unit_is_neither_guessed_nor_applied_twice(logs, capsys):
    write_csv(logs / "a.csv", {"t": MS / 1000, "load_g": MS, "Fz/mN": MS})
    assert "may be a weight" in refused(capsys, logs, "rate_hz: 10\nforce: load_g")
    assert "do it again" in refused(capsys, logs, "rate_hz: 10\nforce: {keys: fz, scale: 0.001}")
    assert imported(logs, FORCE).read("a").force[-1, 0] == 1


def test_a_drop_between_steps_lasts(logs):
    write_csv(logs / "a.csv", {"t": MS / 1000, "fz": MS, "fell": MS == 850})
    assert imported(logs, FORCE + "dropped: fell").read("a").dropped[:, 0].tolist() == [0] * 9 + [1, 1]


def test_what_follows_the_last_step_is_reported_and_counts_against_a_certificate(logs, capsys):
    late = MS[:950] > 920
    write_csv(logs / "a.csv", {"t": MS[:950] / 1000, "fz": 1 + 11 * late, "fell": late})
    store = imported(logs, FORCE + "dropped: fell")
    assert store.read("a").peak.max() == 1 and "up to 12 N" in capsys.readouterr().out
    (record,) = read_log(store.root, Lift(), budget=8).records.values()
    assert record.violated.all() and record.failed.all()
    vtwm("inspect", store.root)
    assert "a drop after the last step" in capsys.readouterr().out


def test_a_short_video_and_stray_files_are_reported(logs, capsys):
    write_video(logs / "a.mp4", 6, 20)
    write_csv(logs / "b.tsv", {"t": MS / 1000, "fz": MS})
    imported(logs, FORCE + "image: cam\nfiles: {log: '*.csv', cam: '*.mp4'}")
    printed = capsys.readouterr().out
    assert "up to 0.8 s of force" in printed and "fit no pattern: b.tsv" in printed


def test_linked_folders_count_once_and_split_patterns_ignore_case(logs, tmp_path):
    write_csv(tmp_path / "elsewhere/1.csv", {"t": MS / 1000, "fz": 2 * MS})
    write_csv(logs / "mug/1.csv", {"t": MS / 1000, "fz": 3 * MS})
    for name, target in {
        "Egg": "../elsewhere",
        "again": "mug",
        "loop": "..",
        "twice": "../elsewhere",
    }.items():
        (logs / name).symlink_to(target)
    store = imported(logs, FORCE + "splits: {test: ['egg/*']}")
    assert list(store.entries) == ["a", "Egg/1", "mug/1"] and store.splits == {"test": ["Egg/1"]}


def test_nothing_within_the_tare_counts(logs):
    write_csv(logs / "a.csv", {"t": MS / 1000, "fz": 50 * (MS == 0) + (MS > 500), "fell": MS < 100})
    store = imported(logs, "rate_hz: 10\nforce: {keys: fz, tare: 0.2}\ndropped: fell")
    (record,) = read_log(store.root, Lift(), budget=8).records.values()
    assert not record.violated.any() and not record.failed.any()


def write_ati(logs, counts, forces):
    opening = f"RDT Sample Rate: 10\nForce Units: N\nCounts per Unit Force: {counts}\nRDT Sequence,Fx,Fz\n"
    (logs / "a.csv").write_text(opening + "".join(f"{n},0,{force}\n" for n, force in enumerate(forces)))


@pytest.mark.parametrize("forces", [[0.0, 1.0, 2.5], [0, 10**7, 25 * 10**6], [0.0, 1e7, 2.5e7]])
def test_an_ati_log_is_divided_only_where_its_rows_are_counts(logs, forces):
    write_ati(logs, "1.0E7", forces)
    assert imported(logs, FORCE).read("a").force[:, 0].tolist() == [0, 1, 2.5]


@pytest.mark.parametrize("forces", [[0, 1, 2], [0.5, 1e6, 2e6]])
def test_ati_rows_that_could_be_either_are_refused(logs, capsys, forces):
    write_ati(logs, "1000000.0", forces)
    assert "counts or converted already" in refused(capsys, logs, FORCE)


@pytest.mark.parametrize(
    ("above", "newtons"),
    [
        ("Units: mN", 0.1),
        ("Unit,kgf", 980.665),
        ("# force in millinewtons", 0.1),
        ("# All values are in kN.", 100_000),
        ("Rig 2, load (mN), by Ana", 0.1),
        ("Rate: 100 Hz, Units: mN, Operator: N", 0.1),
        ("Time unit: s\nforce_unit = MN", 0.1),
        ("Units: time=s, force=mN", 0.1),
        ("# units: s, mN, kN", 0.1),
        ("s,mN,kN", 0.1),
        ("other: kN\npad: mN", 0.1),
        ("Torque Units: Nm\nother unit: kN", 100),
        ("Range (kN): 5\nCapacity: 2 kN\nObject mass in g\nRecorded in March", 100),
    ],
)
def test_a_unit_counts_wherever_it_stands_above_the_header(logs, above, newtons):
    (logs / "a.csv").write_text(f"{above}\nt,pad,other\n0,0,0\n0.1,100,1\n0.2,200,2\n")
    assert imported(logs, "rate_hz: 10\nforce: pad").read("a").force[1, 0] == pytest.approx(newtons)


@pytest.mark.parametrize(
    ("above", "message"),
    [
        ("Units: counts", "is in 'counts'"),
        ("Force units: bananas", "is in 'bananas'"),
        ("Force in N\nForce units: mN", "the units N and mN"),
        ("Force in mN", "fz in mN where episode a has fz"),
    ],
)
def test_a_doubtful_unit_above_the_header_is_refused(logs, capsys, above, message):
    (logs / "b.csv").write_text(f"{above}\nt,fz\n0,0\n0.1,100\n0.2,200\n")
    assert message in refused(capsys, logs, FORCE)


@pytest.mark.parametrize("times", [7000 + MS, MS / 2, MS * 12.5])
def test_a_clock_that_may_be_in_milliseconds_is_asked_about(logs, capsys, times):
    write_csv(logs / "a.csv", {"Time": times, "fz": times - times[0]})
    assert "is it in s, ms or us?" in refused(capsys, logs, "rate_hz: 0.05\nforce: fz")
    (logs / "a.csv").write_text("Time in ms\n" + (logs / "a.csv").read_text())
    assert imported(logs, FORCE).read("a").force[:3, 0].tolist() == [0, 100, 200]


def test_a_whole_table_is_without_its_clocks_and_counters(logs):
    write_csv(logs / "a.csv", {"": MS, "time": MS / 1000, "seq": MS, "pad": 2 * MS})
    assert imported(logs, "rate_hz: 10\nforce: log").read("a").force[1].tolist() == [200]


def test_a_key_that_is_a_table_and_anothers_column_is_refused(tmp_path, capsys):
    write_csv(tmp_path / "logs/a/force.csv", {"t": MS / 1000, "fz": MS})
    write_csv(tmp_path / "logs/a/robot.csv", {"t": MS / 1000, "force": MS})
    assert "could be robot[1] or force[:]" in refused(capsys, tmp_path / "logs", "rate_hz: 10\nforce: force")


@pytest.mark.parametrize("separator", [",", " \t", "   "])
def test_a_table_with_no_header_takes_the_maps_columns(logs, capsys, separator):
    (logs / "b.dat").write_text(
        "# FT300\n" + "".join(f" {n / 1000}{separator}{n}{separator}7 \n" for n in MS)
    )
    files = FORCE + "files: {log: {path: '*.dat', columns: [%s]}}"
    assert "has 3 values a row, but the map's `columns` names 2" in refused(capsys, logs, files % "time, fz")
    assert imported(logs, files % "time, fz, fx").read("b").force[:, 0].tolist() == list(range(0, 1001, 100))


def test_every_bad_log_is_named_at_once_and_can_be_left_out(logs, capsys):
    (logs / "0_empty.csv").write_text("t,fz\n")
    (logs / "summary.csv").write_text("file,most\na,4\n")
    write_csv(logs / "gap.csv", {"t": MS / 1000 + (MS > 500), "fz": MS})
    (logs / "episodes.csv").write_text("episode,object\na,mug\ngap,egg\n")
    mapping = FORCE + "tags: episodes.csv\n"
    message = refused(capsys, logs, mapping)
    assert all(part in message for part in ("3 episodes", "no rows", "has a gap", "summary"))
    assert list(imported(logs, mapping + "exclude: [0_empty, GAP.csv, 'summary*']").entries) == ["a"]


def test_each_episode_may_have_a_table_of_its_rate_and_tags(tmp_path):
    for name, rate in {"box": 30, "cup": 45}.items():
        write_csv(tmp_path / f"logs/{name}/pad.csv", {"fz": np.arange(rate + 1)})
        write_csv(tmp_path / f"logs/{name}/info.csv", {"Object": [name], "frequency_hz": [rate]})
    files = "files: {pad: {path: '*/pad.csv', rate_hz: '*/info.csv'}}\ntags: '*/info.csv'"
    episode = imported(tmp_path / "logs", FORCE + files).read("cup")
    assert (episode.force[::2, 0].tolist(), episode.tags["object"]) == (list(range(0, 46, 9)), "cup")


def test_a_table_may_take_its_times_from_another(tmp_path, capsys):
    write_csv(tmp_path / "logs/a/arm.csv", {"t": [5, 5.02, 5.1, 5.13, 5.2]})
    write_csv(tmp_path / "logs/a/pad.csv", {"fz": range(4)})
    mapping = FORCE + "files: {arm: '*/arm.csv', pad: {path: '*/pad.csv', time: '*/arm.csv'}}"
    assert "4 rows for 5 times" in refused(capsys, tmp_path / "logs", mapping)
    write_csv(tmp_path / "logs/a/pad.csv", {"fz": range(5)})
    assert imported(tmp_path / "logs", mapping).read("a").force[:, 0].tolist() == [0, 2, 4]


def test_with_a_message_a_row_each_column_has_the_rows_that_fill_it(logs):
    even = MS % 2 == 0
    write_csv(
        logs / "a.csv",
        {"t": MS / 1000, "fz": np.where(even, MS.astype(str), ""), "x": np.where(even, "", MS.astype(str))},
    )
    episode = imported(logs, FORCE + "proprio: x").read("a")
    assert (episode.force[:2, 0].tolist(), episode.proprio[:2, 0].tolist()) == ([0, 100], [1, 101])


@pytest.mark.parametrize(
    ("column", "files"), [("trial", ""), ("k", "files: {log: {path: '*.csv', episodes: k}}")]
)
def test_trials_in_one_table_are_episodes(logs, column, files):
    write_csv(logs / "a.csv", {column: MS // 501, "t": MS % 501 / 1000, "fz": MS})
    store = imported(logs, FORCE + files)
    assert {name: store.read(name).force[1, 0] for name in store.entries} == {"a/0": 100, "a/1": 601}


def test_taxels_are_summed_to_fingers_before_the_peak_is_taken(logs):
    write_csv(logs / "a.csv", {"t": MS / 1000, "a": MS == 50, "b": MS == 60, "c": MS, "d": MS})
    episode = imported(logs, "rate_hz: 10\nforce: {keys: log, sum: 2, normals: [0, 1]}").read("a")
    assert (episode.force[1].tolist(), episode.peak[1].tolist()) == ([0, 200], [1, 200])
