"""Two CPU processes, started by Lightning as they are for a user."""

import subprocess
import sys

import pytest
from lightning import Trainer

import made_up
import toy_grasps
from toy_grasps import read
from vtwm import load
from vtwm.callbacks.bands import BandCalibration
from vtwm.callbacks.conformal import ConformalCalibration
from vtwm.datamodules.frames import FrameDataModule
from vtwm.datamodules.windows import WindowDataModule
from vtwm.runs.trainer import quieten

pytestmark = pytest.mark.usefixtures("undrawn")
SCRIPT = """
import sys
from vtwm.cli.main import main
from vtwm.results import Results

Results.png = Results.pdf = lambda *_: b""
for sys.argv[1:] in {commands}:
    assert main() == 0
"""


def scored_in_one_process(run, datamodule, calibrating=BandCalibration):
    """The defined metrics and the calibration that a run's weights get without DDP."""
    quieten()
    model, calibrator = load(run).model, calibrating()
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = Trainer(accelerator="cpu", callbacks=[calibrator], **quiet)
    (validation,) = trainer.validate(model, datamodule, verbose=False)
    trainer.test(model, datamodule, verbose=False)
    metrics = {name: value for name, value in (model.results.metrics | validation).items() if value == value}
    return metrics, calibrator.calibration


@pytest.fixture(scope="module")
def fits(tmp_path_factory):
    """A folder of three fits and their `output`. One pair of processes makes all, as starting it is slow."""
    top = tmp_path_factory.mktemp("ddp")
    # An odd number of windows in every split, and a split with none at all for the second process.
    counts = {"train": 7, "valid": 3, "calibration": 21, "test_id": 5}
    splits = {
        split: [toy_grasps.grasp(f"{split}_{i}", [s, i], length=16 + 10 * (i % 2)) for i in range(count)]
        for s, (split, count) in enumerate(counts.items())
    }
    toy_grasps.write_store(top / "grasps", splits | {"test_one": [toy_grasps.grasp("one", 9, length=6)]})
    made_up.write(top / "named", made_up.episodes(13, [*made_up.NUMBERS, "left_gel", "front"]))
    # An odd number of frames in each split, and training batches that leave the second process nothing.
    toy_grasps.blobs(top / "presses", {"train": 2, "valid": 2, "calibration": 10, "test": 1}, axes=3)
    gel = "--data.batch_size=2 --data.min_batches=1 --trainer.max_epochs=2 --trainer.accelerator=cpu"
    commands = [
        toy_grasps.fit_command("grasps"),
        made_up.fit_command("named", "crossed"),
        ["gelsight", "fit", "--data.root=presses", "--run_dir=gel", *gel.split()],
    ]
    (top / "fit.py").write_text(SCRIPT.format(commands=[[*each, "--trainer.devices=2"] for each in commands]))
    done = subprocess.run([sys.executable, "fit.py"], cwd=top, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    (top / "output").write_text(done.stdout)
    return top


def test_each_fit_prints_its_results_once(fits):
    assert [(fits / "output").read_text().count(title) for title in ("Forecast errors", "Force MAE")] == [
        2,
        1,
    ]


def test_two_processes_calibrate_and_score_as_one_does_with_the_same_weights(fits):
    (run,) = (fits / "runs" / "wm").glob("[0-9]*")
    alone, calibration = scored_in_one_process(run, WindowDataModule(root=fits / "grasps"))
    assert read(run) == pytest.approx(alone, rel=1e-4, abs=1e-7)
    for name, scores in calibration.scores.items():
        assert len(scores) == 21
        assert read(run, "calibration")["scores"][name] == pytest.approx(scores, rel=1e-4, abs=1e-4)


def test_they_cross_fit_as_one_does(fits):
    (module := WindowDataModule(root=fits / "named")).cross_fit({})
    alone, calibration = scored_in_one_process(run := fits / "crossed", module)
    assert read(run) == pytest.approx(alone, rel=1e-3, abs=1e-6)
    assert read(run, "calibration")["folds"] == calibration.folds


def test_they_calibrate_and_score_a_force_estimator_as_one_does(fits):
    run, module = fits / "gel", FrameDataModule(root=fits / "presses")
    alone, calibration = scored_in_one_process(run, module, ConformalCalibration)
    assert read(run) == pytest.approx(alone, rel=1e-4, abs=1e-6)
    for name, scores in calibration.scores.items():
        assert len(scores) == 10
        assert read(run, "calibration")["scores"][name] == pytest.approx(scores, rel=1e-4, abs=1e-5)
