"""The force estimators: their networks, training through the real command line, and use."""

import csv
import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.nn import functional

from helpers import SHARED, needs_shared, refusal, vtwm
from own_recordings import write_video
from toy_grasps import blobs, contents, read, write_store
from vtwm import load
from vtwm.envs.error_runs import read_error_runs
from vtwm.episodes.store import Store
from vtwm.errors import InputError
from vtwm.gelsight.additive import AdditiveNetwork
from vtwm.gelsight.envelope import promise
from vtwm.gelsight.module import ForceModel
from vtwm.gelsight.paper import PaperCNN
from vtwm.runs import Run

pytestmark = pytest.mark.usefixtures("undrawn")
QUIET = ("--trainer.accelerator=cpu", "--trainer.enable_progress_bar=false")
TINY = ("--trainer.max_epochs=2", "--data.min_batches=1", *QUIET)


def fit(data, run, *options):
    vtwm("gelsight", "fit", "--data.root", data, "--run_dir", run, *options)
    return run


def rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    root = tmp_path_factory.mktemp("gel") / "data"
    vtwm("gelsight", "synthetic", "--out", root, "--spheres", 60, "--others", 3)
    return Store(root)


@pytest.fixture(scope="module")
def run(store):
    """The default, briefly trained, with the nine calibration presses that a bound needs."""
    return fit(store.root, store.root.parent / "run", "--trainer.max_epochs=8", *QUIET)


@pytest.fixture(scope="module")
def estimator(run):
    return load(run)


def test_the_paper_network_is_the_studys():
    network, image = PaperCNN(3), torch.randint(256, (2, 64, 48, 3), dtype=torch.uint8)
    assert sum(p.numel() for p in network.parameters()) == 361_091
    weights, x = iter(network.parameters()), image.permute(0, 3, 1, 2) / 127.5 - 1
    for channels in (24, 48, 96, 128):
        x = functional.conv2d(x, next(weights), next(weights), stride=2, padding=1)
        x = functional.silu(functional.group_norm(x, 8, next(weights), next(weights)))
        assert x.shape[1] == channels
    x = functional.silu(functional.linear(x.flatten(1), next(weights), next(weights)))
    torch.testing.assert_close(network(image, image), functional.linear(x, *weights))


@given(st.integers(0, 2**32))
def test_whatever_its_weights_the_default_reads_zero_at_rest_and_adds_distant_contacts(seed):
    torch.manual_seed(seed)
    network = AdditiveNetwork(3).eval().requires_grad_(False)
    for weights in network.parameters():
        weights.normal_(0, 0.1)
    rest = torch.randint(256, (1, 64, 48, 3), dtype=torch.uint8)
    assert not network(rest, rest).any()
    top, bottom = torch.zeros(2, 1, 3, 32, 24)
    top[:, :, :7].normal_(), bottom[:, :, -7:].normal_()
    torch.testing.assert_close(network.load(top + bottom), network.load(top) + network.load(bottom))


def test_the_default_beats_a_constant_on_shapes_that_it_never_saw(run, store, estimator):
    metrics = read(run)
    mean = np.concatenate([store.read(name).force[1:] for name in store.splits["train"]]).mean(0)
    for split in ("test_sphere", "test_flat", "test_sharp"):
        presses = [store.read(name) for name in store.splits[split]]
        true = np.concatenate([p.force[1:] for p in presses])
        estimated = [estimator(image, p.image[0]) for p in presses for image in p.image[1:]]
        error, constant = np.abs(estimated - true).mean(), np.abs(mean - true).mean()
        assert metrics[f"{split}/force_mae"] == pytest.approx(error, rel=1e-4)
        assert metrics[f"{split}/force_mae_constant"] == pytest.approx(constant, rel=1e-4)
        assert error < 0.75 * constant


def test_a_run_reports_four_envelopes_and_the_alignment_as_synthetic(run, capsys):
    metrics, methods = read(run), ("none", "pooled", "trajectory", "box")
    allowances = [metrics[f"test_sphere/{method}/allowance"] for method in methods]
    assert 0 == allowances[0] < allowances[1] < allowances[2] < allowances[3]
    assert allowances[2] == pytest.approx(max(read(run, "calibration")["scores"]["envelope"]))
    for unit in ("frame", "trajectory"):
        shared = metrics[f"test_flat/envelope_coverage_{unit}"]
        assert metrics[f"test_flat/trajectory/coverage_{unit}"] == pytest.approx(shared)
    assert abs(metrics["calibration/best_lag"]) <= 1
    assert all(
        path.stat().st_size for path in [run / "figures" / f"{n}.png" for n in ("presses", "estimates")]
    )
    vtwm("gelsight", "test", "--run_dir", run, *QUIET)
    printed = capsys.readouterr().out
    assert printed.count("(synthetic data)") == 3 and f"{metrics['test_flat/force_mae']:.3f}" in printed


