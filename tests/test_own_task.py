"""The manual's own task, through every command."""

import csv
import json
import re
import shlex
import sys
from contextlib import chdir
from pathlib import Path

import av
import numpy as np
import pytest
import torch

from helpers import ROOT, refusal, vtwm
from shrunk import run_small
from vtwm.control.policy import GuardedController, Policy
from vtwm.envs.runner import run
from vtwm.episodes.store import Store
from vtwm.errors import InputError
from vtwm.experiments import named
from vtwm.tasks.registry import load_task

BLOCKS = re.findall(r"```(sh|python)\n(.*?)```", (ROOT / "docs" / "tasks.md").read_text(), re.DOTALL)
BANDED = """
from vtwm.control.limits import Limit

class Banded(Button):
    def limits(self, budget):
        return [*super().limits(budget), Limit("travel", high=0.008)]
"""


@pytest.fixture(scope="module", autouse=True)
def workplace(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("button")):
        Path("button.py").write_text(next(code for _, code in BLOCKS if "class Button" in code) + BANDED)
        vtwm("collect", "--task=button:Button", "--episodes=25", "--out=store")
        yield
    del sys.modules["button"]


def rows(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


def test_the_pages_commands_and_programs_run(undrawn, capsys):
    for language, code in BLOCKS:
        if language == "python":
            exec(code, {})
        for line in code.splitlines() if language == "sh" else ():
            run_small(shlex.split(line)[1:])
    assert json.loads(Path("runs/button/results.json").read_text())["task"] == "button:Button"
    again = ["recalibrate", "runs/button", "script", "--episodes=2"]
    assert "name it with --task" in refusal(capsys, *again)
    vtwm(*again, "--task=button:Button")
    vtwm("report", "runs", "--out=page.html")
    assert (
        "button:Press" in Path("page.html").read_text() and "Published" not in Path("page.html").read_text()
    )


def test_the_button_obeys_hookes_law():
    task = load_task("button:Button")
    for episode in run(task, named.controller(task, "button:Press", 8), task.conditions("id", 3, "test")):
        assert episode.force[-1, 0] == pytest.approx(episode.tags["spring"] * episode.travel[-1, 0], rel=0.05)
        assert episode.force[-1, 0] == pytest.approx(6, abs=0.5)


def test_its_store_has_every_split_and_a_mix_of_controllers():
    store = Store("store")
    assert list(store.splits) == ["train", "valid", "calibration", "test_id", "test_stiff"]
    mix = {store.entries[name].tags["controller"] for name in store.splits["train"]}
    assert mix == {"script", "tuned-feedback", "noisy:script", "noisy:tuned-feedback"}
    assert store.layout == load_task("button:Button").layout
    assert store.read(store.splits["test_stiff"][0]).tags["spring"] >= 800


def test_its_evaluation_has_outcomes_conditions_and_a_video_of_its_scene(undrawn):
    vtwm("evaluate", "tuned-feedback", "--task=button:Button", "--episodes=3", "--domain=stiff", "--out=out")
    table = rows("out/episodes.csv")
    assert ",".join(table[0]) == (
        "controller,domain,seed,success,completed,failed,violated,peak_force,time,height,spring,run,budget"
    )
    assert {row["success"] for row in table} == {"1"} and {row["budget"] for row in table} == {"6.0"}
    with av.open(next(Path("out/videos").iterdir())) as video:
        frames = [each.to_ndarray(format="rgb24") for i, each in enumerate(video.decode()) if i in (0, 28)]
    scenes = np.array(frames, int)[:, 200:620]
    up, down = (np.nonzero(scene[..., 0] - scene[..., 1] > 60)[0].mean() for scene in scenes)
    assert down > up + 10


def test_a_certificate_counts_every_limit_whether_from_episodes_their_table_or_a_store(capsys):
    task = "--task=button:Banded"
    vtwm("certify", "tuned-feedback", task, "--episodes=12", "--seed=0", "--out=direct")
    table = rows("direct/episodes.csv")
    assert max(float(row["peak_force"]) for row in table) < 6 and {row["violated"] for row in table} == {
        "0",
        "1",
    }
    vtwm("certify", "--log=direct/episodes.csv", "--out=logged")
    assert Path("logged/metrics.json").read_text() == Path("direct/metrics.json").read_text()
    assert "tuned-feedback/failure_bound" in Path("logged/metrics.json").read_text()

    vtwm("collect", task, "--controller=tuned-feedback", "--episodes=12", "--no-camera", "--out=banded")
    assert "name it with --task" in refusal(capsys, "certify", "--log=banded")
    vtwm("certify", "--log=banded", task, "--out=stored")
    too_far = sum(Store("banded").read(name).travel.max() > 0.008 for name in Store("banded").entries)
    assert int(rows("stored/tables/certificate.csv")[0]["violations"]) == too_far > 0


class Resting(Policy):
    state_size = 0

    def __init__(self, task):
        super().__init__(task.guard(), ["force", "proprio"])

    def act(self, state, step, budget):
        return torch.zeros(len(state), len(self.interface.command))


def test_a_policy_gets_its_guard_and_must_fit_the_task():
    button, policy = load_task("button:Button"), Resting(load_task("wipe"))
    assert isinstance(named.controller(button, f"{__name__}:Resting"), GuardedController)
    for task, cause in [
        (button, r"\(it is for wipe\): its force is \(3,\), not \(1,\)"),
        (load_task("wipe", touch="gel"), "it reads force"),
        (load_task("wipe", rate_hz=50), "runs at 20 Hz, not 50"),
    ]:
        with pytest.raises(InputError, match=cause):
            named.require_fit(task, policy, "RUN")
