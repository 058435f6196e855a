"""A Gymnasium task that can be solved only from images."""

import gymnasium
import numpy as np

from robot_datasets import Controller

IMAGE_SIZE = 16
CENTER_COLUMN = 7.5
EPISODE_STEPS = 10
SMALL_PIXEL_NETWORKS = {
    "update.actor.hidden": [32, 32],
    "update.critic.hidden": [32, 32],
    "detector.network.hidden": [32],
}


class RedBarEnv(gymnasium.Env):
    """Move a red bar to the centre of the camera `front`. `side` and `clock` are uninformative."""

    observation_space = gymnasium.spaces.Dict(
        clock=gymnasium.spaces.Box(0, 1, (1,)),
        front=gymnasium.spaces.Box(0, 255, (IMAGE_SIZE, IMAGE_SIZE, 3), np.uint8),
        side=gymnasium.spaces.Box(0, 255, (6, 10, 3), np.uint8),
    )
    action_space = gymnasium.spaces.Box(-2, 2, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(-6, 6)  # in pixels from the centre
        self.step_count = 0
        return self.get_observation(), {}

    def step(self, action):
        self.position = np.clip(self.position + action[0], -7, 7)
        self.step_count += 1
        distance = abs(self.position)
        truncated = self.step_count == EPISODE_STEPS
        return self.get_observation(), -distance, False, truncated, {"success": distance < 2}

    def get_observation(self):
        front = np.full((IMAGE_SIZE, IMAGE_SIZE, 3), 90, np.uint8)
        is_bar_column = np.abs(np.arange(IMAGE_SIZE) - CENTER_COLUMN - self.position) < 1.5
        front[:, is_bar_column] = (230, 30, 30)
        side = self.np_random.integers(80, 100, (6, 10, 3), np.uint8)
        return {"clock": np.float32([self.step_count / EPISODE_STEPS]), "front": front, "side": side}


class RedBarScriptedPolicy:
    """A noisy expert that locates the bar in the image."""

    controller = Controller.SCRIPT

    def __call__(self, observation, rng):
        (bar_columns,) = np.nonzero(observation["front"][0, :, 0] > 200)
        position = bar_columns.mean() - CENTER_COLUMN
        return rng.normal([-position], 0.5).clip(-2, 2)