def test_25_presses_give_finite_bounds_that_say_what_they_promise(tmp_path, capsys):
    run = fit(blobs(tmp_path / "data", {"train": 25}), tmp_path / "run", *TINY)
    estimator = load(run)
    bounds = estimator.bounds(np.zeros(1))
    assert np.isfinite([*bounds.upper, bounds.error]).all()
    assert "at least 90%" in estimator.promise and "the 9 calibration presses" in estimator.promise
    assert estimator.promise in capsys.readouterr().out
    assert "promise nothing" in promise(0.1, 8) and "promise nothing" in promise(0.05, 9)


def test_weaker_lights_barely_change_an_estimate(store, estimator):
    images = store.read("flat_0").image
    dim = (images * [0.8, 1, 0.9]).round().astype(np.uint8)
    assert estimator.estimate(dim, dim[0]) == pytest.approx(estimator.estimate(images, images[0]), abs=0.1)


def test_the_paper_preset_trains_as_the_study_did_and_needs_no_rest_frame(tmp_path):
    data = blobs(tmp_path / "data", {"train": 12}, axes=3)
    run = fit(data, tmp_path / "run", "--config=paper/gelsight", "--trainer.max_epochs=2", *QUIET)
    settings, saved = Run(run).settings(), torch.load(Run(run).last, weights_only=True)
    (group,) = saved["optimizer_states"][0]["param_groups"]
    assert [group[key] for key in ("initial_lr", "lr", "weight_decay")] == pytest.approx([1e-3, 1e-4, 1e-4])
    assert (settings["data"]["batch_size"], settings["trainer"]["gradient_clip_val"]) == (256, 5)
    assert read(run)["model/parameters"] == 361_091
    assert load(run)(Store(data).read("train_0").image[1]).shape == (3,)


def test_an_interrupted_fit_continues_and_equals_an_uninterrupted_one(tmp_path, monkeypatch, capsys):
    data, epochs = blobs(tmp_path / "data", {"train": 38}), []

    def before_batch(model, batch, index):
        epochs.append(model.current_epoch)
        if epochs == [0, 0, 0, 1, 1]:
            raise KeyboardInterrupt

    whole = fit(data, tmp_path / "whole", *TINY)
    monkeypatch.setattr(ForceModel, "on_train_batch_start", before_batch)
    monkeypatch.setattr("signal.signal", lambda *_: None)  # Lightning would leave Ctrl-C ignored
    command = ["gelsight", "fit", "--data.root", data, "--run_dir", tmp_path / "parts", *TINY]
    assert "interrupted" in refusal(capsys, *command)
    vtwm(*command)
    assert epochs[5:] == [1, 1, 1]
    for name in ("metrics", "calibration"):  # the latter holds a digest of the weights
        assert read(tmp_path / "parts", name) == read(whole, name)


def test_every_form_of_a_frame_gives_the_same_force(store, estimator):
    rest, image = (Image.fromarray(frame) for frame in store.read("flat_0").image[[0, 10]])
    expected = estimator(image, rest)
    image.save(file := io.BytesIO(), "PNG")
    for form in (file.getvalue(), image.convert("RGBA"), np.rot90(image)):
        assert estimator(form, rest) == pytest.approx(expected)
    for size in ((240, 320), (241, 319)):
        assert estimator(image.resize(size), rest.resize(size)) == pytest.approx(expected, abs=0.15)
    for form, cause in ((image.convert("L"), "greyscale"), (b"noise", "cannot be read as an image")):
        with pytest.raises(InputError, match=cause):
            estimator(form, rest)
    with pytest.raises(InputError, match="untouched gel"):
        estimator(image)


def test_predict_writes_newtons_bounds_and_a_plot(run, store, estimator, tmp_path, capsys, monkeypatch):
    monkeypatch.undo()
    images, out = store.read("flat_0").image, tmp_path / "forces.csv"
    for number, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / f"{number}.png")
    vtwm("gelsight", "predict", run, tmp_path, "--out", out, "--fps", 10)
    printed = capsys.readouterr().out
    assert "first frame was taken" in printed and "synthetic" in printed and "recalibrate" not in printed
    assert "fn, N" in out.with_suffix(".svg").read_text()
    margins = read(run, "calibration")["margins"]
    for number, (row, image) in enumerate(zip(rows(out), images, strict=True)):
        fx, fy, fn = estimator(image, images[0])
        upper = np.array([fn, np.hypot(fx, fy) - 0.3 * fn, np.hypot(fx, fy) - 0.8 * fn]) + margins["envelope"]
        assert row.pop("file") == f"{number}.png"
        expected = [number, number / 10, fx, fy, fn, margins["box"], *upper, upper[0] <= 2 and upper[2] <= 0]
        assert list(map(float, row.values())) == pytest.approx(list(map(float, expected)), abs=1e-4)
    assert "already exists" in refusal(capsys, "gelsight", "predict", run, tmp_path, "--out", out)


