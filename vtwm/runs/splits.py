"""The episodes that a run used, known by their recordings whatever they are named."""

from typing import Any

from vtwm.errors import InputError
from vtwm.runs.folder import Run

Splits = dict[str, dict[str, str]]
"""Each split's episode names, with their fingerprints."""


def fingerprinted(datamodule: Any) -> Splits:
    return {
        split: {name: datamodule.store.entries[name].fingerprint for name in names}
        for split, names in datamodule.splits.items()
    }


def require_unseen(run: Run, splits: Splits) -> None:
    """Refuse splits that would judge a model by episodes that it learned from in `run`."""
    trained, shaped = run.fingerprints("train"), run.fingerprints()
    for split, episodes in splits.items():
        learned = trained if split == "valid" else shaped
        if split != "train" and (seen := [name for name in episodes if episodes[name] in learned]):
            raise InputError(f"{run.root} was trained on episode {seen[0]}, which is now in split {split}")
