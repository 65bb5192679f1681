"""Videos of several controllers in one environment, side by side, above their force traces."""

from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont
from PIL import Image, ImageDraw, ImageFont

from vtwm.envs.runner import Trace
from vtwm.experiments.evaluation import Trial
from vtwm.files import atomic
from vtwm.parallel import threaded
from vtwm.report.controllers import colour, label
from vtwm.tasks.conditions import episode_name

WIDTH, HEIGHT = 1920, 1080
PANELS = 4
"""The most controllers in one video."""
SCENE_TOP, SCENE_HEIGHT, PLOT_TOP, PLOT_HEIGHT, MARGIN = 150, 520, 700, 240, 100
"""Pixels."""
GOOD, BAD = (24, 128, 72), (190, 36, 36)


def write_videos(folder: Path, examples: Sequence[Mapping[str, Trace]], trial: Trial) -> list[Path]:
    """An MP4 in real time for each example, or several where it has over four controllers."""
    paths, setting = [], f"{trial.simulator} simulator, {trial.setting()}"
    for example in examples:
        panels = [
            Panel(name, index, trace, trial.budget) for index, (name, trace) in enumerate(example.items())
        ]
        for first in range(0, len(panels), PANELS):
            part = f"_part{first // PANELS + 1}" if len(panels) > PANELS else ""
            paths.append(folder / f"{episode_name(panels[0].trace.condition)}{part}.mp4")
            encode(paths[-1], _frames(panels[first : first + PANELS], setting), trial.task.rate_hz)
    return paths


class Panel:
    """One controller's column."""

    def __init__(self, name: str, index: int, trace: Trace, budget: float) -> None:
        self.name, self.colour, self.trace, self.budget = name, colour(index), trace, budget
        task, force = trace.task, trace.signals["force"]
        verdicts = task.verdicts({key: x[None] for key, x in trace.signals.items()}, np.full((1, 1), budget))
        self.verdicts = {key: flags[0] for key, flags in verdicts.items()}
        self.force = (
            force[:, task.normals].mean(axis=1) if task.normals else np.linalg.norm(force[:, :3], axis=1)
        )
        self.peak = trace.signals["peak"].max(axis=1)

    def status(self, step: int) -> tuple[str, tuple[int, int, int]] | None:
        """The verdict, from the moment that it is known."""
        task, over = self.trace.task, self.peak[: step + 1].max() > self.budget
        faults = {
            "over budget" if over else "past a limit": self.verdicts["violated"][step],
            task.measures.failed: self.verdicts["failed"][step],
            f"not {task.measures.completed}": step >= task.control.stop
            and not self.verdicts["completed"][-1],
        }
        if any(faults.values()):
            return ", ".join(fault for fault, happened in faults.items() if happened), BAD
        return ("success", GOOD) if step == task.steps else None


def _frames(panels: list[Panel], setting: str) -> Iterator[np.ndarray]:
    """Matplotlib draws twice, without and with the traces; each frame uncovers more of the second."""
    pitch = (WIDTH - MARGIN) // max(len(panels), 2)
    first = (WIDTH + MARGIN - pitch * len(panels)) // 2
    width, lefts = pitch - 40, [first + pitch * index for index in range(len(panels))]
    frame, finished = _backdrops(panels, lefts, width, setting)
    task = panels[0].trace.task
    view = task.view([panels[0].trace.condition], width, SCENE_HEIGHT)
    font = ImageFont.truetype(findfont("DejaVu Sans"), 28)
    for step in range(task.steps + 1):
        for panel, left in zip(panels, lefts, strict=True):
            state = {name: values[step : step + 1] for name, values in panel.trace.states.items()}
            scene = Image.fromarray(view(state)[0])
            draw = ImageDraw.Draw(scene)
            draw.text((16, SCENE_HEIGHT - 14), f"{panel.force[step]:.1f} N", (30, 30, 30), font, "lb")
            if status := panel.status(step):
                draw.rectangle((0, 0, width, 48), status[1])
                draw.text((width / 2, 24), status[0], "white", font, "mm")
            frame[SCENE_TOP : SCENE_TOP + SCENE_HEIGHT, left : left + width] = scene
            past = np.s_[PLOT_TOP : PLOT_TOP + PLOT_HEIGHT, left : left + width * step // task.steps]
            frame[past] = finished[past]
        yield frame
    yield from [frame] * round(task.rate_hz)


def _backdrops(
    panels: list[Panel], lefts: list[int], width: int, setting: str
) -> tuple[np.ndarray, np.ndarray]:
    figure = Figure(figsize=(WIDTH / 100, HEIGHT / 100), dpi=100)
    canvas = FigureCanvasAgg(figure)
    task, condition, budget = panels[0].trace.task, panels[0].trace.condition, panels[0].budget
    title = ": ".join(filter(None, [condition.domain, task.caption(condition)]))
    figure.text(0.5, 0.968, title, size=26, ha="center", va="center", parse_math=False)
    figure.text(0.5, 0.93, setting, size=17, ha="center", va="center", color="0.35")
    top = 1.08 * max(budget, *(panel.peak.max() for panel in panels))
    time, traces = np.arange(task.steps + 1) / task.rate_hz, []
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
        traces += axes.plot(time, panel.force, color=panel.colour, linewidth=3.5, label="force")
        traces += axes.plot(time, panel.peak, color="0.15", linewidth=1, label="peak")
        axes.axhline(budget, color=np.divide(BAD, 255), linestyle="--", linewidth=2, label="budget")
        if need := task.measures.need:
            needed = task.facts(condition)[need]
            axes.axhline(needed, color="0.4", linestyle=":", linewidth=2, label=task.measures.heading(need))
    figure.axes[0].set_ylabel("normal force, N" if task.normals else "force, N", size=17)
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(), loc="lower center", ncols=4, fontsize=18, frameon=False
    )

    def drawn(with_traces: bool) -> np.ndarray:
        for line in traces:
            line.set_visible(with_traces)
        canvas.draw()
        return np.asarray(canvas.buffer_rgba())[..., :3].copy()

    return drawn(False), drawn(True)


def encode(path: Path, frames: Iterator[np.ndarray], rate_hz: float) -> None:
    """H.264 in yuv420p, which browsers and slide programs play."""
    with atomic(path) as scratch, av.open(str(scratch), "w", options={"movflags": "+faststart"}) as container:
        rate = Fraction(rate_hz).limit_denominator(1000)
        stream = container.add_stream("libx264", rate, options={"crf": "18", "preset": "ultrafast"})
        stream.width, stream.height, stream.pix_fmt = WIDTH, HEIGHT, "yuv420p"
        stream.thread_type = "AUTO"
        copies = (av.VideoFrame.from_ndarray(frame, format="rgb24") for frame in frames)
        for packets in threaded(stream.encode, copies, threads=1):
            container.mux(packets)
        container.mux(stream.encode())
