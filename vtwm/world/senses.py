"""Which of a store's signals a model reads and forecasts, in the form in which windows carry them."""

from dataclasses import replace

from vtwm.datamodules.windows import LATENT
from vtwm.episodes.schema import Layout
from vtwm.episodes.signals import Signal
from vtwm.errors import InputError
from vtwm.world import images


def touch(layout: Layout) -> list[str]:
    """What a model feels: the tactile images, and the numbers that it both reads and forecasts."""
    signals = layout.signals.values()
    return [s.name for s in signals if s.kind == "tactile" or (s.kind, s.role) == ("numbers", "forecast")]


def available(layout: Layout, inputs: str, fixed: bool) -> Layout:
    """The signals that a model with these `inputs` reads or forecasts. A `fixed` one knows the study's."""
    if fixed and "force" not in layout.signals:
        raise InputError("the study's network needs the signal force")
    if inputs != "vision":
        return without_cameras(layout) if inputs == "touch" else layout
    if "image" not in layout.signals if fixed else layout == without_cameras(layout):
        raise InputError("model.inputs=vision needs episodes with a camera")
    kept = {name: s for name, s in layout.signals.items() if (s.kind, s.role) != ("tactile", "input")}
    return replace(layout, signals=kept)


def with_latents(layout: Layout, pretrained: bool) -> list[str]:
    """The images that become vectors: those that are forecast or, through a pretrained encoder, all."""
    return [name for name, s in layout.signals.items() if s.is_image and (pretrained or s.role == "forecast")]


def estimable(layout: Layout) -> list[str]:
    """The targets that a camera may learn to estimate. A peak lies between two frames.

    There are none where training mirrors or shifts the signals, as their frames would no longer show them.
    """
    if layout.symmetries.mirror or layout.symmetries.shifts:
        return []
    targets = [s for s in layout.signals.values() if (s.kind, s.role) == ("numbers", "target")]
    return [s.name for s in targets if s.threshold is None and s.name != "peak"]


def without_cameras(layout: Layout) -> Layout:
    return replace(layout, signals={name: s for name, s in layout.signals.items() if s.kind != "camera"})


def windowed(layout: Layout, image_size: int, pretrained: bool, feeling: bool) -> Layout:
    """The layout that a network is built for. One that is not `feeling` must forecast touch without it."""
    signals = {}
    for name, signal in layout.signals.items():
        felt = feeling or name not in touch(layout)
        role = signal.role if felt else "target"
        if not signal.is_image:
            signals[name] = replace(signal, role=role)
        elif felt and not pretrained:
            signals[name] = replace(signal, shape=(*images.fitted(signal.shape, image_size), 3))
        if name in with_latents(layout, pretrained):
            signals[name + LATENT] = Latent(name + LATENT, (images.SIZE,), "latent", role)
    if "force" in signals:
        signals.setdefault(
            "peak", Signal("peak", (len(layout.normals) or 1,), signals["force"].unit, "target")
        )
    return replace(layout, signals=signals)


class Latent(Signal):
    """An image's latent, whose name no recorded signal may have."""

    def __post_init__(self) -> None:
        pass
