"""The safety sections of robot.yaml: the monitored topics, the limits and the home pose."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, Field

from robot_rl.config_loading import StrictModel
from robot_rl.robot.config.field_types import DistinctTuple, ShortString, limit_magnitude
from robot_rl.robot.config.observation_sources import JointStateSource, ObservationSource
from robot_rl.robot.decoding.errors import DecodeError
from robot_rl.robot.decoding.message_fields import flatten_field, read_quaternion


def _require_ordered(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] >= bounds[1]:
        raise ValueError(f"{list(bounds)} must have its lower bound first.")
    return bounds


def _normalize_quaternion(xyzw: tuple[float, ...]) -> tuple[float, ...]:
    norm = math.hypot(*xyzw)
    if abs(norm - 1) > 0.01:
        raise ValueError(f"expected a quaternion [x, y, z, w] of norm 1, but the norm is {norm:.3g}.")
    return tuple(value / norm for value in xyzw)


Metres = Annotated[float, limit_magnitude(10, "metres", is_signed=True)]
Radians = Annotated[float, limit_magnitude(13, "radians", is_signed=True)]
PositionRange = Annotated[tuple[Metres, Metres], AfterValidator(_require_ordered)]
AngleRange = Annotated[tuple[Radians, Radians], AfterValidator(_require_ordered)]
LinearSpeed = Annotated[float, limit_magnitude(3, "m/s")]
LinearAcceleration = Annotated[float, limit_magnitude(50, "m/s^2")]
AngularSpeed = Annotated[float, limit_magnitude(7, "rad/s")]
AngularAcceleration = Annotated[float, limit_magnitude(100, "rad/s^2")]
UnitQuaternion = Annotated[tuple[float, float, float, float], AfterValidator(_normalize_quaternion)]


class JointStateConfig(JointStateSource):
    """The arm's joints. The array holds all positions, then all velocities."""

    names: DistinctTuple[ShortString] = Field(
        description="The arm's joint names, in the order that a forward controller expects."
    )
    values: tuple[Literal["position"]] = Field(
        default=("position",), description="Fixed. Velocities are read too, where the driver publishes them."
    )

    def read_joint(self, message: Any, index: int, name: str) -> list[float]:
        has_velocity = index < len(message.velocity) and math.isfinite(message.velocity[index])
        velocity = message.velocity[index] if has_velocity else 0.0
        return [*super().read_joint(message, index, name), velocity]


class EndEffectorPoseConfig(ObservationSource):
    """The end effector's pose, from geometry_msgs/PoseStamped. The array holds the position, then wxyz."""

    message_types = ("geometry_msgs/msg/PoseStamped",)

    frame: ShortString = Field(
        description="The frame of the pose, and of actions, the workspace, the home pose and commands. "
        "Nothing is transformed: a message in another frame is invalid."
    )

    def extract_values(self, message: Any) -> Sequence[float]:
        frame_id = message.header.frame_id
        if frame_id != self.frame:
            raise DecodeError(f"The message's frame_id is {frame_id!r}, but hand.frame is {self.frame!r}.")
        return [*flatten_field(message.pose.position), *read_quaternion(message.pose.orientation)]


class WorkspaceBounds(StrictModel):
    """An axis-aligned box in `hand.frame`."""

    x: PositionRange = Field(description="The lower and upper bound of x, in m.")
    y: PositionRange = Field(description="The lower and upper bound of y, in m.")
    z: PositionRange = Field(description="The lower and upper bound of z, in m.")

    @property
    def bounds(self) -> np.ndarray:
        """The lower and upper corner, (2, 3)."""
        return np.array([self.x, self.y, self.z]).T


class SafetyLimits(StrictModel):
    """The limits that commands obey, and that measurements are checked against."""

    joints: dict[str, AngleRange] | None = Field(
        default=None,
        description="Each joint's lower and upper position limit, in rad. Required for a real robot.",
    )
    joint_speed: AngularSpeed | None = Field(
        default=None, description="The maximum speed of any joint, in rad/s. Required for a real robot."
    )
    joint_acceleration: AngularAcceleration | None = Field(
        default=None,
        description="The maximum acceleration of any joint, in rad/s^2. Required for joint actions.",
    )
    workspace: WorkspaceBounds | None = Field(
        default=None, description="The box that the end effector stays in. Required for `hand` actions."
    )
    speed: LinearSpeed | None = Field(
        default=None,
        description="The end effector's maximum linear speed, in m/s. Required for `hand` actions.",
    )
    acceleration: LinearAcceleration | None = Field(
        default=None,
        description="The end effector's maximum linear acceleration, in m/s^2. Required for `hand` actions.",
    )
    turn_speed: AngularSpeed | None = Field(
        default=None,
        description="The end effector's maximum angular speed, in rad/s. Required for `hand` actions.",
    )
    turn_acceleration: AngularAcceleration | None = Field(
        default=None,
        description="The end effector's maximum angular acceleration, in rad/s^2. Required for `hand` "
        "actions.",
    )
    force: Annotated[float, limit_magnitude(2000, "newtons")] | None = Field(
        default=None, description="The force magnitude that stops the arm, in N. Required with `wrench`."
    )
    torque: Annotated[float, limit_magnitude(500, "newton metres")] | None = Field(
        default=None, description="The torque magnitude that stops the arm, in N m."
    )
    lead: Annotated[float, limit_magnitude(0.5, "metres")] = Field(
        default=0.05,
        description="The maximum linear tracking error, in m: how far the setpoint may be ahead of the "
        "measured position. It bounds the force with which a blocked arm pushes.",
    )
    turn_lead: Annotated[float, limit_magnitude(1.5, "radians")] = Field(
        default=0.2,
        description="The maximum angular tracking error of a joint or of the end effector, in rad.",
    )

    def get_joint_bounds(self, names: Sequence[str]) -> np.ndarray:
        """The lower and upper position limits, (2, joints). Infinite if none are configured."""
        unbounded = (-math.inf, math.inf)
        return np.array([self.joints[name] if self.joints else unbounded for name in names]).T


class HomePose(StrictModel):
    """The pose that the arm returns to between episodes."""

    joints: dict[str, Radians] | None = Field(
        default=None, description="Each joint's position in rad, for joint actions."
    )
    position: tuple[Metres, Metres, Metres] | None = Field(
        default=None, description="The end effector's position in m, for `hand` actions."
    )
    orientation: UnitQuaternion | None = Field(
        default=None, description="The end effector's orientation as [x, y, z, w], for `hand` actions."
    )
    gripper: Literal["keep", "open", "closed"] = Field(
        default="keep", description="The gripper command once the arm has arrived."
    )
