"""Object observations."""

import numpy as np

from robot_rl.control.quaternions import rotate_quaternion
from robot_rl.envs.grasping import encode_cube_rotation
from robot_rl.envs.mujoco_rendering import mujoco


def test_cube_rotation_encoding_is_invariant_to_quarter_rotations():
    yaw = 0.3
    expected = [0, np.cos(4 * yaw), np.sin(4 * yaw)]
    for quarter_rotation in np.pi / 2 * np.vstack([np.zeros(3), np.eye(3)]):
        orientation = rotate_quaternion(
            rotate_quaternion(np.array([1.0, 0, 0, 0]), quarter_rotation), np.array([0, 0, yaw])
        )
        matrix = np.empty(9)
        mujoco.mju_quat2Mat(matrix, orientation)
        np.testing.assert_allclose(encode_cube_rotation(matrix), expected, atol=1e-6)
