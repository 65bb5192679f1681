"""Which files of a folder of logs make each episode."""

import re
from collections import Counter
from pathlib import Path

from vtwm.episodes.names import key
from vtwm.errors import InputError
from vtwm.files import walk
from vtwm.importers.mapping import File
from vtwm.importers.video import VIDEO_SUFFIXES

MAX_FILES = 1_000_000
SENSOR = r"(?i:sensor|pad|finger|cam|camera|gel|gelsight|digit|xela|tactile|arm|robot|ft|imu)_?\d\d?"
ENDING = re.compile(rf"(/(?:[^\d/]+|[^\d/]*{SENSOR}[^\d/]*)|[_.-][^\d/]+|)\.\w+$")
"""What may follow an episode's name: `/force.csv`, `/pad2.csv`, `_force.csv` or `.csv`."""


def is_video(path: str) -> bool:
    return path.lower().endswith(VIDEO_SUFFIXES)


def visible_files(path: Path) -> list[str]:
    """The files of a folder at any depth, or those named like one log, as relative paths."""
    if not path.is_dir():
        return sorted(
            p.name for p in path.parent.iterdir() if p == path or (p.stem == path.stem and is_video(p.name))
        )
    found: list[str] = []
    for folder, _, files in walk(path):
        found += [(folder / name).relative_to(path).as_posix() for name in files]
        if len(found) > MAX_FILES:
            raise InputError(f"{path} is over the limit of {MAX_FILES} files")
    return sorted(found)


def guess_files(present: list[str]) -> dict[str, File]:
    """A file for each ending that most episodes share, and one for each suffix of the other files."""
    kinds = [[f for f in present if f.lower().endswith(end)] for end in ((".csv", ".tsv"), ".dat", ".txt")]
    tables = kinds[0] or max(kinds[1:], key=len)
    parts = [
        (file, match) for file in [*tables, *filter(is_video, present)] if (match := ENDING.search(file))
    ]
    episodes = len({file[: match.start()] for file, match in parts})
    counts = Counter(match[0].lower() for _, match in parts)
    files: dict[str, str] = {}
    for file, match in parts:
        shared = counts[match[0].lower()] > episodes / 2 and match[1]
        name = key(match[1][1:]) if shared else "video" if is_video(file) else "log"
        pattern = "*" + (match[0] if shared else Path(file).suffix).lower()
        files.setdefault(pattern, name if name not in files.values() else f"{name}_{len(files)}")
    return {name: File(path=pattern) for pattern, name in files.items()}


def match_files(patterns: dict[str, str], present: list[str]) -> dict[str, dict[str, str]]:
    """For each pattern, its files by episode. A file goes to the longest patterns that fit it."""
    found: dict[str, dict[str, str]] = {name: {} for name in patterns}
    expressions = {
        name: re.compile("(.+)".join(map(re.escape, pattern.split("*", 1))), re.IGNORECASE)
        for name, pattern in patterns.items()
        if "*" in pattern
    }
    for file in present:
        fits = {name: match[1] for name, each in expressions.items() if (match := each.fullmatch(file))}
        for name, episode in fits.items():
            if len(patterns[name]) == max(len(patterns[other]) for other in fits):
                other = found[name].setdefault(episode, file)
                if other != file:
                    raise InputError(f"{other} and {file} are both the {name} of episode {episode}")
    return found
