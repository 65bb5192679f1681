"""Certificates: their statistics, their logs and the command."""

import json
import math
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

from helpers import refusal, vtwm
from vtwm.control.certificate import Limits, Record, certify
from vtwm.control.episode_log import read_log
from vtwm.episodes.schema import Episode
from vtwm.episodes.signals import Signal
from vtwm.episodes.store import writing
from vtwm.stats.risk import episodes_needed, upper_bound
from vtwm.tasks.lift.task import Lift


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
    assert results.metrics["firm/failure_bound"] == pytest.approx(1 - (0.05 / 6) ** (1 / 500))


def test_too_few_episodes_say_how_many_more(tmp_path, capsys):
    vtwm("certify", "tuned-feedback", "--episodes=8", "--seed=1", "--out", tmp_path / "out")
    assert "114 more episodes" in capsys.readouterr().out
    assert json.loads((tmp_path / "out" / "certificate.json").read_text())["certified"] is None
    assert "tuned-feedback/drop_bound" in json.loads((tmp_path / "out" / "metrics.json").read_text())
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
        "trial,dropped,peak_force\n1,0,3\n#2,1,3\n#crushed,0,9\n",
        "dropped,violated,peak_force_kN\n0,0,0.003\n1,0,0.003\n0,0,0.009\n",
        "dropped,peak_force,peak force / mN\n0,3,3000\n1,3,3000\n0,3,9000\n",
        "dropped,peak_force,max_force,peak_force_time (s)\n0,3,3,20\n1,3,3,20\n0,9,9,20\n",
        "time,dropped,violation\n10:00:00,0,0\n10:00:30,1,0\n10:01:00,0,1\n",
        "object,trial,dropped,violated\nmug,1,0,0\nmug,2,1,0\negg,1,0,1\n",
        "violated\tdropped\nno\tno\nno\tyes\nyes\tno\n",
    ],
)
def test_a_log_as_people_save_it(text, tmp_path):
    (tmp_path / "log.csv").write_text(text)
    found = read_log(tmp_path / "log.csv", Lift(), 8).records["log"]
    assert (found.violated.tolist(), found.failed.tolist()) == ([0, 0, 1], [0, 1, 0])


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
        ("fell,peak_force\n0,1\n", "no column 'dropped'"),
        ("failed,peak_force\n0,1\n0,1,1\n", "line 3"),
        ("seed,dropped,violated\n1,0,0\n1,0,0\n", "the same episode"),
        ("controller,dropped,violated\nA,0,0\na,1,0\n", "also spelled"),
        ("dropped,peak_force,violated\n0,3,\n0,3,broke\n", "line 3: violated 'broke'"),
        ("dropped,peak_force,violated\n0,0.003,0\n0,0.009,1\n", "line 3: violated is set"),
        ("dropped,peak_force,violated,budget\n0,1,0,4\n0,3,1,4\n", "line 3: violated is set"),
        ("dropped,violated,max_force\n0,0,9\n", "max_force may be the peak force"),
        ("dropped,violated,peak_force_daN\n0,0,1\n", "peak_force_daN may be the peak force"),
        ("dropped,peak_force,peak_force_left\n0,3,3\n0,3,9\n", "line 3: peak_force_left may be"),
        ("controller,dropped,violated\nA,0,0\n#A,1,0\n", "line 3: a row is commented out"),
        ("trial,dropped,violated\n1,0,0\n# 2,1,0\n", "line 3: a row is commented out"),
        ("a,1,0\ntrial,dropped,violated\nz,0,0\n", "line 1: a row stands above the header"),
        ('dropped,violated,note\n0,0,"\n1,1,fell\n0,0,"\n', "a stray quotation mark"),
        ("seed,dropped,violated\n7,0,0\n7.0,0,0\n", "the same episode"),
    ],
)
def test_a_doubtful_log_is_refused(text, cause, tmp_path, capsys):
    (tmp_path / "log.csv").write_text(text)
    assert cause in refusal(capsys, "certify", "--log", tmp_path / "log.csv")


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("episode,time", lambda e, t: f"{e},{t / 20}"),
        ("Trial No.,phase", lambda e, t: f"{e},phase {t}"),
        ("episode_index,date", lambda e, t: f"{e},2027-01-02 10:00:{t:02}"),
        ("episode,step", lambda e, t: f"{'' if t else e},{t}"),
        ("seed,step", lambda e, t: f"{e},{t}"),
        ("run,t", lambda e, t: f"{e},{t / 20}"),
        ("pick,Time (ms)", lambda e, t: f"{e},{50 * t + t % 3}"),
        ("pick,when", lambda e, t: f"{e},10:0{e}:{t / 20:05.2f}"),
    ],
)
def test_time_steps_are_not_counted_as_episodes(header, row, tmp_path, capsys):
    rows = [f"{row(episode, t)},0,{1 + t / 20}" for episode in range(3) for t in range(50)]
    (tmp_path / "log.csv").write_text("\n".join([f"{header},dropped,peak_force", *rows]))
    assert "one row an episode" in refusal(capsys, "certify", "--log", tmp_path / "log.csv")


