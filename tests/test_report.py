"""The HTML page."""

import base64
import re
import shutil

import numpy as np
import pytest

from helpers import refusal, vtwm
from toy_grasps import fit, read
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
    assert "Published figures, not measured here" in html and str(tmp_path) not in html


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
