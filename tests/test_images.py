"""Large frames are decoded once and a few at a time, and a pretrained model can read them."""

import shutil
import tracemalloc
from collections import Counter
from dataclasses import replace

import h5py
import numpy as np
import pytest
import torch

import made_up
from helpers import refusal
from made_up import SIGNALS, episodes, fit, fit_command, forecast, truth, write
from toy_grasps import read
from vtwm import load
from vtwm.datamodules.scratch import Scratch
from vtwm.episodes.schema import Episode
from vtwm.episodes.store import Store
from vtwm.errors import InputError
from vtwm.world import images
from vtwm.world.module import WorldModel

pytestmark = pytest.mark.usefixtures("undrawn")
SEEN = ["action", "torque", "left_gel", "front"]


def test_frames_are_decoded_once_however_many_epochs_read_them_in_parts(tmp_path, monkeypatch):
    decoded, frames = Counter(), Store.frames
    monkeypatch.setattr(Store, "frames", lambda store, *key: decoded.update([key]) or frames(store, *key))
    data = write(tmp_path / "data", episodes(8, SEEN))
    fit(data, tmp_path / "run", "--trainer.max_epochs=3", "--data.memory_mb=0.05")
    # The latent's own fit, or the figure, reads a tactile image once more.
    assert {count for (_, image), count in decoded.items() if image == "front"} == {1}
    assert len(decoded) == 16 and max(decoded.values()) == 2


def test_a_long_episodes_frames_are_never_all_in_memory_and_equal_those_prepared_at_once(tmp_path):
    shape, position = (60, 80, 3), np.sin(np.arange(600) / 9)
    long = Episode("long", torque=np.zeros((600, 3)), left_gel=made_up.blob(position, shape))
    store = Store(write(tmp_path / "data", [long], [replace(SIGNALS["left_gel"], shape=shape)]))
    model = WorldModel(store.layout.to_json(), image_size=8, width=8, latent=8)
    model.latents["left_gel"].fit(*model.latents["left_gel"].describe(torch.from_numpy(long.left_gel[::20])))
    sampler = model.sampler(model.window)
    tracemalloc.start()
    first = sampler.read(store, "long")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < long.left_gel.nbytes / 4
    for found in (first, sampler.read(store, "long")):
        torch.testing.assert_close(found, sampler.prepare(long), atol=1e-3, rtol=1e-4)


def test_a_changed_frame_is_noticed(tmp_path):
    store = Store(write(tmp_path / "data", episodes(1, SEEN)))
    with h5py.File(store.root / store.entries["e0"].file, "r+") as file:
        file["front"][3, 0, 0, 0] += 1
    with pytest.raises(InputError, match=r"e0.* is damaged"):
        list(store.frames("e0", "front"))


def test_a_full_disk_only_keeps_frames_from_being_kept(limit_files):
    scratch, large = Scratch(), {"frames": torch.arange(5000)}
    limit_files(1000)
    found = [scratch.get("key", lambda: large) for _ in range(2)]
    limit_files()
    torch.testing.assert_close(found, [large, large])


def saved_encoder(folder, kind, seed=0):
    """Tiny and random. A classifier's files, as a ViT's on the Hub are, have no pooler."""
    import transformers

    torch.manual_seed(seed)
    if kind == "vit":
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
        model = transformers.ViTForImageClassification(
            transformers.ViTConfig(**sizes, image_size=112, patch_size=56)
        )
    else:
        model = transformers.ResNetModel(
            transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
        )
    model.save_pretrained(folder)
    images.pretrained.cache_clear()
    return folder


@pytest.mark.parametrize("kind", ["vit", "resnet"])
def test_a_pretrained_encoder_reads_the_images_alike_when_the_run_is_loaded(
    kind, tmp_path, monkeypatch, capsys
):
    data = write(tmp_path / "data", episodes(5, SEEN, length=8))
    monkeypatch.chdir(tmp_path)
    encoder = saved_encoder(tmp_path / "encoder", kind)
    run = fit(data, tmp_path / "run", "--model.image_encoder=encoder", "--calibration.alpha=0.5")
    monkeypatch.chdir(data)
    images.pretrained.cache_clear()
    arrays = forecast(run, data, tmp_path / "f.npz")
    error = np.abs(arrays["torque"] - truth(Store(data), arrays, "torque")).mean()
    assert error == pytest.approx(read(run)["test/torque_mae"], rel=1e-4)
    assert np.isfinite(arrays["left_gel_upper"]).all() and "front" not in arrays

    saved_encoder(encoder, kind, seed=1)
    with pytest.raises(InputError, match="other weights than in training"):
        load(run)
    shutil.rmtree(encoder)
    images.pretrained.cache_clear()
    assert "cannot be loaded" in refusal(
        capsys, *fit_command(data, tmp_path / "other", f"--model.image_encoder={encoder}")
    )
