"""Fitted transition networks are kept in the user's cache, so that a run folder is only ever read."""

import hashlib
import inspect
import logging

import torch
from platformdirs import user_cache_path

from vtwm.datamodules.batches import PackedEpisodes
from vtwm.episodes.schema import Layout
from vtwm.files import atomic
from vtwm.imagined import fitting, transition
from vtwm.imagined.transition import Transition
from vtwm.runs.checkpoints import load_weights, read_checkpoint

FOLDER = user_cache_path("vtwm") / "transitions"
log = logging.getLogger(__name__)


def fitted(layout: Layout, packed: PackedEpisodes, updates: int) -> Transition:
    """Its file is named after the episodes, the settings and the code, so a stale one is never found."""
    code = [inspect.getsource(module) for module in (fitting, transition)]
    key = hashlib.sha256(repr((layout, packed.length.tolist(), updates, code)).encode())
    for name in layout.signals:
        key.update(packed.signals[name].numpy().tobytes())
    path = FOLDER / f"{key.hexdigest()[:32]}.ckpt"
    with torch.random.fork_rng(devices=[]):  # the caller's random numbers are the same, fitted or found
        if path.exists():
            load_weights(network := Transition(layout, len(packed.length)), read_checkpoint(path), path)
            return network.eval().requires_grad_(False)
        log.warning("Fitting a transition network for imagination, to keep as %s", path)
        network = fitting.fit(layout, packed, updates)
    try:
        with atomic(path) as scratch, scratch.open("wb") as file:
            torch.save({"state_dict": network.state_dict()}, file)
    except OSError as error:
        log.warning("It will be fitted again next time, as it could not be saved: %s", error)
    return network
