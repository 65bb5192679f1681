"""Tiny runs on the built-in simulator, which the policy tests share."""

from unittest import mock

from helpers import UNDRAWN, vtwm

QUIET = ["--trainer.enable_progress_bar=false"]
JUDGING = ["--judging.test_episodes=2"]


def brief_lifts():
    """Every phase in a third of the steps, for commands whose episodes nothing learns from."""
    return mock.patch.multiple("vtwm.tasks.lift.task.Lift", seconds=2.7, control=range(44, 52))


@mock.patch(*UNDRAWN)
def fit_world(store, run, *options):
    tiny = [
        "--trainer.max_epochs=1",
        "--trainer.limit_train_batches=4",
        "--model.width=16",
        "--model.latent=16",
    ]
    vtwm(
        "wm",
        "fit",
        "--data.root",
        store,
        "--run_dir",
        run,
        *QUIET,
        *options,
        *tiny,
        "--calibration.alpha=0.8",
    )
    return run


def policy_command(run, *options):
    return ["policy", "fit", "--run_dir", run, *options, "--data.batch_size=16", *QUIET, *JUDGING]


def fit_policy(run, *options):
    vtwm(*policy_command(run, *options))
    return run
