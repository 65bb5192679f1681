"""Videos of several controllers in one environment, side by side, above their force traces."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import av
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont
from PIL import Image, ImageDraw, ImageFont

from vtwm.envs.runner import Trace, episode_name
from vtwm.experiments.evaluation import Trial
from vtwm.files import atomic
from vtwm.parallel import threaded
from vtwm.report.controllers import colour, label
from vtwm.tasks.lift import spec
from vtwm.tasks.lift.camera import Camera
from vtwm.tasks.lift.metrics import outcome

WIDTH, HEIGHT = 1920, 1080
PANELS = 4
"""The most controllers in one video."""
SCENE_TOP, SCENE_HEIGHT, PLOT_TOP, PLOT_HEIGHT, MARGIN = 150, 520, 700, 240, 100
"""Pixels."""
GOOD, BAD = (24, 128, 72), (190, 36, 36)


def write_videos(folder: Path, examples: Sequence[Mapping[str, Trace]], trial: Trial) -> list[Path]:
    """An MP4 in real time for each example, or several where it has over four controllers."""
    paths, setting = [], ", ".join([f"{trial.simulator} simulator", *trial.errors.faults()])
    for example in examples:
        panels = [
            Panel(name, index, trace, trial.budget) for index, (name, trace) in enumerate(example.items())
        ]
        for first in range(0, len(panels), PANELS):
            part = f"_part{first // PANELS + 1}" if len(panels) > PANELS else ""
            paths.append(folder / f"{episode_name(panels[0].trace.condition)}{part}.mp4")
            _encode(paths[-1], _frames(panels[first : first + PANELS], setting))
    return paths


class Panel:
    """One controller's column."""

    def __init__(self, name: str, index: int, trace: Trace, budget: float) -> None:
        self.name, self.colour, self.trace, self.budget = name, colour(index), trace, budget
        self.episode = trace.episode()
        self.lifted = outcome(self.episode, budget).lifted
        self.grip = self.episode.force[:, spec.NORMALS].mean(axis=1)
        self.peak = trace.states.peak.max(axis=1)

    def status(self, step: int) -> tuple[str, tuple[int, int, int]] | None:
        """The verdict, from the moment that it is known."""
        assert self.episode.dropped is not None
        faults = {
            "over budget": self.peak[: step + 1].max() > self.budget,
            "dropped": self.episode.dropped[step, 0],
            "not lifted": step >= spec.CONTROL_END and not self.lifted,
        }
        if any(faults.values()):
            return ", ".join(fault for fault, happened in faults.items() if happened), BAD
        return ("success", GOOD) if step == spec.STEPS else None


def _frames(panels: list[Panel], setting: str) -> Iterator[np.ndarray]:
    """Matplotlib draws twice, without and with the traces; each frame uncovers more of the second."""
    pitch = (WIDTH - MARGIN) // max(len(panels), 2)
    first = (WIDTH + MARGIN - pitch * len(panels)) // 2
    width, lefts = pitch - 40, [first + pitch * index for index in range(len(panels))]
    frame, finished = _backdrops(panels, lefts, width, setting)
    camera = Camera(width, SCENE_HEIGHT, eye=(0.6, -0.24, 1.17), target=(0, 0, 0.92), fovy=29, samples=2)
    font = ImageFont.truetype(findfont("DejaVu Sans"), 28)
    for step in range(spec.STEPS + 1):
        for panel, left in zip(panels, lefts, strict=True):
            scene = Image.fromarray(panel.trace.frames(camera, slice(step, step + 1))[0])
            draw = ImageDraw.Draw(scene)
            draw.text((16, SCENE_HEIGHT - 14), f"{panel.grip[step]:.1f} N", (30, 30, 30), font, "lb")
            if status := panel.status(step):
                draw.rectangle((0, 0, width, 48), status[1])
                draw.text((width / 2, 24), status[0], "white", font, "mm")
            frame[SCENE_TOP : SCENE_TOP + SCENE_HEIGHT, left : left + width] = scene
            past = np.s_[PLOT_TOP : PLOT_TOP + PLOT_HEIGHT, left : left + width * step // spec.STEPS]
            frame[past] = finished[past]
        yield frame
    yield from [frame] * spec.RATE_HZ


def _backdrops(
    panels: list[Panel], lefts: list[int], width: int, setting: str
) -> tuple[np.ndarray, np.ndarray]:
    figure = Figure(figsize=(WIDTH / 100, HEIGHT / 100), dpi=100)
    canvas = FigureCanvasAgg(figure)
    condition, budget = panels[0].trace.condition, panels[0].budget
    size = " × ".join(f"{2000 * half:.0f}" for half in condition.size)
    title = f"{condition.domain}: {size} mm, {1000 * condition.mass:.0f} g, friction {condition.friction:.2f}"
    figure.text(0.5, 0.968, title, size=26, ha="center", va="center")
    figure.text(0.5, 0.93, setting, size=17, ha="center", va="center", color="0.35")
    top = 1.08 * max(budget, *(panel.peak.max() for panel in panels))
    time, traces = np.arange(spec.STEPS + 1) / spec.RATE_HZ, []
    for panel, left in zip(panels, lefts, strict=True):
        name = label(panel.name, width // 21)
        figure.text(
            (left + width / 2) / WIDTH, 0.875, name, size=24, ha="center", weight="bold", color=panel.colour
        )
        axes = figure.add_axes(
            (left / WIDTH, 1 - (PLOT_TOP + PLOT_HEIGHT) / HEIGHT, width / WIDTH, PLOT_HEIGHT / HEIGHT)
        )
        axes.set(xlim=(0, time[-1]), ylim=(0, top))
        axes.set_xlabel("time, s", size=17)
        axes.tick_params(labelsize=16, labelleft=left == lefts[0])
        axes.spines[["top", "right"]].set_visible(False)
        traces += axes.plot(time, panel.grip, color=panel.colour, linewidth=3.5, label="mean of the fingers")
        traces += axes.plot(time, panel.peak, color="0.15", linewidth=1, label="peak")
        axes.axhline(budget, color=np.divide(BAD, 255), linestyle="--", linewidth=2, label="budget")
        axes.axhline(
            condition.needed_force, color="0.4", linestyle=":", linewidth=2, label="slip limit, mg/2µ"
        )
    figure.axes[0].set_ylabel("normal force, N", size=17)
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(), loc="lower center", ncols=4, fontsize=18, frameon=False
    )

    def drawn(with_traces: bool) -> np.ndarray:
        for line in traces:
            line.set_visible(with_traces)
        canvas.draw()
        return np.asarray(canvas.buffer_rgba())[..., :3].copy()

    return drawn(False), drawn(True)


def _encode(path: Path, frames: Iterator[np.ndarray]) -> None:
    """H.264 in yuv420p, which browsers and slide programs play."""
    with atomic(path) as scratch, av.open(str(scratch), "w", options={"movflags": "+faststart"}) as container:
        stream = container.add_stream("libx264", spec.RATE_HZ, options={"crf": "18", "preset": "ultrafast"})
        stream.width, stream.height, stream.pix_fmt = WIDTH, HEIGHT, "yuv420p"
        stream.thread_type = "AUTO"
        copies = (av.VideoFrame.from_ndarray(frame, format="rgb24") for frame in frames)
        for packets in threaded(stream.encode, copies, threads=1):
            container.mux(packets)
        container.mux(stream.encode())
