"""From requests and readings to desired velocities, which the command gate limits."""

import math
from collections.abc import Mapping

import numpy as np

from robot_rl.robot.config.command_interfaces import Setpoint, TwistCommand
from robot_rl.robot.config.robot_config import RobotConfig
from robot_rl.robot.faults import Fault, FaultCode
from robot_rl.robot.safety.command_gate import CommandGate
from robot_rl.robot.safety.setpoint_generator import SetpointGenerator
from robot_rl.robot.safety.tracking_error_guard import (
    STATIONARY_TOLERANCE,
    PositionTrackingGuard,
    TwistTrackingGuard,
)
from robot_rl.robot.sensing.arm_pose import ArmPose
from robot_rl.robot.sensing.topic_buffer import TopicBuffer

HOME_SPEED = 0.4  # of the speed limit
HOME_TOLERANCE = 0.003  # m and rad
REST_WINDOW = 0.1  # s, over which an arm counts as stationary or not
MAX_ARMING_SPEED = 0.05  # m/s and rad/s
MAX_RETRACTION = (
    2.0  # times the maximum tracking error. It bounds how far a drifting reading can move the arm
)
SETTLE_TIMEOUT = 0.5  # s, for which a stop waits for the arm to reach its target


class ArmCommander:
    """It uses the readings as of the last `observe`, which the caller calls only while they are valid."""

    def __init__(
        self,
        robot: RobotConfig,
        streams: Mapping[str, TopicBuffer],
        *,
        has_stepped_clock: bool,
        twist_stall_allowance: float,
    ) -> None:
        self._robot = robot
        self._stream = streams[robot.action.kind]
        self._is_twist = isinstance(robot.command, TwistCommand)
        self._gate = CommandGate(robot)
        self._generator = SetpointGenerator(self._gate, has_stepped_clock=has_stepped_clock)
        self._guard: TwistTrackingGuard | PositionTrackingGuard
        if self._is_twist:
            self._guard = TwistTrackingGuard(robot, self._gate, twist_stall_allowance)
        else:
            self._guard = PositionTrackingGuard(robot, self._gate)
        self._home = _get_home_pose(robot)
        self._measured = ArmPose(self._gate.zero)
        self._reference: tuple[np.ndarray, float] | None = None  # of the trajectory controller, and its time
        self._rest_time = math.inf  # when a stop's braking ended
        self._may_retract = False

    @property
    def is_commanding(self) -> bool:
        return self._gate.pose is not None

    @property
    def earliest_time(self) -> float:
        """When the next request may start."""
        return self._gate.earliest_time

    def get_due_time(self) -> float:
        return self._generator.get_due_time()

    def set_controller_reference(self, position: np.ndarray, time: float) -> None:
        """For a trajectory controller that starts each trajectory at the reference that it reports."""
        self._reference = position, time

    def observe(self, now: float) -> None:
        self._measured = ArmPose.from_reading(self._robot, self._stream.get_value_at())
        if self._gate.trajectory_start is None:
            return
        start = self._measured.position
        if self._reference and now - self._reference[1] <= self._stream.max_age:
            reference = self._reference[0]
            if np.abs(reference - start).max() <= self._robot.limits.turn_lead:
                start = reference
        self._gate.trajectory_start.observe(start.tolist())

    def find_tracking_fault(self, now: float) -> Fault | None:
        return self._guard.find_fault(self._measured, now) if self.is_commanding else None

    def find_motion_fault(self) -> Fault | None:
        """A first target at the reading of a moving arm would pull that arm back."""
        if self._is_twist or self.is_commanding or (speed := self._measure_speed()) <= MAX_ARMING_SPEED:
            return None
        topic = self._stream.source.topic
        message = (
            f"{topic} shows motion at {speed:.2f} m/s or rad/s; the limit for arming is {MAX_ARMING_SPEED}."
        )
        return Fault(
            code=FaultCode.ARM_MOVING, message=message, subject=topic, value=speed, limit=MAX_ARMING_SPEED
        )

    def reset_to_measured_pose(self) -> None:
        self._gate.reset_to_pose(self._measured)
        self._guard.reset()

    def compute_home_move(self) -> np.ndarray | None:
        """The next period's move on the straight line home. None once there."""
        pose = self._measured if self._is_twist else self._gate.pose
        if self._home is None or pose is None:
            return None
        offset = pose.compute_offset_to(self._home)
        if np.abs(offset).max() < HOME_TOLERANCE:
            return None
        period = self._robot.period
        return period * self._gate.compute_approach_velocity(
            offset, HOME_SPEED, 3 * (period + self._gate.lag)
        )

    def start_move(self, move: np.ndarray | None, request_time: float, now: float) -> Setpoint | None:
        """Begin a control period. Axes missing from `move` are zero. None brakes, and uses no reading."""
        velocity = self._gate.zero
        if move is not None:
            if len(move) < len(velocity):
                move = np.concatenate([move, velocity[len(move) :]])
            if self._is_twist:
                self._gate.estimate_twist_pose(self._measured, self._stream.capture_time)
            velocity = self._guard.limit_move(move, self._measured, self._stream) / self._robot.period
        return self._generator.start_period(velocity, request_time, now)

    def report_move(self) -> np.ndarray:
        return self._generator.report_move()

    def advance(self, now: float) -> Setpoint | None:
        return self._generator.advance(now)

    def brake(self) -> None:
        self._generator.brake()

    def begin_stop(self, *, may_retract: bool) -> None:
        """Brake. With `may_retract`, a target that presses the arm into something then returns to the arm."""
        self._generator.brake()
        self._rest_time = math.inf
        self._may_retract = may_retract and not self._is_twist

    def continue_stop(self, now: float, *, are_readings_valid: bool) -> None:
        """Call it until `is_commanding` is false."""
        if not are_readings_valid:
            self._may_retract = False
            self._generator.brake()
        if self._gate.pose is None or not self._generator.is_idle:
            return
        self._rest_time = min(self._rest_time, now)
        offset = self._gate.pose.compute_offset_to(self._measured)
        if not self._may_retract or np.abs(offset).max() <= STATIONARY_TOLERANCE:
            self._generator.brake()
            self._gate.release()
            return
        # Readings of an arm that is still on its way, or old readings, would draw it backwards.
        is_blocked = self._stream.capture_time >= self._rest_time + REST_WINDOW and (
            self._measure_speed() * REST_WINDOW < STATIONARY_TOLERANCE / 2
        )
        if is_blocked or now - self._rest_time > SETTLE_TIMEOUT:
            self._may_retract = False  # once only, or an arm that sags would be lowered step by step
            excess = max(1.0, np.abs(offset / self._guard.max_error).max() / MAX_RETRACTION)
            self._generator.approach(self._gate.pose.apply_offset(offset / excess), now)

    def _measure_speed(self) -> float:
        """The largest of any axis, over REST_WINDOW."""
        earlier = ArmPose.from_reading(
            self._robot, self._stream.get_value_at(self._stream.capture_time - REST_WINDOW)
        )
        return float(np.abs(earlier.compute_offset_to(self._measured)).max()) / REST_WINDOW


def _get_home_pose(robot: RobotConfig) -> ArmPose | None:
    home = robot.home
    if home and home.joints:
        return ArmPose(np.array([home.joints[name] for name in robot.joint_names]))
    if home and home.position and home.orientation:
        return ArmPose(np.array(home.position), np.roll(home.orientation, 1))
    return None
