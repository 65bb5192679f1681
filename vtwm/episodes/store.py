"""A folder of episodes: `store.json` and one HDF5 file an episode. The format is in docs/data.md."""

import io
import json
import shutil
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from vtwm.episodes.schema import Episode, Layout
from vtwm.episodes.signals import STANDARD, Signal
from vtwm.episodes.symmetries import Symmetries
from vtwm.errors import InputError
from vtwm.files import read_json, write_bytes, write_json
from vtwm.folders import continued, require_unused

FORMAT = "vtwm-episodes"
VERSION = 2
MANIFEST = "store.json"
UNFINISHED = "unfinished.json"
CHUNK = 32
"""Frames that are compressed together."""


@dataclass(frozen=True)
class Entry:
    """What is known of an episode without opening its file."""

    file: str
    length: int
    fingerprint: str
    tags: dict[str, Any]
    checksums: dict[str, int] = field(default_factory=dict)
    """Each signal's CRC-32. Format 1 has none."""


class Store:
    """A finished store. Episodes are read one at a time, so it need not fit in memory."""

    def __init__(self, root: Path | str) -> None:
        self.root = Path(root)
        path = self.root / MANIFEST
        if not path.is_file():
            if (self.root / UNFINISHED).is_file():
                raise InputError(f"{root} is unfinished; run the command that began it again to continue")
            cause = f"it has no {MANIFEST}" if self.root.exists() else "it does not exist"
            raise InputError(
                f"{root} is no episode store: {cause}; `vtwm collect` or `vtwm import` makes one"
            )
        manifest = read_json(path)
        try:
            if manifest["format"] != FORMAT or manifest["version"] > VERSION:
                raise InputError(
                    f"{path} is {manifest['format']} version {manifest['version']}, but this release "
                    f"reads {FORMAT} up to version {VERSION}; upgrade vtwm"
                )
            self.source: dict[str, Any] = manifest["source"]
            self.layout = Layout.from_json(manifest["layout"], _from_the_lift(self.source))
            self.entries = {name: Entry(**entry) for name, entry in manifest["episodes"].items()}
            self.splits = {split: list(names) for split, names in manifest["splits"].items()}
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is damaged: {error!r}") from None
        _check_members(self.splits, self.entries, path)
        self._written = {name: entry.fingerprint for name, entry in self.entries.items()}

    def __len__(self) -> int:
        return len(self.entries)

    def read(self, name: str, signals: Collection[str] | None = None) -> Episode:
        """Read an episode: all of it, or its force and those of `signals` that it has."""
        entry, known = self.entries[name], self.layout.signals
        path = self.root / entry.file
        wanted = [signal for signal in known if signals is None or signal in signals or signal == "force"]
        episode = _read_file(path, name, wanted)
        self.layout.check(episode, wanted)
        if len(episode) != entry.length:
            raise InputError(f"{path}: episode {name} has {len(episode)} steps, not {entry.length}")
        if entry.checksums:
            changed = not _checksums(episode).items() <= entry.checksums.items()
        else:  # the fingerprint covers the observed signals, and images only where there are no actions
            covered = {"proprio", "action" if "action" in known else "image"} & known.keys()
            changed = covered <= set(wanted) and episode.fingerprint() != self._written[name]
        if changed:
            raise _changed(path, name)
        return episode

    def frames(self, name: str, image: str) -> Iterator[np.ndarray]:
        """An episode's frames (T, H, W, 3), a few at a time, as all of them may not fit in memory."""
        entry, checksum = self.entries[name], 0
        with _opened(path := self.root / entry.file, name) as file:
            dataset = file[image]
            if dataset.shape != (entry.length, *self.layout.shapes[image]) or dataset.dtype != np.uint8:
                raise _changed(path, name)
            for first in range(0, entry.length, CHUNK):
                checksum = zlib.crc32(frames := dataset[first : first + CHUNK], checksum)
                yield frames
        if checksum != entry.checksums.get(image, checksum):
            raise _changed(path, name)

    def identify_by(self, layout: Layout) -> None:
        """Fingerprint the episodes as a store of that `layout` does, whatever signals this one adds."""
        if set(self.layout.observed) - set(layout.observed):
            for name, entry in self.entries.items():
                fingerprint = self.read(name, layout.observed).fingerprint(layout.observed)
                self.entries[name] = replace(entry, fingerprint=fingerprint)


def _changed(path: Path, name: str) -> InputError:
    return InputError(f"{path} (episode {name}) is damaged: it differs from what was written")


def _from_the_lift(source: dict[str, Any]) -> bool:
    """Whether a store of format 1 was collected on the lifting task, or imported from robosuite's hand."""
    return "simulator" in source or "robot0_gripper_qpos" in str(source.get("channels"))


def _checksums(episode: Episode) -> dict[str, int]:
    return {name: zlib.crc32(np.ascontiguousarray(values).data) for name, values in episode.arrays.items()}


