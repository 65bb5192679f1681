"""The study's plan, and how its steps are run."""

import re
from pathlib import Path

from helpers import refusal, vtwm
from shrunk import run_small
from toy_grasps import contents, read
from vtwm import conf
from vtwm.cli.study import finished, run_steps
from vtwm.experiments.study import SIZES, Step, Study


def test_every_step_and_every_shipped_preset_runs(tmp_path, undrawn, capsys):
    steps, out = Study(tmp_path / "study", SIZES["quick"]).steps, tmp_path / "study"
    for step in steps:
        assert not finished(step)
        # Three calibration episodes give the margin variant a finite bound.
        run_small(step.command, *["--episodes=14"] * (step.command[0] == "collect"))
        assert finished(step)
    named = {word.removeprefix("--config=") for step in steps for word in step.command}
    assert {f"paper/{path.stem}" for path in (conf.FOLDER / "paper").glob("*.yaml")} <= named
    compared = {name.split("/")[0] for name in read(out / "v2" / "control-hold-1-seeds")}
    assert {
        "script",
        "feedback",
        "reflex",
        "assisted",
        "actor-critic",
        "iql-no-camera",
        "default",
    } <= compared

    before = {path: path.stat().st_mtime_ns for path in out.rglob("*") if path.is_file()}
    (out / "study.json").write_text('{"size": "quick", "simulator": "builtin", "presses": null}')
    vtwm("study", "--out", out)
    assert f"{len(steps)} of {len(steps)} steps are already finished" in capsys.readouterr().out
    assert before == {path: path.stat().st_mtime_ns for path in before}
    assert "v2/stress" in (out / "report.html").read_text()
    assert "choose another --out" in refusal(capsys, "study", "--out", out, "--size=full")


def test_each_step_waits_for_all_that_it_names_and_for_nothing_else():
    steps = Study(Path("OUT"), SIZES["full"]).steps
    assert len({step.out for step in steps}) == len(steps)
    for index, step in enumerate(steps):
        named = set(map(Path, re.findall(r"OUT/[^, ]+", " ".join(step.command)))) - {step.out}
        assert named == {other.out for other in steps if step.reads(other)}
        assert named <= {other.out for other in steps[:index]}


def test_a_failed_step_stops_only_its_readers_and_finished_steps_are_kept(tmp_path):
    def certify(name, *words):
        return Step(tmp_path / name, ["certify", *words, f"--out={tmp_path / name}"])

    steps = [
        certify("bad", "--log=missing.csv"),
        certify("reader", f"--log={tmp_path / 'bad'}"),
        certify("good", "feedback", "--episodes=4"),
    ]
    assert run_steps(steps, 2, tmp_path) == steps[:1]
    assert list(map(finished, steps)) == [False, False, True]
    assert "missing.csv" in (tmp_path / "logs" / "bad.log").read_text()
    assert not (tmp_path / "logs" / "reader.log").exists()
    before = contents(tmp_path)
    assert run_steps(steps[2:], 2, tmp_path) == [] and contents(tmp_path) == before
