"""Forecast errors by horizon and in contact, and how bands and the alarm fare over whole episodes."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchmetrics import Metric

from vtwm.datamodules.samples import HORIZON, Signals, Window
from vtwm.datamodules.windows import sampled_peak
from vtwm.episodes.schema import Layout

TOUCHING = 0.1
"""N. Where a store has no contact signal, a larger peak counts as contact."""


def touching(window: Window, layout: Layout) -> Tensor:
    """(B, 1 + T) whether either finger is on the object; nowhere, for a robot with no fingers."""
    outcome = window.outcome
    if outcome.contact is None and not layout.normals:
        return torch.zeros_like(window.recorded)
    return (outcome.peak > TOUCHING if outcome.contact is None else outcome.contact > 0.5).any(-1)


def held(window: Window, layout: Layout, names: Sequence[str]) -> Signals:
    """Persistence's forecast (B, 1, channels) of those signals that are measured, and of the peak."""
    now = Signals({name: window.history[name][:, -1:] for name in names if name in window.history})
    return now | ({"peak": sampled_peak(now.force, layout)} if "force" in now else {})


def errors(predicted: Signals, window: Window, layout: Layout, suffix: str = "") -> dict[str, Tensor]:
    """(B, T, channels) under each metric's name."""
    misses = {name: values - window.outcome[name][:, 1:] for name, values in predicted.items()}
    if "force" in misses and layout.normals:
        channels = misses["force"].unbind(-1)
        parts = {
            "normal": [channels[index] for index in layout.normals],
            "shear": [miss for index, miss in enumerate(channels) if index not in layout.normals],
        }
        misses = {name: torch.stack(part, dim=-1) for name, part in parts.items() if part} | misses
    return {f"{name}_mae{suffix}": miss for name, miss in misses.items()}


class HorizonMAE(Metric):
    """Mean absolute errors of several named quantities: overall, at each horizon, and in contact.

    Beside each one whose `…_persistence` it has too, it gives their ratio.
    """

    totals: Tensor
    counts: Tensor

    def __init__(self, names: Sequence[str], horizon: int = HORIZON, shared: bool = True) -> None:
        """`shared` says that each process updates it with a part of the windows, not with all."""
        super().__init__(sync_on_compute=shared)
        self.names = list(names)
        # The middle axis is every step, then the steps in contact.
        self.add_state("totals", torch.zeros(len(names), 2, horizon), "sum")
        self.add_state("counts", torch.zeros(2, horizon), "sum")

    def update(self, errors: dict[str, Tensor], contact: Tensor) -> None:
        """`errors` are (B, horizon, channels) each, and `contact` is (B, horizon)."""
        masks = torch.stack([torch.ones_like(contact), contact])
        absolute = torch.stack([errors[name].abs().mean(-1) for name in self.names])
        self.totals += (absolute[:, None] * masks).sum(2)
        self.counts += masks.sum(1)

    def compute(self) -> dict[str, Tensor]:
        values = {}
        for name, totals in zip(self.names, self.totals, strict=True):
            values[name], values[f"{name}_contact"] = totals.sum(1) / self.counts.sum(1)
            values |= {f"{name}_h{k + 1}": mean for k, mean in enumerate(totals[0] / self.counts[0])}
        for name in self.names:
            if values.get(f"{name}_persistence"):
                values[name.removesuffix("mae") + "ratio"] = values[name] / values[f"{name}_persistence"]
        return values


class Coverage(Metric):
    """One signal's band over the windows of whole episodes. Every process sees all of them."""

    episodes: Tensor
    windows: Tensor

    def __init__(self, recordings: Sequence[int]) -> None:
        """A number for each episode. Those that share one are covered only if all of them are."""
        super().__init__(sync_on_compute=False)
        self.recordings = torch.tensor(recordings)
        # Of each episode: its windows, their misses, the trusted ones' misses, and the windows not trusted.
        self.add_state("episodes", torch.zeros(len(recordings), 4), "sum")
        # The margins of all windows, those of the windows in contact, and the number of those.
        self.add_state("windows", torch.zeros(3, dtype=torch.float64), "sum")

    def update(
        self, episode: Tensor, missed: Tensor, margin: Tensor, contact: Tensor, trusted: Tensor
    ) -> None:
        """(B,) each."""
        counts = torch.stack([torch.ones_like(missed), missed, missed & trusted, ~trusted], dim=1)
        self.episodes.index_add_(0, episode, counts.float())
        self.windows += torch.stack([margin.sum(), margin[contact].sum(), contact.sum()])

    def compute(self) -> dict[str, Tensor]:
        whole = torch.zeros_like(self.episodes).index_add(0, self.recordings, self.episodes)
        counts = whole[whole[:, 0] > 0]
        (windows, misses, *_), shares = counts.sum(0), (counts > 0).float().mean(0)
        return {
            "margin": self.windows[0] / windows,
            "margin_contact": self.windows[1] / self.windows[2],
            "coverage_frame": 1 - misses / windows,
            "coverage_trajectory": 1 - shares[1],
            "missed_while_trusted": shares[2],
            "unfamiliar": (self.episodes[self.episodes[:, 0] > 0, 3] > 0).float().mean(),
        }
