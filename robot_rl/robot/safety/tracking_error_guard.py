"""Bounds the tracking error: the commanded pose less the measured one.

A position controller goes to the newest target that it has received. After lost or delayed commands, or when
a blocked arm comes free, it makes up the whole tracking error at once. So the target may lead the arm only by
as much as the readings justify. docs/concepts/safety.md gives the resulting bounds.
"""

import numpy as np

from robot_rl.robot.config.command_interfaces import PoseCommand
from robot_rl.robot.config.robot_config import AXES, RobotConfig
from robot_rl.robot.faults import Fault, FaultCode
from robot_rl.robot.safety.command_gate import CommandGate
from robot_rl.robot.safety.trajectory_start import TrajectoryStartBounds
from robot_rl.robot.sensing.arm_pose import ArmPose
from robot_rl.robot.sensing.topic_buffer import TopicBuffer

# Multiples of limits.lead or limits.turn_lead.
STOP_ERROR = 1.5
STALL_ERROR = 0.25  # a stationary joint with a larger error is stalled
MIN_TRAJECTORY_ERROR = 0.3  # above STALL_ERROR, so that a stall shows
DEFAULT_TWIST_STALL_ALLOWANCE = 1.0  # the commanded motion during which the measured pose must change

# Control periods at the speed limit.
BASE_ERROR = 1.0  # allowed to a stationary arm
TRAJECTORY_ERROR = 2.5

PROGRESS_WINDOW = 0.06  # s. The arm's measured motion in this time adds to the allowed error
DEFLECTION_RATE = 0.1  # of the speed limit: how fast sag, contact or more lag may add to the allowed error
STALL_TIMEOUT = 0.5  # s
STATIONARY_TOLERANCE = 0.002  # m and rad


class _Guard:
    def __init__(self, robot: RobotConfig, gate: CommandGate) -> None:
        self._robot = robot
        self._gate = gate
        limits = robot.limits
        if robot.action.kind == "hand":
            self._names: tuple[str, ...] = AXES
            self.max_error = np.repeat([limits.lead, limits.turn_lead], 3)
            self._settings = [("m", "limits.lead")] * 3 + [("rad", "limits.turn_lead")] * 3
        else:
            self._names = robot.joint_names
            self.max_error = np.full(len(self._names), limits.turn_lead)
            self._settings = [("rad", "limits.turn_lead")] * len(self._names)

    def _create_fault(self, code: FaultCode, index: int, value: float, multiple: float, text: str) -> Fault:
        """`text` has the fields {name} and {value}."""
        unit, setting = self._settings[index]
        name = self._names[index]
        limit = multiple * self.max_error[index]
        cause = text.format(name=name, value=f"{abs(value):.3f} {unit}")
        message = (
            f"{cause}; the limit is {limit:.3g} {unit} ({multiple:g} x {setting}). "
            "Check for a collision, and that the controller is active."
        )
        return Fault(code=code, message=message, subject=name, value=abs(value), limit=limit)


