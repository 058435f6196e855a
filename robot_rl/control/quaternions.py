"""Operations on unit quaternions in wxyz order. ROS's xyzw is converted where messages are read or built.

Rotation vectors are in radians, in the fixed frame. The arithmetic uses Python floats, because numpy's
per-call overhead dominates on four elements.
"""

import math
from collections.abc import Sequence

import numpy as np


def rotate_quaternion(quaternion: np.ndarray, rotation_vector: np.ndarray) -> np.ndarray:
    """Return `quaternion`, (4,), rotated by `rotation_vector`, (3,)."""
    x, y, z = rotation_vector.tolist()
    angle = math.hypot(x, y, z)
    if angle == 0:
        return quaternion.copy()
    scale = math.sin(angle / 2) / angle
    rotation = (math.cos(angle / 2), x * scale, y * scale, z * scale)
    return np.array(_multiply_quaternions(rotation, quaternion.tolist()))


def compute_relative_rotation(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Return the shortest rotation vector, (3,), that rotates the quaternion `start` into `end`."""
    w, x, y, z = start.tolist()
    cosine, *axis = _multiply_quaternions(end.tolist(), (w, -x, -y, -z))
    sine = math.hypot(*axis)
    # q and -q are the same rotation. The one with a positive cosine has the smaller angle.
    angle = math.copysign(2 * math.atan2(sine, abs(cosine)), cosine)
    return np.array(axis) * (angle / sine if sine else 0.0)


def quaternion_to_rotation_6d(quaternion: np.ndarray) -> np.ndarray:
    """Return the rotated x and y axes, (6,). Unlike Euler angles and quaternions, they are continuous."""
    w, x, y, z = quaternion.tolist()
    x_axis = (1 - 2 * (y * y + z * z), 2 * (x * y + w * z), 2 * (x * z - w * y))
    y_axis = (2 * (x * y - w * z), 1 - 2 * (x * x + z * z), 2 * (y * z + w * x))
    return np.array(x_axis + y_axis)


def _multiply_quaternions(left: Sequence[float], right: Sequence[float]) -> tuple[float, float, float, float]:
    w1, x1, y1, z1 = left
    w2, x2, y2, z2 = right
    return (
        w1 * w2 - x1 * x2 - y1 * y2 - z1 * z2,
        w1 * x2 + x1 * w2 + y1 * z2 - z1 * y2,
        w1 * y2 - x1 * z2 + y1 * w2 + z1 * x2,
        w1 * z2 + x1 * y2 - y1 * x2 + z1 * w2,
    )
