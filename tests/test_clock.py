import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from own_recordings import write_csv
from vtwm.errors import InputError
from vtwm.importers import clock
from vtwm.importers.tables import read_table

ticks = st.lists(st.integers(0, 60), min_size=2, max_size=40).map(sorted).map(np.array)


@given(ticks, ticks, st.integers(0, 99))
def test_resampling_equals_a_plain_loop(times, at, seed):
    values, at = np.random.default_rng(seed).normal(size=(len(times), 2)), np.unique(at + times[0])
    rows = clock.latest(times, at)
    held, peak = values[rows], clock.peaks(values, rows)
    for step, now in enumerate(at):
        latest = values[times <= now][-1]
        since = values[(times > at[step - 1]) & (times <= now)] if step else []
        np.testing.assert_array_equal(held[step], latest)
        np.testing.assert_array_equal(peak[step], np.max([latest, *since], axis=0))


def test_rounding_in_unix_time_does_not_shift_samples():
    times = (1_798_900_000_123_456_789 + np.arange(5000) * 10**6) * 1e-9
    assert clock.latest(times, times[0] + np.arange(100) / 20).tolist() == list(range(0, 5000, 50))


def test_times_before_after_and_in_a_gap_are_not_covered():
    times = np.array([10.0, 11, 12, 13, 30, 31])
    assert clock.covered(times, np.array([9, 10, 14, 25, 31.5, 33])).tolist() == [0, 1, 1, 0, 1, 0]


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("t", [3, 3.5, 5]),
        ("Time (ms)", [3000, 3500, 5000]),
        ("Time [µs]", [0, 500_000, 2_000_000]),
        ("timestamp", [1_798_900_000_000, 1_798_900_000_500, 1_798_900_002_000]),
        ("time", ["2027-01-02T23:59:59Z", "2027-01-03T00:59:59.5+01:00", "2027-01-03 00:00:01"]),
        ("time", ["9:59:59", "09:59:59.500", "10:00:01"]),
        ("time", ["02/01/2027 11:59:59 AM", "02/01/2027 11:59:59.5 AM", "02/01/2027 12:00:01 PM"]),
    ],
)
def test_time_columns_are_found_and_read_in_seconds(tmp_path, name, cells):
    write_csv(tmp_path / "log.csv", {"fz": [1, 2, 3], name: cells})
    table = read_table(tmp_path / "log.csv")
    times = clock.read_times(table, clock.time_column(table))
    np.testing.assert_allclose(times - times[0], [0, 0.5, 2], atol=1e-6)


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([0, 2, 1], "backwards at row 3"),
        ([0, np.nan], "not finite at row 2"),
        ([5, 5, 5, 6], "too few digits"),
    ],
)
def test_a_broken_clock_is_refused(times, message):
    with pytest.raises(InputError, match=message):
        clock.check_times(np.array(times), "t")
