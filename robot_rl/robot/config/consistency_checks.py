"""Checks across the sections of robot.yaml. Each yields one message for each violation."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from robot_datasets.errors import format_suggestion
from robot_datasets.spec import MAX_FRAME_BYTES

if TYPE_CHECKING:
    from robot_rl.robot.config.robot_config import RobotConfig

SIM_TOPIC_PREFIX = "/sim/"  # of every simulated topic, so that a simulation cannot move a real arm
COMMAND_KINDS = {"joints": "trajectory or forward", "hand": "twist or pose", "direct": "direct"}
# The limits that need each section's measurements.
SECTION_LIMITS = {
    "joints": ("joints", "joint_speed", "joint_acceleration"),
    "hand": ("workspace", "speed", "acceleration", "turn_speed", "turn_acceleration"),
    "wrench": ("force", "torque"),
}


def check_consistency(robot: "RobotConfig") -> None:
    """Raise a ValueError for the first check that fails, because later checks rely on earlier ones."""
    for check in (_check_interfaces, _check_sections, _check_joint_names, _check_home, _check_sizes):
        messages = list(check(robot))
        if messages:
            raise ValueError(" ".join(messages))


def _check_interfaces(robot: "RobotConfig") -> Iterator[str]:
    action_kind = robot.action.kind
    if robot.command.action_kind != action_kind:
        yield (
            f"command.kind {robot.command.kind!r} is incompatible with action.kind {action_kind!r}. "
            f"Use {COMMAND_KINDS[action_kind]}."
        )
    if action_kind == "direct" and not robot.sim:
        yield "action.kind 'direct' has no limits, so it is only for simulators. Use joints or hand."
    gripper_topic = robot.gripper and (robot.gripper.topic or robot.gripper.action)
    for key, topic in {"command.topic": robot.command.topic, "gripper": gripper_topic}.items():
        if robot.sim and topic and not topic.startswith(SIM_TOPIC_PREFIX):
            yield (
                f"{key} is {topic}. A simulated robot arms itself, so it may command only topics under "
                f"{SIM_TOPIC_PREFIX}. For a real robot, remove `sim`."
            )


def _check_sections(robot: "RobotConfig") -> Iterator[str]:
    for section, limit_names in SECTION_LIMITS.items():
        if getattr(robot, section) is not None:
            continue
        dependents = ["the action"] if robot.action.kind == section else []
        dependents += [f"limits.{name}" for name in limit_names if getattr(robot.limits, name)]
        if dependents:
            yield f"{section} is missing, and {dependents[0]} needs its topic."
    if robot.sim:
        return
    required_limits = ["joints", "joint_speed"]
    if robot.wrench:
        required_limits.append("force")
    if robot.action.kind == "joints":
        required_limits.append("joint_acceleration")
    else:
        required_limits.extend(SECTION_LIMITS["hand"])
    missing_keys = [f"limits.{name}" for name in required_limits if getattr(robot.limits, name) is None]
    if missing_keys:
        yield f"A real robot needs limits, and this file is missing {', '.join(missing_keys)}."


def _check_joint_names(robot: "RobotConfig") -> Iterator[str]:
    names = robot.joint_names
    tables: dict[str, Mapping | None] = {
        "limits.joints": robot.limits.joints,
        "home.joints": robot.home.joints if robot.home else None,
    }
    for key, table in tables.items():
        if table is None:
            continue
        unknown_names = [name for name in table if name not in names]
        missing_names = [name for name in names if name not in table]
        if unknown_names:
            suggestion = format_suggestion(unknown_names[0], names)
            yield f"{key}.{unknown_names[0]} is not in joints.names. {suggestion}"
        elif missing_names:
            yield f"{key} is missing {', '.join(missing_names)}."


def _check_home(robot: "RobotConfig") -> Iterator[str]:
    home = robot.home
    limits = robot.limits
    if home is None:
        return
    expected_keys = ["joints"] if robot.action.kind == "joints" else ["position", "orientation"]
    actual_keys = [key for key in ("joints", "position", "orientation") if getattr(home, key)]
    if actual_keys != expected_keys:
        yield f"For action.kind {robot.action.kind!r}, home must have {expected_keys}, but has {actual_keys}."
    if home.joints and limits.joints:
        for name, angle in home.joints.items():
            lower, upper = limits.joints[name]
            if not lower <= angle <= upper:
                yield f"home.joints.{name} is {angle:g}, outside limits.joints.{name} [{lower:g}, {upper:g}]."
    if home.position and limits.workspace:
        lower_corner, upper_corner = limits.workspace.bounds
        if ((home.position < lower_corner) | (home.position > upper_corner)).any():
            yield f"home.position is {list(home.position)}, outside limits.workspace."


def _check_sizes(robot: "RobotConfig") -> Iterator[str]:
    axes = robot.teleop.axes
    action_names = [action.name for action in robot.motion_actions]
    if axes is not None and len(axes) != len(action_names):
        yield f"teleop.axes needs one item for each of {', '.join(action_names)}, but has {len(axes)}."
    frame_bytes = robot.spec.frame_bytes
    if frame_bytes > MAX_FRAME_BYTES:
        yield (
            f"observations: one frame is {frame_bytes // 2**20} MB; the limit is "
            f"{MAX_FRAME_BYTES // 2**20} MB. Reduce the cameras' `size`."
        )
