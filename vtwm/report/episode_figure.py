"""One episode's signals over time, under a few of its frames."""

import numpy as np
from matplotlib.figure import Figure

from vtwm.episodes.schema import Episode
from vtwm.episodes.signals import STANDARD

SHOWN = ("force", "height", "action", "proprio")
MAX_CHANNELS = 12


def episode_figure(episode: Episode, channels: dict[str, list[str]], rate_hz: float | None) -> Figure:
    """`channels` names each signal's channels. Peaks are drawn dotted, over the force."""
    signals = {signal: values for signal in SHOWN if (values := getattr(episode, signal)) is not None}
    rows = len(signals) + (episode.image is not None)
    figure = Figure(figsize=(10, 0.8 + 1.9 * rows), layout="constrained")
    axes = list(figure.subplots(rows, squeeze=False)[:, 0])
    figure.suptitle(episode.name, parse_math=False)
    time = np.arange(len(episode)) / (rate_hz or 1)
    if episode.image is not None:
        strip = axes.pop(0)
        strip.imshow(np.hstack(list(episode.image[np.linspace(0, len(episode) - 1, 6).astype(int)])))
        strip.set_axis_off()
    for axis, (signal, values) in zip(axes, signals.items(), strict=True):
        lines = axis.plot(time[: len(values)], values[:, :MAX_CHANNELS], lw=1)
        labels = channels[signal][:MAX_CHANNELS]
        if signal == "force" and episode.peak is not None:
            lines += axis.plot(time, episode.peak[:, :MAX_CHANNELS], "k:", lw=1)[:1]
            labels = [*labels, "peak"]
        legend = axis.legend(lines, labels, fontsize=7, loc="upper left", bbox_to_anchor=(1, 1))
        for text in legend.get_texts():
            text.set_parse_math(False)
        unit = f", {STANDARD[signal].unit}" if signal in ("force", "height") else ""
        axis.set(ylabel=signal + unit, xlim=(0, max(time[-1], 1e-3)))
    axes[-1].set_xlabel("time, s" if rate_hz else "step")
    return figure
