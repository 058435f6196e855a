"""The command interfaces in robot.yaml. Each converts a setpoint to the fields of its message."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field, model_validator

from robot_rl.config_loading import StrictModel
from robot_rl.robot.config.field_types import ShortString, Topic

MIN_TRAJECTORY_PERIODS = 1.25  # the minimum duration of a trajectory, in control periods
COMMAND_TIMEOUT_PERIODS = 1.5  # how long a twist stays in effect, in control periods

MessageFields = dict[str, Any]  # values by dotted field name
CommandTopic = Annotated[Topic, Field(description="The controller's command topic.")]
CommandRate = Annotated[
    float, Field(gt=0, le=500, description="The rate at which interpolated commands are published, in Hz.")
]


@dataclass(frozen=True)
class Setpoint:
    """The target of one command, in SI units."""

    position: np.ndarray  # of the joints, or of the end effector
    orientation: np.ndarray | None  # of the end effector, wxyz
    velocity: np.ndarray  # of the joints, or of the end effector: linear, then angular
    min_duration: float = 0.0  # s, in which a trajectory reaches the position at the speed limit


@dataclass(frozen=True)
class CommandContext:
    """What a command message needs besides its setpoint."""

    joints: Sequence[str]
    frame: str
    period: float  # s
    ros_time: float  # s


class JointTrajectoryCommand(StrictModel):
    """For joint_trajectory_controller: one point, shortly ahead, at which the arm stops if no other follows.

    The message has no stamp. The controller would compress a stamped trajectory that arrives late into its
    remaining time, at any speed.
    """

    message_type: ClassVar = "trajectory_msgs/msg/JointTrajectory"
    action_kind: ClassVar = "joints"
    rate_hz: ClassVar = 0.0  # the controller interpolates

    kind: Literal["trajectory"] = "trajectory"
    topic: CommandTopic

    def build_message(self, setpoint: Setpoint, context: CommandContext) -> MessageFields:
        duration = max(MIN_TRAJECTORY_PERIODS * context.period, setpoint.min_duration)
        point = {"positions": setpoint.position, **build_time_fields("time_from_start", duration)}
        return {"joint_names": context.joints, "points": [point]}


class ForwardPositionCommand(StrictModel):
    """For a forward position controller. Velocity controllers have no timeout, and are not supported."""

    message_type: ClassVar = "std_msgs/msg/Float64MultiArray"
    action_kind: ClassVar = "joints"

    kind: Literal["forward"] = "forward"
    topic: CommandTopic
    rate_hz: CommandRate = 100.0

    @model_validator(mode="after")
    def _require_position_controller(self) -> "ForwardPositionCommand":
        if "velocity" in self.topic or "effort" in self.topic:
            raise ValueError(
                f"{self.topic} would interpret positions as velocities or efforts. Use a position controller."
            )
        return self

    def build_message(self, setpoint: Setpoint, context: CommandContext) -> MessageFields:
        return {"data": setpoint.position}


class TwistCommand(StrictModel):
    """For MoveIt Servo: a TwistStamped in m/s and rad/s."""

    message_type: ClassVar = "geometry_msgs/msg/TwistStamped"
    action_kind: ClassVar = "hand"

    kind: Literal["twist"] = "twist"
    topic: CommandTopic
    rate_hz: CommandRate = 100.0
    timeout: float = Field(default=0.1, gt=0, le=1, description="Servo's `incoming_command_timeout`, in s.")
    lag: float = Field(
        default=0.1, ge=0, le=1, description="The delay from a command to the measured pose, in s."
    )

    def build_message(self, setpoint: Setpoint, context: CommandContext) -> MessageFields:
        # Servo applies a command until `timeout` after its stamp, so an earlier stamp shortens its lifetime.
        stamp = context.ros_time - max(0.0, self.timeout - COMMAND_TIMEOUT_PERIODS * context.period)
        return {
            **build_header_fields(stamp, context.frame),
            **build_vector_fields("twist.linear", setpoint.velocity[:3]),
            **build_vector_fields("twist.angular", setpoint.velocity[3:]),
        }


class PoseCommand(StrictModel):
    """For Cartesian and impedance controllers: a PoseStamped."""

    message_type: ClassVar = "geometry_msgs/msg/PoseStamped"
    action_kind: ClassVar = "hand"

    kind: Literal["pose"] = "pose"
    topic: CommandTopic
    rate_hz: CommandRate = 100.0

    def build_message(self, setpoint: Setpoint, context: CommandContext) -> MessageFields:
        assert setpoint.orientation is not None
        pose = build_pose_fields(setpoint.position, setpoint.orientation)
        return build_header_fields(context.ros_time, context.frame) | pose


class DirectCommand(StrictModel):
    """The action itself, for a simulated task that is not an arm."""

    message_type: ClassVar = "std_msgs/msg/Float64MultiArray"
    action_kind: ClassVar = "direct"
    rate_hz: ClassVar = 0.0

    kind: Literal["direct"] = "direct"
    topic: CommandTopic

    def build_message(self, setpoint: Setpoint, context: CommandContext) -> MessageFields:
        return {"data": setpoint.position}


CommandInterface = Annotated[
    JointTrajectoryCommand | ForwardPositionCommand | TwistCommand | PoseCommand | DirectCommand,
    Field(discriminator="kind"),
]


class GripperConfig(StrictModel):
    """Any topic or action with a field for the finger position."""

    topic: Topic | None = Field(default=None, description="The command topic. Set either this or `action`.")
    action: Topic | None = Field(default=None, description="The action server's name.")
    type: ShortString = Field(
        description="The message or action type, such as `control_msgs/action/GripperCommand`."
    )
    field: ShortString = Field(description="The dotted path of the position, such as `command.position`.")
    open: float = Field(description="The value of `field` that opens the gripper.")
    closed: float = Field(description="The value of `field` that closes the gripper.")
    constants: dict[str, str] = Field(
        default_factory=dict, description="Values of other fields, such as `command.max_effort`."
    )

    @model_validator(mode="after")
    def _check_interface(self) -> "GripperConfig":
        if (self.topic is None) == (self.action is None):
            raise ValueError("set either `topic` or `action`.")
        interface_kind = "action" if self.action else "msg"
        if self.type.split("/")[1:-1] != [interface_kind]:
            raise ValueError(f"`type` must be PACKAGE/{interface_kind}/NAME, but is {self.type!r}.")
        if self.open == self.closed:
            raise ValueError(f"`open` and `closed` must differ, but both are {self.open:g}.")
        return self

    def build_message(self, gripper_command: float) -> MessageFields:
        """`gripper_command` ranges from -1 (open) to 1 (closed)."""
        position = self.open + (self.closed - self.open) * (gripper_command + 1) / 2
        return {**self.constants, self.field: position}


def build_time_fields(name: str, seconds: float) -> MessageFields:
    sec, nanosec = divmod(round(seconds * 1e9), 10**9)
    return {f"{name}.sec": sec, f"{name}.nanosec": nanosec}


def build_header_fields(ros_time: float, frame_id: str = "") -> MessageFields:
    return {**build_time_fields("header.stamp", ros_time), "header.frame_id": frame_id}


def build_vector_fields(name: str, values: np.ndarray, axes: str = "xyz") -> MessageFields:
    return {f"{name}.{axis}": value for axis, value in zip(axes, values.tolist(), strict=True)}


def build_pose_fields(position: np.ndarray, orientation: np.ndarray) -> MessageFields:
    """`orientation` is wxyz."""
    return build_vector_fields("pose.position", position) | build_vector_fields(
        "pose.orientation", orientation, "wxyz"
    )
