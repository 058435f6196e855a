"""robot.yaml: one description of a robot, for recording, training and deployment."""

import re
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, model_validator

from robot_datasets import Action, Spec
from robot_datasets.errors import format_suggestion
from robot_datasets.spec import CLOSED, GRIPPER, OPEN, get_default_max_age
from robot_rl.config_loading import StrictModel, load_config_file
from robot_rl.robot.config.command_interfaces import CommandInterface, GripperConfig
from robot_rl.robot.config.consistency_checks import check_consistency
from robot_rl.robot.config.field_types import ShortString, Topic, limit_magnitude
from robot_rl.robot.config.limits import EndEffectorPoseConfig, HomePose, JointStateConfig, SafetyLimits
from robot_rl.robot.config.observation_sources import (
    ObservationConfig,
    ObservationSource,
    RewardSource,
    WrenchSource,
)

AXES = ("x", "y", "z", "roll", "pitch", "yaw")

RotationPerStep = Annotated[float, limit_magnitude(0.5, "radians per control period")]
TranslationPerStep = Annotated[float, limit_magnitude(0.2, "metres per control period")]


class JointActionConfig(StrictModel):
    """The action is each joint's change in one control period."""

    kind: Literal["joints"] = "joints"
    max_turn: RotationPerStep = Field(description="A joint's largest change in one control period, in rad.")


class CartesianActionConfig(StrictModel):
    """The action is the end effector's translation (dx, dy, dz) and rotation vector (rx, ry, rz)."""

    kind: Literal["hand"] = "hand"
    max_move: TranslationPerStep = Field(
        description="The largest translation along each axis in one control period, in m."
    )
    max_turn: RotationPerStep | None = Field(
        default=None,
        description="The largest rotation about each axis in one control period, in rad. Without it, the "
        "action has no rotation.",
    )


class DirectActionConfig(StrictModel):
    """The action of a simulated task that is not an arm, passed on unchanged."""

    kind: Literal["direct"] = "direct"
    bounds: dict[str, tuple[float, float]] = Field(description="Each action's lower and upper bound.")


def _require_axis_name(name: str) -> str:
    choices = (*AXES, "none")
    if name.removeprefix("-") not in choices:
        raise ValueError(f"{name!r} is not an axis. {format_suggestion(name, choices)}")
    return name


def _require_ros_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z]\w{0,63}", name, re.ASCII):
        raise ValueError(f"{name!r} is not a ROS name. Start with a letter, and use only A-Z, a-z, 0-9, _.")
    return name


class TeleopConfig(StrictModel):
    """How teleoperation devices map to the action."""

    axes: tuple[Annotated[str, AfterValidator(_require_axis_name)], ...] | None = Field(
        default=None,
        description="The device axis for each action dimension except the gripper: `x`, `y`, `z`, `roll`, "
        "`pitch`, `yaw` or `none`, with a leading `-` to invert it. Default: the first six, in that order.",
    )
    gamepad: Topic = Field(
        default="/joy", description="The gamepad's Joy topic. If you change it, start the driver yourself."
    )
    spacemouse: Topic = Field(
        default="/spacenav/joy",
        description="The SpaceMouse's Joy topic. If you change it, start the driver yourself.",
    )


class RobotConfig(StrictModel):
    """The contents of robot.yaml."""

    name: Annotated[str, AfterValidator(_require_ros_name)] = Field(
        description="The robot's name. Its topics and services are under `/robot_rl/NAME`."
    )
    sim: ShortString | None = Field(
        default=None,
        description="A simulated task that a launch starts in place of the robot. It needs no limits, and "
        "may command only topics under `/sim/`.",
    )
    rate_hz: float = Field(ge=1, le=200, description="The control rate, in Hz.")
    episode_seconds: float = Field(
        gt=0,
        le=3600,
        description="The time limit of a policy's episode, in s. A teleoperated episode lasts until the "
        "operator finishes it.",
    )
    observations: dict[ShortString, ObservationConfig] = Field(
        min_length=1,
        max_length=64,
        description="The observations by name. One frame of all of them may have up to 32 MB.",
    )
    views: dict[ShortString, Topic] = Field(
        default_factory=dict, description="Camera topics by name, shown only on the operator page."
    )
    action: JointActionConfig | CartesianActionConfig | DirectActionConfig = Field(
        discriminator="kind", description="The action space."
    )
    command: CommandInterface = Field(description="The controller interface that receives the commands.")
    gripper: GripperConfig | None = Field(
        default=None, description="The gripper. It adds one last action, from -1 (open) to 1 (closed)."
    )
    joints: JointStateConfig | None = Field(
        default=None, description="The arm's joint states, for joint actions and joint limits."
    )
    hand: EndEffectorPoseConfig | None = Field(
        default=None, description="The end effector's pose, for `hand` actions and Cartesian limits."
    )
    wrench: WrenchSource | None = Field(
        default=None, description="The force-torque sensor, for `limits.force` and `limits.torque`."
    )
    reward: RewardSource | None = Field(
        default=None, description="A reward topic, for presets that learn from rewards."
    )
    limits: SafetyLimits = Field(default=SafetyLimits(), description="The safety limits.")
    home: HomePose | None = Field(
        default=None,
        description="The pose to return to between episodes. Without it, the arm stays where it is.",
    )
    teleop: TeleopConfig = Field(default=TeleopConfig(), description="The teleoperation devices.")

    @property
    def period(self) -> float:
        return 1 / self.rate_hz

    @property
    def episode_steps(self) -> int:
        return max(1, round(self.episode_seconds * self.rate_hz))

    @property
    def has_rewards(self) -> bool:
        return bool(self.sim or self.reward)

    @property
    def max_age(self) -> float:
        """How long a reading stays valid, in s, unless its source sets `max_age`."""
        return get_default_max_age(self.rate_hz)

    @property
    def monitored_sources(self) -> dict[str, ObservationSource]:
        """The sources that the safety node reads, by section name."""
        sources = {"joints": self.joints, "hand": self.hand, "wrench": self.wrench}
        return {name: source for name, source in sources.items() if source}

    @property
    def joint_names(self) -> tuple[str, ...]:
        return self.joints.names if self.joints else ()

    @cached_property
    def motion_actions(self) -> tuple[Action, ...]:
        """The action dimensions, without the gripper."""
        action = self.action
        if isinstance(action, DirectActionConfig):
            return tuple(Action(name, *bounds) for name, bounds in action.bounds.items())
        if isinstance(action, JointActionConfig):
            max_deltas = dict.fromkeys(self.joint_names, action.max_turn)
        else:
            max_deltas = dict.fromkeys(("dx", "dy", "dz"), action.max_move)
            if action.max_turn:
                max_deltas |= dict.fromkeys(("rx", "ry", "rz"), action.max_turn)
        return tuple(Action(name, -max_delta, max_delta) for name, max_delta in max_deltas.items())

    @cached_property
    def spec(self) -> Spec:
        keys = [source.create_key(name) for name, source in self.observations.items()]
        if self.sim:  # the same spec as when the task runs without ROS
            keys = [replace(key, components=None, crop=None) for key in keys]
        gripper_actions = [Action(GRIPPER, OPEN, CLOSED)] if self.gripper else []
        return Spec(tuple(keys), (*self.motion_actions, *gripper_actions), self.rate_hz)

    @model_validator(mode="after")
    def _check_consistency(self) -> "RobotConfig":
        check_consistency(self)
        return self


def load_robot(path: str | Path) -> RobotConfig:
    return load_config_file(RobotConfig, Path(path).expanduser())
