"""Builds the network that a world model's settings name: one of the package's, or a user's own."""

from collections.abc import Mapping, Sequence
from typing import Any

from vtwm.episodes.schema import Layout
from vtwm.errors import InputError
from vtwm.plugins import named_class
from vtwm.world.ensemble import Ensemble
from vtwm.world.format1 import ResidualNetwork
from vtwm.world.network import Dynamics
from vtwm.world.paper import PaperNetwork

SIZES = {True: (4, 96, 48), False: (2, 128, 64)}
"""Members, width and latent, with cross-fitting and without. Few episodes suit more and smaller networks."""


def build_network(
    settings: Mapping[str, Any], layout: Layout, camera: bool, estimated: Sequence[str] = ()
) -> Dynamics:
    """`settings` are a `WorldModel`'s, and `layout` has the signals as windows carry them."""
    network, sizes = settings["network"], (settings["width"], settings["latent"])
    feeling = settings["inputs"] != "vision"
    if isinstance(network, dict):
        return _users_network(network, layout)
    if network == "paper":
        return PaperNetwork(layout, camera, feeling)
    if network != "residual":
        raise InputError(f"model.network must be residual, paper or a class_path, not {network!r}")
    if "shapes" in settings["layout"]:
        return ResidualNetwork(layout, camera, feeling, *sizes)
    return Ensemble(layout, settings["members"], *sizes, estimated)


def bounded_signals(network: Dynamics) -> list[str]:
    """The outputs that get a band. Each has one unit, as its errors and margins are means over channels."""
    signals = [signal for signal in network.outputs() if signal.threshold is None]
    if not signals:
        raise InputError("there is nothing to forecast: give a signal the role forecast in the import's map")
    for signal in signals:
        if signal.width > 1 and not signal.unit:
            raise InputError(
                f"signal {signal.name} is to be forecast, so its {signal.width} channels need one unit: give "
                "it in the import's map (counts and dimensionless are units), or make a signal of each unit"
            )
    return [signal.name for signal in signals]


def _users_network(spec: dict[str, Any], layout: Layout) -> Dynamics:
    """From `{class_path: module.Class, init_args: {...}}`. The module may be in the working directory."""
    if not isinstance(path := spec.get("class_path"), str) or spec.keys() - {"class_path", "init_args"}:
        raise InputError("model.network takes a class_path, such as my_module.MyNetwork, and its init_args")
    cls = named_class(path, "model.network.class_path", Dynamics)
    try:
        return cls(layout, **spec.get("init_args") or {})
    except TypeError as error:
        raise InputError(f"model.network.init_args do not fit {path}: {error}") from None
