"""Extracts floats from the fields of any message."""

import math
from collections.abc import Iterator, Sequence
from numbers import Real
from typing import Any

import numpy as np

from robot_datasets.errors import format_suggestion
from robot_rl.control.quaternions import quaternion_to_rotation_6d
from robot_rl.robot.decoding.errors import DecodeError

MAX_QUATERNION_NORM_ERROR = 0.1
MAX_MAGNITUDE = 3e38  # observations are stored as float32, in which a larger value is infinite


def read_quaternion(message: Any) -> np.ndarray:
    """A geometry_msgs Quaternion as wxyz, normalised."""
    wxyz = require_finite([message.w, message.x, message.y, message.z])
    norm = math.hypot(*wxyz)
    if abs(norm - 1) > MAX_QUATERNION_NORM_ERROR:
        raise DecodeError(f"The quaternion has norm {norm:.2g}; expected 1.")
    return np.array(wxyz) / norm


def flatten_field(field: Any) -> list[float]:
    """Every value in a field, in order. A quaternion becomes a 6D rotation, which is continuous."""
    return list(_iterate_values(field))


def _iterate_values(field: Any) -> Iterator[float]:
    if isinstance(field, Real | np.bool_):
        yield float(field)
    elif all(hasattr(field, axis) for axis in "xyz"):
        if hasattr(field, "w"):
            yield from quaternion_to_rotation_6d(read_quaternion(field))
        else:
            yield from (field.x, field.y, field.z)
    elif hasattr(field, "__len__") and not isinstance(field, str | bytes):
        for element in field:
            yield from _iterate_values(element)
    else:
        raise DecodeError(f"A field has type {type(field).__name__}. Name a number, a list or a vector.")


def get_field(message: Any, path: str) -> Any:
    """The field at a dotted path, such as `pose.position` or `data.0`."""
    field = message
    for name in path.split("."):
        if name.isdecimal() and hasattr(field, "__len__"):
            if int(name) >= len(field):
                raise DecodeError(f"The index in {path!r} is out of range for a list of length {len(field)}.")
            field = field[int(name)]
        elif name.startswith("_") or not hasattr(field, name):
            raise DecodeError(
                f"The message has no field {path!r}. {format_suggestion(name, _list_field_names(field))}"
            )
        else:
            field = getattr(field, name)
    return field


def _list_field_names(message: Any) -> list[str]:
    return [name for name in dir(message) if name.islower() and not name.startswith(("_", "get_"))]


def require_finite(values: Sequence[float]) -> Sequence[float]:
    if not all(abs(value) < MAX_MAGNITUDE for value in values):
        raise DecodeError("A value is NaN or infinity.")
    return values
