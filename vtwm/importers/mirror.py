"""A map's `mirror`, as the symmetry that a store declares."""

from vtwm.episodes.names import key
from vtwm.episodes.symmetries import Symmetries
from vtwm.errors import InputError
from vtwm.importers.conversion import Converted
from vtwm.importers.recording import listed
from vtwm.importers.units import name_and_unit


def declared_mirror(orders: dict[str, list[str]], first: Converted) -> Symmetries | None:
    """`orders` has, for each signal, `same` or channels such as `3` and `-fy`."""
    if not orders:
        return None
    for name in sorted(orders.keys() - first.channels.keys()):
        raise InputError(f"the map's `mirror` names {name}, which is none of {listed(list(first.channels))}")
    mirror = {
        name: [_channel(name, text, first.channels[name]) for text in order]
        for name, order in orders.items()
        if order != ["same"]
    }
    for name, channels in first.channels.items():
        if len(channels) > 1 and name not in (*orders, "peak"):
            raise InputError(f"the map's `mirror` must say what becomes of {name}: its channels, or `same`")
    if (
        "peak" in first.episodes[0]
        and "peak" not in orders
        and len(mirror.get("force", ())) > max([0, *first.normals])
    ):
        fingers = [mirror["force"][normal] for normal in first.normals]
        if any(source not in first.normals or sign < 0 for source, sign in fingers):
            raise InputError("the map's `mirror` of force must take each normal force to a normal force")
        mirror["peak"] = [[first.normals.index(source), 1] for source, _ in fingers] or [[0, 1]]
    return Symmetries(mirror)


def _channel(signal: str, text: str, channels: list[str]) -> list[int]:
    bare = text.lstrip("-−+ ")
    found = [i for i, name in enumerate(channels) if key(bare) in (str(i), key(name), name_and_unit(name)[0])]
    if len(found) != 1:
        raise InputError(f"{text!r} in the map's `mirror.{signal}` must name one of {listed(channels)}")
    return [found[0], -1 if text[0] in "-−" else 1]
