"""A folder of presses, as the importer's source: a video or a folder of images each, and a force table."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from pathlib import Path

import numpy as np

from vtwm.episodes.presses import shrink
from vtwm.errors import InputError
from vtwm.files import walk
from vtwm.gelsight.pickles import read_pickle
from vtwm.importers import clock
from vtwm.importers.log_tables import series_of, table_times, time_column
from vtwm.importers.mapping import File
from vtwm.importers.recording import Recording, Series, Source, numbered, reading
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
class PressFiles:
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


def _is_press(folder: PressFiles, inner: list[str]) -> bool:
    """Images beside `inner` folders may be photos of the rig, unless they have a table."""
    if all(_is_rest(path.name) for path in image_files(folder.frames)):
        return False
    return not inner or (set(inner).isdisjoint(ALONE) and folder.companion("forces", TABLES) is not None)


def _find(source: Path) -> list[PressFiles]:
    found, listing = [], cache(_listing)
    for folder, inner, files in walk(source.resolve()):
        videos = [folder / file for file in files if file.lower().endswith(VIDEO_SUFFIXES)]
        has_frames = not videos and _is_press(PressFiles("", folder, listing), inner)
        for frames in [folder] if has_frames else videos:
            name = (frames if has_frames else frames.with_suffix("")).relative_to(source.resolve())
            name = name.parent if name.name in ALONE else name
            found.append(PressFiles(name.as_posix() if name.name else source.resolve().name, frames, listing))
    if not found:
        cause = "holds no videos and no folders of images" if source.is_dir() else "is not a folder"
        raise InputError(f"{source} {cause}")
    return sorted(found, key=lambda recording: natural(recording.name))


class Presses(Source):
    """Each has the series `forces` and the cameras `frames` and, if it has that image, `rest`.

    Rows with no clock have their numbers for times, and frames with none have NaN.
    """

    kind = "gelsight"

    def __init__(self, path: Path, table: File, fps: float | None = None) -> None:
        """`table` says how the force tables keep time."""
        self.path, self.table, self.fps = path, table, fps
        found = _find(path)
        self.names, self.presses = [each.name for each in found], {each.name: each for each in found}
        if len(self.presses) < len(found):
            raise InputError(f"{path} has two recordings named {max(self.names, key=self.names.count)}")
        self.tags = _tags(self.names, index := _listing(path).get(INDEX))
        self.splits = add_to_splits({}, self.names, tagged_splits(self.tags))
        companions = (each.companion(role, TABLES) for each in found for role in ("forces", "times"))
        self.files = list(filter(None, [*(f for p in found for f in (p.frames, p.rest)), *companions, index]))
        files = {folder / file for folder, _, files in walk(path.resolve()) for file in files} - set(
            self.files
        )
        tables = (file for file in files if file.suffix.lower() in TABLES and "forces" in file.stem.lower())
        self.unused = sorted(str(file.relative_to(path.resolve())) for file in tables)

    def read(self, name: str) -> Recording:
        press = self.presses[name]
        if not (table := press.companion("forces", TABLES)):
            raise InputError(f"{press.frames} has no force table; put {press.stem}_forces.csv beside it")
        cameras = {"frames": partial(self._frames, press)}
        cameras |= {"rest": partial(_rest, press.rest)} if press.rest else {}
        return Recording({"forces": self._forces(table)}, dict(cameras), dict(self.tags[name]))

    def _forces(self, path: Path) -> Series:
        if path.suffix == ".pkl":
            with reading(f"{path} does not hold an array of forces"):
                forces = np.array(loaded := read_pickle(path), dtype=float).reshape(len(loaded), -1)
            forces[~np.isfinite(forces).all(axis=1)] = np.nan
            rows = partial(np.arange, len(forces), dtype=float)
            return Series(numbered(forces.shape[1]), rows, lambda picked: forces[:, picked], sparse=True)
        table = read_table(path)
        if time_column(table, self.table) or clock.counted_times(table) is not None:
            return series_of(table, self.table, partial(table_times, table, self.table, None, "forces"))
        series = series_of(table, self.table, partial(np.arange, len(table.lines), dtype=float))
        series.measured = False
        return series

    def _frames(self, press: PressFiles) -> Iterator[tuple[float, np.ndarray]]:
        """On the clock of the press's table of times, or else on their own."""
        frames = [(f.time, shrink(f.image, press.frames)) for f in press.read(self.fps, without=press.rest)]
        times = np.array([time for time, _ in frames], float)
        if path := press.companion("times", (".csv",)):
            table = read_table(path)
            times = clock.read_times(table, clock.time_column(table) or "time")
            if len(times) != len(frames):
                raise InputError(f"{path} has {len(times)} times for {len(frames)} frames")
            if (step := clock.period(times)) > 10:
                raise InputError(f"{path} has a frame every {step:g} s; name its unit, as in `time (ms)`")
        return zip(times, (image for _, image in frames), strict=True)


def _rest(path: Path) -> Iterator[tuple[float, np.ndarray]]:
    yield np.nan, shrink(read_image(path), path)


def _tags(names: list[str], index: Path | None) -> dict[str, dict[str, str]]:
    """Each press's `object` and `folder`, from its path, and then its row of presses.csv."""
    paths = {name: Path(name) for name in names}
    tags = {
        n: {"object": TRIAL.sub("", p.name) or p.parent.name, "folder": str(p.parent)}
        for n, p in paths.items()
    }
    if index:
        add_from_table(index, tags, "press")
    return unified(tags)
