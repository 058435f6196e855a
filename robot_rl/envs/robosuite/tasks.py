"""The observations, limits and scripted policy of each built-in robosuite task.

Lengths are in metres, angles are in radians, and positions are in the world frame.
"""

from typing import Protocol

import numpy as np

from robot_datasets import Observation
from robot_datasets.spec import CLOSED, OPEN
from robot_rl.control.quaternions import rotate_quaternion
from robot_rl.envs.grasping import (
    UP,
    build_object_observation,
    compute_grasp_action,
    encode_cube_rotation,
    is_grasped,
)
from robot_rl.envs.manipulation_env import TaskLimits
from robot_rl.envs.mujoco_rendering import mujoco

POSITION_GAIN = 2.0  # the controller covers about a quarter of a commanded translation in one step
DOWNWARD_ORIENTATION = np.array([0.0, np.sqrt(0.5), np.sqrt(0.5), 0.0])


class RobosuiteTask(Protocol):
    """The task-specific part of a RobosuiteScene."""

    limits: TaskLimits
    default_orientation: np.ndarray
    camera_name: str

    def get_object_state(self, data: mujoco.MjData, end_effector_position: np.ndarray) -> Observation:
        """Return the observations of the objects."""

    def compute_scripted_action(self, state: Observation) -> tuple[np.ndarray, float]:
        """Return the scripted translation and gripper command for the robot and object state."""


class RobosuiteLiftTask:
    """Lift a cube off the table."""

    limits = TaskLimits(
        rate_hz=20.0,
        max_episode_steps=100,
        max_translation=0.05,
        workspace_low=(-0.15, -0.15, 0.8),
        workspace_high=(0.15, 0.15, 1.05),
    )
    default_orientation = DOWNWARD_ORIENTATION
    camera_name = "agentview"

    def get_object_state(self, data: mujoco.MjData, end_effector_position: np.ndarray) -> Observation:
        cube = data.body("cube_main")
        observation = build_object_observation(end_effector_position, cube.xpos)
        observation["object_rot"] = encode_cube_rotation(cube.xmat)
        return observation

    def compute_scripted_action(self, state: Observation) -> tuple[np.ndarray, float]:
        if is_grasped(state["hand_to_object"], state["gripper"], max_width=0.064):
            return POSITION_GAIN * UP * (0.93 - state["object_pos"][2]), CLOSED
        translation, gripper_command = compute_grasp_action(state["hand_to_object"])
        return POSITION_GAIN * translation, gripper_command


