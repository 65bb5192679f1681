"""Imports a folder of presses: a video or a folder of images each, with a force table."""

import re
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from vtwm.episodes.presses import press, shrink
from vtwm.episodes.schema import Episode
from vtwm.episodes.store import Store, writing
from vtwm.errors import InputError
from vtwm.files import stamp, walk
from vtwm.gelsight.labels import LabelOptions, read_labels
from vtwm.importers import clock
from vtwm.importers.tables import read_table
from vtwm.importers.tagging import add_from_table, add_to_splits, tagged_splits, unified
from vtwm.importers.video import (
    IMAGE_SUFFIXES,
    VIDEO_SUFFIXES,
    Frame,
    image_files,
    natural,
    read_frames,
    read_image,
)
from vtwm.parallel import threaded

INDEX = "presses.csv"
TRIAL = re.compile(r"[\W_]*((?<![a-z])(t|trial|take|press|run)[\W_]*)?\d+$", re.IGNORECASE)
"""What ends `golf_ball_2` or `golf_ball__t=0`, and is no part of the object's name."""
MAX_FRAMES = 100_000
TABLES = (".csv", ".tsv", ".txt", ".pkl")
ALONE = ("video", "images", "frames")
"""The names of the frames in a folder that holds one press."""


def _listing(folder: Path) -> dict[str, Path]:
    """A folder's files under their names in lower case."""
    return {path.name.casefold(): path for path in sorted(folder.glob("*")) if path.is_file()}


@dataclass(frozen=True)
class Recording:
    name: str
    frames: Path
    """A video, or a folder of images."""
    listing: Callable[[Path], dict[str, Path]] = field(default_factory=lambda: cache(_listing))

    @property
    def stem(self) -> str:
        return self.frames.name if self.frames.is_dir() else self.frames.stem

    def companion(self, role: str, suffixes: tuple[str, ...]) -> Path | None:
        """`NAME_role` beside the frames, or `role` in a folder that holds only this press."""
        places = [self.frames.with_name(f"{self.stem}_{role}"), self.frames / role]
        if self.stem in ALONE:
            places.append(self.frames.with_name(role))
        if role == "forces":
            places.append(self.frames.with_name(self.stem))
        paths = (
            self.listing(p.parent).get(p.name.casefold() + suffix) for p in places for suffix in suffixes
        )
        return next(filter(None, paths), None)

    @cached_property
    def rest(self) -> Path | None:
        """The press's own image of the untouched gel."""
        inside = image_files(self.frames) if self.frames.is_dir() else []
        return self.companion("rest", IMAGE_SUFFIXES) or next((p for p in inside if _is_rest(p.name)), None)

    def read(self, fps: float | None, without: Path | None) -> Iterator[Frame]:
        """At least one frame. The rest image `without` is no frame of the folder that it lies in."""
        skipped = without.name if without and without.resolve().parent == self.frames else None
        count = 0
        for frame in read_frames(self.frames, fps):
            if count == MAX_FRAMES:
                raise InputError(f"{self.frames} is over the limit of {MAX_FRAMES} frames a press")
            if frame.name != skipped:
                yield frame._replace(time=count / fps) if fps else frame
                count += 1
        if not count:
            raise InputError(f"{self.frames} holds no frames but the rest image")


def _is_rest(name: str) -> bool:
    return Path(name).stem.rpartition("_")[2].casefold() == "rest"


def _is_press(folder: Recording, inner: list[str]) -> bool:
    """Images beside `inner` folders may be photos of the rig, unless they have a table."""
    if all(_is_rest(path.name) for path in image_files(folder.frames)):
        return False
    return not inner or (set(inner).isdisjoint(ALONE) and folder.companion("forces", TABLES) is not None)


def find_recordings(source: Path) -> list[Recording]:
    found, listing = [], cache(_listing)
    for folder, inner, files in walk(source.resolve()):
        videos = [folder / file for file in files if file.lower().endswith(VIDEO_SUFFIXES)]
        has_frames = not videos and _is_press(Recording("", folder, listing), inner)
        for frames in [folder] if has_frames else videos:
            name = (frames if has_frames else frames.with_suffix("")).relative_to(source.resolve())
            name = name.parent if name.name in ALONE else name
            found.append(Recording(name.as_posix() if name.name else source.resolve().name, frames, listing))
    if not found:
        cause = "holds no videos and no folders of images" if source.is_dir() else "is not a folder"
        raise InputError(f"{source} {cause}")
    return sorted(found, key=lambda recording: natural(recording.name))


