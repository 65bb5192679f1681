"""A controller for collecting data that shows what goes wrong: slips, drops and hard squeezes."""

from collections.abc import Sequence

import numpy as np

from vtwm.control import task
from vtwm.control.base import Observation
from vtwm.control.scripted import Script, ScriptController, mean_normal, move_towards


class Explore(ScriptController):
    """Force feedback towards a random, changing target, with random lifts and noisy actions.

    It acts on touch and its own random numbers alone. Were it told mass or friction, a model would learn
    to read them from its actions, and then mispredict any other controller.
    """

    def follow(self, scripts: Sequence[Script]) -> None:
        plans = [_plan(script) for script in scripts]
        self.plan = {name: np.stack([plan[name] for plan in plans]) for name in plans[0]}

    def step(self, observation: Observation) -> np.ndarray:
        now = {name: values[:, observation.step] for name, values in self.plan.items()}
        load = np.maximum(observation.force[:, task.SHEARS_UP].mean(axis=1), 0)
        target = np.minimum(np.maximum(now["floor"], now["ratio"] * load), 9.5)
        touching = observation.force[:, task.NORMALS].min(axis=1) > 0.05
        rate = np.clip(now["gain"] * (target - mean_normal(observation)), -0.4, 0.6)
        rate = np.where(touching, rate, now["closing"])
        vertical = move_towards(now["height"], observation.proprio[:, task.HAND_Z])
        return np.stack([vertical + now["vertical_noise"], rate + now["rate_noise"]], axis=1)


def _plan(script: Script) -> dict[str, np.ndarray]:
    """One episode's settings, each (150,)."""
    rng = np.random.default_rng([script.seed, 1])
    t = np.arange(task.STEPS)

    def log_uniform(low: float, high: float) -> float:
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    def noise(largest: float) -> np.ndarray:
        hold = rng.integers(1, 5)
        return rng.normal(size=task.STEPS)[t // hold] * largest * rng.choice([0, 0.1, 0.3, 1])

    closing = rng.uniform(0.25, 0.8)
    # Fingers need about 6 / closing steps to reach an object; some lifts begin before they do.
    start = task.CONTROL_START + 6 / closing + rng.uniform(-1, 14)
    probe_end = start + rng.choice([1, rng.uniform(4, 20)])
    knots = [start, probe_end, probe_end + rng.uniform(12, 40)]
    height = np.interp(t, knots, [0, script.probe, script.lift])

    # An object slips where grip ÷ load falls under 1 / friction, which lies between 1 and 4.
    scale = np.ones(task.STEPS)
    for _ in range(rng.integers(4)):
        begin, length = rng.integers(start + 5, task.CONTROL_END), rng.integers(3, 30)
        ramp = np.clip((t - begin + 1) / rng.choice([1, length]), 0, 1)
        lasting = t < begin + length if rng.random() < 0.6 else True
        scale *= log_uniform(0.35, 1.8) ** (ramp * lasting)
    constant_force = rng.random() < 0.3
    plan = {
        "floor": scale * (log_uniform(1.0, 8.5) if constant_force else log_uniform(0.5, 4.0)),
        "ratio": scale * (0.0 if constant_force else log_uniform(1.3, 5.0)),
        "gain": log_uniform(0.05, 0.2),
        "closing": closing,
        "height": script.grasp_point[2] + height,
        "vertical_noise": noise(0.15),
        "rate_noise": noise(0.1),
    }
    return {name: np.broadcast_to(values, task.STEPS) for name, values in plan.items()}
