"""The study's action-effect test: does a model know what different actions would do from one state?"""

from contextlib import closing

import numpy as np

from vtwm.datamodules.samples import HORIZON
from vtwm.envs.runner import run
from vtwm.errors import InputError
from vtwm.results import Results, Table
from vtwm.tasks.lift import spec
from vtwm.tasks.lift.builtin import Builtin
from vtwm.tasks.lift.conditions import LiftCondition, conditions
from vtwm.tasks.lift.scripted import Feedback
from vtwm.tasks.lift.task import Lift
from vtwm.world.forecaster import Forecaster

BRANCH_STEPS = (44, 78, 112)


def action_effects(forecaster: Forecaster, domain: str = "id", episodes: int = 12, seed: int = 0) -> Results:
    """Branch force feedback's episodes into nine held actions, and compare the changes in peak force.

    The error is that of each branch's difference from the centre action's. Persistence predicts none.
    """
    spec.require_standard(forecaster.layout, "the action-effect test")
    if forecaster.layout.rate_hz not in (None, Lift.rate_hz):
        raise InputError(f"the action-effect test is at {Lift.rate_hz:g} Hz, and the model is not")
    chosen = conditions(domain, episodes, "evaluation", seed)
    with closing(Builtin()) as simulator:
        size = simulator.batch_size
        sums = sum(_branch(forecaster, chosen[i : i + size], simulator) for i in range(0, episodes, size))
    misses, effects = np.divide(sums, episodes).T.tolist()
    names = [*map(str, BRANCH_STEPS), "all"]
    misses, effects = [*misses, float(np.mean(misses))], [*effects, float(np.mean(effects))]
    rows = [
        [name, miss, effect, miss / effect if effect else None]
        for name, miss, effect in zip(names, misses, effects, strict=True)
    ]
    title = f"Action-effect error in N, on {episodes} `{domain}` episodes of the built-in simulator"
    return Results(
        {"action_effect/mae": misses[-1], "action_effect/mae_persistence": effects[-1]},
        {"action_effects": Table(title, ["after step", "model", "persistence", "ratio"], rows)},
        task=Lift.name,
    )


def _branch(forecaster: Forecaster, chosen: list[LiftCondition], simulator: Builtin) -> np.ndarray:
    """(branch steps, 2) N: the model's error and the true effect, summed over the episodes."""
    offsets = np.zeros((len(spec.OFFSETS), spec.ACTION_SIZE), np.float32)
    offsets[:, spec.COMMAND] = spec.OFFSETS
    recorded = run(Lift(), Feedback(), chosen, camera=forecaster.model.camera)
    actions = np.stack([np.asarray(episode.action) for episode in recorded], axis=1)
    simulator.reset(chosen)
    sums = []
    for step in range(max(BRANCH_STEPS) + 1):
        if step in BRANCH_STEPS:
            state, executed = simulator.snapshot(), []
            branches = np.clip(actions[step] + offsets[:, None], -1, 1)
            for action in branches:
                executed.append(np.stack([simulator.step(action).peak for _ in range(HORIZON)], axis=1))
                simulator.restore(state)
            plans = branches[:, :, None].repeat(HORIZON, axis=2)
            forecasts = [forecaster.after(each, step, plans[:, i]) for i, each in enumerate(recorded)]
            predicted = [*np.stack([forecast.peak for forecast in forecasts], axis=1)]
            true, guessed = (np.array(peaks[1:]) - peaks[0] for peaks in (executed, predicted))
            sums.append([np.abs(guessed - true).mean(), np.abs(true).mean()])
        simulator.step(actions[step])
    return len(chosen) * np.array(sums)
