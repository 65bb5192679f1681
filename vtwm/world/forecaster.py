"""A trained, calibrated world model, as `vtwm.load` returns it."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from vtwm.calibration import Calibration
from vtwm.datamodules.batches import Batches, Pack
from vtwm.datamodules.samples import HORIZON, History
from vtwm.datamodules.windows import WindowCutter
from vtwm.episodes.schema import Episode, Layout
from vtwm.episodes.store import Store
from vtwm.errors import InputError
from vtwm.runs import Run
from vtwm.runs.checkpoints import digest, load_module
from vtwm.stats import conformal
from vtwm.world.module import BLIND, WorldModel

MAX_STEPS = 1000


@dataclass
class Forecast:
    """What follows each of T actions. For a split, every array has a leading axis of windows."""

    force: np.ndarray
    """(T, C) N"""
    peak: np.ndarray
    """(T, fingers) N"""
    peak_upper: np.ndarray
    """(T, fingers) N. Infinite after the five calibrated steps."""
    height: np.ndarray
    """(T,) m. NaN if the model was trained with no height."""
    height_margin: np.ndarray
    """(T,) m, either side of `height`."""
    slip: np.ndarray
    """(T,) the probability that the object slides in the hand. NaN if the model never learned it."""
    drop: np.ndarray
    """(T,) the probability that it has been dropped, likewise."""
    familiarity: np.ndarray
    """A p-value: how like the calibration episodes the observed state is."""
    trusted: np.ndarray
    """False where `familiarity` is at most α/2, which happens in α/2 of episodes like the calibration's."""


class Forecaster:
    def __init__(self, model: WorldModel, calibration: Calibration) -> None:
        self.model, self.calibration = model, calibration

    @property
    def layout(self) -> Layout:
        return self.model.layout

    def __call__(
        self,
        force: ArrayLike,
        actions: ArrayLike | None = None,
        proprio: ArrayLike | None = None,
        past_actions: ArrayLike | None = None,
        image: ArrayLike | None = None,
    ) -> Forecast:
        """Forecast from the episode so far, oldest first.

        Args:
            force: (H, C) N.
            actions: (T, A) planned. A model of data with no actions forecasts five steps.
            proprio: (H, P).
            past_actions: (H − 1, A), those between the observations. One observation needs none.
            image: (H, height, width, 3) uint8.
        """
        given = {"force": force, "proprio": proprio, "action": past_actions, "image": image}
        signals: dict[str, Any] = {s: _array(s, values) for s, values in given.items() if values is not None}
        if signals["force"].shape[:1] == (1,) and not np.size(signals.get("action", ())):
            signals["action"] = np.zeros((0, width)) if (width := self.layout.width("action")) else None
        episode = Episode("so far", **signals)
        return self.after(episode, len(episode) - 1, actions)

    def after(self, episode: Episode, step: int, actions: ArrayLike | None) -> Forecast:
        """Forecast `actions` (T, A) from observation `step` of an episode, using nothing later."""
        if not 0 <= step < len(episode):
            raise InputError(f"episode {episode.name} has no observation {step}")
        # One more than the history, for the action that led to its oldest observation.
        first = max(step - max(self.model.window.lags) - 1, 0)
        seen = {
            s: values[first : step + (s != "action")]
            for s, values in episode.signals().items()
            if s in ("force", "action", "proprio", "image")
        }
        episode = Episode(episode.name, arrays=seen)
        history = self.histories([episode], len(episode) - 1)
        width = self.layout.width("action")
        planned = np.zeros((HORIZON, 0)) if actions is None else _array("actions", actions)
        if (
            planned.ndim != 2
            or planned.dtype.kind not in "biuf"
            or planned.shape[1] != width
            or not 0 < len(planned) <= MAX_STEPS
            or not np.isfinite(planned).all()
        ):
            found = "missing" if actions is None else planned.shape
            raise InputError(
                f"actions must be finite numbers, (1 to {MAX_STEPS}, {width}); these are {found}"
            )
        forecast = self.predict(history, torch.from_numpy(planned).float()[None])
        return Forecast(*(getattr(forecast, field.name)[0] for field in fields(forecast)))

    def histories(self, episodes: Sequence[Episode], step: int) -> History:
        """What the model reads of each episode at observation `step`."""
        shapes = {signal: values.shape[1:] for signal, values in episodes[0].signals().items()}
        self.model.check_layout(layout := Layout.of(shapes, self.layout.normals), "this call")
        cutter = self._cutter(layout)
        pack = Pack.of([cutter.prepare(episode) for episode in episodes])
        return cutter.cut(pack, pack.ids, torch.full_like(pack.ids, step), pack.ids).history

    @torch.inference_mode()
    def predict(self, history: History, actions: torch.Tensor) -> Forecast:
        """Forecasts for a batch of histories and `actions` (B, T, A)."""
        view = BLIND if self.model.camera and history.image is None else ""
        predicted, novelty = self.model(history, actions), self.model.unfamiliarity(history)
        missing = np.full(actions.shape[:2], np.nan, np.float32)

        def margin(name: str, scale: torch.Tensor) -> np.ndarray:
            values = self.calibration.margin(name + view) * scale.numpy()
            values[:, HORIZON:] = np.inf
            return values

        def risk(signal: str) -> np.ndarray:
            logits = getattr(predicted, signal)
            return (
                missing
                if logits is None or signal not in self.layout.shapes
                else logits[..., 0].sigmoid().numpy()
            )

        has_height = "height" in self.calibration.scores
        familiarity = conformal.p_values(np.array(self.calibration.scores["novelty"]), novelty.numpy())
        return Forecast(
            force=predicted.force.numpy(),
            peak=predicted.peak.numpy(),
            peak_upper=predicted.peak.numpy() + margin("peak", predicted.peak_scale),
            height=predicted.height[..., 0].numpy() if has_height else missing,
            height_margin=margin("height", predicted.height_scale)[..., 0] if has_height else missing,
            slip=risk("slip"),
            drop=risk("dropped"),
            familiarity=familiarity,
            trusted=familiarity > self.calibration.alpha * self.calibration.shares["novelty"],
        )

    def windows(self, store: Store, names: Sequence[str]) -> Batches:
        """The windows of some episodes that start at observations 0, 5, 10, …"""
        self.model.check_layout(store.layout, store.root)
        return Batches(store, names, self._cutter(store.layout), batch_size=512, memory_mb=256)

    def forecast_episodes(self, store: Store, names: Sequence[str]) -> dict[str, np.ndarray]:
        """The fields of `Forecast` for each window, with its `episode` name and `start`."""
        parts = []
        for window in self.windows(store, names):
            sensed = self.model.sensed(window)
            where = {"episode": window.episode.numpy(), "start": window.start.numpy()}
            parts.append(where | vars(self.predict(sensed.history, sensed.actions)))
        if not parts:
            raise InputError(
                f"{store.root}: no episode asked for has the {HORIZON + 1} observations of a window"
            )
        arrays = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return arrays | {"episode": np.array(names)[arrays["episode"]]}

    def _cutter(self, layout: Layout) -> WindowCutter:
        frames = self.model.window.frames * ("image" in layout.shapes)
        shape = replace(self.model.window, frames=frames, horizon=HORIZON, future_frames=False)
        return WindowCutter(self.layout, shape, stride=HORIZON)


def _array(name: str, values: ArrayLike) -> np.ndarray:
    try:
        return np.array(values)
    except ValueError:
        raise InputError(f"the rows of {name} differ in length") from None


def load(run: Run) -> Forecaster:
    model = load_module(WorldModel, run.best)
    return Forecaster(model, Calibration.load(run.calibration, digest(model)))
