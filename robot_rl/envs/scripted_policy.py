"""The scripted expert that provides demonstrations in simulation."""

import numpy as np

from robot_datasets import Controller, Observation
from robot_rl.control.quaternions import compute_relative_rotation
from robot_rl.envs.manipulation_env import ManipulationEnv

NOISE_STD = 0.2  # as a fraction of each action's bound


class ScriptedPolicy:
    """A scene's scripted action plus Gaussian noise. It reads the simulator's state, not the observation."""

    controller = Controller.SCRIPT

    def __init__(self, env: ManipulationEnv) -> None:
        self._scene = env.scene
        self._action_bound = env.spec.high
        self._rotation_size = len(env.spec.actions) - 4  # 3 if the action has a rotation, and otherwise 0

    def __call__(self, observation: Observation, rng: np.random.Generator) -> np.ndarray:
        translation, gripper_command = self._scene.compute_scripted_action()
        _, orientation = self._scene.get_end_effector_pose()
        rotation = compute_relative_rotation(orientation, self._scene.default_orientation)
        action = np.concatenate([translation, rotation[: self._rotation_size], [gripper_command]])
        normalized_action = (action / self._action_bound).clip(-1, 1)
        return rng.normal(normalized_action, NOISE_STD).clip(-1, 1) * self._action_bound
