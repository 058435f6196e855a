"""The adapter that gives every manipulation task the same action space, a workspace box and a time limit.

An action is dx, dy, dz in metres, then rx, ry, rz in radians if rotation is enabled, all in the world frame,
then the gripper command from -1 (open) to 1 (closed).
"""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from robot_datasets import Action, Ending, Frame, Key, Observation, Spec
from robot_rl.control.quaternions import quaternion_to_rotation_6d, rotate_quaternion
from robot_rl.control.rollout import StepResult
from robot_rl.envs.mujoco_rendering import OffscreenRenderer

CAMERA_SHAPE = (64, 64)  # height and width of an observed image
VIDEO_SHAPE = (320, 320)
MAX_ROTATION = 0.15  # radians per step


@dataclass(frozen=True)
class TaskLimits:
    """The control rate of a task, and its limits on time, velocity and position."""

    rate_hz: float
    max_episode_steps: int  # per episode
    max_translation: float  # metres per step, on each axis
    workspace_low: tuple[float, ...]  # opposite corners of the workspace box, in metres
    workspace_high: tuple[float, ...]


class SimulatorBackend(Protocol):
    """The interface of a simulator. Positions are in metres and quaternions are wxyz, in the world frame."""

    limits: TaskLimits
    renderer: OffscreenRenderer
    joints: list[Any]  # MuJoCo's views of the arm's joints
    default_orientation: np.ndarray  # which the end effector holds unless rotation is enabled

    def reset(self, seed: int) -> None: ...

    def get_end_effector_pose(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the position and orientation that the next action is relative to."""

    def step_to_pose(
        self, position: np.ndarray, orientation: np.ndarray, gripper_command: float
    ) -> tuple[float, bool]:
        """Drive the end effector towards a pose for one control period. Return the reward and success."""

    def get_robot_state(self) -> Observation:
        """Return the proprioceptive observations."""

    def get_object_state(self) -> Observation:
        """Return the ground-truth observations of the objects and the goal."""

    def compute_scripted_action(self) -> tuple[np.ndarray, float]:
        """Return the scripted policy's translation in metres, and its gripper command."""


class ManipulationEnv:
    """An Environment with end-effector delta actions, on any SimulatorBackend."""

    def __init__(
        self,
        scene: SimulatorBackend,
        *,
        has_cameras: bool,
        has_rotation: bool,
        has_wrist_camera: bool = False,
        has_fixed_start: bool = False,
    ) -> None:
        """With `has_cameras`, images replace the object state.

        They include the model's camera "wrist" if `has_wrist_camera` is set. With `has_fixed_start`, every
        episode has the same initial state.
        """
        self.scene = scene
        self._has_cameras = has_cameras
        self._has_rotation = has_rotation
        self._has_wrist_camera = has_wrist_camera
        self._has_fixed_start = has_fixed_start
        self._workspace_low = np.array(scene.limits.workspace_low)
        self._workspace_high = np.array(scene.limits.workspace_high)
        self.max_episode_steps = scene.limits.max_episode_steps
        self.spec = self._build_spec(self.reset(0).observation)

    def reset(self, seed: int) -> Frame:
        self.scene.reset(0 if self._has_fixed_start else seed)
        self._step_count = 0
        return Frame(self.get_observation(), 0.0)

    def step(self, action: np.ndarray) -> StepResult:
        position, orientation = self.scene.get_end_effector_pose()
        target_position = (position + action[:3]).clip(self._workspace_low, self._workspace_high)
        applied_action = action.copy()
        # An end effector that was pushed out of the workspace returns no faster than the action bounds allow.
        applied_action[:3] = (target_position - position).clip(self.spec.low[:3], self.spec.high[:3])
        if self._has_rotation:
            target_orientation = rotate_quaternion(orientation, action[3:6])
        else:
            target_orientation = self.scene.default_orientation
        reward, success = self.scene.step_to_pose(
            position + applied_action[:3], target_orientation, float(action[-1])
        )
        self._step_count += 1
        # Success never ends an episode, as that would leak the simulator's ground truth to the learner.
        ending = Ending.TRUNCATED if self._step_count >= self.max_episode_steps else None
        stamp = self._step_count / self.spec.rate_hz
        return StepResult(self.get_observation(), stamp, applied_action, reward, success, ending)

    def render(self) -> np.ndarray:
        return self.scene.renderer.render(VIDEO_SHAPE)

    def close(self) -> None:
        self.scene.renderer.close()

    def get_observation(self) -> Observation:
        """Return the observation of the simulator's current state."""
        observation = self.scene.get_robot_state()
        if self._has_rotation:
            _, orientation = self.scene.get_end_effector_pose()
            observation["hand_rot"] = quaternion_to_rotation_6d(orientation)
        if not self._has_cameras:
            return observation | self.scene.get_object_state()
        observation["camera"] = self.scene.renderer.render(CAMERA_SHAPE)
        if self._has_wrist_camera:
            observation["wrist"] = self.scene.renderer.render(CAMERA_SHAPE, "wrist")
        return observation

    def _build_spec(self, observation: Observation) -> Spec:
        keys = tuple(
            Key(name, value.shape, "uint8" if value.dtype == np.uint8 else "float32")
            for name, value in observation.items()
        )
        limits = self.scene.limits
        actions = [
            Action(name, -limits.max_translation, limits.max_translation) for name in ("dx", "dy", "dz")
        ]
        if self._has_rotation:
            actions += [Action(name, -MAX_ROTATION, MAX_ROTATION) for name in ("rx", "ry", "rz")]
        actions.append(Action("gripper", -1.0, 1.0))
        return Spec(keys, tuple(actions), limits.rate_hz)
