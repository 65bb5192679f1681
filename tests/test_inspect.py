import re

import numpy as np
import pytest
from PIL import Image

from helpers import ROOT, refusal, vtwm
from own_recordings import imported, write_csv

FIXTURE = ROOT / "tests/fixtures/store-v1"
T = np.arange(401) / 100
MAP = "rate_hz: 20\nforce: {keys: [fz, fx], normals: fz, sign: 1, max_gap: 1}\n"


@pytest.fixture
def inspect(tmp_path, capsys, undrawn):
    """The report on four sound logs and a fifth, `odd`, with some columns changed."""

    def run(more="", **changes):
        for number, name in enumerate(["a", "b", "c", "d", "odd"]):
            t = changes.get("t", T) if name == "odd" else T
            columns = {"t": t, "fz": (number + 1) * t, "fx": np.cos(t)}
            write_csv(tmp_path / f"logs/{name}.csv", columns | (changes if name == "odd" else {}))
        store = imported(tmp_path / "logs", MAP + more)
        capsys.readouterr()
        vtwm("inspect", store.root)
        return re.sub(" +", " ", capsys.readouterr().out)

    return run


def test_it_prints_splits_rates_and_ranges_and_flags_nothing_in_sound_data(inspect):
    report = inspect("splits: {test: a}")
    assert "5 episodes, 405 observations at 20 Hz" in report
    assert "test 1 81 81 81\n(no split) 4 81 81 81" in report
    assert "force fz 0.000 6.000 20.000" in report and "log 100.000 100.000 0.010" in report
    assert "Flags\n- none\n" in report and "Plotted odd" in report


@pytest.mark.parametrize(
    ("changes", "flag"),
    [
        (
            {"fx": 0 * T},
            "dead channel: fx is constant while other force channels move, in 1 of 5 episodes: odd",
        ),
        ({"fx": 0 * T, "fz": 0 * T}, "the force never changes, in 1 of 5 episodes: odd"),
        ({"fx": T.clip(max=1), "fz": T.clip(max=1)}, "the force freezes partway, in 1 of 5 episodes: odd"),
        ({"fx": T // 0.2, "fz": T // 0.2}, "broken clock: the force repeats each value"),
        ({"t": np.delete(T, range(100, 130))}, "broken clock: log has a gap longer than a step, in 1 of 5"),
        ({"t": T * 1.5}, "broken clock: log is not at its usual 100 Hz, in 1 of 5 episodes: odd"),
        ({"fz": -9 * T}, "sign or tare: fz"),
        ({"fz": 1000 * T}, "looks like mN or counts"),
        ({"fz": T, "more": "splits: {train: [a, b, c, d], test: odd}"}, "are the same recording"),
    ],
)
def test_it_flags_a_fault(inspect, changes, flag):
    assert flag in inspect(**changes)


def test_it_plots_the_chosen_episode_and_overwrites_nothing(tmp_path, capsys):
    command = ["inspect", FIXTURE, "--plot", tmp_path / "plot.png", "--episode"]
    assert "no episode 'third'; it has: first, second" in refusal(capsys, *command, "third")
    vtwm(*command, "first")
    assert "Plotted first" in capsys.readouterr().out
    assert np.asarray(Image.open(tmp_path / "plot.png").convert("L")).std() > 10
    assert "already exists" in refusal(capsys, *command, "second")