class StoreWriter:
    """Adds episodes to a store, one whole file at a time. `writing` makes one."""

    def __init__(self, root: Path, source: dict[str, Any], describe: Callable[[dict], Layout]) -> None:
        """`describe` makes the layout from the first episode's shapes."""
        self.root, self.source, self.describe = root, source, describe
        self.layout: Layout | None = None
        self.entries: dict[str, Entry] = {}
        for scratch in root.glob("episodes/.partial-*"):  # left by a killed process
            scratch.unlink()
        for path in sorted(root.glob("episodes/[0-9]*.h5")):
            self._register(_read_file(path), path)

    def __contains__(self, name: str) -> bool:
        """Whether the episode is already there, perhaps from an interrupted call."""
        return name in self.entries

    def add(self, episode: Episode, encoded: bytes | None = None) -> None:
        """Write an episode. Pass `encoded` where `encode(episode)` has already run on another thread."""
        if episode.name in self:
            raise InputError(f"two episodes are named {episode.name}")
        path = self.root / "episodes" / f"{len(self.entries):07d}.h5"
        self._register(episode, path)
        write_bytes(path, encoded or encode(episode, self.layout))

    def _register(self, episode: Episode, path: Path) -> None:
        if self.layout is None:
            self.layout = self.describe({name: x.shape[1:] for name, x in episode.arrays.items()})
        self.layout.check(episode)
        file = path.relative_to(self.root).as_posix()
        checksums = dict(sorted(_checksums(episode).items()))
        fingerprint = episode.fingerprint(self.layout.observed)
        self.entries[episode.name] = Entry(file, len(episode), fingerprint, episode.tags, checksums)

    def finish(self, splits: Mapping[str, Sequence[str]]) -> Store:
        """Write the manifest, which makes the store readable. `splits` may be empty."""
        if self.layout is None:
            raise InputError(f"there are no episodes to write to {self.root}")
        _check_members(splits, self.entries, self.root)
        manifest = {
            "format": FORMAT,
            "version": VERSION,
            "source": self.source,
            "layout": self.layout.to_json(),
            "splits": {split: list(names) for split, names in splits.items()},
            "episodes": {name: asdict(entry) for name, entry in self.entries.items()},
        }
        write_json(self.root / MANIFEST, manifest)
        (self.root / UNFINISHED).unlink()
        return Store(self.root)


@contextmanager
def writing(
    root: Path,
    source: dict[str, Any],
    normals: Sequence[int] = (),
    rate_hz: float | None = None,
    signals: Sequence[Signal] = (),
    task: str | None = None,
    symmetries: Symmetries | None = None,
) -> Iterator[StoreWriter]:
    """Begin a store, or continue one that was interrupted.

    `source` is the JSON recipe of the episodes; only the same recipe continues a store. Bad input
    removes a store that this call began. Any other failure keeps it, for the next call to continue.
    `signals` declares those that are not standard. The other arguments are the `Layout`'s.
    """
    describe = partial(
        Layout.of, normals=normals, rate_hz=rate_hz, declared=signals, task=task, symmetries=symmetries
    )
    source = json.loads(json.dumps(source))
    marker = root / UNFINISHED
    existed = root.exists()
    if (root / MANIFEST).exists():
        require_unused(root)
    with continued(marker, source, same_recipe) as began:
        try:
            yield StoreWriter(root, source, describe)
        except InputError:
            if began:
                shutil.rmtree(root / "episodes" if existed else root, ignore_errors=True)
                marker.unlink(missing_ok=True)
            raise


def same_recipe(saved: dict[str, Any], source: dict[str, Any]) -> bool:
    """Some stores of release 0.1 have no digest of their `files` or `weights`."""
    return saved == {
        name: x for name, x in source.items() if name in saved or name not in ("files", "weights")
    }


def encode(episode: Episode, layout: Layout | None = None) -> bytes:
    """An episode as an HDF5 file. Made in memory, as HDF5 does not recover from a failed write."""
    declared = layout.signals if layout else STANDARD
    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as file:
        file.attrs.update(name=episode.name, tags=json.dumps(episode.tags))
        for signal, values in episode.signals().items():
            packing = {"compression": "gzip", "compression_opts": 1, "chunks": _chunks(values)}
            dataset = file.create_dataset(signal, data=values, **packing if values.dtype == np.uint8 else {})
            dataset.attrs["unit"] = declared[signal].unit
    return buffer.getvalue()


def _chunks(values: np.ndarray) -> tuple[int, ...]:
    return (min(len(values), CHUNK), *values.shape[1:])


@contextmanager
def _opened(path: Path, name: str | None) -> Iterator[h5py.File]:
    try:
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except (OSError, KeyError, RuntimeError, ValueError, TypeError) as error:
        cause = f"damaged: {error}" if path.exists() else "missing"
        raise InputError(f"{path}{f' (episode {name})' if name else ''} is {cause}") from None


def _read_file(path: Path, name: str | None = None, signals: Iterable[str] | None = None) -> Episode:
    with _opened(path, name) as file:
        arrays = {signal: _array(file, signal) for signal in (file if signals is None else signals)}
        return Episode(name or file.attrs["name"], arrays=arrays, tags=json.loads(file.attrs["tags"]))


def _array(file: h5py.File, signal: str) -> np.ndarray:
    """`file[signal][()]`, without the checks that take longer than reading a small array does."""
    dataset = h5py.h5d.open(file.id, signal.encode())
    values = np.empty(dataset.shape, dataset.dtype)
    dataset.read(h5py.h5s.ALL, h5py.h5s.ALL, values)
    return values


def _check_members(splits: Mapping[str, Iterable[str]], known: Collection[str], where: Path) -> None:
    for split, names in splits.items():
        for name in names:
            if name not in known:
                raise InputError(f"{where}: split {split} names episode {name}, which does not exist")
