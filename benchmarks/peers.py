"""Other people's forecasters, set up to read an episode store's signals. `forecasters.py` scores them.

Each takes training episodes, the signals to forecast (of one shape and unit) and a seed, and returns a
`Forecaster`. Their settings were chosen on held-out training episodes.
"""

from collections.abc import Callable, Sequence

import numpy as np

Observed = dict[str, np.ndarray]
"""An episode's observed signals, (T, ...) each."""
Forecaster = Callable[[Sequence[Observed], Sequence[np.ndarray]], np.ndarray]
"""From episodes and each one's window starts to the signals' changes, (windows, HORIZON, channels)."""

HORIZON = 5
LAGS = (1, 2, 3, 4, 5, 7, 10, 14, 24)
ROBOT_LAGS = (1, 3, 7)
"""For the signals beside a taxel grid, where more lags made the trees slower and no better."""
TREE_ROWS = 250_000
NHITS_HISTORY = 25
NHITS_STEPS = 4000
CHRONOS_HISTORY = 64
"""Longer ones were slower and no better."""


def flat(episode: Observed, signals: Sequence[str]) -> np.ndarray:
    """(T, channels)."""
    return np.concatenate([episode[name].reshape(len(episode[name]), -1) for name in signals], axis=1)


def starts(length: int, stride: int) -> np.ndarray:
    return np.arange(0, length - HORIZON, stride)


