"""Certificates: their statistics, their logs and the command."""

import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

from helpers import refusal, vtwm
from vtwm.control.certificate import Limits, Record, certify
from vtwm.control.episode_log import read_log
from vtwm.stats.risk import episodes_needed, upper_bound


def record(episodes, violations=0, drops=0, grip=1.0):
    violated, dropped = np.arange(episodes) < violations, np.arange(episodes) < drops
    return Record(violated, dropped, ~violated & ~dropped, np.full(episodes, grip))


@given(st.integers(1, 5000), st.floats(0.001, 0.2))
def test_with_no_failure_the_bound_has_its_closed_form(episodes, delta):
    assert upper_bound(0, episodes, delta) == pytest.approx(1 - delta ** (1 / episodes))


@given(st.integers(1, 200), st.floats(0.001, 0.999), st.floats(0.001, 0.2))
def test_the_bound_fails_with_probability_at_most_delta(episodes, rate, delta):
    wrong = [k for k in range(episodes + 1) if upper_bound(k, episodes, delta) < rate]
    assert binom.pmf(wrong, episodes, rate).sum() <= delta + 1e-9


def test_episodes_needed():
    assert episodes_needed(0, 0.03, 0.025) == math.ceil(math.log(0.025) / math.log(0.97))
    assert episodes_needed(0.03, 0.03, 0.025) is None


def test_picking_among_bad_candidates_rarely_certifies():
    rng, limits = np.random.default_rng(0), Limits(0.1, 0.1, 0.8)
    trials = ({str(k): record(100, rng.binomial(100, 0.101)) for k in range(8)} for _ in range(60))
    assert np.mean([certify(records, limits, "")[0] is not None for records in trials]) <= 0.2


def test_the_gentlest_of_the_safe_candidates_is_picked():
    records = {
        "firm": record(500, grip=5),
        "gentle": record(500, grip=2),
        "loose": record(500, drops=50, grip=1),
    }
    chosen, results = certify(records, Limits(), "")
    assert chosen == "gentle" and not results.metrics["loose/certified"]
    assert results.metrics["firm/drop_bound"] == pytest.approx(1 - (0.05 / 6) ** (1 / 500))


def test_too_few_episodes_say_how_many_more(tmp_path, capsys):
    vtwm("certify", "tuned-feedback", "--episodes=8", "--seed=1", "--out", tmp_path / "out")
    assert "114 more episodes" in capsys.readouterr().out
    assert json.loads((tmp_path / "out" / "certificate.json").read_text())["certified"] is None
    vtwm(
        "certify",
        "--log",
        tmp_path / "out" / "episodes.csv",
        "--max-drop-rate=0.5",
        "--max-violation-rate=0.5",
    )
    assert "Certified: tuned-feedback." in capsys.readouterr().out


@pytest.mark.parametrize(
    "text",
    [
        "dropped,peak_force\n0,7.5\n1,3\n0,8.5\n",
        "\ufeffTrials of Tuesday\r\n\r\nDropped;Peak Force\r\nFALSE;7,5\r\nTRUE;3\r\n\r\nfalse;8,5\r\n",
        "note,dropped,Peak force (mN)\nok,0,7500\n#2 slipped,1,3000\n# a comment\nok,0,8500\n",
        "dropped,peak_force,violated\n0,7.5,1\n1,3,0\n0,8.5,1\n",  # flagged under a budget of 4 N
        "day,episode,dropped,peak_force,violated\nmon,0,0,3,\ntue,0,1,3,\nwed,0,0,9,\n",
        "seed,run,dropped,violated\n1,mon,0,0\n2,tue,1,0\n3,tue,0,1\n",
        "violated\tdropped\nno\tno\nno\tyes\nyes\tno\n",
    ],
)
def test_a_log_as_people_save_it(text, tmp_path):
    (tmp_path / "log.csv").write_text(text)
    found = read_log(tmp_path / "log.csv", 8)["log"]
    assert (found.violated.tolist(), found.dropped.tolist()) == ([0, 0, 1], [0, 1, 0])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("dropped,peak_force\n,3\n", "line 2: dropped"),
        ("dropped,peak_force\n0,nan\n", "line 2: peak_force"),
        ("dropped,peak_force\n0,-12\n", "line 2: peak_force is negative"),
        ("dropped,peak_force,violated\n0,5,0\n0,3,1\n", "line 3: violated is set"),
        ("episode,seed,dropped,violated\n1,7,0,0\n2,7,0,0\n", "the same episode"),
        ("episode,dropped,violated\n1,0,0\n1,0,0\n", "the same episode"),
        ("dropped,seed\n0,1\n", "peak_force"),
        ("seed,dropped,violated\n1,0,0\n1,0,0\n", "the same episode"),
        ("controller,dropped,violated\nA,0,0\na,1,0\n", "also spelled"),
    ],
)
def test_a_doubtful_log_is_refused(text, cause, tmp_path, capsys):
    (tmp_path / "log.csv").write_text(text)
    assert cause in refusal(capsys, "certify", "--log", tmp_path / "log.csv")


def test_a_store_is_a_log(lift_store):
    records = read_log(lift_store, budget=0.1)
    assert set(records) == {"feedback", "probe"} and all(each.violated.all() for each in records.values())
