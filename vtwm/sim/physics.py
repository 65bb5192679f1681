"""A batch of MuJoCo scenes, one for each episode, stepped by `mujoco.batch`."""

import ctypes
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import mujoco
import numpy as np
from mujoco.batch import Batch

from vtwm.errors import InputError
from vtwm.sim.base import SimulatorError


class Physics:
    """Each episode depends on its scene and its controls alone, not on the batch or the threads."""

    def __init__(
        self, scenes: Sequence[str], conditions: Sequence[Any], rate_hz: float, threads: int
    ) -> None:
        """`scenes` are MJCF texts with the same bodies, joints and sensors."""
        _stop_profiler()
        try:
            # Compiled for each episode, a model needs no mending of bounds and constants. It takes 1 ms.
            self.models = [mujoco.MjModel.from_xml_string(scene) for scene in scenes]
        except ValueError as error:
            raise InputError(f"the task's scene is not valid MJCF: {error}") from None
        timestep = self.models[0].opt.timestep
        self.conditions, self.substeps = conditions, round(1 / (rate_hz * timestep))
        if abs(self.substeps * timestep * rate_hz - 1) > 1e-6:
            raise InputError(
                f"an action at {rate_hz:g} Hz is no whole number of {timestep:g} s physics steps"
            )
        self.batch = Batch(self.models[0], len(scenes), threads)
        self.batch.set_models(self.models)
        self.batch.reset()
        self.qpos, self.qvel, self.ctrl = (self.batch.bind(name) for name in ("qpos", "qvel", "ctrl"))
        """(B, ...) as in `MjData`. Writing to them changes the simulations."""
        self.readings = np.zeros((len(scenes), 1, self.models[0].nsensordata))
        """(B, physics steps, channels) of all the scene's sensors during the last action; zero before any."""
        self.memory: dict[str, Any] = {}
        """For a task to keep things in during these episodes."""

    def advance(self) -> None:
        """Run for one action."""
        self.readings = self.batch.rollout(self.substeps, record=("sensordata",))["sensordata"]
        if self.batch.warning.any():
            failed = self.conditions[int(self.batch.warning.any(axis=(1, 2)).argmax())]
            raise SimulatorError(f"the physics of {failed.domain} episode {failed.seed} became unstable")

    def sensor(self, name: str) -> np.ndarray:
        """(B, physics steps, channels): one sensor's `readings`."""
        sensor = self.models[0].sensor(name)
        return self.readings[:, :, sensor.adr[0] : sensor.adr[0] + sensor.dim[0]]

    def values(self, name: str) -> np.ndarray:
        """(B, ...) one value of every condition."""
        if name not in self.memory:
            self.memory[name] = np.array([getattr(each, name) for each in self.conditions])
        return self.memory[name]


def _stop_profiler() -> None:
    """The Python bindings time every stage of a step, which costs a fifth of a step this small.

    They can replace MuJoCo's timer but not remove it, so clear the C variable where it can be found.
    `mujoco.set_mjcb_time(None)` brings the default back.
    """
    if mujoco.get_mjcb_time() is None:
        with suppress(OSError, ValueError, AttributeError):
            ctypes.c_void_p.in_dll(ctypes.CDLL(mujoco._functions.__file__), "mjcb_time").value = None