def test_a_written_table_gives_the_verdict_that_it_was_written_with(tmp_path):
    vtwm("certify", "reflex", "--budget=4", "--episodes=8", "--seed=1", "--out", tmp_path / "out")
    new, old = tmp_path / "out" / "episodes.csv", tmp_path / "old.csv"
    old.write_text(re.sub(r",(budget|4\.0)$", "", new.read_text(), flags=re.MULTILINE))
    peaks = np.genfromtxt(new, delimiter=",", names=True)["peak_force"]
    assert 0 < (peaks > 4).sum() < 8 and peaks.max() < 8 and read_log(new, Lift()).rule == "budget 4 N"
    for table in (new, old):
        vtwm("certify", "--log", table, "--out", again := tmp_path / table.stem)
        assert (again / "metrics.json").read_text() == (tmp_path / "out" / "metrics.json").read_text()
        for asked in (3, 8):
            assert (
                read_log(table, Lift(), asked).records["reflex"].violated.tolist() == (peaks > asked).tolist()
            )


@pytest.mark.parametrize(
    ("text", "violated"),
    [
        ("dropped,peak_force,violated\n0,5,1\n0,6,1\n", [1, 1]),
        ("dropped,peak_force,violated\n0,5,0\n0,9,0\n", [0, 1]),
        ("dropped,peak_force,budget\n0,5,4\n0,5,6\n0,9,12\n", [1, 0, 0]),
    ],
)
def test_with_no_budget_given_the_logs_own_failures_count(text, violated, tmp_path):
    (tmp_path / "log.csv").write_text(text)
    assert read_log(tmp_path / "log.csv", Lift()).records["log"].violated.tolist() == violated


def test_no_budget_clears_a_violation_of_another_limit(tmp_path):
    (log := tmp_path / "log.csv").write_text(
        "failed,completed,violated,other_limit,peak_force,budget\n0,1,1,1,3,4\n0,1,1,0,5,4\n1,1,0,0,3,4\n0,1,0,0,3,4\n"
    )
    own, raised = (read_log(log, Lift(), budget).records["log"] for budget in (None, 8))
    assert (own.violated.tolist(), raised.violated.tolist()) == ([1, 1, 0, 0], [1, 0, 0, 0])
    assert (own.failed.tolist(), own.success.tolist()) == ([0, 0, 1, 0], [0, 0, 0, 1])


def test_an_accent_is_one_letter_however_it_is_encoded(tmp_path):
    (tmp_path / "log.csv").write_text("controller,dropped,violated\n\xe9,0,0\ne\u0301,1,0\n", "utf-8")
    assert read_log(tmp_path / "log.csv", Lift()).records["\xe9"].failed.tolist() == [0, 1]


def test_a_store_is_a_log(lift_store):
    records = read_log(lift_store, Lift(), budget=0.1).records
    assert set(records) == {"feedback", "probe"} and all(each.violated.all() for each in records.values())


def counts(root, episodes, source=None):
    """Episodes, violations and drops in a store of (force, peak, dropped) triples."""
    with writing(root, source or {}, [0]) as writer:
        for n, (force, peak, dropped) in enumerate(episodes):
            rising = np.array([[0.0], [1.0]])
            writer.add(Episode(str(n), force * rising, peak=peak * rising, dropped=dropped * rising))
        writer.finish({})
    (found,) = read_log(root, Lift()).records.values()
    return len(found.failed), found.violated.sum(), found.failed.sum()


@pytest.mark.parametrize(
    ("episodes", "expected"),
    [
        ([(0, 0, 1)] * 6 + [(1, 1, 0), (2, 2, 0)], (8, 0, 6)),
        ([(0, 9, 0)] * 3, (3, 3, 0)),
        ([(1, 1, 0), (2, 2, 1), (3, 9, 0)] * 2, (3, 1, 1)),
        ([(0, 0, 0)] * 3, (1, 0, 0)),
        ([(1, 1, 1), (1, 9, 0), (1, 10, 0), (1, 1, 0)], (3, 2, 1)),
        ([(9, 1, 0)], (1, 1, 0)),
    ],
)
def test_in_a_store_copies_add_no_evidence_and_no_failure_vanishes(episodes, expected, tmp_path):
    assert counts(tmp_path / "store", episodes) == expected


def test_a_peak_in_another_unit_is_not_held_against_newtons(tmp_path, capsys):
    signals = [Signal("force", (1,), "counts", "forecast"), Signal("peak", (1,), "counts", "target")]
    with writing(tmp_path / "store", {}, signals=signals) as writer:
        writer.add(Episode("a", ones := np.ones((2, 1)), peak=ones, dropped=0 * ones))
        writer.finish({})
    assert "peak must be in N" in refusal(capsys, "certify", "--log", tmp_path / "store")


def test_a_store_is_judged_by_the_budget_that_it_was_collected_under(tmp_path):
    assert counts(tmp_path / "store", [(3, 3, 0), (5, 5, 0)], {"budget": 4}) == (2, 1, 0)
