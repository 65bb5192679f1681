"""Controllers for collecting data that shows what actions do, and what goes wrong."""

from collections.abc import Sequence

import numpy as np

from vtwm.control.base import Observation
from vtwm.tasks.lift import spec
from vtwm.tasks.lift.scripted import (
    TOUCH,
    Feedback,
    Script,
    ScriptController,
    mean_load,
    mean_normal,
    move_towards,
)


class Nudged(Feedback):
    """Force feedback that now and then gives way to a random gripper rate for a few steps.

    Under plain feedback the force stays put whatever the action was, so a model learns to ignore actions.
    """

    def follow(self, scripts: Sequence[Script]) -> None:
        super().follow(scripts)
        self.nudges = np.full((len(scripts), spec.STEPS, 2), np.nan)
        for nudges, script in zip(self.nudges, scripts, strict=True):
            rng, step = np.random.default_rng([script.seed, 3]), spec.CONTROL_START + 12
            while (step := step + int(rng.integers(8, 24))) < spec.CONTROL_END:
                nudges[step : step + rng.integers(3, 8)] = rng.uniform(-1, 1, 2) * [0.08, 0.15]
        self.nudges = self.scripts[0].held(self.nudges.swapaxes(0, 1)) * [1, self.loop.softening]

    def step(self, observation: Observation) -> np.ndarray:
        command, nudge = super().step(observation), self.nudges[observation.step]
        # The vertical command keeps following the script.
        return np.where(np.isnan(nudge), command, nudge + command * [1, 0])


class Explore(ScriptController):
    """Force feedback towards a random, changing target, with random lifts and noisy actions.

    It acts on touch and its own random numbers alone. Were it told mass or friction, a model would learn
    to read them from its actions, and then mispredict any other controller.
    """

    def follow(self, scripts: Sequence[Script]) -> None:
        super().follow(scripts)
        plans = [_plan(script) for script in self.scripts]
        self.plan = {name: np.stack([plan[name] for plan in plans]) for name in plans[0]}

    def reset(self, batch_size: int) -> None:
        self.load, self.catch = np.zeros((2, batch_size))

    def step(self, observation: Observation) -> np.ndarray:
        now = {name: values[:, observation.step] for name, values in self.plan.items()}
        load, normal = mean_load(observation), mean_normal(observation)
        # Some episodes squeeze when the load falls, so that the data also show slips being stopped.
        falling = (load < 0.9 * self.load) & (load > normal / 4)
        self.load, self.catch = (
            load,
            np.where(falling, now["catch"] * normal, 0.93**self.loop.tick * self.catch),
        )
        target = np.max([now["floor"], now["ratio"] * load, self.catch], axis=0)
        rate = np.clip(
            self.loop.softening * now["gain"] * (np.minimum(target, now["ceiling"]) - normal), -0.4, 0.6
        )
        rate = np.where(observation.force[:, spec.NORMALS].min(axis=1) > TOUCH, rate, now["closing"])
        vertical = move_towards(now["height"], observation.proprio[:, spec.HAND_Z])
        return np.stack(
            [vertical + now["vertical_noise"], rate + self.loop.softening * now["rate_noise"]], axis=1
        )


def _plan(script: Script) -> dict[str, np.ndarray]:
    """One episode's settings, each (steps,)."""
    rng = np.random.default_rng([script.seed, 1])
    t = np.arange(spec.STEPS)

    def log_uniform(low: float, high: float) -> float:
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    def noise(largest: float) -> np.ndarray:
        hold = rng.integers(1, 5)
        return rng.normal(size=spec.STEPS)[t // hold] * largest * rng.choice([0, 0, 0.1, 0.3, 1])

    closing = log_uniform(0.2, 0.7)
    # Fingers need about 6 / closing steps to reach an object; some lifts begin before they do.
    start = spec.CONTROL_START + 6 / closing + rng.uniform(-1, 12)
    probe_end = start + rng.choice([1, rng.uniform(4, 16)])
    knots = [start, probe_end, probe_end + rng.uniform(14, 40)]
    height = np.interp(t, knots, [0, script.probe, script.lift])
    if rng.random() < 0.5:
        height = script.lift * (1 - np.cos(np.pi * height / script.lift)) / 2
    height += rng.choice([0, rng.uniform(-0.003, 0.005)])

    # An object slips where grip ÷ load falls under 1 / friction, which lies between 1 and 4.
    scale = np.ones(spec.STEPS)
    for _ in range(rng.integers(3)):
        begin, length = rng.integers(int(start) + 5, spec.CONTROL_END), int(rng.integers(3, 30))
        ramp = np.clip((t - begin + 1) / rng.choice([1, length]), 0, 1)
        lasting = t < begin + length if rng.random() < 0.6 else True
        scale *= log_uniform(0.4, 1.8) ** (ramp * lasting)
    constant_force = rng.random() < 0.3
    floor = scale * (log_uniform(1.0, 8.5) if constant_force else log_uniform(0.3, 2.0))
    # Most episodes lift off with a firm grip and then ease it, which takes heavy objects to their limit too.
    easing = np.maximum(t - probe_end - rng.uniform(0, 12), 0) * log_uniform(0.02, 0.25)
    firm = rng.uniform(3.0, 7.0) * np.exp(-easing) * (rng.random() < 0.7)
    plan = {
        "floor": np.maximum(floor, firm),
        "ratio": scale * (0.0 if constant_force else log_uniform(1.4, 5.0)),
        "ceiling": rng.uniform(6.0, 9.5),
        "catch": rng.choice([0, rng.uniform(1.2, 2.2)]),
        "gain": log_uniform(0.07, 0.22),
        "closing": closing,
        "height": script.grasp_point[2] + height,
        "vertical_noise": noise(0.15),
        "rate_noise": noise(0.1),
    }
    return {name: script.held(np.broadcast_to(values, spec.STEPS)) for name, values in plan.items()}
