"""Which reader a path needs."""

from pathlib import Path, PurePosixPath

import h5py

from vtwm.errors import InputError
from vtwm.importers import lerobot
from vtwm.importers.bags import Bags
from vtwm.importers.episode_files import Hdf5Files, NpzFiles
from vtwm.importers.log_files import visible_files
from vtwm.importers.logs import FORMATS, INDEX, Logs
from vtwm.importers.mapping import Map
from vtwm.importers.recording import Source, fits_any
from vtwm.importers.replay_buffers import ReplayBuffers, find_buffers
from vtwm.importers.robomimic import Robomimic, is_robomimic
from vtwm.importers.tables import TABLE_SUFFIXES
from vtwm.importers.tagging import tag_tables

SETTINGS = {
    "files": (Logs,),
    "time": (lerobot.LeRobot, Bags),
    "time_unit": (Logs, Hdf5Files, NpzFiles, ReplayBuffers),
    "recorded_hz": (Robomimic, Hdf5Files, NpzFiles, ReplayBuffers),
}
"""The settings of a map that only some formats have."""


def open_source(path: Path, mapping: Map) -> Source:
    if not path.exists():
        raise InputError(f"{path} does not exist")
    source = _source(path, mapping)
    for setting, readers in SETTINGS.items():
        if getattr(mapping, setting) != getattr(Map(), setting) and not isinstance(source, readers):
            kinds = " or ".join(reader.kind for reader in readers)
            raise InputError(f"the map's `{setting}` is for {kinds}, and {path} is none")
    return source


def _source(path: Path, mapping: Map) -> Source:
    if (path / lerobot.INFO).is_file():
        return lerobot.LeRobot(path, "frame_index" if mapping.time == "frame_index" else "timestamp")
    if mapping.files and (path.is_dir() or path.suffix.lower() in TABLE_SUFFIXES):
        return Logs(path, mapping)
    if buffers := find_buffers(path):
        return ReplayBuffers(path, buffers, mapping)
    if path.is_file() and (path.suffix.lower() in Hdf5Files.suffixes or h5py.is_hdf5(path)):
        if is_robomimic(path):
            return Robomimic(path, mapping.recorded_hz or mapping.rate_hz)
        return Hdf5Files(path, [path.name], mapping)
    visible = visible_files(path)
    tags = {INDEX, *(table.name for table in tag_tables(path, mapping))}
    files = [PurePosixPath(file) for file in visible if not fits_any(file, mapping.exclude)]
    suffixes = [file.suffix.lower() for file in files if file.name not in tags]
    counts = {reader: sum(map(suffixes.count, reader.suffixes)) for reader in (Bags, Hdf5Files, NpzFiles)}
    reader = max(counts, key=counts.__getitem__)
    # Tables that were exported from bags may lie beside them, and so may a few tables of notes.
    if counts[reader] > sum(map(suffixes.count, (".csv", ".tsv", ".dat"))):
        return reader(path, [file for file in visible if file.lower().endswith(reader.suffixes)], mapping)
    if path.is_file() and path.suffix.lower() not in TABLE_SUFFIXES:
        raise InputError(f"{path} is none of these: {FORMATS}")
    logs = Logs(path, mapping)
    logs.unused = [*logs.unused, *(str(file) for file in files if file.suffix.lower() in reader.suffixes)]
    return logs
