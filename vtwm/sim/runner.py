"""The one episode runner: any controller on any simulator, for collection and evaluation alike."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vtwm.control import task
from vtwm.control.base import Controller, Observation
from vtwm.control.scripted import ScriptController, move_towards
from vtwm.episodes.schema import Episode
from vtwm.errors import InputError
from vtwm.sim import signals
from vtwm.sim.base import Simulator, State
from vtwm.sim.builtin import Builtin
from vtwm.sim.camera import Camera
from vtwm.sim.conditions import Condition
from vtwm.sim.touch_errors import TouchErrors

CAMERA = Camera()


@dataclass(frozen=True)
class Trace:
    """All that happened in one episode, the object's pose included."""

    condition: Condition
    states: State
    """Each array has a row for each of the 151 observations."""
    actions: np.ndarray
    """(150, 7)"""

    def frames(self, camera: Camera, steps: slice = slice(None)) -> np.ndarray:
        proprio = self.states.proprio[steps]
        return camera.render([self.condition] * len(proprio), proprio, self.states.object_pose[steps])

    def episode(self, camera: bool = False, **tags: Any) -> Episode:
        condition, states = self.condition, self.states
        return Episode(
            episode_name(condition),
            force=states.force,
            action=self.actions,
            proprio=states.proprio,
            image=self.frames(CAMERA) if camera else None,
            peak=states.peak,
            arrays=signals.targets(condition, states),
            tags=condition.tags() | tags,
        )


def episode_name(condition: Condition) -> str:
    return f"{condition.domain}_{condition.seed}"


def run(
    controller: Controller,
    conditions: Sequence[Condition],
    simulator: Simulator | None = None,
    lowering: str = "hold",
    camera: bool = False,
    **tags: Any,
) -> list[Episode]:
    """One episode for each condition, by default on the built-in simulator. `camera` records images."""
    simulator = simulator or Builtin()
    tags = {"controller": type(controller).__name__, "simulator": simulator.name, "lowering": lowering} | tags
    return [trace.episode(camera, **tags) for trace in traces(controller, conditions, simulator, lowering)]


def traces(
    controller: Controller,
    conditions: Sequence[Condition],
    simulator: Simulator,
    lowering: str = "hold",
    errors: TouchErrors | None = None,
) -> Iterator[Trace]:
    """Run a batch at a time. `errors` spoil the touch that the controller sees, not what is recorded."""
    if lowering not in task.LOWERINGS:
        raise InputError(f"lowering must be {' or '.join(task.LOWERINGS)}, not {lowering!r}")
    for first in range(0, len(conditions), simulator.batch_size):
        batch = conditions[first : first + simulator.batch_size]
        states, actions = _execute(controller, batch, simulator, lowering, errors or TouchErrors())
        for index, condition in enumerate(batch):
            yield Trace(condition, State(*(values[index] for values in states)), actions[index])


def _execute(
    controller: Controller,
    conditions: Sequence[Condition],
    simulator: Simulator,
    lowering: str,
    errors: TouchErrors,
) -> tuple[State, np.ndarray]:
    scripts = [condition.script() for condition in conditions]
    targets = np.stack([script.targets for script in scripts])
    rates = np.stack([script.rates for script in scripts])
    if lowering == "hold":
        rates[:, task.CONTROL_END :] = 0
    if isinstance(controller, ScriptController):
        controller.follow(scripts)
    controller.reset(len(conditions))
    sense = errors.sensor([condition.seed for condition in conditions])

    states = [simulator.reset(conditions)]
    # Actions are float32 before they are executed, so that a stored episode replays exactly.
    actions = [np.zeros((len(conditions), task.ACTION_SIZE), np.float32)]
    for step in range(task.STEPS):
        state = states[-1]
        image = (
            CAMERA.render(conditions, state.proprio, state.object_pose) if controller.needs_camera else None
        )
        proprio = state.proprio.astype(np.float32)
        command = controller.step(Observation(sense(state.force), proprio, image, actions[-1].copy(), step))
        action = np.zeros_like(actions[-1])
        if task.CONTROL_START <= step < task.CONTROL_END:
            action[:, task.COMMAND] = _checked(command, len(conditions), step)
        else:
            action[:, :3] = move_towards(targets[:, step], state.proprio[:, :3])
            action[:, 6] = rates[:, step]
        actions.append(action)
        states.append(simulator.step(action))
    return State.stack(states), np.stack(actions[1:], axis=1)


def _checked(command: np.ndarray, size: int, step: int) -> np.ndarray:
    if np.shape(command) != (size, 2):
        raise InputError(f"the controller's command at step {step} is {np.shape(command)}, not {(size, 2)}")
    if not np.isfinite(command).all():
        raise InputError(f"the controller's command at step {step} is not finite")
    return np.clip(command, -1, 1)
