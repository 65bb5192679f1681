"""Tiny made-up grasps and world models, for tests of training that need no simulator."""

import json

import numpy as np

from helpers import vtwm
from vtwm.episodes.presses import press
from vtwm.episodes.schema import Episode
from vtwm.episodes.signals import STANDARD
from vtwm.episodes.store import writing

COUNTS = {"train": 8, "valid": 3, "calibration": 21, "test_id": 3}
TINY = (
    "--model.width=16",
    "--model.latent=8",
    "--data.batch_size=32",
    "--data.min_batches=1",
    "--trainer.max_epochs=2",
    "--trainer.accelerator=cpu",
    "--trainer.enable_progress_bar=false",
)


def grasp(name, seed, length=None, signals=STANDARD):
    """An episode in the study's layout whose grip follows the gripper's rate. Lengths vary with the seed."""
    rng = np.random.default_rng(seed)
    length = length or int(rng.integers(12, 36))
    action = np.zeros((length - 1, 7))
    action[:, [2, 6]] = rng.uniform(-0.6, 1, (length - 1, 2))
    rise, closure = np.vstack([[0, 0], action[:, [2, 6]].cumsum(0)]).T[..., None]
    normal = np.maximum(closure + rng.uniform(-1, 2), 0)
    force = normal * [1, 0.3, 0, 1, 0.3, 0] + rng.uniform(0, 0.02, (length, 6))
    arrays = {
        "force": force,
        "action": action,
        "proprio": 0.01 * rise * np.eye(9)[2] + 0.002 * closure * (np.eye(9)[8] - np.eye(9)[7]),
        "image": rng.integers(256, size=(length, 8, 8, 3), dtype=np.uint8),
        "peak": force[:, [0, 3]] + rng.uniform(0, 0.3, (length, 2)),
        "height": 0.01 * rise,
        "support": rise < 1,
        "contact": force[:, [0, 3]] > 0.05,
        "reward": np.clip(rise / 10, 0, 1),
        "slip": 1e-3 * (normal < 0.5),
        "dropped": normal == 0,
    }
    return Episode(name, **{signal: arrays[signal] for signal in signals})


def write_store(root, splits, normals=(0, 3), rate_hz=20.0):
    """A store of the episodes in `splits`, a list for each name."""
    first = next(episode for episodes in splits.values() for episode in episodes)
    lifting = first.action is not None and first.proprio is not None and first.force.shape[1] == 6
    with writing(
        root, {}, normals, rate_hz, task="lift" if lifting and normals == (0, 3) else None
    ) as writer:
        for episodes in splits.values():
            for episode in episodes:
                writer.add(episode)
        writer.finish({split: [episode.name for episode in episodes] for split, episodes in splits.items()})
    return root


def grasps(counts=COUNTS, without=()):
    signals = [signal for signal in STANDARD if signal not in without]
    return {
        split: [grasp(f"{split}_{i}", [s, i], signals=signals) for i in range(count)]
        for s, (split, count) in enumerate(counts.items())
    }


def blobs(root, counts, axes=1):
    """A store of short presses on a yellow gel, whose blue spot brightens with the force."""
    rng, splits = np.random.default_rng(0), {}
    for split, count in counts.items():
        for i in range(count):
            forces = rng.uniform(0, 5, (3 + i % 3, 1))
            images = np.full((len(forces) + 1, 64, 48, 3), (170, 150, 60), np.uint8)
            images[1:, 24:40, 16:32, 2] += (20 * forces[..., None]).astype(np.uint8)
            made = press(f"{split}_{i}", images[0], images[1:], forces.repeat(axes, 1), {})
            splits.setdefault(split, []).append(made)
    return write_store(root, splits, [axes - 1], None)


def fit_command(data, *options):
    return ["wm", "fit", f"--data.root={data}", *TINY, *map(str, options)]


def fit(data, run, *options):
    vtwm(*fit_command(data, f"--run_dir={run}", *options))
    return run


def read(run, name="metrics"):
    return json.loads((run / f"{name}.json").read_text())


def contents(folder):
    """Every file's bytes, to show that nothing changed."""
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
