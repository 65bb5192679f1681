"""Real commands at a size that tests can afford."""

from contextlib import nullcontext

from helpers import vtwm
from lifting import brief_lifts

TRAINING = [
    "--trainer.max_epochs=1",
    "--trainer.check_val_every_n_epoch=1",
    "--trainer.limit_train_batches=2",
    "--data.batch_size=8",
    "--trainer.enable_progress_bar=false",
]
SMALL = {
    "collect": ["--episodes=7"],
    "wm fit": [*TRAINING, "--calibration.alpha=0.99", "--data.eval_stride=50"],
    "policy fit": [*TRAINING, "--data.batch_size=16", "--judging.test_episodes=2"],
    "shield fit": [*TRAINING, "--data.batch_size=16", "--video=false"],
    "gelsight fit": TRAINING,
    "gelsight recalibrate": TRAINING,
    "gelsight synthetic": ["--spheres=10", "--others=1"],
    "sweep": ["--count=1", *TRAINING],
    "effects": ["--episodes=1"],
    "recalibrate": ["--episodes=2"],
    "evaluate": ["--episodes=1", "--videos=0"],
    "certify": ["--episodes=4"],
    "study": ["--list"],
}


def run_small(words, *more):
    """Later options win, so every given one is still parsed."""
    paper = words[:2] == ["policy", "fit"] and any("paper/" in str(word) for word in words)
    if words[:2] == ["policy", "fit"] and not paper:
        executes = {"--task", "--env"} & set(words) or "--data.root" not in words
        more = (*["--episodes=3", "--judging.validation_episodes=2"] * bool(executes), *more)
    if words[:2] == ["shield", "fit"] and "--data.root" not in words:
        more = (
            "--episodes=2",
            "--certifying.tuning_episodes=1",
            "--certifying.episodes=1",
            "--margin=0.1",
            "--leeway=2",
            *more,
        )
    if words[:2] == ["gelsight", "synthetic"] and "--task" in words:
        return vtwm(*words, "--presses=10", *more)
    judging = words[0] in ("evaluate", "certify", "recalibrate") or paper
    with brief_lifts() if judging else nullcontext():
        vtwm(*words, *SMALL.get(" ".join(words[:2]), SMALL.get(words[0], [])), *more)
