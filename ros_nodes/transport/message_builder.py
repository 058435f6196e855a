"""Imports ROS types by name, and builds their messages from plain values."""

import array
import re
from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from robot_datasets.errors import UserError, format_suggestion

# Values in robot.yaml may be strings, and rclpy accepts only a field's exact Python type.
CASTS: dict[type, Callable[[Any], Any]] = {
    float: float,
    int: lambda value: round(float(value)),
    bool: lambda value: value.lower() == "true" if isinstance(value, str) else value > 0.5,
    str: str,
    bytes: bytes,
}


class MessageTypeError(UserError):
    """A ROS type is malformed, not installed, or not the expected one."""


class MessageFieldError(UserError):
    """A message has no such field, or the field cannot hold the value."""


@cache
def import_ros_type(name: str) -> Any:
    """Import the class for a name such as sensor_msgs/msg/Image."""
    match = re.fullmatch(r"(\w+)/(msg|srv|action)/(\w+)", name)
    if not match:
        raise MessageTypeError(f"{name!r} is not a ROS type. Write it like sensor_msgs/msg/Image.")
    package, interface_kind, class_name = match.groups()
    try:
        return getattr(import_module(f"{package}.{interface_kind}"), class_name)
    except (ImportError, AttributeError):
        raise MessageTypeError(
            f"The ROS type {name} is not installed. Install {package} and source it."
        ) from None


def build_message(message_type: Any, fields: Mapping[str, Any]) -> Any:
    """`fields` maps dotted field paths to values. A list of such mappings becomes a list of messages."""
    message = message_type()
    for path, value in fields.items():
        *parent_names, name = path.split(".")
        parent = message
        try:
            for parent_name in parent_names:
                parent = getattr(parent, parent_name)
            setattr(parent, name, _convert_value(value, parent, name))
        except AttributeError:
            known_fields: dict[str, str] = getattr(parent, "get_fields_and_field_types", dict)()
            raise MessageFieldError(
                f"{message_type.__name__} has no field {path!r}. {format_suggestion(name, known_fields)}"
            ) from None
        except (KeyError, ValueError, OverflowError, AssertionError):
            raise MessageFieldError(
                f"The field {path!r} of {message_type.__name__} cannot be {value!r}."
            ) from None
    return message


def _convert_value(value: Any, parent: Any, name: str) -> Any:
    """Convert `value` to the type of the field `name` of the message `parent`."""
    default = getattr(parent, name)
    if not isinstance(default, array.array | list | np.ndarray):
        return CASTS[type(default)](value)
    if isinstance(value, bytes):
        return array.array("B", value)  # rclpy checks any other sequence element by element
    elements = value.tolist() if isinstance(value, np.ndarray) else value
    if not isinstance(elements, list | tuple):
        elements = [elements]
    if isinstance(default, array.array):
        cast = CASTS[float if default.typecode in "fd" else int]
        return array.array(default.typecode, map(cast, elements))
    if elements and isinstance(elements[0], Mapping):
        element_type = _get_element_type(parent.__class__, name)
        return [build_message(element_type, element) for element in elements]
    return list(elements)


@cache
def _get_element_type(message_type: Any, field: str) -> Any:
    package, class_name = re.findall(r"(\w+)/(\w+)", message_type.get_fields_and_field_types()[field])[0]
    return import_ros_type(f"{package}/msg/{class_name}")
