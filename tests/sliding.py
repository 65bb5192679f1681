"""A Gymnasium environment whose best return has a closed form: a point that is to reach zero."""

import gymnasium
import numpy as np

STEPS, SPEED = 12, 0.25


class Slide(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-10, 10, (1,), np.float64)
    action_space = gymnasium.spaces.Box(1, 5, (1,))
    """3 stands still, so that nothing may take the range for [−1, 1]."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.choice([-1.0, 1.0], 1)
        return self.x.copy(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.x += SPEED * (action - 3) / 2
        return self.x.copy(), -abs(float(self.x[0])), False, False, {}


class Homing:
    """Goes to zero at half speed."""

    needs_camera = False

    def reset(self, batch_size):
        pass

    def step(self, observation):
        return 3 - np.clip(observation.observation / SPEED * 2, -1, 1)


BEST, STILL, HOMING = -(0.75 + 0.5 + 0.25), -STEPS, -sum(range(8)) / 8
gymnasium.register("Slide-v0", Slide, max_episode_steps=STEPS)
