"""Why the arm is held or stopped. docs/concepts/safety.md lists every code."""

from enum import Enum

from pydantic import Field

from robot_datasets import UserError
from robot_rl.config_loading import StrictModel


class FaultCode(str, Enum):
    """The values are public: they appear in `status` and on /diagnostics."""

    OPERATOR_STOP = "operator_stop"  # the stop button or service was used
    LAUNCH_ENDED = "launch_ended"  # a node or the launcher exited
    STOP_CONTROL_LOST = "stop_control_lost"  # the device or page with the stop button timed out
    TAKEOVER_DEVICE_LOST = "takeover_device_lost"  # the device timed out during an intervention

    NODE_TIMEOUT = "node_timeout"  # a node or the launcher is unresponsive
    SAFETY_NODE_STALLED = "safety_node_stalled"  # the safety node's loop did not run in time
    INVALID_REQUEST = "invalid_request"  # an action request has the wrong dimension

    TOPIC_TIMEOUT = "topic_timeout"  # a topic had no message within its max_age
    JOINT_MISSING = "joint_missing"  # a JointState topic omits a configured joint
    INVALID_MESSAGE = "invalid_message"  # a topic's messages cannot be decoded, or contain NaN
    STALE_STAMP = "stale_stamp"  # a topic's stamps exceed its max_delay, or do not advance
    READING_JUMP = "reading_jump"  # a joint or the pose changed faster than an arm can move
    CAMERA_FROZEN = "camera_frozen"  # a camera repeats one image although the arm has moved
    FRAME_GAP = "frame_gap"  # consecutive observations are too far apart in time

    SECOND_COMMAND_PUBLISHER = "second_command_publisher"  # a command topic has another publisher
    NO_CONTROLLER = "no_controller"  # a command topic has no subscriber, or an action has no server
    CONTROLLER_PARAMETER = "controller_parameter"  # a controller parameter contradicts robot.yaml

    ARM_MOVING = "arm_moving"  # the arm moves too fast for arming
    TRACKING_ERROR = "tracking_error"  # the measured pose is too far from the setpoint
    ARM_STALLED = "arm_stalled"  # the arm does not move although it is commanded to

    JOINT_POSITION_LIMIT = "joint_position_limit"  # a measured joint position is outside limits.joints
    WORKSPACE_LIMIT = "workspace_limit"  # the end effector is outside limits.workspace
    SPEED_LIMIT = "speed_limit"  # a measured joint or end-effector speed exceeds its limit
    ACCELERATION_LIMIT = "acceleration_limit"  # a measured acceleration exceeds its limit
    FORCE_LIMIT = "force_limit"  # the measured force exceeds limits.force
    TORQUE_LIMIT = "torque_limit"  # the measured torque exceeds limits.torque


class Fault(StrictModel):
    """Programs read `code`, `subject`, `value` and `limit`. `message` repeats them for the operator."""

    code: FaultCode = Field(description="The cause of the fault.")
    message: str = Field(description="The other fields as a sentence for the operator. Do not parse it.")
    subject: str = Field(default="", description="The joint, axis, topic, node or device, if there is one.")
    value: float | None = Field(default=None, description="The measured value, in SI units.")
    limit: float | None = Field(default=None, description="The limit that `value` exceeds, in SI units.")

    def __str__(self) -> str:
        return f"{self.message} [{self.code.value}]"

    def has_same_cause(self, other: "Fault | None") -> bool:
        """Whether `other` is this fault, possibly with another value."""
        return other is not None and self.code is other.code and self.subject == other.subject


class FaultError(UserError):
    """An error that carries a `Fault`."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(str(fault))
        self.fault = fault
