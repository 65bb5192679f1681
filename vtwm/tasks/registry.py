"""Tasks by the names that commands take."""

from dataclasses import fields
from typing import Any

from vtwm.errors import InputError
from vtwm.plugins import named_class
from vtwm.tasks.base import Task

BUILT_IN = {
    "lift": "vtwm.tasks.lift.task:Lift",
    "insert": "vtwm.tasks.insert.task:Insert",
    "wipe": "vtwm.tasks.wipe.task:Wipe",
}


def load_task(name: str, **settings: Any) -> Task:
    """A built-in task, or the class that the user names as `module:Class`. Settings of None are left out."""
    if name not in BUILT_IN and ":" not in name:
        raise InputError(
            f"there is no task {name!r}; choose from {', '.join(BUILT_IN)}, or give module:Class"
        )
    cls = named_class(BUILT_IN.get(name, name), "the task", Task)
    given = {setting: value for setting, value in settings.items() if value is not None}
    if unknown := given.keys() - {field.name for field in fields(cls)}:
        raise InputError(f"the task {name} has no setting {min(unknown)}")
    return cls(**given)
