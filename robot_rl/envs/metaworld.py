"""Meta-World's Sawyer tasks, with a new goal in every episode. Its own benchmarks have only 50 goals."""

import math
from typing import Any

import numpy as np

from robot_datasets import Observation
from robot_rl.console import suppress_warnings
from robot_rl.envs.grasping import build_object_observation
from robot_rl.envs.manipulation_env import TaskLimits
from robot_rl.envs.mujoco_rendering import OffscreenRenderer

# isort: split
# Meta-World imports MuJoCo, so these imports must follow robot_rl.envs.mujoco_rendering.
from metaworld.env_dict import ALL_V3_ENVIRONMENTS
from metaworld.policies import ENV_POLICY_MAP

TASKS = tuple(ALL_V3_ENVIRONMENTS)
MAX_EPISODE_STEPS = 150
CAMERA_NAME = "corner4"

# The layout of Meta-World's observation vector. A robot state is a position, then the gripper's width.
_ROBOT_STATE = slice(0, 4)
_END_EFFECTOR_POSITION = slice(0, 3)
_OBJECT_POSITION = slice(4, 7)
_OBJECT_ORIENTATION = slice(7, 11)
_SECOND_OBJECT_POSE = slice(11, 18)
_PREVIOUS_ROBOT_STATE = slice(18, 22)
_GOAL_POSITION = slice(36, 39)


class MetaWorldScene:
    """The SimulatorBackend of a Meta-World task."""

    default_orientation = np.array([1.0, 0.0, 0.0, 0.0])  # the end effector cannot rotate

    def __init__(self, name: str) -> None:
        env = _make_metaworld_env(name)
        self._env = env
        self._scripted_policy = ENV_POLICY_MAP[name]()
        self.joints = [env.data.joint(f"right_j{index}") for index in range(7)]
        self.limits = TaskLimits(
            round(1 / env.dt),
            MAX_EPISODE_STEPS,
            env.action_scale,
            tuple(env.mocap_low),
            tuple(env.mocap_high),
        )
        self.renderer = OffscreenRenderer(env.model, env.data, CAMERA_NAME)
        camera = env.model.camera(CAMERA_NAME)
        w, x, y, z = camera.quat
        camera.quat = (-z, y, -x, w)  # the model mounts it upside down

    def reset(self, seed: int) -> None:
        self._env.seed(seed)
        self._raw_observation, _ = self._env.reset()

    def get_end_effector_pose(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the pose of the mocap body that actions move. The end effector is welded to it."""
        return self._env.data.mocap_pos[0].copy(), self.default_orientation

    def step_to_pose(
        self, position: np.ndarray, orientation: np.ndarray, gripper_command: float
    ) -> tuple[float, bool]:
        current_position, _ = self.get_end_effector_pose()
        translation = (position - current_position) / self.limits.max_translation
        self._raw_observation, reward, _, _, info = self._env.step(np.append(translation, gripper_command))
        return float(reward), bool(info["success"])

    def get_robot_state(self) -> Observation:
        state = self._raw_observation[_ROBOT_STATE]
        velocity = (state - self._raw_observation[_PREVIOUS_ROBOT_STATE]) * self.limits.rate_hz
        gripper_state = np.array([state[3], velocity[3]]) / 10  # Meta-World's width is in units of 0.1 m
        return {"hand_pos": state[:3], "hand_vel": velocity[:3], "gripper": gripper_state}

    def get_object_state(self) -> Observation:
        vector = self._raw_observation
        observation = build_object_observation(
            vector[_END_EFFECTOR_POSITION], vector[_OBJECT_POSITION], vector[_GOAL_POSITION]
        )
        observation["object_rot"] = vector[_OBJECT_ORIENTATION]
        observation["second_object"] = vector[_SECOND_OBJECT_POSE]
        return observation

    def compute_scripted_action(self) -> tuple[np.ndarray, float]:
        with suppress_warnings():  # Meta-World's policies warn that their actions will be clipped
            action = self._scripted_policy.get_action(self._raw_observation.copy())
        return action[:3] * self.limits.max_translation, float(action[3])


def _make_metaworld_env(name: str) -> Any:
    env = ALL_V3_ENVIRONMENTS[name]()
    # Equivalent to set_task(), without its pickle and without freezing the goal.
    env._set_task_called = True
    env._partially_observable = False
    env._freeze_rand_vec = False
    env.seeded_rand_vec = True
    del env.sawyer_observation_space  # cached while the goal was unobservable
    env.max_path_length = math.inf  # step() raises beyond it, and teleoperated episodes have no time limit
    return env
