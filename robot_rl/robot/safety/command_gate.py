"""The only source of an arm's setpoints.

Each setpoint is one step of the kinematic limiter from the one before, and steps are at least a command
interval apart on average. So no caller can exceed a position, speed or acceleration limit. Callers only pass
a desired velocity: a reading becomes a position target only in `reset_to_pose`, between command
sequences.
"""

import math
from collections import deque
from collections.abc import Iterator

import numpy as np

from robot_rl.robot.config.command_interfaces import (
    COMMAND_TIMEOUT_PERIODS,
    JointTrajectoryCommand,
    Setpoint,
    TwistCommand,
)
from robot_rl.robot.config.robot_config import RobotConfig
from robot_rl.robot.safety.kinematic_limiter import KinematicLimiter, KinematicLimits
from robot_rl.robot.safety.trajectory_start import TrajectoryStartBounds
from robot_rl.robot.sensing.arm_pose import ArmPose
from robot_rl.robot.sensing.topic_buffer import MAX_DELAY

# Below the speed limit a step may be this short, in intervals, so that the delay of a late step decays.
MIN_STEP_DURATION = 0.99


class CommandGate:
    """Velocities and offsets have the entries of an `ArmPose` offset. Times are the robot's."""

    def __init__(self, robot: RobotConfig) -> None:
        self.steps_per_period = max(1, round(robot.command.rate_hz * robot.period))
        self.interval = robot.period / self.steps_per_period
        self.lag = robot.command.lag if isinstance(robot.command, TwistCommand) else 0.0
        self._is_twist = isinstance(robot.command, TwistCommand)
        self._is_trajectory = isinstance(robot.command, JointTrajectoryCommand)
        self._command_timeout = COMMAND_TIMEOUT_PERIODS * robot.period
        self._limiters = [
            (axes, KinematicLimiter(limits, self.interval, robot.period + self.lag))
            for axes, limits in _create_limits(robot)
        ]
        self.max_speed = np.concatenate([limiter.limits.speed for _, limiter in self._limiters])
        self.zero = np.zeros(len(self.max_speed))

        self.pose: ArmPose | None = None  # the last setpoint, or for twists an estimate. None while idle
        self.trajectory_start: TrajectoryStartBounds | None = None  # for trajectory commands
        self.travel = self.zero  # the sum of all steps
        self.earliest_time = -math.inf  # of the next step
        self._velocity: list[float] = self.zero.tolist()
        self._uncertainty: list[float] = self.zero.tolist()
        self._last_step_time = -math.inf
        self._recent_steps: deque[tuple[float, np.ndarray]] = deque()  # of twists: time and offset

    @property
    def is_at_rest(self) -> bool:
        return not any(self._velocity)

    @property
    def can_stop_in_one_step(self) -> bool:
        return all(
            limiter.compute_braking_steps(self._velocity[axes]) <= 1 for axes, limiter in self._limiters
        )

    def reset_to_pose(self, measured: ArmPose) -> None:
        """Start a sequence of setpoints at the pose of a stationary arm."""
        assert self.pose is None
        self.pose = measured
        if self._is_trajectory:
            target_count = math.ceil(MAX_DELAY / self.interval)
            self.trajectory_start = TrajectoryStartBounds(measured.position.tolist(), target_count)
        self._recent_steps.clear()

    def release(self) -> None:
        """End the sequence of setpoints."""
        assert self.is_at_rest
        self.pose = None

    def estimate_twist_pose(self, measured: ArmPose, capture_time: float) -> None:
        """A twist has no target, so its position limits apply to the reading plus the steps not yet in it."""
        assert self._is_twist
        since = capture_time - self.lag - self.interval / 2
        pending = sum((offset for time, offset in self._recent_steps if time > since), self.zero)
        self.pose = measured.apply_offset(pending)
        self._uncertainty = pending.tolist()

    def step(self, desired_velocity: np.ndarray, time: float) -> Setpoint:
        """The next setpoint. `time` must not be before `earliest_time`."""
        assert self.pose is not None
        assert time >= self.earliest_time
        if time - self._last_step_time > self._command_timeout:  # the last command has expired
            self._velocity = self.zero.tolist()
        was_at_rest = self.is_at_rest
        self._velocity = self._limit_velocity(self.pose.position, self._velocity, desired_velocity.tolist())
        velocity = np.array(self._velocity)
        offset = velocity * self.interval
        self.pose = self.pose.apply_offset(offset)
        self.travel = self.travel + offset
        self._last_step_time = time

        if was_at_rest and self.is_at_rest:  # which takes no time, so a new request sets the phase
            self.earliest_time = time
        else:
            # A step may come half an interval early, but its interval then starts where the last one ended.
            duration = self.interval * max(MIN_STEP_DURATION, self._compute_speed_ratio(self._velocity))
            self.earliest_time = max(self.earliest_time, time - self.interval / 2) + duration

        if self._is_twist:
            self._recent_steps.append((time, offset))
            while self._recent_steps[0][0] < time - self.lag - MAX_DELAY:
                self._recent_steps.popleft()
        min_duration = 0.0
        if self.trajectory_start:  # whichever earlier commands were lost, this one keeps the speed limit
            target = self.pose.position.tolist()
            bounds = zip(target, *self.trajectory_start.compute_bounds(), strict=True)
            distances = [max(value - low, high - value) for value, low, high in bounds]
            min_duration = self._compute_speed_ratio(distances)
            self.trajectory_start.add_target(target)
        return Setpoint(self.pose.position, self.pose.orientation, velocity, min_duration)

    def predict_travel(self, desired_velocity: np.ndarray, step_count: int) -> np.ndarray:
        """What `travel` will be after `step_count` more steps."""
        assert self.pose is not None
        position = self.pose.position
        velocity = self._velocity
        desired = desired_velocity.tolist()
        travel = self.travel
        for _ in range(step_count):
            velocity = self._limit_velocity(position, velocity, desired)
            offset = np.array(velocity) * self.interval
            position = position + offset[: len(position)]
            travel = travel + offset
        return travel

    def compute_approach_velocity(
        self, offset: np.ndarray, speed_fraction: float, min_time: float
    ) -> np.ndarray:
        """A velocity along `offset` that arrives without overshoot, and in no less than `min_time`."""
        times = (
            limiter.compute_approach_time(offset[axes].tolist(), speed_fraction)
            for axes, limiter in self._limiters
        )
        return offset / max(min_time, *times)

    def clip_to_position_limits(self, goal: ArmPose) -> ArmPose:
        """The nearest pose to `goal` that setpoints can reach."""
        assert self.pose is not None
        limits = self._limiters[0][1].limits
        low = np.minimum(limits.low, self.pose.position)
        high = np.maximum(limits.high, self.pose.position)
        return ArmPose(goal.position.clip(low, high), goal.orientation)

    def _limit_velocity(
        self, position: np.ndarray, velocity: list[float], desired: list[float]
    ) -> list[float]:
        values = position.tolist()  # rotation has no position limits, so the translation stands in for it
        limited: list[float] = []
        for axes, limiter in self._limiters:
            limited += limiter.limit_velocity(values, self._uncertainty[axes], velocity[axes], desired[axes])
        return limited

    def _compute_speed_ratio(self, velocity: list[float]) -> float:
        return max(limiter.compute_speed_ratio(velocity[axes]) for axes, limiter in self._limiters)


def _create_limits(robot: RobotConfig) -> Iterator[tuple[slice, KinematicLimits]]:
    """The limits of each group of axes: the joints, or the translation and then the rotation."""
    limits = robot.limits
    is_cartesian = robot.action.kind == "hand"

    def create_group_limits(
        corners: np.ndarray, speed: float | None, acceleration: float | None
    ) -> KinematicLimits:
        ones = np.ones(corners.shape[1])
        return KinematicLimits(
            corners[0],
            corners[1],
            ones * (speed or math.inf),
            ones * (acceleration or math.inf),
            is_cartesian,
        )

    if not is_cartesian:
        corners = limits.get_joint_bounds(robot.joint_names)
        yield slice(None), create_group_limits(corners, limits.joint_speed, limits.joint_acceleration)
        return
    unbounded = np.array([[-math.inf] * 3, [math.inf] * 3])
    workspace = limits.workspace.bounds if limits.workspace else unbounded
    yield slice(0, 3), create_group_limits(workspace, limits.speed, limits.acceleration)
    yield slice(3, 6), create_group_limits(unbounded, limits.turn_speed, limits.turn_acceleration)
