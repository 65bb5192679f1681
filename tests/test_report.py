"""The HTML page."""

import base64
import re
import shutil

import numpy as np
import pytest

from helpers import refusal, vtwm
from toy_grasps import fit, read
from vtwm.report.comparison import compare
from vtwm.results import Results, Table


def page(tmp_path, *folders):
    vtwm("report", *folders, "--out", tmp_path / "page.html")
    return (tmp_path / "page.html").read_text()


def test_a_page_holds_its_runs_figures_and_averages_their_seeds(toy_store, toy_run, tmp_path, undrawn):
    shutil.copytree(toy_run, tmp_path / "runs" / "a")
    (tmp_path / "runs" / "latest").symlink_to("a")
    shutil.copytree(toy_run, tmp_path / "runs" / "same seed")
    (tmp_path / "runs" / "foreign").mkdir()
    (tmp_path / "runs" / "foreign" / "results.json").write_text("{}")
    other = fit(toy_store, tmp_path / "runs" / "b", "--seed_everything=1")
    html = page(tmp_path, tmp_path / "runs", tmp_path / "runs" / "latest")
    ratios = [read(run)["test_id/force_ratio"] for run in (toy_run, other)]
    assert f"{np.mean(ratios):.3f} ± {np.std(ratios, ddof=1):.3f}" in html
    assert html.count("Forecast errors on") == 3
    assert base64.b64encode((toy_run / "figures" / "forecast.png").read_bytes()).decode() in html
    assert all(link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)"', html))
    assert str(tmp_path) not in html


def test_the_summary_has_learned_policies_and_signals_of_any_name(policy_run, named_run, tmp_path):
    summary = page(tmp_path, policy_run, named_run).partition('id="runs"')[0].replace("<wbr>", "")
    assert "vtwm policy on lift" in summary and "executed/success" in summary
    assert all(f"test/torque_{name}" in summary for name in ("ratio", "margin", "coverage_trajectory"))


@pytest.mark.parametrize("task", ["lift", "wipe", None])
def test_the_studys_tables_stand_only_beside_its_task(task, tmp_path):
    Results(task=task).save(tmp_path / "results")
    html = page(tmp_path, tmp_path / "results")
    assert ("version 2 joint success" in html) == ("Published figures" in html) == (task == "lift")
    assert "GelSight force MAE" not in html


def test_a_comparison_is_saved_as_numbers_with_each_margin_beside_its_coverage(tmp_path):
    runs = [
        {"test/peak_coverage_trajectory": 0.9, "test/peak_ratio": 0.5, "test/peak_margin": x}
        for x in (1.0, 3.0)
    ]
    compare("Two\nlines", {"a_b": runs, "c": runs[:1]}, "test/peak_margin").save(tmp_path)
    assert (tmp_path / "tables" / "comparison.csv").read_text().splitlines() == [
        "setting,seeds,test/peak_margin,test/peak_margin std,test/peak_coverage_trajectory,"
        "test/peak_coverage_trajectory std,test/peak_ratio,test/peak_ratio std",
        "c,1,1.0,,0.9,,0.5,",
        f"a_b,2,2.0,{2**0.5},0.9,0.0,0.5,0.0",
    ]
    latex = (tmp_path / "tables" / "comparison.tex").read_text().splitlines()
    assert latex[:2] == ["% Two lines", r"\begin{tabular}{lrrrr}"]
    assert latex[-3].startswith(r"a\_b & 2 & 2.000 $\pm$ 1.414 & ")


def test_latex_takes_no_cell_for_a_command():
    latex = Table("", ["50%", "µ"], [["[a]", r"\input{x}"]]).latex()
    assert r"50\% & $\mu$ \\" in latex and r"{[a]} & $\backslash$input\{x\} \\" in latex


def test_training_into_a_pipe_shows_lines_and_no_bar(toy_store, tmp_path, undrawn, capsys):
    fit(toy_store, tmp_path / "run", "--trainer.enable_progress_bar=true")
    printed = "".join(capsys.readouterr())
    assert "Epoch 1, step " in printed and not re.search("[\r\x1b|]", printed)


def test_text_stays_text_and_a_link_brings_in_no_other_file(tmp_path):
    text, folder = '<script>"{{ 7 * 7 }}', tmp_path / "<b>"
    Results(tables={"t": Table(text, [text], [[text]])}, notes=[text]).save(folder)
    (tmp_path / "private").write_text("private")
    (folder / "figures").mkdir()
    (folder / "figures" / "a.png").symlink_to(tmp_path / "private")
    html = page(tmp_path, folder)
    assert html.count("&lt;script&gt;&#34;{{ 7 * 7 }}") == 4
    assert "<script>" not in html and "<b>" not in html and "<img" not in html


@pytest.mark.parametrize(
    ("contents", "cause"),
    [(None, "no finished results"), ("[1]", "not written by vtwm"), ("{", "not valid JSON")],
)
def test_a_folder_without_results_is_named(contents, cause, tmp_path, capsys):
    if contents:
        (tmp_path / "results.json").write_text(contents)
    assert cause in refusal(capsys, "report", tmp_path, "--out", tmp_path / "page.html")
    assert not (tmp_path / "page.html").exists()


def test_a_page_is_not_replaced_unasked(toy_run, tmp_path, capsys):
    (out := tmp_path / "page.html").write_text("mine")
    assert "already exists" in refusal(capsys, "report", toy_run, "--out", out)
    assert out.read_text() == "mine"