class Sensors:
    """Windows of signals as samples for one model: a vector is one sensor, and a grid has one for each taxel.

    A sensor's columns are its own axes, then each grid's mean taxel, then all other signals. Taxels count
    from the episode's first reading, as each has its own offset. Sample i is window i // count of sensor
    i % count. The first observation repeats to fill the history.
    """

    def __init__(
        self, episodes: Sequence[Observed], signals: Sequence[str], at: Sequence[np.ndarray] | None = None
    ) -> None:
        shape = episodes[0][signals[0]].shape[1:]
        self.grid, self.axes = len(shape) > 1, shape[-1]
        self.touch = self.axes * (1 + self.grid * len(signals))
        """How many of the columns come from `signals`."""
        past = max(*LAGS, NHITS_HISTORY)
        tracks = [self._tracks(episode, signals) for episode in episodes]
        at = at or [starts(track.shape[1], 1) for track in tracks]
        first = np.cumsum([past, *(track.shape[1] + past for track in tracks[:-1])])
        self.rows = np.concatenate([row + own for row, own in zip(first, at, strict=True)])
        self.values = np.concatenate([np.pad(x, ((0, 0), (past, 0), (0, 0)), "edge") for x in tracks], axis=1)
        self.count = len(self.values)

    def _tracks(self, episode: Observed, signals: Sequence[str]) -> np.ndarray:
        """(sensors, T, columns)."""
        tracks = []
        for name in signals:
            others = [other for other in episode if other != name]
            own, beside = episode[name].reshape(len(episode[name]), -1, self.axes), []
            if self.grid:
                own = own - own[0]
                for grid in (name, *(other for other in others if other in signals)):
                    beside.append((episode[grid] - episode[grid][0]).reshape(own.shape).mean(axis=1))
                others = [other for other in others if other not in signals]
            beside += [flat(episode, [other]) for other in others]
            tracks += [np.concatenate([sensor, *beside], axis=1) for sensor in own.swapaxes(0, 1)]
        return np.stack(tracks)

    def __len__(self) -> int:
        return len(self.rows) * self.count

    def at(self, samples: np.ndarray, offsets: Sequence[int] | np.ndarray) -> np.ndarray:
        """(samples, offsets, columns), at so many steps after each window's start."""
        window, sensor = np.divmod(samples[:, None], self.count)
        return self.values[sensor, self.rows[window] + offsets]

    def changes(self, samples: np.ndarray) -> np.ndarray:
        """What there is to forecast, (samples, HORIZON, axes)."""
        future = self.at(samples, np.arange(HORIZON + 1))[..., : self.axes]
        return future[:, 1:] - future[:, :1]

    def forecast(self, predict: Callable[["Sensors", np.ndarray], np.ndarray]) -> np.ndarray:
        """A `Forecaster`'s result, from a model that gives what `changes` does."""
        batches = np.array_split(np.arange(len(self)), len(self) // 8192 + 1)
        changes = np.concatenate([predict(self, samples) for samples in batches])
        by_window = changes.reshape(-1, self.count, HORIZON, self.axes).swapaxes(1, 2)
        return by_window.reshape(len(self.rows), HORIZON, -1)


def lightgbm(episodes: Sequence[Observed], signals: Sequence[str], seed: int) -> Forecaster:
    """One L1 model of 200 trees for each axis and horizon."""
    import lightgbm as lgb

    train = Sensors(episodes, signals)
    samples = np.sort(np.random.default_rng(seed).permutation(len(train))[:TREE_ROWS])
    settings = {"objective": "l1", "max_bin": 63, "feature_fraction": 0.5, "seed": seed, "verbose": -1}
    if train.grid:
        settings |= {"feature_fraction": 0.3, "min_data_in_leaf": 100}
    data = lgb.Dataset(tree_features(train, samples), params=settings).construct()
    targets = train.changes(samples).reshape(len(samples), -1).T.copy()
    models = [lgb.train(settings, data.set_label(target), 200) for target in targets]

    def predict(sensors: Sensors, samples: np.ndarray) -> np.ndarray:
        features = tree_features(sensors, samples)
        return np.stack([model.predict(features) for model in models], axis=1)

    return lambda episodes, at: Sensors(episodes, signals, at).forecast(predict)


def tree_features(sensors: Sensors, samples: np.ndarray) -> np.ndarray:
    now = sensors.at(samples, [0])
    moved = now - sensors.at(samples, np.negative(LAGS))
    parts = [now, moved]
    if sensors.grid:
        recent = sensors.at(samples, np.arange(-16, 1))[..., : sensors.touch]
        robot = moved[:, np.isin(LAGS, ROBOT_LAGS), sensors.touch :]
        parts = [now, moved[..., : sensors.touch], robot, np.abs(np.diff(recent, axis=1)).mean(axis=1)]
    if sensors.count > 1:
        parts.append(samples % sensors.count)
    return np.concatenate([part.reshape(len(samples), -1) for part in parts], axis=1, dtype=np.float32)


def nhits(
    episodes: Sequence[Observed], signals: Sequence[str], seed: int, regularise: bool = False
) -> Forecaster:
    """neuralforecast's NHITS network: one for all channels, with all other columns as covariates.

    The library's own `fit` scales each window by its spread, which hides the levels and weights the loss
    towards quiet windows. So windows are scaled here, and the loss is the error that is scored.
    """
    import torch
    from neuralforecast.models import NHITS

    train, rng = Sensors(episodes, signals), np.random.default_rng(seed)
    some = train.at(rng.integers(len(train), size=20_000), [0, HORIZON])
    mean, spread = some[:, 0].mean(axis=0), some[:, 0].std(axis=0) + 1e-9
    step = np.abs(some[:, 1] - some[:, 0]).mean(axis=0) + 1e-9
    unit = float(step[: train.axes].mean())
    network = NHITS(
        HORIZON,
        NHITS_HISTORY,
        hist_exog_list=[f"change{i}" for i in range(len(step))],
        stat_exog_list=[f"level{i}" for i in range(len(step) + train.axes + train.count)],
        random_seed=seed,
        mlp_units=[[256, 256]] * 2,
        n_pool_kernel_size=[4, 2, 1],
        n_freq_downsample=[2, 1, 1],
        pooling_mode="AvgPool1d",
        dropout_prob_theta=0.1 if regularise else 0.0,
    )

    def run(sensors: Sensors, samples: np.ndarray, axis: np.ndarray) -> torch.Tensor:
        """The change of one axis of each sample, (samples, HORIZON), in `unit`s."""
        history = sensors.at(samples, np.arange(1 - NHITS_HISTORY, 1))
        moved = torch.from_numpy((history - history[:, -1:]) / step).asinh()
        which = np.eye(sensors.axes)[axis], np.eye(sensors.count)[samples % sensors.count]
        static = np.concatenate([(history[:, -1] - mean) / spread, *which], axis=1, dtype=np.float32)
        own = moved[np.arange(len(samples)), :, axis, None]
        batch = {"insample_y": own, "insample_mask": torch.ones_like(own), "futr_exog": None}
        with torch.autocast("cpu", torch.bfloat16):
            return network(batch | {"hist_exog": moved, "stat_exog": torch.from_numpy(static)})[..., 0]

    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.3 if regularise else 0.1, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, total_steps=NHITS_STEPS, pct_start=0.1)
    for _ in range(NHITS_STEPS):
        samples, axis = rng.integers(len(train), size=256), rng.integers(train.axes, size=256)
        target = torch.from_numpy(train.changes(samples)[np.arange(256), :, axis] / unit)
        optimizer.zero_grad()
        (run(train, samples, axis) - target).abs().mean().backward()
        optimizer.step()
        schedule.step()
    network.eval()

    @torch.inference_mode()
    def predict(sensors: Sensors, samples: np.ndarray) -> np.ndarray:
        axes = [run(sensors, samples, np.full(len(samples), axis)) for axis in range(sensors.axes)]
        return unit * torch.stack(axes, dim=2).numpy()

    return lambda episodes, at: Sensors(episodes, signals, at).forecast(predict)


def chronos(episodes: Sequence[Observed], signals: Sequence[str], seed: int) -> Forecaster:
    """Chronos-2's median, zero-shot, with all channels of all signals as one multivariate series."""
    import torch
    from chronos import Chronos2Pipeline

    pipeline = Chronos2Pipeline.from_pretrained("amazon/chronos-2", dtype=torch.bfloat16)

    def forecast(episodes: Sequence[Observed], at: Sequence[np.ndarray]) -> np.ndarray:
        changes = []
        for episode, own in zip(episodes, at, strict=True):
            series = flat(episode, [*signals, *(name for name in episode if name not in signals)]).T
            # Relative to the present, as bfloat16 would round raw counts to hundreds.
            pasts = [series[:, max(now + 1 - CHRONOS_HISTORY, 0) : now + 1] - series[:, [now]] for now in own]
            if pasts:
                _, medians = pipeline.predict_quantiles(pasts, HORIZON, [0.5], batch_size=96)
                changes.append(torch.stack(medians).numpy()[:, : flat(episode, signals).shape[1]])
        return np.concatenate(changes).swapaxes(1, 2)

    return forecast


PEERS = {"lightgbm": lightgbm, "nhits": nhits, "chronos": chronos}
