"""One episode's signals over time, under a few frames of each camera."""

import numpy as np
from matplotlib.figure import Figure

from vtwm.episodes.schema import Episode, Layout

UNDRAWN = ("peak", "support", "contact", "reward", "slip", "dropped")
MAX_LINES = 12
MAX_PANELS = 16


def signals_figure(episode: Episode, layout: Layout, channels: dict[str, list[str]]) -> Figure:
    """`channels` names each signal's. Peaks are drawn dotted, and a taxel grid as a heat map."""
    signals = [signal for name, signal in layout.signals.items() if name not in UNDRAWN]
    signals = sorted(signals, key=lambda s: (not s.is_image, s.role != "forecast"))[:MAX_PANELS]
    figure = Figure(figsize=(10, 0.8 + 1.9 * max(len(signals), 1)), layout="constrained")
    axes = figure.subplots(max(len(signals), 1), squeeze=False)[:, 0]
    figure.suptitle(episode.name, parse_math=False)
    time = np.arange(len(episode)) / (layout.rate_hz or 1)
    for axis, signal in zip(axes, signals, strict=False):
        values = episode[signal.name]
        axis.set_ylabel(f"{signal.name}, {signal.unit}" if signal.unit else signal.name, parse_math=False)
        if signal.is_image:
            axis.imshow(np.hstack(list(values[np.linspace(0, len(episode) - 1, 6).astype(int)])))
            axis.set(xticks=[], yticks=[])
            continue
        values = values.reshape(len(values), signal.width)
        axis.set_xlim(0, end := max(time[-1], 1e-3))
        if signal.width > MAX_LINES and signal.role == "forecast":
            change = (values - values[0]).T
            most = np.abs(change).max() or 1
            extent = (0, end, signal.width, 0)
            shown = axis.imshow(change, "RdBu_r", aspect="auto", vmin=-most, vmax=most, extent=extent)
            figure.colorbar(shown, cax=axis.inset_axes((1.01, 0, 0.015, 1)), label="change, by channel")
            continue
        lines = axis.plot(time[: len(values)], values[:, :MAX_LINES], lw=1)
        labels = channels[signal.name][:MAX_LINES]
        if signal.name == "force" and episode.peak is not None:
            lines += axis.plot(time, episode.peak[:, :MAX_LINES], "k:", lw=1)[:1]
            labels = [*labels, "peak"]
        legend = axis.legend(
            lines, labels, fontsize=7, loc="upper left", bbox_to_anchor=(1, 1), ncols=1 + (len(lines) > 9)
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
    axes[-1].set_xlabel("time, s" if layout.rate_hz else "step")
    return figure
