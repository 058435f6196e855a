"""The controller parameters that determine how a command is interpreted.

ros2_control's controllers and MoveIt Servo are nodes that take commands on a topic under their own name.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from robot_rl.robot.config.command_interfaces import ForwardPositionCommand, TwistCommand
from robot_rl.robot.config.robot_config import RobotConfig
from robot_rl.robot.faults import Fault, FaultCode
from robot_rl.robot.sensing.topic_buffer import compute_stamp_delay, get_stamp

# If either is true, a trajectory controller starts from its reference, and not from the measured state.
REFERENCE_START_PARAMETERS = ("interpolate_from_desired_state", "open_loop_control")


class ExpectedParameter(NamedTuple):
    """The value that robot.yaml requires, and how to fix a mismatch."""

    value: Any
    fix: str


def get_controller_name(robot: RobotConfig) -> str:
    return robot.command.topic.rpartition("/")[0]


def get_expected_parameters(robot: RobotConfig) -> dict[str, ExpectedParameter]:
    if isinstance(robot.command, ForwardPositionCommand):
        return {
            "joints": ExpectedParameter(
                list(robot.joint_names), "Put its joints, in its order, into joints.names."
            ),
            "interface_name": ExpectedParameter("position", "Use a position controller."),
        }
    if isinstance(robot.command, TwistCommand):
        fix = "Change that in Servo's settings."
        return {
            "moveit_servo.command_in_type": ExpectedParameter("speed_units", fix),
            # Otherwise a twist in a frame other than Servo's is not the end effector's velocity.
            "moveit_servo.apply_twist_commands_about_ee_frame": ExpectedParameter(True, fix),
            "moveit_servo.incoming_command_timeout": ExpectedParameter(
                robot.command.timeout, "Set command.timeout to Servo's."
            ),
        }
    return {}


def find_parameter_fault(
    controller_name: str, values: Mapping[str, Any], expected_parameters: Mapping[str, ExpectedParameter]
) -> Fault | None:
    """`values` has the parameters that the controller has reported so far. An undeclared one is None."""
    for name, expected in expected_parameters.items():
        if name not in values:
            message = f"{controller_name} has not yet reported its parameter {name}."
        elif values[name] not in (None, "", [], expected.value):
            message = (
                f"{controller_name} has {name}: {values[name]}, and robot.yaml needs {expected.value}. "
                f"{expected.fix}"
            )
        else:
            continue
        return Fault(code=FaultCode.CONTROLLER_PARAMETER, message=message, subject=controller_name)
    return None


def is_reference_start_enabled(values: Mapping[str, Any]) -> bool:
    return any(values.get(name) is True for name in REFERENCE_START_PARAMETERS)


def read_reference(message: Any, names: Sequence[str], ros_time: float) -> tuple[np.ndarray, float] | None:
    """From a JointTrajectoryControllerState: the reference positions and their delay, if it has both."""
    positions = dict(zip(message.joint_names, message.reference.positions, strict=False))
    delay = compute_stamp_delay(get_stamp(message), ros_time)
    if delay is None or not positions.keys() >= set(names):
        return None
    return np.array([positions[name] for name in names]), delay
