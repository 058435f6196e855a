"""Arm drivers whose arm reaches each target instantly."""

import numpy as np
from geometry_msgs.msg import PoseStamped
from sensor_msgs.msg import JointState
from trajectory_msgs.msg import JointTrajectory

from tests.ros.support.messages import add_stamp, create_joint_state, pose_to_array
from tests.ros.support.waiting import wait_until
from tests.support.robots import JOINT_NAMES


class FakeJointArm:
    """Takes trajectories. A test may replace `create_state`; returning None silences /joint_states."""

    def __init__(self, peer, rate_hz=100, position=(0.1, 0.2, 0.3)):
        self.position = np.array(position)
        self.commands = peer.record_topic("/arm/joint_trajectory", JointTrajectory, self._apply_command)
        peer.publish_periodically("/joint_states", JointState, rate_hz, lambda: self.create_state())

    def create_state(self):
        return create_joint_state(self.position)

    def get_targets(self):
        return np.array([message.points[0].positions for _, message in list(self.commands)])

    def get_rest_time(self):
        """The monotonic time at which a real arm would have reached the last changed target."""
        targets = self.get_targets()
        last_change_index = np.diff(targets, axis=0).any(1).nonzero()[0][-1] + 1
        arrival_time, command = self.commands[last_change_index]
        duration = command.points[0].time_from_start
        return arrival_time + duration.sec + duration.nanosec / 1e9

    def wait_for_base_angle(self, angle):
        wait_until(lambda: self.position[0] > angle, f"the base joint is past {angle:.2f} rad")

    def _apply_command(self, message):
        assert list(message.joint_names) == JOINT_NAMES
        self.position = np.array(message.points[0].positions)


class FakeCartesianArm:
    """Takes pose targets. It always reports a quaternion with a positive w."""

    def __init__(self, peer, position, wxyz):
        self.pose = np.array([*position, *wxyz])
        self.commands = peer.record_topic("/target", PoseStamped, self._apply_command)
        peer.publish_periodically("/joint_states", JointState, 50, lambda: create_joint_state([0, 0, 0]))
        peer.publish_periodically("/pose", PoseStamped, 100, self._create_pose)

    def get_targets(self):
        return np.array([pose_to_array(message) for _, message in list(self.commands)])

    def _apply_command(self, message):
        self.pose = pose_to_array(message)

    def _create_pose(self):
        pose = self.pose
        message = add_stamp(PoseStamped())
        message.header.frame_id = "base"
        position = message.pose.position
        position.x, position.y, position.z = pose[:3].tolist()
        quaternion = pose[3:] * np.copysign(1, pose[3])
        orientation = message.pose.orientation
        orientation.w, orientation.x, orientation.y, orientation.z = quaternion.tolist()
        return message
