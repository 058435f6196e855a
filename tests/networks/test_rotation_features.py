"""The detection of quaternions, and their features against scipy's rotation matrices."""

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from robot_rl.networks.rotation_features import RotationFeatures, find_quaternions

RNG = np.random.default_rng(0)
QUATERNIONS = Rotation.from_quat(RNG.normal(size=(50, 4))).as_quat()
POSITIONS = RNG.normal(size=(50, 3))
ANGLES = RNG.uniform(-3, 3, (50, 1))
ZEROS = np.zeros((50, 1))


@pytest.mark.parametrize("sign", [1, -1])
def test_features_are_matrix_columns_for_either_sign(sign):
    states = np.hstack([POSITIONS, sign * QUATERNIONS, ANGLES])
    features = RotationFeatures(8, [3])(torch.tensor(states, dtype=torch.float32))
    matrices = Rotation.from_quat(QUATERNIONS).as_matrix()
    expected = np.hstack([POSITIONS, ANGLES, matrices[:, :, 0], matrices[:, :, 1]])
    np.testing.assert_allclose(features, expected, atol=1e-6)


def test_each_feature_maps_to_column_of_its_observation():
    assert RotationFeatures(8, [3]).get_source_columns().tolist() == [0, 1, 2, 7, *[3] * 6]


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ([POSITIONS, QUATERNIONS, POSITIONS, QUATERNIONS], [3, 10]),
        ([ZEROS, QUATERNIONS], [1]),
        ([POSITIONS, POSITIONS], []),
        ([np.cos(ANGLES), np.sin(ANGLES), ZEROS, ZEROS], []),
        ([POSITIONS / np.linalg.norm(POSITIONS, axis=1, keepdims=True), ZEROS], []),
    ],
)
def test_only_quaternions_are_detected(columns, expected):
    assert find_quaternions(np.hstack(columns).astype(np.float32)) == expected
