"""Quaternion operations, against MuJoCo's."""

import numpy as np

from robot_rl.control.quaternions import (
    compute_relative_rotation,
    quaternion_to_rotation_6d,
    rotate_quaternion,
)
from robot_rl.envs.mujoco_rendering import mujoco


def sample_rotations():
    """Yield pairs of a quaternion and a rotation vector."""
    rng = np.random.default_rng(0)
    for _ in range(50):
        yield rotate_quaternion(np.array([1.0, 0, 0, 0]), rng.normal(size=3)), rng.uniform(-1, 1, 3)


def test_rotation_by_vector_matches_mujoco():
    for quaternion, rotation_vector in sample_rotations():
        angle = np.linalg.norm(rotation_vector)
        expected = np.empty(4)
        mujoco.mju_axisAngle2Quat(expected, rotation_vector / angle, angle)
        mujoco.mju_mulQuat(expected, expected.copy(), quaternion)
        np.testing.assert_allclose(rotate_quaternion(quaternion, rotation_vector), expected, atol=1e-12)


def test_relative_rotation_is_shortest_for_negated_quaternion():
    for quaternion, rotation_vector in sample_rotations():
        negated_end = -rotate_quaternion(quaternion, rotation_vector)
        np.testing.assert_allclose(
            compute_relative_rotation(quaternion, negated_end), rotation_vector, atol=1e-9
        )


def test_6d_rotation_is_first_two_matrix_columns():
    for quaternion, _ in sample_rotations():
        matrix = np.empty(9)
        mujoco.mju_quat2Mat(matrix, quaternion)
        np.testing.assert_allclose(
            quaternion_to_rotation_6d(quaternion), matrix.reshape(3, 3).T[:2].ravel(), atol=1e-12
        )
