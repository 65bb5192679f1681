"""Two CPU processes, started by Lightning as they are for a user."""

import subprocess
import sys

import pytest

import toy_grasps
from toy_grasps import read, scored_in_one_process
from vtwm.datamodules.windows import WindowDataModule


def test_two_processes_calibrate_and_score_as_one_does_with_the_same_weights(tmp_path):
    # An odd number of windows in every split, and a split with none at all for the second process.
    counts = {"train": 7, "valid": 3, "calibration": 21, "test_id": 5}
    splits = {
        split: [toy_grasps.grasp(f"{split}_{i}", [s, i], length=16 + 10 * (i % 2)) for i in range(count)]
        for s, (split, count) in enumerate(counts.items())
    }
    data = toy_grasps.write_store(
        tmp_path / "data", splits | {"test_one": [toy_grasps.grasp("one", 9, length=6)]}
    )
    command = [sys.executable, "-m", "vtwm", *toy_grasps.fit_command(data, "--trainer.devices=2")]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Forecast errors") == 1
    (run,) = (tmp_path / "runs" / "wm").glob("[0-9]*")

    alone, calibration = scored_in_one_process(run, WindowDataModule(root=data))
    assert read(run) == pytest.approx(alone, rel=1e-4, abs=1e-7)
    for name, scores in calibration.scores.items():
        assert len(scores) == 21
        assert read(run, "calibration")["scores"][name] == pytest.approx(scores, rel=1e-4, abs=1e-4)
