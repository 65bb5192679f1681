"""Runs the manual's commands and programs, page by page, at a small size."""

import re
import shlex
import shutil
import textwrap
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from helpers import ROOT, vtwm
from own_recordings import write_csv, write_video
from shrunk import run_small
from vtwm.cli.main import COMMANDS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
OWN_TESTS = ("data.md", "first-forecast.md", "own-data.md", "tasks.md")
"""test_store.py, test_import.py and test_own_task.py run these pages."""
UNAVAILABLE = re.compile(r"robosuite|slurm|gelsight download|--trainer.devices|--ckpt_path")
"""Commands that need another environment, the network or a process of their own. Each has its own test."""


def blocks(page):
    return re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.fixture
def workplace(tmp_path, monkeypatch, lift_store, lift_world, policy_run):
    """What the pages take for granted: the results of `make train-policy`, and a user's own files."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("vtwm.imagined.making.UPDATES", 2)
    monkeypatch.setattr("vtwm.imagined.cache.FOLDER", tmp_path / "cache")
    made = {"data/lift": lift_store, "runs/wm/first": lift_world, "runs/policy/first": policy_run}
    for name, source in made.items():
        shutil.copytree(source, name)
    for kind in ("wm", "policy"):
        Path("runs", kind, "latest").symlink_to("first")
    names = product(["presses", "new-sensor"], ["mug_1", "egg_1", "egg_2", "cup_1", "cup_2"])
    for frames, (folder, name) in enumerate(names, 5):
        write_video(Path(folder, f"{name}.avi"), frames, fps=30)
        write_csv(Path(folder, f"{name}_forces.csv"), {"fn": np.arange(frames) / 3})


@pytest.mark.parametrize(
    "page", [p for p in PAGES if p.name not in OWN_TESTS and blocks(p)], ids=lambda p: p.name
)
def test_a_pages_commands_and_programs_run(page, workplace, undrawn, capsys):
    for language, code in blocks(page):
        if language == "python":
            code = textwrap.dedent(code)
            if "class MyNetwork" in code:
                Path("my_network.py").write_text(code)
            if module := re.match(r"# (\w+\.py)\n", code):
                Path(module[1]).write_text(code)
            exec(code, {})
            continue
        for line in code.splitlines():
            command, _, redirected = line.partition(" > ")
            words = shlex.split(command, comments=True)
            if words[:1] == ["make"]:
                makefiles = (ROOT / "Makefile").read_text() + (ROOT / "robosuite.mk").read_text()
                assert f"\n{words[1]}:" in makefiles
            elif words[:1] == ["vtwm"] and not UNAVAILABLE.search(line):
                capsys.readouterr()
                try:
                    run_small(words[1:])
                except SystemExit as stop:  # --help and --print_config
                    assert not stop.code
                if redirected:
                    Path(redirected.split()[0]).write_text(capsys.readouterr().out)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_and_is_in_the_manual(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        vtwm(command, "--help")
    assert f"vtwm {command}" in capsys.readouterr().out
    assert any(f"vtwm {command} " in page.read_text() for page in PAGES)
