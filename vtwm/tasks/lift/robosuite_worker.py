"""The study's task on robosuite, one episode at a time: a JSON request a line in, a JSON state a line out.

This runs under robosuite's own interpreter, and so imports nothing from vtwm.
"""

import json
import os
import sys
from typing import Any

import mujoco
import numpy as np
from robosuite.environments.manipulation.lift import Lift
from robosuite.models.grippers.panda_gripper import PandaGripper

PREFIX = "gripper0_right_"
PROPRIO = ("robot0_eef_pos", "robot0_eef_quat", "robot0_gripper_qpos")


def continuous_rate(gripper: PandaGripper, action: np.ndarray) -> np.ndarray:
    """robosuite's gripper keeps only the action's sign; the study's takes it as a rate."""
    change = np.array([-1.0, 1.0]) * gripper.speed * action
    gripper.current_action = np.clip(gripper.current_action + change, -1.0, 1.0)
    return gripper.current_action


class TouchLift(Lift):
    """Lift, with a chosen object, and touch measured after every physics step."""

    def __init__(self) -> None:
        self.touches: list[np.ndarray] | None = None
        super().__init__(
            robots="Panda",
            initialization_noise=None,
            has_offscreen_renderer=False,
            use_camera_obs=False,
            hard_reset=False,
            ignore_done=True,
        )
        self.mj_model, self.mj_data = self.sim.model._model, self.sim.data._data
        for name in self.observation_names - {*PROPRIO, "cube_pos"}:
            self.modify_observable(name, "enabled", False)
            self.modify_observable(name, "active", False)
        self.item = self.mj_model.geom("cube_g0")
        # For each geom, its row in a touch: the two fingers, the table, or a row that is thrown away.
        self.rows = np.full(self.mj_model.ngeom, 3)
        for row in (0, 1):
            for part in ("collision", "pad_collision"):
                self.rows[self.mj_model.geom(f"{PREFIX}finger{row + 1}_{part}").id] = row
        self.rows[self.mj_model.geom("table_collision").id] = 2

    def begin(self, request: dict[str, Any]) -> dict[str, list[float]]:
        self._set_object(request["size"], request["mass"], request["cylinder"])
        self.mj_model.geom_friction[self.rows < 2, 0] = self.item.friction[0] = request["friction"]
        for finger in (1, 2):
            motor = self.mj_model.actuator(f"{PREFIX}gripper_finger_joint{finger}")
            motor.forcerange = (-request["cap"], request["cap"])
        mujoco.mj_setConst(self.mj_model, self.mj_data)
        self.touches = None
        self.reset()
        self.robots[0].gripper["right"].current_action = np.zeros(1)
        self.mj_data.joint("cube_joint0").qpos = [*request["start"], 1, 0, 0, 0]
        self.sim.forward()
        self._update_observables(force=True)
        self.touches = [np.zeros((4, 4))]
        return self._state(self.touches)

    def act(self, action: list[float]) -> dict[str, list[float]]:
        self.touches = []
        self.step(np.array(action))
        if self.mj_data.warning.number.any():
            raise RuntimeError("the physics became unstable")
        return self._state(self.touches)

    def _set_object(self, size: list[float], mass: float, cylinder: bool) -> None:
        """Edit the compiled model, as compiling it again would take as long as an episode."""
        x, y, z = size
        model, item = self.mj_model, self.item
        body = model.body(int(item.bodyid[0]))
        item.type = mujoco.mjtGeom.mjGEOM_CYLINDER if cylinder else mujoco.mjtGeom.mjGEOM_BOX
        item.size = (x, z, 0) if cylinder else size
        item.rbound = np.linalg.norm(size)
        model.geom_aabb[item.id, 3:] = model.bvh_aabb[model.body_bvhadr[body.id], 3:] = size
        spread = np.square([x, y, z]) / ((4, 4, 3) if cylinder else 3)
        body.mass, body.inertia = mass, mass * (spread.sum() - spread)

    def _update_observables(self, force: bool = False) -> None:
        """robosuite calls this after every physics step."""
        super()._update_observables(force)
        if self.touches is not None:
            self.touches.append(self._touch())

    def _touch(self) -> np.ndarray:
        """(4, 4) N: in each row the summed normal force, then the shear on the object in world axes."""
        contacts, touch = self.mj_data.contact, np.zeros((4, 4))
        forces, frames = self.mj_data.efc_force, contacts.frame
        pairs = zip(contacts.geom.tolist(), contacts.efc_address.tolist(), strict=True)
        for index, ((first, second), address) in enumerate(pairs):
            if address >= 0 and self.item.id in (first, second):
                other, sign = (first, 1) if second == self.item.id else (second, -1)
                row = touch[self.rows[other]]
                row[0] += forces[address]
                row[1:] += sign * forces[address + 1 : address + 3] @ frames[index, 3:].reshape(2, 3)
        return touch

    def _state(self, touches: list[np.ndarray]) -> dict[str, list[float]]:
        data, last = self.mj_data, touches[-1]
        hand, item = data.body("robot0_right_hand"), data.body("cube_main")
        across = np.cross(-hand.xmat.reshape(3, 3)[:, 1], [0, 0, 1])
        across /= np.linalg.norm(across)
        return {
            "force": np.column_stack([last[:2, 0], last[:2, 3], last[:2, 1:] @ across]).ravel().tolist(),
            "peak": np.max(touches, axis=0)[:2, 0].tolist(),
            "proprio": np.concatenate([self._observables[name].obs for name in PROPRIO]).tolist(),
            "object_pose": [*self._observables["cube_pos"].obs, *np.roll(item.xquat, -1)],
            "table_force": [last[2, 0]],
        }


def main() -> None:
    # Replies get the real standard output to themselves; whatever a library prints goes to standard error.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    PandaGripper.format_action = continuous_rate
    task = TouchLift()
    for line in sys.stdin:
        request = json.loads(line)
        state = task.act(request["action"]) if "action" in request else task.begin(request)
        print(json.dumps(state), file=replies, flush=True)


if __name__ == "__main__":
    main()
