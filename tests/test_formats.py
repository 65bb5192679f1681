"""Runs of every released format open, and predict what they did when they were saved."""

import json

import numpy as np
import pytest

import vtwm as package
from helpers import ROOT, refusal, vtwm
from vtwm.runs.folder import VERSION

FIXTURES = ROOT / "tests" / "fixtures"
WAVE = np.sin(np.arange(64 * 48 * 3.0))


def forecast(run):
    force, proprio, actions = 2 + WAVE[:60].reshape(10, 6), WAVE[:90].reshape(10, 9), WAVE[:98].reshape(14, 7)
    image = (128 + 100 * WAVE[:1920]).astype(np.uint8).reshape(10, 8, 8, 3)
    result = package.load(run)(force, actions[9:], 0.01 * proprio, actions[:9], image)
    return [*result.force.ravel(), *result.peak_upper.ravel(), *result.height]


def commands(run):
    policy = package.load(run)
    readings = ({"force": [2, 1, 0] * 2, "proprio": [0, 0, 0.8 + t / 2000, *[0] * 6]} for t in range(40))
    return np.ravel([policy.step(reading).action[[2, 6]] for reading in readings])


def estimate(run):
    estimator, rest = package.load(run), np.full((64, 48, 3), (90, 120, 160), np.uint8)
    force = estimator((rest + 20 * WAVE.reshape(rest.shape)).astype(np.uint8), rest)
    return [*force, *estimator.bounds(force).upper]


USES = {"wm": forecast, "policy": commands, "gelsight": estimate}


@pytest.mark.parametrize("kind", USES)
@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_saved_run_predicts_as_it_did_and_makes_a_report(version, kind, tmp_path):
    folder = FIXTURES / f"run-v{version}"
    expected = json.loads((folder / "expected.json").read_text())[kind]
    assert np.isfinite(expected).all() and np.ptp(expected) > 0
    np.testing.assert_allclose(USES[kind](folder / kind), expected, rtol=1e-3, atol=1e-4)
    vtwm("report", folder / kind, "--out", tmp_path / "page.html")


def test_a_run_of_a_later_format_asks_for_an_upgrade(tmp_path, capsys):
    (tmp_path / "run.json").write_text(json.dumps({"format": "vtwm-run", "version": VERSION + 1}))
    assert "upgrade vtwm" in refusal(capsys, "export", tmp_path, "--out", tmp_path / "policy.onnx")
