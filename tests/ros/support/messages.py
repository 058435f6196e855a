"""Builds and reads ROS messages."""

import array
import time

import numpy as np
from rclpy.time import Time
from sensor_msgs.msg import Image, JointState

from tests.support.robots import JOINT_NAMES


def add_stamp(message, age=0.0):
    """Stamp `message` with the time `age` seconds ago, and return it."""
    message.header.stamp = Time(seconds=time.time() - age).to_msg()
    return message


def create_joint_state(positions, names=JOINT_NAMES, **fields):
    return add_stamp(JointState(name=names, position=[float(value) for value in positions], **fields))


def create_image(pixels, encoding, padding=0, age=0.0):
    """`pixels` is (height, width, channels) uint8. `padding` bytes follow each row."""
    height, width, channels = pixels.shape
    rows = np.pad(pixels.reshape(height, -1), ((0, 0), (0, padding)), constant_values=77)
    data = array.array("B", rows.tobytes())
    message = Image(height=height, width=width, encoding=encoding, step=width * channels + padding, data=data)
    return add_stamp(message, age)


def pose_to_array(message):
    """A PoseStamped as x, y, z and a wxyz quaternion."""
    position = message.pose.position
    orientation = message.pose.orientation
    return np.array(
        [position.x, position.y, position.z, orientation.w, orientation.x, orientation.y, orientation.z]
    )


def get_latest_pose(poses):
    """`poses` is a list from `PeerNode.record_topic`."""
    _, message = poses[-1]
    return pose_to_array(message)
