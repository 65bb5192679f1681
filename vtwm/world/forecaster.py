"""A trained, calibrated world model, as `vtwm.load` returns it."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import ArrayLike

from vtwm.calibration import Calibration
from vtwm.datamodules.windows import Trajectories
from vtwm.episodes.pieces import recordings
from vtwm.episodes.schema import Episode, Layout
from vtwm.episodes.store import Store
from vtwm.errors import InputError
from vtwm.runs import Run
from vtwm.runs.checkpoints import digest, load_module
from vtwm.world import images
from vtwm.world.evaluation import ForecastEvaluation
from vtwm.world.forecast import Calibrated, Forecast, joined, rows
from vtwm.world.module import WorldModel
from vtwm.world.stream import Stream, as_array

STRIDE = 5
"""Steps between the windows that are written, unless another number is asked for."""


class Forecaster:
    def __init__(self, model: WorldModel, calibration: Calibration) -> None:
        self.model, self.calibration = model, calibration
        self._views: dict[str, Calibrated] = {}

    @property
    def layout(self) -> Layout:
        return self.model.layout

    def calibrated(self, view: str) -> Calibrated:
        if view not in self._views:
            self._views[view] = Calibrated(self.model, self.calibration, view)
        return self._views[view]

    def __call__(
        self,
        /,
        force: ArrayLike | None = None,
        actions: ArrayLike | None = None,
        proprio: ArrayLike | None = None,
        past_actions: ArrayLike | None = None,
        image: ArrayLike | None = None,
        **signals: ArrayLike,
    ) -> Forecast:
        """Forecast from the episode so far, oldest first.

        Args:
            force: (H, C) N.
            actions: (T, A) planned, or (K, T, A) for K plans. A model of data with no actions needs none.
            proprio: (H, P).
            past_actions: (H − 1, A), those between the observations. One observation needs none.
            image: (H, height, width, 3) uint8.
            signals: Any others, by name, (H, ...) each.
        """
        if unknown := signals.keys() - self.layout.signals.keys():
            raise InputError(
                f"the model has no signal {min(unknown)}; it has: {', '.join(self.layout.signals)}"
            )
        given = {"force": force, "proprio": proprio, "image": image, **signals, "action": past_actions}
        arrays = {name: as_array(name, values) for name, values in given.items() if values is not None}
        if not np.size(arrays.get("action", ())):
            arrays.pop("action", None)
            if (width := self.layout.width("action")) and all(x.shape[:1] == (1,) for x in arrays.values()):
                arrays["action"] = np.zeros((0, width))
        episode = Episode("so far", arrays=arrays)
        return self.after(episode, len(episode) - 1, actions)

    def after(self, episode: Episode, step: int, actions: ArrayLike | None = None) -> Forecast:
        """Forecast `actions` from observation `step` of an episode, using nothing later."""
        if not 0 <= step < len(episode):
            raise InputError(f"episode {episode.name} has no observation {step}")
        so_far = {name: values[: step + (name != "action")] for name, values in episode.arrays.items()}
        (stream := self.stream()).replay(Episode(episode.name, arrays=so_far))
        return stream.forecast(actions)

    def stream(self) -> Stream:
        """For a new episode."""
        return Stream(self)

    def picture(self, name: str, latents: ArrayLike, frame: ArrayLike) -> np.ndarray:
        """(T, H, W, 3) uint8, from an image's forecast `latents` (T, size) and its present `frame`."""
        if name not in dict(self.model.latents.named()):
            raise InputError(f"the model forecasts no image {name}")
        steps, now = as_array(name, latents), as_array(name, frame)
        if steps.shape[1:] != (images.SIZE,) or now.shape[2:] != (3,) or now.dtype != np.uint8:
            raise InputError(
                f"a picture of {name} needs latents (T, {images.SIZE}) and a uint8 frame (H, W, 3), "
                f"not {steps.shape} and {now.dtype} {now.shape}"
            )
        return self.model.latents[name].decode(torch.from_numpy(steps).float(), torch.from_numpy(now)).numpy()

    def trajectories(self, store: Store, names: Sequence[str]) -> Trajectories:
        """Every window of some episodes."""
        model = self.model
        model.check_layout(store.layout, store.root)
        other = model.senses.startswith("shuffled")
        shape = replace(model.network.window, horizon=model.horizon, future_frames=False, other=other)
        (sampler := model.sampler(shape)).scratch = None  # a forecaster may outlive the store at this path
        windows = Trajectories(store, list(names), sampler, memory_mb=256, device=model.device)
        if not windows.groups:
            raise InputError(
                f"{store.root}: no episode asked for has the {model.horizon + 1} observations of a window"
            )
        return windows

    def forecast_episodes(
        self, store: Store, names: Sequence[str], stride: int | None = None
    ) -> dict[str, np.ndarray]:
        """The arrays of `Forecast` for every `stride`-th window, with its `episode` name and `start`."""
        return self.scored(store, names, stride)[0]

    @torch.no_grad()
    def scored(
        self, store: Store, names: Sequence[str], stride: int | None = None
    ) -> tuple[dict[str, np.ndarray], dict[str, float]]:
        """`forecast_episodes`, and the metrics of a test split."""
        stride = math.lcm(STRIDE, self.calibration.stride) if stride is None else stride
        if stride < 1 or stride % self.calibration.stride:
            raise InputError(
                f"the stride must be a positive multiple of {self.calibration.stride}, as the bounds were "
                f"calibrated only for those starts; it is {stride}"
            )
        evaluation, parts = (
            ForecastEvaluation(self.model, self.calibration, recordings(store, names), stride),
            [],
        )
        for window in self.trajectories(store, names):
            new, forecast = evaluation.update(window)
            forecast.episode, forecast.start = new.episode.cpu().numpy(), new.start.cpu().numpy()
            parts.append(rows(forecast, forecast.start % stride == 0))
        arrays = vars(joined(parts))
        return arrays | {"episode": np.array(names)[arrays["episode"]]}, evaluation.compute()


def load(run: Run, network: str | None = None) -> Forecaster:
    """`network` is the `class_path` of a user's own, which is imported only if it is named here again."""
    model = load_module(WorldModel, run.best, network)
    stride = run.settings()["calibration"]["stride"] if run.version == 1 and run.config.is_file() else STRIDE
    return Forecaster(model, Calibration.load(run.calibration, digest(model), stride))