class PositionTrackingGuard(_Guard):
    """For `trajectory`, `forward` and `pose` commands."""

    def __init__(self, robot: RobotConfig, gate: CommandGate) -> None:
        super().__init__(robot, gate)
        # A compliant end effector may press on a surface indefinitely, and slide along it.
        self._is_compliant = isinstance(robot.command, PoseCommand)
        max_moves = gate.max_speed * robot.period
        self._max_moves = max_moves.tolist()
        self._trajectory_error = np.maximum(
            TRAJECTORY_ERROR * max_moves, MIN_TRAJECTORY_ERROR * self.max_error
        ).tolist()
        self._stall_error = STALL_ERROR * self.max_error
        self.reset()

    def reset(self) -> None:
        self._deflections = [0.0] * len(self._max_moves)
        self._stall_start: tuple[float, np.ndarray, np.ndarray] | None = None  # time, positions, joint mask

    def find_fault(self, measured: ArmPose, now: float) -> Fault | None:
        assert self._gate.pose is not None
        error = np.abs(measured.compute_offset_to(self._gate.pose))
        is_behind = error > self._stall_error
        if not any(is_behind.tolist()):
            self._stall_start = None
            return None
        index = int((error / self.max_error).argmax())
        if error[index] >= STOP_ERROR * self.max_error[index]:
            text = "The tracking error of {name} is {value}"
            return self._create_fault(FaultCode.TRACKING_ERROR, index, error[index], STOP_ERROR, text)
        return None if self._is_compliant else self._find_stall(measured.position, error, is_behind, now)

    def limit_move(self, move: np.ndarray, measured: ArmPose, stream: TopicBuffer) -> np.ndarray:
        """The part of one period's `move` that keeps the tracking error within its bound.

        It is on each command's critical path, and so uses plain floats: numpy is slow on a few numbers.
        """
        assert self._gate.pose is not None
        errors = measured.compute_offset_to(self._gate.pose).tolist()
        if self._gate.trajectory_start:
            ranges = self._compute_trajectory_ranges(self._gate.pose, self._gate.trajectory_start)
        else:
            earlier = ArmPose.from_reading(
                self._robot, stream.get_value_at(stream.capture_time - PROGRESS_WINDOW)
            )
            ranges = self._update_streaming_ranges(errors, earlier.compute_offset_to(measured).tolist())
        values = move.tolist()
        limited = []
        max_errors = self.max_error.tolist()
        for value, error, max_error, (low, high) in zip(values, errors, max_errors, ranges, strict=True):
            # A reading can stop the target, but never draws it back.
            low = min(max(low, -max_error - error), 0.0)
            high = max(min(high, max_error - error), 0.0)
            limited.append(min(max(value, low), high))
        if limited == values:
            return move
        if self._is_compliant:
            return np.array(limited)
        # All joints wait, which keeps the path.
        return move * min(part / value for part, value in zip(limited, values, strict=True) if value)

    def _compute_trajectory_ranges(
        self, target: ArmPose, start: TrajectoryStartBounds
    ) -> list[tuple[float, float]]:
        """Each joint's allowed moves. They bound the distance from the start, and so the duration."""
        columns = zip(target.position.tolist(), self._trajectory_error, *start.compute_bounds(), strict=True)
        return [
            (highest - bound - value, lowest + bound - value) for value, bound, lowest, highest in columns
        ]

    def _update_streaming_ranges(
        self, errors: list[float], progresses: list[float]
    ) -> list[tuple[float, float]]:
        """Each axis's allowed moves. A deflection is the slew-limited error that motion does not explain."""
        ranges = []
        for axis, (error, progress, max_move) in enumerate(
            zip(errors, progresses, self._max_moves, strict=True)
        ):
            max_change = DEFLECTION_RATE * max_move
            deflection = self._deflections[axis]
            deflection += min(max(error - progress - deflection, -max_change), max_change)
            deflection = min(max(deflection, min(error, 0.0)), max(error, 0.0))
            self._deflections[axis] = deflection
            low = deflection - BASE_ERROR * max_move + min(progress, 0.0) - error
            high = deflection + BASE_ERROR * max_move + max(progress, 0.0) - error
            ranges.append((low, high))
        return ranges

    def _find_stall(
        self, position: np.ndarray, error: np.ndarray, is_behind: np.ndarray, now: float
    ) -> Fault | None:
        if self._stall_start:
            start_time, start_position, is_stalled = self._stall_start
            is_stalled &= is_behind & (np.abs(position - start_position) < STATIONARY_TOLERANCE)
            if is_stalled.any():
                if now - start_time < STALL_TIMEOUT:
                    return None
                index = int((error * is_stalled).argmax())
                text = f"{{name}} has not moved for {STALL_TIMEOUT:g} s, with a tracking error of {{value}}"
                return self._create_fault(FaultCode.ARM_STALLED, index, error[index], STALL_ERROR, text)
        self._stall_start = now, position, is_behind
        return None


class TwistTrackingGuard(_Guard):
    """Twists have no target, but a frozen pose reading would let the arm leave the workspace unseen."""

    def __init__(self, robot: RobotConfig, gate: CommandGate, stall_allowance: float) -> None:
        """`stall_allowance` is a multiple of limits.lead and limits.turn_lead, and may be infinite."""
        super().__init__(robot, gate)
        self._stall_allowance = stall_allowance
        self.reset()

    def reset(self) -> None:
        self._last_motion: tuple[ArmPose, np.ndarray] | None = None  # the reading, and the gate's travel then

    def limit_move(self, move: np.ndarray, measured: ArmPose, stream: TopicBuffer) -> np.ndarray:
        return move

    def find_fault(self, measured: ArmPose, now: float) -> Fault | None:
        if self._last_motion:
            last_pose, last_travel = self._last_motion
            if np.abs(last_pose.compute_offset_to(measured)).max() <= STATIONARY_TOLERANCE:
                commanded = np.abs(self._gate.travel - last_travel)
                index = int((commanded / self.max_error).argmax())
                if commanded[index] < self._stall_allowance * self.max_error[index]:
                    return None
                text = "The measured pose has not changed during a commanded {name} motion of {value}"
                return self._create_fault(
                    FaultCode.ARM_STALLED, index, commanded[index], self._stall_allowance, text
                )
        self._last_motion = measured, self._gate.travel
        return None
