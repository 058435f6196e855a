"""Object observations and a scripted grasp for any simulator. Vectors are in metres, in the world frame."""

import numpy as np

from robot_datasets import Observation
from robot_datasets.spec import CLOSED, OPEN

UP = np.array([0.0, 0.0, 1.0])


def build_object_observation(
    end_effector_position: np.ndarray, object_position: np.ndarray, goal_position: np.ndarray | None = None
) -> Observation:
    """Return the positions and their differences.

    The differences are explicit, because a network is slow to resolve millimetres between large inputs.
    """
    observation = {
        "object_pos": object_position.copy(),
        "hand_to_object": object_position - end_effector_position,
    }
    if goal_position is not None:
        observation["goal_pos"] = goal_position.copy()
        observation["object_to_goal"] = goal_position - object_position
    return observation


def encode_cube_rotation(rotation_matrix: np.ndarray) -> np.ndarray:
    """Return (tilt in radians, cos(4 yaw), sin(4 yaw)), which does not depend on the face that is up."""
    axes = rotation_matrix.reshape(3, 3).T
    vertical_components = np.abs(axes[:, 2])
    x, y, _ = axes[vertical_components.argmin()]
    yaw = np.arctan2(y, x)
    tilt = np.arccos(min(vertical_components.max(), 1.0))
    return np.array([tilt, np.cos(4 * yaw), np.sin(4 * yaw)])


def is_grasped(object_offset: np.ndarray, gripper_state: np.ndarray, max_width: float) -> bool:
    """Return whether the fingers are at rest around an object that is narrower than `max_width`.

    `object_offset` points from the end effector to the object. `gripper_state` is (width, velocity).
    """
    width, velocity = gripper_state
    return bool(np.linalg.norm(object_offset) < 0.03 and 0.008 < width < max_width and abs(velocity) < 0.04)


def compute_grasp_action(
    target_offset: np.ndarray, clearance: float = 0.06, retreat_axis: np.ndarray = UP
) -> tuple[np.ndarray, float]:
    """Return the translation and gripper command that approach the point at `target_offset` and grasp it.

    The approach follows a cone that opens along the unit vector `retreat_axis`: the standoff grows with the
    lateral error, up to `clearance`.
    """
    axial_error = target_offset @ retreat_axis
    lateral_error = float(np.linalg.norm(target_offset - axial_error * retreat_axis))
    if lateral_error < 0.015 and abs(axial_error) < 0.012:
        return target_offset, CLOSED
    standoff = np.clip(3 * (lateral_error - 0.012), 0, clearance)
    return target_offset + retreat_axis * standoff, OPEN
