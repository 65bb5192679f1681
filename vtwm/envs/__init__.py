"""Tasks as Gymnasium environments. This registers `vtwm/Lift-v0` and the like, and `Imagined-v0`."""

import gymnasium

from vtwm.envs.making import make, make_vec
from vtwm.tasks.registry import BUILT_IN

__all__ = ["make", "make_vec"]

for _name in BUILT_IN:
    gymnasium.register(
        f"vtwm/{_name.capitalize()}-v0",
        entry_point="vtwm.envs.making:make",
        vector_entry_point="vtwm.envs.making:make_vec",
        kwargs={"task": _name},
    )
gymnasium.register(
    "vtwm/Imagined-v0",
    entry_point="vtwm.imagined.making:make",
    vector_entry_point="vtwm.imagined.making:make_vec",
)
