"""The Sparsh (TacBench) GelSight force data set: download, and conversion to an episode store."""

import io
from pathlib import Path

import huggingface_hub
import numpy as np

from vtwm.episodes.presses import cut_splits, press, shrink
from vtwm.episodes.store import Store, writing
from vtwm.errors import InputError
from vtwm.gelsight.pickles import read_pickle
from vtwm.importers.video import read_image

REPOSITORY = "facebook/gelsight-force-estimation"
REVISION = "136db55485b6501605b1d2648ce0fe44740e302e"
LICENCE = (
    f"{REPOSITORY} (Sparsh/TacBench) is licensed CC BY-NC 4.0: credit its authors, and use it for "
    "non-commercial purposes only. See https://creativecommons.org/licenses/by-nc/4.0/"
)
LABELS, SHARDS = "dataset_slip_forces.pkl", "dataset_gelsight_*.pkl"
BATCHES: dict[str, str | None] = {
    **{f"sphere/batch_{number}": None for number in range(1, 6)},
    "sphere/batch_6": "test_batch_6",
    **{f"{shape}/batch_{number}": f"test_{shape}" for shape in ("flat", "sharp") for number in (1, 2)},
}
"""Each folder's split. Those with none are divided as in the study."""
SWAPPED = "sharp/batch_2"
"""A public audit found red and blue swapped here."""
SPLIT_SEED = 314159
SPARE_INDEXES = 5
"""Flat and sharp trajectories list this many frames more than they have forces."""


def download() -> Path:
    """Fetch the labels and image shards (about 2.3 GB) to Hugging Face's cache, unless they are there."""
    patterns = [f"{batch}/{files}" for batch in BATCHES for files in (LABELS, SHARDS)]
    try:
        folder = huggingface_hub.snapshot_download(
            REPOSITORY, repo_type="dataset", revision=REVISION, allow_patterns=patterns
        )
    except Exception as error:  # the hub's HTTP clients share no base class
        raise InputError(
            f"cannot download {REPOSITORY}: {error}\nRepeat the command to continue, or give a local copy."
        ) from None
    # Offline, the hub returns whatever it has cached, however incomplete.
    if missing := [batch for batch in BATCHES if not (Path(folder) / batch / LABELS).is_file()]:
        raise InputError(f"the download lacks {', '.join(missing)}; repeat the command to continue")
    return Path(folder)


def shortfall(store: Store) -> str | None:
    """The batches that a store made from a local copy lacks, if any."""
    if missing := [batch for batch in BATCHES if batch not in store.source["batches"]]:
        return f"The source lacks {', '.join(missing)}, so the splits and results are not the study's."
    return None


def convert(source: Path, out: Path, fix_colours: bool = False) -> Store:
    """Convert the batches that `source` has, holding one shard of full-size images at a time."""
    batches = [batch for batch in BATCHES if (source / batch).is_dir()]
    if not batches:
        raise InputError(f"{source} has none of Sparsh's folders, such as sphere/batch_1")
    if unlabelled := [batch for batch in batches if not (source / batch / LABELS).is_file()]:
        raise InputError(f"{source} lacks {LABELS} in {', '.join(unlabelled)}")
    rng = np.random.default_rng(SPLIT_SEED)
    splits: dict[str, list[str]] = {}
    with writing(out, {"importer": "sparsh", "batches": batches, "fix_colours": fix_colours}, [2]) as writer:
        for batch in batches:
            trajectories = _labels(source / batch / LABELS)
            names = {f"{batch}/{number}": trajectories[number] for number in sorted(trajectories)}
            if todo := {name: labels for name, labels in names.items() if name not in writer}:
                images = _images(source / batch, {int(i) for frames, _ in todo.values() for i in frames})
                for name, (frames, forces) in todo.items():
                    stack = np.stack([images[i] for i in frames])
                    stack = stack[..., ::-1] if fix_colours and batch == SWAPPED else stack
                    tags = {"object": batch.split("/")[0], "batch": batch}
                    writer.add(press(name, stack[0], stack[1:], forces, tags))
            whole = BATCHES[batch]
            for split, members in ({whole: list(names)} if whole else cut_splits(list(names), rng)).items():
                splits.setdefault(split, []).extend(members)
        return writer.finish(splits)


def _labels(path: Path) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """For each trajectory, its frames (1 + T,), a rest frame first, and its forces (T, 3) N."""
    labels = read_pickle(path)
    try:
        resting = np.flatnonzero(np.asarray(labels["in_contact"]) == 0)
        listed = {
            int(number): (
                np.asarray(t["indexes"], int).ravel(),
                np.asarray(t["forces"], float).reshape(-1, 3),
            )
            for number, t in labels["trajectories"].items()
        }
    except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path} does not hold Sparsh's labels: {error!r}") from None
    if not len(resting):
        raise InputError(f"{path} marks no frame as out of contact, so there is no view of the gel at rest")
    trajectories = {}
    for number, (frames, forces) in listed.items():
        if not len(forces) or not 0 <= len(frames) - len(forces) <= SPARE_INDEXES:
            raise InputError(f"{path}: trajectory {number} has {len(frames)} frames but {len(forces)} forces")
        # The batch's first, as in Sparsh's loader. `in_contact` is a threshold on force, so the frame just
        # before a press is touched already.
        trajectories[number] = np.append(resting[0], frames[: len(forces)]), forces
    return trajectories


def _images(folder: Path, wanted: set[int]) -> dict[int, np.ndarray]:
    """The shrunk frames numbered in `wanted`, counting through the shards in order."""
    images, count = {}, 0
    for position, path in enumerate(shards := sorted(folder.glob(SHARDS))):
        numbers = [shard.stem.rpartition("_")[2] for shard in (shards[0], path)]
        if not all(map(str.isdecimal, numbers)) or int(numbers[1]) - int(numbers[0]) != position:
            raise InputError(f"{folder} lacks the shard before {path.name}")
        shard = read_pickle(path)
        if not isinstance(shard, list) or not all(isinstance(item, bytes | np.ndarray) for item in shard):
            raise InputError(f"{path} is not a list of encoded images")
        for i in wanted.intersection(range(count, count + len(shard))):
            images[i] = shrink(read_image(io.BytesIO(shard[i - count]), f"{path}: image {i - count}"))
        count += len(shard)
        del shard
    if missing := wanted - images.keys():
        raise InputError(
            f"{folder}: the labels name frame {max(missing)}, but the shards hold {count} frames"
        )
    return images
