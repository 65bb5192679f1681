"""YAML presets, which commands find by name."""

from pathlib import Path

from vtwm.errors import InputError

FOLDER = Path(__file__).parent


def find(name: str) -> Path:
    """The user's file at `name`, or else the shipped one, as in `paper/wm` or `conf/paper/wm.yaml`."""
    shipped = FOLDER / (name.removeprefix("conf/").removesuffix(".yaml") + ".yaml")
    for path in (Path(name), shipped):
        if path.is_file():
            return path
    presets = sorted(path.relative_to(FOLDER).with_suffix("").as_posix() for path in FOLDER.rglob("*.yaml"))
    raise InputError(f"{name} is neither a file nor a preset; the presets are: {', '.join(presets)}")
