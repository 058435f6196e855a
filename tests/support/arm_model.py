"""A model of an arm, its controller and the network to them. It shares no code with the safety node."""

import math
from collections import deque
from copy import deepcopy
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from robot_rl.robot.config.command_interfaces import CommandContext
from tests.support.robots import create_joint_state, create_message, create_pose, create_vector

ROS_EPOCH = 1.7e9  # ROS time when the fixture's clock is 0


def multiply_quaternions(left, right):
    scalar = left[0] * right[0] - left[1:] @ right[1:]
    (a, b, c) = left[1:]
    (x, y, z) = right[1:]
    cross = np.array([b * z - c * y, c * x - a * z, a * y - b * x])
    return np.array([scalar, *(left[0] * right[1:] + right[0] * left[1:] + cross)])


def compute_rotation(start, end):
    """The rotation vector from one wxyz quaternion to another."""
    difference = multiply_quaternions(end, start * (1, -1, -1, -1))
    difference *= math.copysign(1, difference[0])
    sine = np.linalg.norm(difference[1:])
    return difference[1:] * (2 * math.atan2(sine, difference[0]) / sine if sine else 0)


def offset_reading(message, offset, scale=1):
    """A copy of a JointState or a pose, with scaled and shifted positions. A wrench is unchanged."""
    message = deepcopy(message)
    if hasattr(message, "name"):
        message.position = [value * scale + offset for value in message.position]
    elif hasattr(message, "pose"):
        for axis in "xyz":
            setattr(message.pose.position, axis, getattr(message.pose.position, axis) * scale + offset)
    return message


@dataclass
class Command:
    """One published message, read from its fields."""

    time: float
    values: np.ndarray  # joint positions, a position, or a twist
    orientation: np.ndarray | None = None
    duration: float = 0.0  # of a trajectory
    expiry: float = math.inf  # of a twist


def decode_command(robot, setpoint, time):
    fields = robot.command.build_message(
        setpoint, CommandContext(robot.joint_names, "base", robot.period, ROS_EPOCH + time)
    )

    def read_vector(name, axes="xyz"):
        return np.array([fields[f"{name}.{axis}"] for axis in axes])

    if robot.command.kind == "trajectory":
        (point,) = fields["points"]
        duration = point["time_from_start.sec"] + point["time_from_start.nanosec"] / 1e9
        return Command(time, point["positions"], duration=duration)
    if robot.command.kind == "forward":
        return Command(time, fields["data"])
    if robot.command.kind == "pose":
        return Command(time, read_vector("pose.position"), read_vector("pose.orientation", "wxyz"))
    stamp = fields["header.stamp.sec"] - ROS_EPOCH + fields["header.stamp.nanosec"] / 1e9
    twist = np.concatenate([read_vector("twist.linear"), read_vector("twist.angular")])
    return Command(time, twist, expiry=stamp + robot.command.timeout)


class ArmModel:
    """`position` follows the controller's `reference` with a first-order lag, less `sag`."""

    def __init__(self, robot, lag=0.0):
        self.robot = robot
        self.lag = lag
        self.is_cartesian = robot.action.kind == "hand"
        home = robot.home
        # With Cartesian actions, the joints stay as the test sets them.
        self.joints = np.array([0.1, 0.2, 0.3])
        if robot.limits.joints and len(robot.joint_names) != 3:
            self.joints = robot.limits.get_joint_bounds(robot.joint_names).mean(0)
        self.position = self.joints.copy()
        if self.is_cartesian:
            self.position = np.array(home.position if home else [0.3, -0.1, 0.2])
        self.orientation = np.array([1.0, 0, 0, 0])
        self.reference = self.position.copy()
        self.end_effector_position = np.array([-0.4, 0, 0.3])  # of an arm with joint actions
        self.joint_speeds = np.zeros(len(self.joints))
        self.force = 0.0
        self.sag = 0.0
        self.is_blocked = False
        self.starts_at_reference = True  # joint_trajectory_controller's interpolate_from_desired_state

        self.outage = (0.0, 0.0)  # commands that are sent in this span are lost, or else delayed to its end
        self.loses_commands = True
        self.received = []
        self.trajectory_speeds = []  # the fastest joint's, of each trajectory that was received
        self._in_transit = deque()
        self._segment = None  # start time, start position, command

    def reset_position(self, position):
        """As a pendant would, with the controller restarted there."""
        self.position = np.array(position, float)
        self.reference = self.position.copy()
        self._segment = None

    def send_command(self, command, now):
        if not (self.loses_commands and self.outage[0] <= now < self.outage[1]):
            self._in_transit.append(command)
        self._receive_commands(now)

    def advance(self, now, elapsed):
        if self._segment:
            start_time, start, command = self._segment
            if self.robot.command.kind == "twist":
                seconds = np.clip(command.expiry - (now - elapsed), 0, elapsed)
                self.reference = self.reference + command.values[:3] * seconds
                half_turn = command.values[3:] * seconds / 2
                self.orientation = multiply_quaternions(np.array([1, *half_turn]), self.orientation)
                self.orientation /= np.linalg.norm(self.orientation)
            else:
                fraction = min(1, (now - start_time) / command.duration) if command.duration else 1
                self.reference = start + (command.values - start) * fraction
                if command.orientation is not None and not self.is_blocked:
                    self.orientation = command.orientation
            if not self.is_blocked:
                gain = 1 - math.exp(-elapsed / self.lag) if self.lag else 1
                self.position = self.position + gain * (self.reference - self.sag - self.position)
        self._receive_commands(now)

    def create_message(self, name, stamp):
        """For one of robot.yaml's monitored sources."""
        if name == "joints":
            positions = self.joints if self.is_cartesian else self.position
            return create_joint_state(
                dict(zip(self.robot.joint_names, positions, strict=True)), stamp, self.joint_speeds
            )
        if name == "hand":
            position = self.position if self.is_cartesian else self.end_effector_position
            return create_pose(position, self.orientation, stamp=stamp)
        wrench = SimpleNamespace(force=create_vector((0, 0, self.force)), torque=create_vector((0, 0, 0)))
        return create_message(stamp, wrench=wrench)

    def _receive_commands(self, now):
        while self._in_transit and not self.outage[0] <= now < self.outage[1]:
            command = self._in_transit.popleft()
            self.received.append(command)
            if command.duration:
                if not self.starts_at_reference:
                    self.reference = self.position
                self.trajectory_speeds.append(
                    np.abs(command.values - self.reference).max() / command.duration
                )
            self._segment = now, self.reference, command
