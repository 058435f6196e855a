"""An arm's pose in the space of its actions: joint positions, or the end effector's pose."""

from dataclasses import dataclass

import numpy as np

from robot_rl.control.quaternions import compute_relative_rotation, rotate_quaternion
from robot_rl.robot.config.robot_config import RobotConfig


@dataclass(frozen=True)
class ArmPose:
    """An offset has one element for each joint, or six: a translation, then a rotation vector."""

    position: np.ndarray  # joints in rad, or the end effector in m
    orientation: np.ndarray | None = None  # of the end effector, wxyz

    @classmethod
    def from_reading(cls, robot: RobotConfig, values: np.ndarray) -> "ArmPose":
        """`values` come from `robot.hand` for Cartesian actions, and otherwise from `robot.joints`."""
        if robot.action.kind == "hand":
            return cls(values[:3], values[3:])
        return cls(values[: len(robot.joint_names)])

    def compute_offset_to(self, other: "ArmPose") -> np.ndarray:
        translation = other.position - self.position
        if self.orientation is None or other.orientation is None:
            return translation
        return np.concatenate([translation, compute_relative_rotation(self.orientation, other.orientation)])

    def apply_offset(self, offset: np.ndarray) -> "ArmPose":
        if self.orientation is None:
            return ArmPose(self.position + offset)
        return ArmPose(self.position + offset[:3], rotate_quaternion(self.orientation, offset[3:]))
