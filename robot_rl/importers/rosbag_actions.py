"""Reconstructs the action between two frames of a bag, from its commands or from the measured motion."""

from typing import Any

import numpy as np

from robot_datasets import Observation
from robot_datasets.errors import SourceFormatError
from robot_datasets.spec import CLOSED, GRIPPER, OPEN
from robot_rl.robot.config.command_interfaces import (
    COMMAND_TIMEOUT_PERIODS,
    DirectCommand,
    ForwardPositionCommand,
    JointTrajectoryCommand,
    PoseCommand,
    TwistCommand,
)
from robot_rl.robot.config.observation_sources import MessageFieldSource, ObservationSource
from robot_rl.robot.config.robot_config import RobotConfig
from robot_rl.robot.decoding.message_fields import flatten_field, read_quaternion
from robot_rl.robot.sensing.arm_pose import ArmPose
from robot_rl.robot.sensing.time_sync import AuxiliaryKey


class ActionReconstructor:
    """As in the safety node, an action is the change of a position target, or a twist times the period.

    `sources` are the auxiliary values that each observation must contain.
    """

    def __init__(self, robot: RobotConfig, from_motion: bool, bag_topics: set[str]) -> None:
        self._robot = robot
        self._from_motion = from_motion
        self.sources: dict[str, ObservationSource] = {}
        pose_source = robot.hand if robot.action.kind == "hand" else robot.joints
        if pose_source:
            self.sources[AuxiliaryKey.ARM_POSE] = pose_source
        self.command_topic = None if from_motion else robot.command.topic
        has_arm_actions = pose_source is not None if from_motion else robot.command.topic in bag_topics
        if not has_arm_actions:
            raise SourceFormatError(
                f"The bag has no commands on {robot.command.topic}. To derive an arm's actions from its "
                "measured motion, pass --from-motion."
            )
        self.gripper_topic: str | None = None
        gripper = robot.gripper
        if gripper and gripper.topic in bag_topics:
            self.gripper_topic = gripper.topic
            self._gripper_field = MessageFieldSource(topic=gripper.topic, fields=(gripper.field,))
        elif gripper and from_motion and GRIPPER in robot.observations:
            self.sources[AuxiliaryKey.GRIPPER_POSITION] = robot.observations[GRIPPER]
        elif gripper:
            raise SourceFormatError(
                f"The bag has no commands for the gripper on {gripper.topic or gripper.action}. Pass "
                f"--from-motion, with an observation {GRIPPER!r} in robot.yaml that has gripper.field's unit."
            )
        self._gripper_command = OPEN
        self._command_time = -np.inf
        self._command_values = np.zeros(
            max(6, len(robot.motion_actions))
        )  # of a twist, or of a direct command
        self._target: ArmPose | None = None
        self._previous_target: ArmPose | None = None

    def add_message(self, topic: str, message: Any, time: float) -> None:
        if topic == self.gripper_topic:
            self._gripper_command = self._to_gripper_command(self._gripper_field.extract_values(message)[0])
        if topic == self.command_topic:
            self._command_time = time
            self._read_command(message)

    def compute_action(self, observation: Observation, time: float, is_first: bool) -> np.ndarray:
        """The action that led to `observation`. It is meaningless for the first frame of an episode."""
        delta = self._compute_delta(observation, time, is_first)[: len(self._robot.motion_actions)]
        if not self._robot.gripper:
            return delta
        if AuxiliaryKey.GRIPPER_POSITION in observation:
            position = observation[AuxiliaryKey.GRIPPER_POSITION].flat[0]
            return np.append(delta, self._to_gripper_command(position))
        return np.append(delta, self._gripper_command)

    def _compute_delta(self, observation: Observation, time: float, is_first: bool) -> np.ndarray:
        robot = self._robot
        is_commanded = time - self._command_time <= COMMAND_TIMEOUT_PERIODS * robot.period
        if not self._from_motion and isinstance(robot.command, DirectCommand):
            return self._command_values
        if not self._from_motion and isinstance(robot.command, TwistCommand):
            return self._command_values * (robot.period if is_commanded else 0.0)
        # Between commands the arm may be moved by other means, so the next starts from the measured pose.
        target = self._target if is_commanded else None
        if target is None:
            target = ArmPose.from_reading(robot, observation[AuxiliaryKey.ARM_POSE])
        previous_target = self._previous_target
        self._previous_target = target
        if is_first or previous_target is None or not (is_commanded or self._from_motion):
            return np.zeros(len(robot.motion_actions))
        return previous_target.compute_offset_to(target)

    def _read_command(self, message: Any) -> None:
        command = self._robot.command
        if isinstance(command, JointTrajectoryCommand):
            self._read_trajectory(message)
        elif isinstance(command, ForwardPositionCommand):
            self._target = ArmPose(np.array(message.data))
        elif isinstance(command, DirectCommand):
            self._command_values = np.array(message.data)
        elif isinstance(command, PoseCommand):
            self._require_frame(message)
            position = np.array(flatten_field(message.pose.position))
            self._target = ArmPose(position, read_quaternion(message.pose.orientation))
        else:
            self._require_frame(message)
            self._command_values = np.array(flatten_field([message.twist.linear, message.twist.angular]))

    def _read_trajectory(self, message: Any) -> None:
        if len(message.points) > 1:
            raise SourceFormatError(
                f"{self.command_topic} has a trajectory of {len(message.points)} points; expected one for "
                "each step. Pass --from-motion."
            )
        if message.points and message.joint_names:
            positions = dict(zip(message.joint_names, message.points[0].positions, strict=True))
            self._target = ArmPose(np.array([positions[name] for name in self._robot.joint_names]))

    def _require_frame(self, message: Any) -> None:
        assert self._robot.hand
        frame_id = message.header.frame_id
        expected_frame_id = self._robot.hand.frame
        if frame_id and frame_id != expected_frame_id:
            raise SourceFormatError(
                f"{self.command_topic} has frame_id {frame_id!r}, but hand.frame is {expected_frame_id!r}."
            )

    def _to_gripper_command(self, position: float) -> float:
        gripper = self._robot.gripper
        assert gripper
        closed_fraction = (position - gripper.open) / (gripper.closed - gripper.open)
        return float(np.clip(2 * closed_fraction - 1, OPEN, CLOSED))