def test_predict_names_what_it_cannot_use(run, store, tmp_path, capsys):
    Image.fromarray(store.read("flat_0").image[5]).save(tmp_path / "one.png")
    write_video(tmp_path / "grey.mp4", 3, fps=30)
    for source, cause in {
        "one.png": "--rest",
        "grey.mp4": "grey.mp4 is greyscale",
        "no.avi": "not exist",
    }.items():
        assert cause in refusal(
            capsys, "gelsight", "predict", run, tmp_path / source, "--out", tmp_path / "f.csv"
        )
    assert not list(tmp_path.glob("f.*"))


@needs_shared
def test_real_frames_are_read_and_flagged_as_another_sensors(run, tmp_path, capsys):
    rest, pressed = (SHARED / "gelsight_mini" / f"feats_{n}.png" for n in ("nocontact", "cuboid_10-2-284"))
    vtwm("gelsight", "predict", run, pressed, "--rest", rest, "--out", tmp_path / "f.csv")
    assert "does not look like the training sensor" in capsys.readouterr().out
    assert len(rows(tmp_path / "f.csv")) == 1


def test_a_few_presses_recalibrate_a_model_for_a_stiffer_gel_under_other_lights(run, store, tmp_path):
    def on_new_sensor(name):
        old = store.read(name)
        shade = np.linspace(0.5, 1, 64)[:, None, None]
        return replace(old, force=2 * old.force, image=(shade * old.image[..., ::-1]).astype(np.uint8))

    data = write_store(tmp_path / "data", {"train": [on_new_sensor(f"sphere_{i}") for i in range(20)]}, [2])
    before = contents(run)
    vtwm("gelsight", "recalibrate", run, data, "--out", tmp_path / "new", *QUIET)
    assert contents(run) == before
    old, new, fresh = load(run), load(tmp_path / "new"), [on_new_sensor(f"sphere_{i}") for i in range(20, 30)]
    was, now = (
        np.mean([np.abs(e.estimate(p.image[1:], p.image[0]) - p.force[1:]) for p in fresh], (0, 1))
        for e in (old, new)
    )
    # Nine training presses show only nine directions of shear, so the normal force gains most.
    assert now[-1] < was[-1] / 2 and now.mean() < 0.75 * was.mean()
    assert new.tare(fresh[0].image[0]) and not old.tare(fresh[0].image[0])
    assert np.isfinite(new.bounds(np.zeros(3)).upper).all()


def test_held_out_errors_are_replayed_by_evaluate(run, store, estimator, tmp_path, capsys):
    out = tmp_path / "errors.csv"
    assert "none is held out" in refusal(capsys, "gelsight", "errors", run, "--out", out, "--split=train")
    vtwm("gelsight", "errors", run, "--out", out)
    presses = [store.read(name) for split in store.splits if "test" in split for name in store.splits[split]]
    expected = [estimator.estimate(p.image[1:], p.image[0])[:, 2] - p.force[1:, 2] for p in presses]
    assert np.array(read_error_runs(out)) == pytest.approx(np.array(sorted(map(list, expected))), abs=1e-5)
    options = ["--domain=id", "--episodes=1", "--videos=0", "--sensor-errors", out]
    vtwm("evaluate", "feedback", "--out", tmp_path / "trial", *options)
    assert "replayed sensor errors" in capsys.readouterr().out


def test_the_wrong_data_or_settings_are_named(run, toy_store, tmp_path, capsys):
    one_axis, few = (blobs(tmp_path / str(count), {"train": count}) for count in (6, 3))
    for command, cause in (
        (["fit", "--data.root", toy_store], "holds no GelSight presses"),
        (["fit", "--data.root", one_axis, "--model.lr=0"], "must be positive"),
        (["test", "--data.root", one_axis], "force of shape (3,)"),
    ):
        folder = run if command[0] == "test" else tmp_path / "new"
        assert cause in refusal(capsys, "gelsight", *command, "--run_dir", folder)
    for data, cause in ((few, "at least 4"), (one_axis, "force of shape (3,)")):
        assert cause in refusal(capsys, "gelsight", "recalibrate", run, data, "--out", tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_recalibration_refuses_presses_that_the_model_learned_from(run, store, tmp_path, capsys):
    again = write_store(tmp_path / "data", {"train": list(map(store.read, store.splits["train"][:13]))}, [2])
    assert "was trained on episode" in refusal(
        capsys, "gelsight", "recalibrate", run, again, "--out", tmp_path / "new"
    )
    assert not (tmp_path / "new").exists()
