"""Limits on measured values, for whatever the limits on commands cannot prevent.

The arm may be armed beyond a limit, or there would be no way back. It may then go no further beyond it.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from robot_rl.robot.config.robot_config import RobotConfig
from robot_rl.robot.faults import Fault, FaultCode
from robot_rl.robot.sensing.arm_pose import ArmPose
from robot_rl.robot.sensing.topic_buffer import TopicBuffer

# Where commands already keep a limit, these allow for the controller's overshoot.
JOINT_MARGIN = 0.05  # rad
WORKSPACE_MARGIN = 0.02  # m
SPEED_MARGIN = 1.5  # times the limit
DIFFERENCE_WINDOW = 0.2  # s, for speeds and accelerations that no message reports. It averages out noise

Measure = Callable[[], Sequence[float]]


@dataclass
class LimitMonitor:
    """Compares one measured quantity with its limit, for each subject."""

    code: FaultCode
    setting: str  # its key under `limits`
    subjects: tuple[str, ...]
    quantity: str  # with the field {}, for the subject
    unit: str
    measure: Measure  # one value for each subject
    limit: float
    tolerance: float = 0.0  # for noise, while a value that started beyond the limit is still beyond it
    is_averaged: bool = False  # over DIFFERENCE_WINDOW, and so slow to compute and not urgent
    thresholds: list[float] = field(init=False)

    def __post_init__(self) -> None:
        self.thresholds = [math.inf] * len(self.subjects)

    def find_fault(self) -> Fault | None:
        for index, value in enumerate(self.measure()):
            threshold = self.thresholds[index]
            if value > threshold:
                subject = self.subjects[index]
                message = (
                    f"{self.quantity.format(subject)} is {value:.3g} {self.unit}; "
                    f"the limit is {threshold:.3g} {self.unit} (limits.{self.setting})."
                )
                return Fault(code=self.code, message=message, subject=subject, value=value, limit=threshold)
            if threshold > self.limit:
                self.thresholds[index] = max(self.limit, min(threshold, value + self.tolerance))
        return None


def create_limit_monitors(robot: RobotConfig, streams: Mapping[str, TopicBuffer]) -> list[LimitMonitor]:
    """They accept the first readings that they see. `streams` are those of `robot.monitored`."""
    monitors: list[LimitMonitor] = []
    if "joints" in streams:
        monitors += _create_joint_monitors(robot, streams["joints"])
    if "hand" in streams:
        monitors += _create_end_effector_monitors(robot, streams["hand"])
    if "wrench" in streams:
        monitors += _create_wrench_monitors(robot, streams["wrench"])
    return monitors


def _create_joint_monitors(robot: RobotConfig, stream: TopicBuffer) -> Iterator[LimitMonitor]:
    limits = robot.limits
    names = robot.joint_names
    is_commanded = robot.action.kind == "joints"

    def measure_reported_speeds() -> list[float]:
        return [abs(speed) for _, speed in stream.get_latest_contents()]

    def measure_derivative(order: int) -> list[float]:
        return np.abs(_differentiate(stream, lambda values: ArmPose(values[: len(names)]), order)).tolist()

    if limits.joints:
        bounds = limits.get_joint_bounds(names).T.tolist()
        yield LimitMonitor(
            FaultCode.JOINT_POSITION_LIMIT,
            "joints",
            names,
            "The distance of {} outside its range",
            "rad",
            lambda: _compute_excess([position for position, _ in stream.get_latest_contents()], bounds),
            JOINT_MARGIN if is_commanded else 0.0,
            0.01,
        )
    create_speed_monitor = partial(
        LimitMonitor, FaultCode.SPEED_LIMIT, "joint_speed", names, "The speed of {}", "rad/s"
    )
    if limits.joint_speed:
        yield create_speed_monitor(
            measure_reported_speeds, limits.joint_speed * (SPEED_MARGIN if is_commanded else 1)
        )
    if limits.joint_speed and not is_commanded:  # a JointState need not have velocities
        yield create_speed_monitor(partial(measure_derivative, 1), limits.joint_speed, is_averaged=True)
    if limits.joint_acceleration and not is_commanded:
        yield LimitMonitor(
            FaultCode.ACCELERATION_LIMIT,
            "joint_acceleration",
            names,
            "The acceleration of {}",
            "rad/s^2",
            partial(measure_derivative, 2),
            limits.joint_acceleration,
            is_averaged=True,
        )


def _create_end_effector_monitors(robot: RobotConfig, stream: TopicBuffer) -> Iterator[LimitMonitor]:
    limits = robot.limits
    is_commanded = robot.action.kind == "hand"

    def measure_norm(order: int, axes: slice) -> list[float]:
        derivative = _differentiate(stream, lambda values: ArmPose(values[:3], values[3:]), order)
        return [math.hypot(*derivative[axes])]

    if limits.workspace:
        bounds = limits.workspace.bounds.T.tolist()
        yield LimitMonitor(
            FaultCode.WORKSPACE_LIMIT,
            "workspace",
            ("x", "y", "z"),
            "The end effector's distance outside the workspace along {}",
            "m",
            lambda: _compute_excess(stream.get_latest_content()[:3], bounds),
            WORKSPACE_MARGIN if is_commanded else 0.0,
            0.003,
        )
    if is_commanded:
        return
    for code, setting, quantity, unit, order, axes in (
        (FaultCode.SPEED_LIMIT, "speed", "speed", "m/s", 1, slice(0, 3)),
        (FaultCode.SPEED_LIMIT, "turn_speed", "angular speed", "rad/s", 1, slice(3, 6)),
        (FaultCode.ACCELERATION_LIMIT, "acceleration", "acceleration", "m/s^2", 2, slice(0, 3)),
        (
            FaultCode.ACCELERATION_LIMIT,
            "turn_acceleration",
            "angular acceleration",
            "rad/s^2",
            2,
            slice(3, 6),
        ),
    ):
        if limit := getattr(limits, setting):
            text = f"The end effector's {quantity} on {{}}"
            measure = partial(measure_norm, order, axes)
            yield LimitMonitor(
                code, setting, (stream.source.topic,), text, unit, measure, limit, is_averaged=True
            )


def _create_wrench_monitors(robot: RobotConfig, stream: TopicBuffer) -> Iterator[LimitMonitor]:
    def measure_norm(axes: slice) -> list[float]:
        return [math.hypot(*stream.get_latest_content()[axes])]

    for code, setting, unit, axes in (
        (FaultCode.FORCE_LIMIT, "force", "N", slice(0, 3)),
        (FaultCode.TORQUE_LIMIT, "torque", "Nm", slice(3, 6)),
    ):
        if limit := getattr(robot.limits, setting):
            text = f"The {setting} on {{}}"
            measure = partial(measure_norm, axes)
            yield LimitMonitor(code, setting, (stream.source.topic,), text, unit, measure, limit, limit / 10)


def _compute_excess(values: Sequence[float], bounds: list[list[float]]) -> list[float]:
    """Each value's distance outside its bounds. It is negative inside."""
    return [max(low - value, value - high) for value, (low, high) in zip(values, bounds, strict=True)]


def _differentiate(stream: TopicBuffer, to_pose: Callable[[np.ndarray], ArmPose], order: int) -> np.ndarray:
    """The latest velocity (`order` 1) or acceleration (2), by finite differences over DIFFERENCE_WINDOW."""
    times = [
        stream.get_nearest_capture(stream.capture_time - index * DIFFERENCE_WINDOW)
        for index in range(order + 1)
    ]
    poses = [to_pose(stream.get_value_at(time)) for time in times]
    offsets = [poses[index + 1].compute_offset_to(poses[index]) for index in range(order)]
    durations = [times[index] - times[index + 1] for index in range(order)]
    if min(durations) < DIFFERENCE_WINDOW / 2:  # the history is too short
        return np.zeros_like(offsets[0])
    if order == 1:
        return offsets[0] / durations[0]
    return (offsets[0] / durations[0] - offsets[1] / durations[1]) / (sum(durations) / 2)