def import_recordings(
    source: Path, recordings: list[Recording], out: Path, options: LabelOptions, fps: float | None = None
) -> Store:
    names = [recording.name for recording in recordings]
    if len(set(names)) < len(names):
        raise InputError(f"{source} has two recordings named {max(names, key=names.count)}")
    index = _listing(source).get(INDEX)
    tags = _tags(names, index)
    placed = tagged_splits(tags)
    tables = {recording.name: _force_table(recording) for recording in recordings}

    def read(recording: Recording) -> Episode:
        return _read(recording, tables[recording.name], tags[recording.name], options, fps)

    first = read(recordings[0])
    recipe = {"importer": "gelsight", "folder": source.resolve().name, "presses": len(names), "fps": fps}
    files = [file for r in recordings for file in (r.frames, r.rest, r.companion("times", (".csv",)))]
    recipe["files"] = stamp(filter(None, [*files, *tables.values(), index]))
    with writing(out, recipe | asdict(options), [first.force.shape[1] - 1]) as writer:
        missing = [recording for recording in recordings if recording.name not in writer]
        for episode in threaded(lambda each: first if each.name == first.name else read(each), missing):
            writer.add(episode)
        return writer.finish(add_to_splits({}, names, placed))


def unused_tables(source: Path, recordings: list[Recording]) -> list[str]:
    """The force tables that have no frames."""
    used = {_force_table(recording) for recording in recordings}
    tables = (folder / file for folder, _, files in walk(source.resolve()) for file in files)
    named = (path for path in tables if path.suffix.lower() in TABLES and "forces" in path.stem.lower())
    return sorted(str(path.relative_to(source.resolve())) for path in named if path not in used)


def _force_table(recording: Recording) -> Path:
    if table := recording.companion("forces", TABLES):
        return table
    raise InputError(f"{recording.frames} has no force table; put {recording.stem}_forces.csv beside it")


def _tags(names: list[str], index: Path | None) -> dict[str, dict[str, str]]:
    """Each press's `object` and `folder`, from its path, and then its row of presses.csv."""
    tags = {
        name: {
            "object": TRIAL.sub("", Path(name).name) or Path(name).parent.name,
            "folder": str(Path(name).parent),
        }
        for name in names
    }
    if index:
        add_from_table(index, tags, "press")
    return unified(tags)


def _read(
    recording: Recording, table: Path, tags: dict[str, str], options: LabelOptions, fps: float | None
) -> Episode:
    images, stamps = [], []
    rest = recording.rest
    for frame in recording.read(fps, without=rest):
        images.append(shrink(frame.image, recording.frames))
        stamps.append(frame.time)
    times = _frame_times(recording, stamps)
    forces = read_labels(table, len(images), times, options)
    labelled = np.isfinite(forces).all(1)
    normal = forces[labelled, -1]
    if np.quantile(normal, 0.1) < -0.1 - 3 * max(normal.max(), 0):
        raise InputError(
            f"{table}: the normal force is mostly negative, but compression must be positive; "
            f"{'leave out' if options.negate else 'give'} --negate"
        )
    if not rest and forces[0, -1] > max(0.1, normal.max() / 4):
        tags = tags | {"rest": "pressed"}
    reference = shrink(read_image(rest), rest) if rest else images[0]
    return press(
        recording.name, reference, np.stack(images), forces, tags, np.flatnonzero(~labelled).tolist()
    )


def _frame_times(recording: Recording, stamps: list[float | None]) -> np.ndarray | None:
    """(frames,) s, from the press's table of times, or else the frames' own `stamps`."""
    if path := recording.companion("times", (".csv",)):
        table = read_table(path)
        times = clock.read_times(table, clock.time_column(table) or "time")
        if len(times) != len(stamps):
            raise InputError(f"{path} has {len(times)} times for {len(stamps)} frames")
        if (step := clock.period(times)) > 10:
            raise InputError(f"{path} has a frame every {step:g} s; name its unit, as in `time (ms)`")
        return times
    if None in stamps:
        return None
    clock.check_times(np.array(stamps), f"{recording.frames}: its clock")
    return np.array(stamps)