class RobosuiteDoorTask:
    """Open a latched door. The end effector is tilted: if vertical, it would collide with the panel."""

    limits = TaskLimits(
        rate_hz=20.0,
        max_episode_steps=150,
        max_translation=0.05,
        workspace_low=(-0.3, -0.35, 0.9),
        workspace_high=(0.1, 0.1, 1.25),
    )
    tilt_angle = 0.65
    default_orientation = rotate_quaternion(DOWNWARD_ORIENTATION, np.array([-tilt_angle, 0.0, 0.0]))
    camera_name = "frontview"

    def get_object_state(self, data: mujoco.MjData, end_effector_position: np.ndarray) -> Observation:
        observation = build_object_observation(end_effector_position, data.site("Door_handle").xpos)
        angles = [data.joint("Door_hinge").qpos, data.joint("Door_latch_joint").qpos]
        observation["door_angles"] = np.concatenate(angles)
        return observation

    def compute_scripted_action(self, state: Observation) -> tuple[np.ndarray, float]:
        """Grasp the lever, press it down, then pull the door while the lever returns."""
        hinge_angle, latch_angle = state["door_angles"]
        gripper_width = state["gripper"][0]
        retreat_axis = np.array([0, np.sin(self.tilt_angle), np.cos(self.tilt_angle)])
        pivot_direction = np.array([np.cos(latch_angle), 0, np.sin(latch_angle)])
        lever_offset = state["hand_to_object"] + 0.02 * pivot_direction - 0.008 * retreat_axis

        has_door_moved = latch_angle > 0.15 or hinge_angle > 0.1
        is_opening = has_door_moved and np.linalg.norm(lever_offset) < 0.04 and gripper_width < 0.06
        has_lever = is_grasped(lever_offset, state["gripper"], max_width=0.06) and gripper_width > 0.025
        if is_opening or has_lever:
            return self._compute_opening_translation(lever_offset, hinge_angle, latch_angle), CLOSED
        if latch_angle < 0.15 and np.linalg.norm(lever_offset[:2]) > 0.06 and lever_offset[2] > -0.04:
            return np.array([*lever_offset[:2].clip(-0.02, 0.02), 0.05]), OPEN  # rise above the lever first
        translation, gripper_command = compute_grasp_action(lever_offset, 0.07, retreat_axis)
        return POSITION_GAIN * translation, gripper_command

    @staticmethod
    def _compute_opening_translation(
        lever_offset: np.ndarray, hinge_angle: float, latch_angle: float
    ) -> np.ndarray:
        press_direction = np.array([np.sin(latch_angle), 0, -np.cos(latch_angle)])
        if hinge_angle < 0.08:
            press_distance = 0.04 * np.clip((1.2 - latch_angle) / 0.3, 0.3, 1)
        else:
            press_distance = -0.025 * (latch_angle > 0.1)
        pull_distance = 0.0
        if latch_angle > 0.85 or hinge_angle > 0.05:
            pull_distance = 0.08 * np.clip((0.41 - hinge_angle) / 0.12, 0, 1)
        return lever_offset + press_distance * press_direction + (0, pull_distance, 0)


class RobosuitePickPlaceCanTask:
    """Move a can from one bin to its compartment in the other."""

    limits = TaskLimits(
        rate_hz=20.0,
        max_episode_steps=200,
        max_translation=0.05,
        workspace_low=(-0.1, -0.45, 0.82),
        workspace_high=(0.3, 0.5, 1.12),
    )
    default_orientation = DOWNWARD_ORIENTATION
    camera_name = "agentview"
    # The near side of the compartment: its centre is at the limit of the arm's reach.
    goal_position = np.array([0.15, 0.345, 0.86])

    def get_object_state(self, data: mujoco.MjData, end_effector_position: np.ndarray) -> Observation:
        can = data.body("Can_main")
        observation = build_object_observation(end_effector_position, can.xpos)
        observation["object_axis"] = can.xmat[2::3].copy()
        return observation

    def compute_scripted_action(self, state: Observation) -> tuple[np.ndarray, float]:
        can_height = state["object_pos"][2]
        goal_offset = self.goal_position - state["object_pos"]
        horizontal_distance = np.linalg.norm(goal_offset[:2])
        if horizontal_distance < 0.06 and can_height < 0.93:
            return POSITION_GAIN * UP * (1.02 - state["hand_pos"][2]), OPEN  # release and retreat

        grasp_offset = state["hand_to_object"] + UP * 0.015
        if not is_grasped(grasp_offset, state["gripper"], max_width=0.06):
            translation, gripper_command = compute_grasp_action(grasp_offset, clearance=0.1)
            return POSITION_GAIN * translation, gripper_command
        if horizontal_distance < 0.03:
            return POSITION_GAIN * goal_offset, CLOSED

        horizontal_translation = goal_offset[:2].clip(-0.03, 0.03)
        if horizontal_distance > 0.06:
            horizontal_translation *= np.clip((can_height - 0.92) / 0.04, 0, 1)  # clear the bin's rim first
        return POSITION_GAIN * np.array([*horizontal_translation, 1.0 - can_height]), CLOSED


TASKS: dict[str, RobosuiteTask] = {
    "Lift": RobosuiteLiftTask(),
    "Door": RobosuiteDoorTask(),
    "PickPlaceCan": RobosuitePickPlaceCanTask(),
}
