"""A made-up robot with no force sensor, whose signals have names of their own, and its tiny runs."""

import numpy as np

from helpers import vtwm
from vtwm.episodes.schema import Episode
from vtwm.episodes.signals import Signal
from vtwm.episodes.store import writing

SIGNALS = {
    signal.name: signal
    for signal in (
        Signal("action", (2,), role="action"),
        Signal("torque", (3,), "N*m", "forecast", channels=("tx", "ty", "tz")),
        Signal("pad", (2, 3, 3), "counts", "forecast"),
        Signal("joints", (2,), "rad"),
        Signal("depth", (1,), "mm", "target"),
        Signal("jam", (1,), role="target", threshold=0.5),
        Signal("left_gel", (12, 16, 3), role="forecast", kind="tactile"),
        Signal("right_gel", (10, 10, 3), role="forecast", kind="tactile"),
        Signal("front", (8, 12, 3), kind="camera"),
        Signal("wrist", (20, 10, 3), kind="camera"),
    )
}
NUMBERS = ("action", "torque", "pad", "joints", "depth", "jam")
TINY = (
    "--model.width=8",
    "--model.latent=8",
    "--model.image_size=8",
    "--data.batch_size=32",
    "--data.min_batches=1",
    "--trainer.max_epochs=1",
    "--trainer.accelerator=cpu",
    "--trainer.enable_progress_bar=false",
)


def blob(position, shape):
    """(T, H, W, 3) frames of a bright stripe that moves with `position` (T,)."""
    across = np.linspace(-3, 3, shape[1])[:, None] - position[:, None, None, None]
    return np.broadcast_to(200 * np.exp(-(across**2)) + [10, 30, 50], (len(position), *shape)).astype(
        np.uint8
    )


def episode(name, seed, signals=NUMBERS, length=None, tags=None):
    """The joints sum the actions, and everything else follows them. Seeds give exchangeable episodes."""
    rng = np.random.default_rng(seed)
    length = length or int(rng.integers(14, 22))
    action = rng.uniform(-0.3, 0.3, (length - 1, 2))
    joints = np.vstack([rng.normal(size=2), action]).cumsum(0)
    noise = rng.uniform(0.01, 0.05)
    arrays = {
        "action": action,
        "joints": joints,
        "torque": joints @ [[1, 0, -0.5], [0, 2, 0.5]] + noise * rng.normal(size=(length, 3)),
        "pad": (3000 + 40 * joints[:, :1] * np.arange(18) + rng.normal(size=(length, 18))).reshape(
            -1, 2, 3, 3
        ),
        "depth": 5 * joints[:, :1] + rng.normal(size=(length, 1)),
        "jam": joints[:, 1:] > 0,
    }
    for image in (name for name in signals if SIGNALS[name].is_image):
        arrays[image] = blob(joints[:, int(image in ("right_gel", "wrist"))], SIGNALS[image].shape)
    return Episode(name, arrays={signal: arrays[signal] for signal in signals}, tags=tags)


def episodes(count, signals=NUMBERS, first=0, **options):
    return [episode(f"e{seed}", seed, signals, **options) for seed in range(first, first + count)]


def write(root, episodes, declared=(), rate_hz=10.0, **masks):
    """`declared` signals replace those of their name. A mask is a slice of the episodes."""
    signals = SIGNALS | {signal.name: signal for signal in declared}
    with writing(root, {"made": "in a test"}, (), rate_hz, list(signals.values())) as writer:
        for each in episodes:
            writer.add(each)
        writer.finish({split: [each.name for each in episodes[part]] for split, part in masks.items()})
    return root


def fit_command(data, run, *options):
    return ["wm", "fit", f"--data.root={data}", f"--run_dir={run}", *TINY, *map(str, options)]


def fit(data, run, *options):
    vtwm(*fit_command(data, run, *options))
    return run


def forecast(run, data, out, *options, split="test"):
    vtwm("forecast", run, data, "--split", split, "--out", out, "--overwrite", *options)
    with np.load(out) as arrays:
        return dict(arrays)


def truth(store, arrays, signal, steps=range(1, 6)):
    """A signal's recorded values at `steps` after each window's start."""
    values = {name: store.read(name, [signal])[signal] for name in set(arrays["episode"])}
    return np.stack(
        [values[e][np.add(t, steps)] for e, t in zip(arrays["episode"], arrays["start"], strict=True)]
    )
